"""`ferrule run`, `chat` and `resume`."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from ferrule.cli import options
from ferrule.errors import ModelError

Id = Annotated[str | None, typer.Option("--id", help="Name the conversation, or go on with that one.")]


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
    from ferrule.cli.opening import Given, open_local, open_remote
    from ferrule.core.content import Image, Outside

    if not temporal and (store or queue != "ferrule"):
        raise typer.BadParameter("--queue and --store need --temporal")
    # Read first: with `--outside -`, what is piped in must never pass for the user's own words.
    others = [Outside(_read_text(path)) for path in outside or ()]
    if prompt == "-":
        prompt = "" if sys.stdin.isatty() else _read_text(Path("-"))
    if not prompt.strip():
        raise typer.BadParameter("give a PROMPT" + (" beside --outside" if others else ", or pipe one in"))
    parts: list[Any] = [prompt, *others]
    for path in image or ():
        try:
            parts.append(Image(path.read_bytes()))
        except ValueError as error:
            raise typer.BadParameter(f"{path}: {error}") from None
    given = Given(model, tools, mcp_config, system, max_steps)
    remote = temporal and open_remote(temporal, conversation, store, given, queue)
    with remote or open_local(journal, conversation, given) as dialogue:
        raise typer.Exit(dialogue.report(dialogue.send(parts), as_json))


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
    from ferrule.cli.opening import Given, open_local

    with suppress(ImportError):
        import readline  # noqa: F401  (gives input() its editing keys)

    status, given = 0, Given(model, tools, mcp_config, system, max_steps)
    with open_local(journal, conversation, given) as dialogue, suppress(EOFError):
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
    from ferrule.cli.opening import Given, open_local, open_remote

    noted = temporal or options.open_journal(journal, conversation).notes(conversation)
    if not (noted or (model and (tools or mcp_config))):
        raise typer.BadParameter("a program began this conversation: name its model and tools with -m and -t")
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
    given = Given(model, tools, mcp_config)
    remote = temporal and open_remote(temporal, conversation, store, given)
    with remote or open_local(journal, conversation, given) as dialogue, options.wrong_use(TypeError):
        raise typer.Exit(dialogue.report(dialogue.resume(decisions), as_json))


def _pairs(items: list[str] | None) -> dict[str, str]:
    return {call: value for call, _, value in (item.partition("=") for item in items or ())}


def _read_text(path: Path) -> str:
    try:
        return (sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise typer.BadParameter(f"{path}: byte {error.start} is not UTF-8; save it as UTF-8") from None
