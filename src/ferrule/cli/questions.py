"""Asks the person at the terminal what to do with a held call, or with several like ones."""

import json
import sys
from collections.abc import Sequence

from ferrule.cli.held_calls import print_call, print_group
from ferrule.cli.trace import Trace
from ferrule.core.events import ToolCall
from ferrule.core.records import JsonObject
from ferrule.runtime.decisions import Decisions

_TRUST_TARGETS = "trust these targets"
_ALLOW_TOOL = "always allow this tool"
_ONE_BY_ONE = "one by one"
_SHOW_IN_FULL = "show in full"


def can_ask() -> bool:
    """Whether a person can both see a question and answer it."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def ask_about(call: ToolCall, trace: Trace) -> Decisions | None:
    """Show a held call, and ask for a decision. None means that the person leaves it for later."""
    print_call(trace.console, call)
    try:
        choice = _choose("Run it?", choices_for(call))
        if choice == "yes":
            return {"approve": [call.id]}
        if choice == "no":
            return {"deny": {call.id: _ask_why_not()}}
        if choice == "edit":
            return {"edit": {call.id: call.arguments | _ask_for_changes(trace)}}
        if choice == _TRUST_TARGETS:
            return {"remember": {call.id: "target"}}
        if choice == _ALLOW_TOOL:
            return {"remember": {call.id: "tool"}}
    except (EOFError, KeyboardInterrupt):
        pass
    return None


def ask_about_group(calls: Sequence[ToolCall], trace: Trace) -> Decisions | None:
    """Show like calls, and ask for one decision on all. None means later, and no decisions "one by one".

    A yes is on offer only once every value has been shown whole.
    """
    ids = [call.id for call in calls]
    question = f"Run all {len(calls):,}?"
    others = ["no", _ONE_BY_ONE, "later"]
    try:
        if print_group(trace.console, calls):
            choice = _choose(question, ["yes", *others])
        else:
            choice = _choose("Some values are cut short.", [_SHOW_IN_FULL, *others])
        if choice == _SHOW_IN_FULL:
            for call in calls:
                print_call(trace.console, call)
            choice = _choose(question, ["yes", *others])
        if choice == "yes":
            return {"approve": ids}
        if choice == "no":
            return {"deny": dict.fromkeys(ids, _ask_why_not())}
        if choice == _ONE_BY_ONE:
            return {}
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


def _ask_why_not() -> str:
    return ask_line("Why not? (the model reads this) ")


def _choose(question: str, choices: list[str]) -> str:
    """Ask until the answer is one of the choices, or the beginning of one."""
    _discard_typed_ahead()
    menu = ", ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)
    while True:
        answer = ask_line(f"{question} {menu}: ").lower()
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
