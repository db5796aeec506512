"""Opens a conversation for a command: in the journal, with its earlier settings, or on Temporal."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import typer

from ferrule.cli import options
from ferrule.cli.dialogue import Dialogue
from ferrule.cli.loading import open_tools
from ferrule.quality.display import counted
from ferrule.runtime.agent import Agent


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    """What the command line says about the agent. None stands for an option that was not given.

    The journal keeps these under their field names, for `ferrule resume`.
    """

    model: str | None = None
    planner: str | None = None
    tools: list[str] | None = None
    mcp_config: Path | None = None
    system: str | None = None
    max_steps: int | None = None


_DEFAULTS = AgentOptions(model=options.DEFAULT_MODEL, max_steps=options.DEFAULT_MAX_STEPS)
_NONE_GIVEN = AgentOptions()


@contextmanager
def open_local(
    journal_path: Path | None, conversation_id: str | None, given: AgentOptions
) -> Iterator[Dialogue]:
    """A conversation in the journal, new or not. This changes to the folder in which it began."""
    journal = options.open_journal(journal_path, create=True)
    stored: dict[str, Any] = {}
    has_open_calls = False
    if conversation_id and conversation_id in journal:
        stored = journal.notes(conversation_id)
        has_open_calls = bool(journal.transcript(conversation_id).turn)
    settings = _merge_settings(stored, given)
    try:
        os.chdir(settings["folder"])  # a relative path in an approved call must mean what it meant then
    except OSError as error:
        raise typer.BadParameter(f"cannot return to {error.filename}; name the tools again with -t") from None
    # Without its server, a call that was held and is now approved would be lost as unknown.
    tools = open_tools(settings["tools"], settings["mcp_config"], require_all=has_open_calls)
    with tools as loaded, asyncio.Runner() as runner:
        with options.as_usage_error():
            agent: Agent[str] = Agent(
                settings["model"],
                loaded.tools,
                planner=settings["planner"],
                journal=journal,
                max_steps=settings["max_steps"],
            )
            chat = agent.conversation(conversation_id, system=settings["system"])
        journal.set_notes(chat.id, settings)
        location = options.journal_location(journal_path, journal)
        dialogue = Dialogue(chat, runner, location, deps=loaded.deps)
        dialogue.trace.note(f"{settings['model']} · {counted(len(loaded.tools), 'tool')} · {chat.id}")
        yield dialogue


def _merge_settings(stored: dict[str, Any], given: AgentOptions) -> dict[str, Any]:
    """What is given now wins over what was stored, and that wins over the defaults."""
    settings = asdict(_DEFAULTS) | stored
    settings |= {name: value for name, value in asdict(given).items() if value}
    if given.mcp_config:
        settings["mcp_config"] = str(given.mcp_config.resolve())
    if given.tools or not stored:
        settings["folder"] = os.getcwd()
    return settings


@contextmanager
def open_remote(
    address: str,
    conversation_id: str | None,
    store: Path | None,
    given: AgentOptions = _NONE_GIVEN,
    queue: str = "",
) -> Iterator[Dialogue]:
    """A conversation on Temporal. Leaving the block does not stop its run. Only a prompt needs a `queue`."""
    from ferrule.temporal import RemoteAgent

    _refuse_worker_options(given)
    location = [("--temporal", address)]
    if store:
        location.append(("--store", str(store.absolute())))
    agent: RemoteAgent[str] = RemoteAgent(address, queue=queue, store=store)
    with asyncio.Runner() as runner, options.as_usage_error():
        chat = agent.conversation(conversation_id, system=given.system)
        dialogue = Dialogue(chat, runner, location)
        dialogue.trace.note(f"{address} · {chat.id}")
        if queue and not runner.run(agent.has_workers()):
            dialogue.trace.note(f"Waiting for a worker on the queue {queue!r}.", "yellow")
        try:
            yield dialogue
        except KeyboardInterrupt:
            commands = f"  {dialogue.command('follow')}\n  {dialogue.command('cancel')}"
            dialogue.trace.note(f"A run that has begun goes on:\n{commands}", "yellow")
            raise


def _refuse_worker_options(given: AgentOptions) -> None:
    """On Temporal, the workers decide everything but the system text."""
    is_given = {
        "--model": given.model and not options.is_model_from_environment(given.model),
        "--planner": given.planner,
        "--tools": given.tools,
        "--mcp-config": given.mcp_config,
        "--max-steps": given.max_steps,
    }
    for option, value in is_given.items():
        if value:
            raise typer.BadParameter(f"with --temporal, give {option} to `ferrule worker`")
