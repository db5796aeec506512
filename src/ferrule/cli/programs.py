"""Shows a program: its code, and its calls, of which like ones are folded into counts."""

from collections import Counter
from collections.abc import Iterable
from itertools import groupby

from rich.console import Console
from rich.text import Text

from ferrule.cli.terminal import clipped, readable
from ferrule.cli.wrapping import behind_bar
from ferrule.core.events import ToolCall
from ferrule.core.transcript import Transcript
from ferrule.journal.journal import Journal
from ferrule.quality.display import counted
from ferrule.tools.run_code import RUN_CODE

_MOST_LIKE_CALLS = 3
_STATES = {
    "ok": ("ok", "green"),
    "error": ("failed", "red"),
    "unknown": ("of unknown outcome", "bold red"),
    "denied": ("denied", "yellow"),
    "not_run": ("not run", "yellow"),
    "held": ("held", "bold yellow"),
    "open": ("unfinished", "yellow"),
    "running": ("running", "cyan"),
}


def code_of(call: ToolCall) -> str | None:
    """The program, if this is a valid call to `run_code`."""
    code = call.arguments.get("code")
    return code if call.name == RUN_CODE and len(call.arguments) == 1 and isinstance(code, str) else None


def print_code(console: Console, code: str, most_lines: int | None = None) -> None:
    """Print it behind a bar, with nothing invisible. A line that is wrapped counts as several."""
    width = console.width if console.is_terminal else None
    text = readable(code.replace("\r\n", "\n").strip("\n"), keep="\n\t")
    lines = behind_bar("  ", text, width, "cyan")
    shown = lines[:most_lines]
    if rest := len(lines) - len(shown):
        shown.append(Text(f"  … and {counted(rest, 'more line')}, which `ferrule show` prints", "dim"))
    console.print(Text("\n").join(shown), soft_wrap=True)


def code_behind(transcript: Transcript, call_id: str) -> str | None:
    """The code of the program that made the call with this path of ids, if one did."""
    code = None
    for caller in call_id.split("/")[:-1]:
        if caller not in transcript.inner:  # the conversation has changed since the id was read
            return None
        state, transcript = transcript.calls[caller], transcript.inner[caller]
        code = state.checked.arguments.get("code") if transcript.program and state.checked else None
    return code


def programs_behind(journal: Journal | None, calls: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """The code behind those of these calls that programs made. Each is a conversation's id and a call's."""
    programs: dict[tuple[str, str], str] = {}
    nested = sorted(call for call in calls if "/" in call[1])
    for conversation_id, its_calls in groupby(nested, lambda call: call[0]):
        assert journal is not None
        transcript = journal.transcript(conversation_id)
        programs |= {call: code for call in its_calls if (code := code_behind(transcript, call[1]))}
    return programs


class Tally:
    """How many calls to each tool are in each state."""

    def __init__(self, calls: Iterable[ToolCall] = ()) -> None:
        self._counts: dict[str, Counter[str]] = {}
        for call in calls:
            is_held = call.holds and (call.decided_at is None or "unknown" in call.holds)
            self.add(call.name, call.outcome or ("held" if is_held else "open"))

    def add(self, tool: str, state: str, number: int = 1) -> None:
        """Count calls, or with a negative `number` take them off."""
        self._counts.setdefault(tool, Counter())[state] += number

    def lines(self) -> list[Text]:
        """One for each tool. The spinner's thread calls this too, so it works on a copy."""
        lines = []
        for tool, counts in list(self._counts.items()):
            parts = [
                Text(f"{counts[state]:,} {words}", style)
                for state, (words, style) in _STATES.items()
                if counts[state] > 0
            ]
            lines.append(Text.assemble("  Σ ", (clipped(tool, 64), "bold"), ": ", Text(", ").join(parts)))
        return lines


class Folding:
    """Picks the calls of programs that get a line of their own.

    Those are the first few that a tool ends well, the first few with each error, and all of unknown outcome.
    """

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._like: Counter[object] = Counter()

    def shows_end(self, call: ToolCall) -> bool:
        """Whether to print a call that has ended. It says yes at most once for each."""
        if call.id in self._seen:
            return False
        self._seen.add(call.id)
        kind = call.outcome, call.result if call.is_error else None
        return call.outcome == "unknown" or self._is_early(call, kind)

    def shows_progress(self, call: ToolCall) -> bool:
        """Whether to print what a running call has just said."""
        return self._is_early(call, "progress")

    def _is_early(self, call: ToolCall, kind: object) -> bool:
        key = call.id.rpartition("/")[0], call.name, kind
        self._like[key] += 1
        return self._like[key] <= _MOST_LIKE_CALLS
