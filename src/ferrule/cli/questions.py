"""Asks the person at the terminal what to do with a held call."""

import json
import sys

from ferrule.cli.trace import Trace
from ferrule.core.events import ToolCall
from ferrule.core.records import JsonObject
from ferrule.runtime.decisions import Decisions

_TRUST_TARGETS = "trust these targets"
_ALLOW_TOOL = "always allow this tool"


def can_ask() -> bool:
    """Whether a person can both see a question and answer it."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def ask_about(call: ToolCall, trace: Trace) -> Decisions | None:
    """Show a held call, and ask for a decision. None means that the person leaves it for later."""
    _discard_typed_ahead()
    trace.held(call)
    try:
        choice = _choose(choices_for(call))
        if choice == "yes":
            return {"approve": [call.id]}
        if choice == "no":
            return {"deny": {call.id: ask_line("Why not? (the model reads this) ")}}
        if choice == "edit":
            return {"edit": {call.id: call.arguments | _ask_for_changes(trace)}}
        if choice == _TRUST_TARGETS:
            return {"remember": {call.id: "target"}}
        if choice == _ALLOW_TOOL:
            return {"remember": {call.id: "tool"}}
    except (EOFError, KeyboardInterrupt):
        pass
    return None


def choices_for(call: ToolCall) -> list[str]:
    """The answers on offer. To remember a yes is offered only where that would free later calls."""
    choices = ["yes", "no", "edit", "later"]
    if "target" in call.can_remember:
        choices.append(_TRUST_TARGETS)
    if "tool" in call.can_remember:
        choices.append(_ALLOW_TOOL)
    return choices


def ask_line(question: str) -> str:
    """Read one line from stdin. The question is shown only to a person, and never on a piped stdout."""
    if not sys.stdin.isatty():
        return input().strip()
    if sys.stdout.isatty():
        return input(question).strip()
    print(question, end="", file=sys.stderr, flush=True)
    return input().strip()


def _choose(choices: list[str]) -> str:
    """Ask until the answer is one of the choices, or the beginning of one."""
    menu = ", ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)
    while True:
        answer = ask_line(f"Run it? {menu}: ").lower()
        for choice in choices:
            if answer and choice.startswith(answer):
                return choice


def _ask_for_changes(trace: Trace) -> JsonObject:
    while True:
        answer = ask_line('Changes, as JSON such as {"cents": 500}: ')
        try:
            return dict(json.loads(answer))
        except (TypeError, ValueError) as error:
            trace.note(f"That is not a JSON object: {error}", "red")


def _discard_typed_ahead() -> None:
    """A key pressed before the question was shown is no answer to it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
