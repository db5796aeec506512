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
    planner: options.Planner = None,
    tools: options.Tools = None,
    mcp_config: options.McpConfig = None,
    system: options.System = None,
    outside: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, allow_dash=True, help="A file (or -) that others wrote."),
    ] = None,
    image: Annotated[list[Path] | None, typer.Option(exists=True, dir_okay=False, help="An image.")] = None,
    max_steps: options.MaxSteps = None,
    programs: options.Programs = False,
    conversation: Id = None,
    owner: options.Owner = None,
    by: options.By = None,
    journal: options.JournalPlace = None,
    temporal: options.Temporal = None,
    queue: options.Queue = options.DEFAULT_QUEUE,
    store: options.Store = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Answer one request. The answer goes to stdout, and the live trace to stderr."""
    from ferrule.cli.opening import AgentOptions, open_local, open_remote

    if not temporal and (store or queue != options.DEFAULT_QUEUE):
        raise typer.BadParameter("--queue and --store need --temporal")
    parts = _prompt_parts(prompt, outside or [], image or [])
    given = AgentOptions(
        model=model,
        planner=planner,
        tools=tools,
        mcp_config=mcp_config,
        system=system,
        max_steps=max_steps,
        programs=programs,
    )
    if temporal:
        opened = open_remote(temporal, conversation, store, given, queue=queue, owner=owner, by=by)
    else:
        opened = open_local(journal, conversation, given, owner=owner, by=by)
    with opened as dialogue:
        result = dialogue.send(parts)
        raise typer.Exit(dialogue.report(result, as_json))


def chat(
    model: options.Model = None,
    planner: options.Planner = None,
    tools: options.Tools = None,
    mcp_config: options.McpConfig = None,
    system: options.System = None,
    max_steps: options.MaxSteps = None,
    programs: options.Programs = False,
    conversation: Id = None,
    owner: options.Owner = None,
    by: options.By = None,
    journal: options.JournalPlace = None,
    verbose: options.Verbose = False,
) -> None:
    """Hold a conversation, a line at a time. Ctrl-C stops a run; Ctrl-D or `exit` leaves."""
    from ferrule.cli.dialogue import EXIT_DONE, EXIT_FAILED, EXIT_PAUSED
    from ferrule.cli.opening import AgentOptions, open_local
    from ferrule.cli.questions import ask_line

    with suppress(ImportError):
        import readline  # noqa: F401  (gives input() its editing keys)

    given = AgentOptions(
        model=model,
        planner=planner,
        tools=tools,
        mcp_config=mcp_config,
        system=system,
        max_steps=max_steps,
        programs=programs,
    )
    exit_status = EXIT_DONE
    with open_local(journal, conversation, given, owner=owner, by=by) as dialogue, suppress(EOFError):
        while exit_status != EXIT_PAUSED:
            line = ask_line("\n> ")
            if line in ("exit", "quit"):
                break
            if not line:
                continue
            try:
                exit_status = dialogue.report(dialogue.send(line))
            except KeyboardInterrupt:
                dialogue.trace.note("Stopped.", "yellow")
            except ModelError as error:
                dialogue.trace.note(str(error), "red")
                exit_status = EXIT_FAILED
    raise typer.Exit(exit_status)


def resume(
    conversation: options.ConversationId,
    approve: Annotated[
        list[str] | None, typer.Option(metavar="CALL", help="Run this held call or group.")
    ] = None,
    deny: Annotated[list[str] | None, typer.Option(metavar="CALL[=REASON]", help="Do not run it.")] = None,
    edit: Annotated[list[str] | None, typer.Option(metavar="CALL=JSON", help="Run it with these.")] = None,
    remember: Annotated[
        list[str] | None, typer.Option(metavar="CALL=tool|target", help="Run it, and later ones like it.")
    ] = None,
    model: Annotated[str | None, typer.Option("--model", "-m", help="[default: as before]")] = None,
    planner: Annotated[str | None, typer.Option(metavar="MODEL", help="[default: as before]")] = None,
    tools: options.Tools = None,
    mcp_config: options.McpConfig = None,
    owner: options.Owner = None,
    by: options.By = None,
    journal: options.JournalPlace = None,
    temporal: options.Temporal = None,
    store: options.Store = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Go on after a pause, a crash or a model error. The model, tools and folder stay the same."""
    from ferrule.cli.journals import open_journal
    from ferrule.cli.opening import AgentOptions, open_local, open_remote

    if not temporal:
        stored_settings = open_journal(journal, [conversation]).notes(conversation)
        names_an_agent = model and (tools or mcp_config)
        if not stored_settings and not names_an_agent:
            raise typer.BadParameter(
                "Python code began this conversation: name its model and tools with -m and -t"
            )
    try:
        edits = {call_id: json.loads(text) for call_id, text in _by_call_id(edit).items()}
    except ValueError as error:
        raise typer.BadParameter(f"not JSON: {error}", param_hint="--edit") from None
    decisions: Any = {
        "approve": approve or (),
        "deny": _by_call_id(deny),
        "edit": edits,
        "remember": _by_call_id(remember),
    }
    given = AgentOptions(model=model, planner=planner, tools=tools, mcp_config=mcp_config)
    if temporal:
        opened = open_remote(temporal, conversation, store, given, owner=owner, by=by)
    else:
        opened = open_local(journal, conversation, given, owner=owner, by=by)
    with opened as dialogue, options.as_usage_error(TypeError):
        result = dialogue.resume(decisions)
        raise typer.Exit(dialogue.report(result, as_json))


def _by_call_id(items: list[str] | None) -> dict[str, str]:
    """Split each CALL=VALUE at its first "=". The runtime gives no call an id with one in it."""
    values = {}
    for item in items or ():
        call_id, _, value = item.partition("=")
        values[call_id] = value
    return values


def _prompt_parts(prompt: str, outside_files: list[Path], image_files: list[Path]) -> list[Any]:
    from ferrule.core.content import Image, Outside

    # Read these first: with `--outside -`, what is piped in must never pass for the user's own words.
    outside_texts = [Outside(_read_text(path)) for path in outside_files]
    if prompt == "-":
        prompt = "" if sys.stdin.isatty() else _read_text(Path("-"))
    if not prompt.strip():
        if outside_texts:
            raise typer.BadParameter("give a PROMPT beside --outside")
        raise typer.BadParameter("give a PROMPT, or pipe one in")
    parts: list[Any] = [prompt, *outside_texts]
    for path in image_files:
        try:
            parts.append(Image(path.read_bytes()))
        except ValueError as error:
            raise typer.BadParameter(f"{path}: {error}") from None
    return parts


def _read_text(path: Path) -> str:
    """The text of a UTF-8 file, or of stdin for "-"."""
    data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise typer.BadParameter(f"{path}: byte {error.start} is not UTF-8; save it as UTF-8") from None
