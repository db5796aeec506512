"""Opens a conversation for a command: in the journal, with its earlier settings, or on Temporal."""

import asyncio
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import typer

from ferrule.cli import options
from ferrule.cli.dialogue import Dialogue
from ferrule.cli.loading import open_tools
from ferrule.quality.display import counted
from ferrule.runtime.agent import Agent


class Given(NamedTuple):
    """The settings on the command line. The journal keeps them for `ferrule resume`."""

    model: str | None = None
    tools: list[str] | None = None
    mcp_config: Path | None = None
    system: str | None = None
    max_steps: int | None = None


_NOTHING = Given()


@contextmanager
def open_local(path: Path | None, conversation_id: str | None, given: Given) -> Iterator[Dialogue]:
    journal = options.open_journal(path, create=True)
    known = conversation_id if conversation_id and conversation_id in journal else None
    stored = journal.notes(known) if known else {}
    new = given._asdict() | {"mcp_config": given.mcp_config and str(given.mcp_config.resolve())}
    settings: dict[str, Any] = Given("local", max_steps=25)._asdict() | stored
    settings |= {name: value for name, value in new.items() if value}
    if given.tools or not stored:
        settings["folder"] = os.getcwd()
    try:
        os.chdir(settings["folder"])  # a relative path in an approved call must mean what it meant then
    except OSError as error:
        raise typer.BadParameter(f"cannot return to {error.filename}; name the tools again with -t") from None
    # Without its server, a call that was held and is now approved would be lost as unknown.
    is_paused = bool(known and journal.transcript(known).turn)
    tools = open_tools(settings["tools"], settings["mcp_config"], require_all=is_paused)
    with tools as loaded, asyncio.Runner() as runner:
        with options.wrong_use():
            agent: Agent[str] = Agent(
                settings["model"], loaded.tools, journal=journal, max_steps=settings["max_steps"]
            )
            chat = agent.conversation(conversation_id, system=settings["system"])
        journal.set_notes(chat.id, settings)
        flags = shlex.join([*(["--journal", str(journal.path)] if path else []), chat.id])
        dialogue = Dialogue(chat, runner, f"ferrule resume {flags}", deps=loaded.deps)
        dialogue.trace.note(f"{settings['model']} · {counted(len(loaded.tools), 'tool')} · {chat.id}")
        yield dialogue


@contextmanager
def open_remote(
    address: str, conversation_id: str | None, store: Path | None, given: Given = _NOTHING, queue: str = ""
) -> Iterator[Dialogue]:
    """Leaving does not stop the run."""
    from ferrule.temporal import RemoteAgent

    for name, value in given._replace(system=None)._asdict().items():
        if value and (name, value) != ("model", os.environ.get("FERRULE_MODEL")):
            raise typer.BadParameter(f"with --temporal, give --{name.replace('_', '-')} to `ferrule worker`")
    agent: RemoteAgent[str] = RemoteAgent(address, queue=queue, store=store)
    with asyncio.Runner() as runner, options.wrong_use():
        chat = agent.conversation(conversation_id, system=given.system)
        flags = shlex.join(["--temporal", address, *(["--store", str(store)] if store else []), chat.id])
        dialogue = Dialogue(chat, runner, f"ferrule resume {flags}")
        dialogue.trace.note(f"{address} · {chat.id}")
        if queue and not runner.run(agent.has_workers()):
            dialogue.trace.note(f"Waiting for a worker on the queue {queue!r}.", "yellow")
        try:
            yield dialogue
        except KeyboardInterrupt:
            advice = f"A run that has begun goes on:\n  ferrule follow {flags}\n  ferrule cancel {flags}"
            dialogue.trace.note(advice, "yellow")
            raise
