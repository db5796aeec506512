"""`ferrule run`, `chat` and `resume`."""

import json
import os
import shlex
import sys
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ferrule.cli import options
from ferrule.cli.terminal import visible
from ferrule.errors import ModelError

if TYPE_CHECKING:
    from ferrule.cli.dialogue import Dialogue

Id = Annotated[str | None, typer.Option("--id", help="Name the conversation, or go on with that one.")]

_DEFAULTS: dict[str, Any] = {
    "model": "local",
    "tools": [],
    "mcp_config": None,
    "system": None,
    "max_steps": 25,
}


def run(
    prompt: Annotated[str, typer.Argument(help="Your request; - reads it from stdin.")] = "-",
    model: options.Model = None,
    tools: options.Tools = None,
    mcp_config: options.McpConfig = None,
    system: options.System = None,
    outside: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, allow_dash=True, help="A file (or -) that others wrote."),
    ] = None,
    image: Annotated[list[Path] | None, typer.Option(exists=True, dir_okay=False, help="An image.")] = None,
    max_steps: options.MaxSteps = None,
    conversation: Id = None,
    journal: options.JournalPath = None,
    temporal: options.Temporal = None,
    queue: options.Queue = "ferrule",
    store: options.Store = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Answer one request. The answer goes to stdout, and the live trace to stderr."""
    from ferrule.core.content import Image, Outside

    if not temporal and (store or queue != "ferrule"):
        raise typer.BadParameter("--queue and --store need --temporal")
    # Read first: with `--outside -`, what is piped in must never pass for the user's own words.
    others = [Outside(_read_text(path)) for path in outside or ()]
    if prompt == "-":
        prompt = "" if sys.stdin.isatty() else _read_text(Path("-"))
    if not prompt.strip():
        raise typer.BadParameter(
            "give a PROMPT beside --outside" if others else "give a PROMPT, or pipe one in"
        )
    parts: list[Any] = [prompt, *others]
    for path in image or ():
        try:
            parts.append(Image(path.read_bytes()))
        except ValueError as error:
            raise typer.BadParameter(f"{path}: {error}") from None
    given = {
        "model": model,
        "tools": tools,
        "mcp_config": mcp_config,
        "system": system,
        "max_steps": max_steps,
    }
    with (
        _open_remote(temporal, conversation, given, store, queue)
        if temporal
        else _open(journal, conversation, given, verbose)
    ) as dialogue:
        status = dialogue.report(dialogue.send(parts), as_json)
    raise typer.Exit(status)


def chat(
    model: options.Model = None,
    tools: options.Tools = None,
    mcp_config: options.McpConfig = None,
    system: options.System = None,
    max_steps: options.MaxSteps = None,
    conversation: Id = None,
    journal: options.JournalPath = None,
    verbose: options.Verbose = False,
) -> None:
    """Hold a conversation, a line at a time. Ctrl-C stops a run; Ctrl-D or `exit` leaves."""
    from ferrule.cli.dialogue import PAUSED, ask_line

    with suppress(ImportError):
        import readline  # noqa: F401  (gives input() its editing keys)

    given = {
        "model": model,
        "tools": tools,
        "mcp_config": mcp_config,
        "system": system,
        "max_steps": max_steps,
    }
    status = 0
    with _open(journal, conversation, given, verbose) as dialogue, suppress(EOFError):
        while status != PAUSED and (line := ask_line("\n> ")) not in ("exit", "quit"):
            try:
                status = dialogue.report(dialogue.send(line)) if line else status
            except KeyboardInterrupt:
                dialogue.trace.note("Stopped.", "yellow")
            except ModelError as error:
                dialogue.trace.note(str(error), "red")
                status = 1
    raise typer.Exit(status)


def resume(
    conversation: options.ConversationId,
    approve: Annotated[list[str] | None, typer.Option(metavar="CALL", help="Run this held call.")] = None,
    deny: Annotated[list[str] | None, typer.Option(metavar="CALL[=REASON]", help="Do not run it.")] = None,
    edit: Annotated[list[str] | None, typer.Option(metavar="CALL=JSON", help="Run it with these.")] = None,
    remember: Annotated[
        list[str] | None, typer.Option(metavar="CALL=tool|target", help="Run it, and later ones like it.")
    ] = None,
    model: Annotated[str | None, typer.Option("--model", "-m", help="[default: as before]")] = None,
    tools: options.Tools = None,
    mcp_config: options.McpConfig = None,
    journal: options.JournalPath = None,
    temporal: options.Temporal = None,
    store: options.Store = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Go on after a pause, a crash or a model error. The model, tools and folder stay the same."""
    if not (
        temporal
        or options.open_journal(journal, holding=conversation).notes(conversation)
        or (model and (tools or mcp_config))
    ):
        raise typer.BadParameter(
            "a program began this conversation, so name its model and tools with -m and -t"
        )
    try:
        edits = {call: json.loads(text) for call, text in _pairs(edit).items()}
    except ValueError as error:
        raise typer.BadParameter(f"not JSON: {error}", param_hint="--edit") from None
    decisions: Any = {
        "approve": approve or (),
        "deny": _pairs(deny),
        "edit": edits,
        "remember": _pairs(remember),
    }
    given = {"model": model, "tools": tools, "mcp_config": mcp_config}
    with (
        _open_remote(temporal, conversation, given, store)
        if temporal
        else _open(journal, conversation, given, verbose)
    ) as dialogue:
        try:
            status = dialogue.report(dialogue.resume(decisions), as_json)
        except (TypeError, ValueError) as error:
            raise typer.BadParameter(visible(str(error))) from None
    raise typer.Exit(status)


def _open(
    path: Path | None, conversation: str | None, given: dict[str, Any], verbose: bool
) -> AbstractContextManager["Dialogue"]:
    from ferrule.cli.dialogue import open_dialogue

    journal = options.open_journal(path)
    stored = journal.notes(conversation) if conversation else {}
    given["mcp_config"] = given["mcp_config"] and str(given["mcp_config"].resolve())
    if given["tools"] or not stored:
        stored["folder"] = os.getcwd()
    try:
        os.chdir(stored["folder"])  # a relative path in an approved call must mean what it meant then
    except OSError as error:
        raise typer.BadParameter(f"cannot return to {error.filename}; name the tools again with -t") from None
    settings = _DEFAULTS | stored | {name: value for name, value in given.items() if value}
    flags = f" --journal {shlex.quote(journal.path)}" if path else ""
    return open_dialogue(journal, conversation, settings, flags, verbose)


def _open_remote(
    address: str, conversation: str | None, given: dict[str, Any], store: Path | None, queue: str = ""
) -> AbstractContextManager["Dialogue"]:
    from ferrule.cli.dialogue import open_remote_dialogue

    system = given.pop("system", None)
    for name, value in given.items():
        if value and (name, value) != ("model", os.environ.get("FERRULE_MODEL")):
            raise typer.BadParameter(f"with --temporal, give --{name.replace('_', '-')} to `ferrule worker`")
    return open_remote_dialogue(address, conversation, store, queue, system)


def _pairs(items: list[str] | None) -> dict[str, str]:
    return {call: value for call, _, value in (item.partition("=") for item in items or ())}


def _read_text(path: Path) -> str:
    try:
        return (sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise typer.BadParameter(
            f"{path} is not UTF-8 text (at byte {error.start}); save it as UTF-8"
        ) from None
