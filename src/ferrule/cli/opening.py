"""Opens a conversation for a command: in the journal, with its earlier settings, or on Temporal."""

import asyncio
import getpass
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import typer

from ferrule.cli import options
from ferrule.cli.dialogue import Dialogue
from ferrule.cli.journals import location_of, open_journal
from ferrule.cli.loading import open_tools
from ferrule.cli.shell import Location, quote
from ferrule.cli.terminal import readable
from ferrule.quality.display import counted
from ferrule.runtime.agent import Agent
from ferrule.runtime.conversation import require_owner
from ferrule.runtime.prompts import require_id, require_name


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    """What the command line says about the agent. None or False stands for an option that was not given.

    The journal keeps these under their field names, for `ferrule resume`.
    """

    model: str | None = None
    planner: str | None = None
    tools: list[str] | None = None
    mcp_config: Path | None = None
    system: str | None = None
    max_steps: int | None = None
    programs: bool = False


_DEFAULTS = AgentOptions(model=options.DEFAULT_MODEL, max_steps=options.DEFAULT_MAX_STEPS)
_NONE_GIVEN = AgentOptions()


@contextmanager
def open_local(
    place: str | None, conversation_id: str | None, given: AgentOptions, *, owner: str | None, by: str | None
) -> Iterator[Dialogue]:
    """A conversation in the journal, new or not. This changes to the folder in which it began.

    Without an `owner` it may be anyone's, since whoever can open the journal can read all of it.
    """
    with options.as_usage_error():
        require_id(conversation_id)
    journal = open_journal(place, create=True)
    stored: dict[str, Any] = {}
    has_open_calls = False
    if conversation_id and (summary := journal.summary(conversation_id)):
        owner = owner or summary.owner
        transcript = journal.transcript(conversation_id)
        require_owner(conversation_id, transcript, owner)  # before its tools are loaded
        stored = journal.notes(conversation_id)
        has_open_calls = bool(transcript.turn)
        # A conversation that was begun from Python has no settings, and its open program must not be lost.
        if any(state.inner and state.inner.program for state in transcript.open_calls):
            given = replace(given, programs=True)
    settings = _merge_settings(stored, given)
    _return_to_folder(settings)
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
                programs=settings["programs"],
            )
            chat = agent.conversation(conversation_id, owner=owner, system=settings["system"])
        journal.set_notes(chat.id, settings)
        dialogue = Dialogue(chat, runner, location_of(place, journal), by or _login_name(), deps=loaded.deps)
        facts = f"{settings['model']} · {counted(len(loaded.tools), 'tool')} · {chat.id}"
        dialogue.trace.note(f"{facts} · owner {owner}" if owner else facts)
        yield dialogue


def _merge_settings(stored: dict[str, Any], given: AgentOptions) -> dict[str, Any]:
    """What is given now wins over what was stored, and that wins over the defaults."""
    settings = asdict(_DEFAULTS) | stored
    settings |= {name: value for name, value in asdict(given).items() if value}
    if given.mcp_config:
        settings["mcp_config"] = str(given.mcp_config.resolve())
    has_moved = (
        given.mcp_config and stored and not stored.get("tools") and not os.path.isdir(stored["folder"])
    )
    if given.tools or has_moved or not stored:
        settings["folder"] = os.getcwd()
    return settings


def _return_to_folder(settings: dict[str, Any]) -> None:
    """A relative path in an approved call must mean what it meant then."""
    try:
        os.chdir(settings["folder"])
    except OSError as error:
        sources = [("-t", each) for each in settings["tools"] or ()]
        if settings["mcp_config"]:
            sources.append(("--mcp-config", settings["mcp_config"]))
        if not sources:  # with no tools, nothing depends on the folder
            return
        tools = " ".join(f"{option} {quote(value)}" for option, value in sources)
        raise typer.BadParameter(
            readable(
                f"this conversation began in the folder {settings['folder']}, which cannot be entered on "
                f"this machine ({error.strerror}). Go to its tools, and name them again: {tools}"
            )
        ) from None


def _login_name() -> str | None:
    try:
        name = getpass.getuser()
        require_name("by", name)
    except (KeyError, OSError, ValueError):  # a container's user may have no name
        return None
    return name


@contextmanager
def open_remote(
    address: str,
    conversation_id: str | None,
    store: Path | None,
    given: AgentOptions = _NONE_GIVEN,
    queue: str = "",
    *,
    owner: str | None = None,
    by: str | None = None,
) -> Iterator[Dialogue]:
    """A conversation on Temporal. Leaving the block does not stop its run. Only a prompt needs a `queue`."""
    if owner:
        raise typer.BadParameter(
            "a conversation on Temporal has no owner; make the user a part of its id", param_hint="--owner"
        )
    from ferrule.temporal import RemoteAgent

    _refuse_worker_options(given)
    location = [("--temporal", address)]
    if store:
        location.append(("--store", str(store.absolute())))
    agent: RemoteAgent[str] = RemoteAgent(address, queue=queue, store=store)
    with asyncio.Runner() as runner, options.as_usage_error():
        chat = agent.conversation(conversation_id, system=given.system)
        dialogue = Dialogue(chat, runner, Location(location), by or _login_name())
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
        "--programs": given.programs,
    }
    for option, value in is_given.items():
        if value:
            raise typer.BadParameter(f"with --temporal, give {option} to `ferrule worker`")
