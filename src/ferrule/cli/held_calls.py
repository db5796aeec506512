"""Shows held calls to the person who decides: what each will do, what the user asked for, and the origins.

What decides the matter comes last, next to the question, so that no long value can push it off the screen.
A text of several lines stands behind a bar, and a line that is too wide is wrapped here and not by the
terminal. So nothing that a model wrote can begin a line, and pass for one of ferrule's.
"""

import re
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from ferrule.cli.terminal import clipped, literal, mixes_alphabets, readable, visible
from ferrule.cli.wrapping import behind_bar, hanging
from ferrule.core.events import ToolCall
from ferrule.quality.display import counted

_INDENT = "    "
_GAP = "  "
_NARROWEST_COLUMN = 8
_MOST_LINES_UNDER_TITLE = 12
_VALUE_IN_REASON = re.compile(r'"(?:[^"\\]|\\.)*"?|\d+')


def print_call(console: Console, call: ToolCall) -> None:
    """Print one held call, with every argument whole."""
    title = _title(call.name, f" is held ({readable(call.id)})")
    arguments = _argument_lines(console, call.arguments, call.origins)
    lines = [Text(), title, *_description_lines(console, call), *arguments]
    if len(arguments) > _MOST_LINES_UNDER_TITLE:
        lines.append(_title(call.name, " is held, with the values above"))
    lines += _request_lines(console, call)
    lines += hanging(console, "  ", readable(call.reason or ""), "yellow")
    _print(console, lines)


def print_group(console: Console, calls: Sequence[ToolCall], most_rows: int | None = None) -> bool:
    """Print like calls as a table. Returns whether every value of every call was shown whole.

    Values that all of them share are printed once. Calls whose origins or reason differ from the others'
    get a table of their own, of at most `most_rows`.
    """
    first = calls[0]
    shared = _shared_arguments(calls)
    names = list(dict.fromkeys(name for call in calls for name in call.arguments if name not in shared))
    lines = [Text(), _title(first.name, f" is held, {counted(len(calls), 'call')}")]
    lines += _description_lines(console, first)
    if shared:
        lines += [Text("  In every call:", "dim"), *_argument_lines(console, shared, {})]
    is_whole = True
    for section in _sections(calls):
        shown = section[:most_rows]
        table, fits = _table_lines(console, shown, names)
        lines += [Text(), *table]
        if len(shown) < len(section):
            lines.append(Text(f"{_INDENT}… and {len(section) - len(shown):,} more", "dim"))
        is_whole = is_whole and fits and len(shown) == len(section)
        lines += _origin_lines(console, section[0].origins)
        example = "" if len({call.reason for call in section}) == 1 else "For the first: "
        lines += hanging(console, "  ", example + readable(section[0].reason or ""), "yellow")
    lines += _request_lines(console, first)
    lines.append(_title(first.name, f": the {counted(len(calls), 'call')} above"))
    _print(console, lines)
    return is_whole


def _print(console: Console, lines: list[Text]) -> None:
    console.print(Text("\n").join(lines), soft_wrap=True)


def _title(name: str, rest: str) -> Text:
    return Text.assemble(("! ", "bold yellow"), (clipped(name, 64), "bold"), rest)


def _description_lines(console: Console, call: ToolCall) -> list[Text]:
    if not call.description:
        return []
    return hanging(console, "  ", clipped(call.description, 400), "dim")


def _request_lines(console: Console, call: ToolCall) -> list[Text]:
    request = visible(call.asked_for.strip())
    if not request:
        return []
    return [Text("  The user asked:", "dim"), *behind_bar(_INDENT, request, console.width, "bold")]


def _argument_lines(console: Console, arguments: dict[str, Any], origins: dict[str, str]) -> list[Text]:
    """Long values go first. Those of a few lines keep their order."""
    blocks = []
    for name, value in arguments.items():
        own = {path: origin for path, origin in origins.items() if path.partition(".")[0] == name}
        blocks.append(_one_argument(console, name, value, own))
    blocks.sort(key=lambda block: len(block) // 4, reverse=True)
    listed = {path for path in origins if path.partition(".")[0] in arguments}
    others = {path: origin for path, origin in origins.items() if path not in listed}
    return [line for block in blocks for line in block] + _origin_lines(console, others)


def _one_argument(console: Console, name: str, value: Any, origins: dict[str, str]) -> list[Text]:
    lines = _value_lines(console, readable(name), value)
    if list(origins) == [name]:
        origin = _origin(origins[name])
        if len(lines) == 1 and lines[0].cell_len + len(_GAP) + origin.cell_len <= console.width:
            return [Text.assemble(lines[0], _GAP, origin)]
        return lines + hanging(console, _INDENT + _GAP, origin.plain, str(origin.style))
    return lines + _origin_lines(console, origins)


def _value_lines(console: Console, path: str, value: Any) -> list[Text]:
    """One line if the value fits on it. Otherwise a text goes behind a bar, and an object is taken apart."""
    line = Text.assemble(f"{_INDENT}{path} = ", (literal(value), "cyan"))
    if _has_look_alike(value):
        line.append(" (mixes alphabets)", "bold red")
    if line.cell_len <= console.width and not _is_plain_lines(value):
        return [line]
    if isinstance(value, dict) and value:
        members = [(f"{path}.{literal(key)[1:-1]}", item) for key, item in value.items()]
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        members = [(f"{path}[{index}]", item) for index, item in enumerate(value)]
    else:
        text = readable(value, keep="\n") if isinstance(value, str) else literal(value)
        label = f"{path} (mixes alphabets) =" if _has_look_alike(value) else f"{path} ="
        return hanging(console, _INDENT, label) + behind_bar(_INDENT + _GAP, text, console.width, "cyan")
    return [each for member_path, item in members for each in _value_lines(console, member_path, item)]


def _is_plain_lines(value: Any) -> bool:
    return isinstance(value, str) and "\n" in value and readable(value, keep="\n") == value


def _has_look_alike(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, str) and mixes_alphabets(item) for item in items)


def _origin(origin: str) -> Text:
    return Text(f"← from {readable(origin)}", "bold magenta" if "(outside text)" in origin else "dim")


def _origin_lines(console: Console, origins: dict[str, str]) -> list[Text]:
    lines = []
    for path, origin in origins.items():
        text = _origin(origin)
        lines += hanging(console, _INDENT + _GAP, f"{readable(path)} {text.plain}", str(text.style))
    return lines


def _shared_arguments(calls: Sequence[ToolCall]) -> dict[str, Any]:
    """Values are compared as JSON, since to Python 1 and True are equal."""
    shared = {}
    for name, value in calls[0].arguments.items():
        if len({_cell(call, name) for call in calls}) == 1:
            shared[name] = value
    return shared


def _sections(calls: Sequence[ToolCall]) -> list[list[ToolCall]]:
    """The calls, by their origins and by their reason apart from its values. The odd ones come last."""
    sections: dict[object, list[ToolCall]] = {}
    for call in calls:
        key = _VALUE_IN_REASON.sub("", call.reason or ""), frozenset(call.origins.items())
        sections.setdefault(key, []).append(call)
    return sorted(sections.values(), key=len, reverse=True)


def _cell(call: ToolCall, name: str) -> str:
    if name not in call.arguments:
        return ""
    value = call.arguments[name]
    return f"(mixes alphabets) {literal(value)}" if _has_look_alike(value) else literal(value)


def _table_lines(console: Console, calls: Sequence[ToolCall], names: list[str]) -> tuple[list[Text], bool]:
    """A heading and a line for each call, and whether no value had to be cut."""
    if not names:
        return [], True
    heading = [readable(name) for name in names]
    rows = [[_cell(call, name) for name in names] for call in calls]
    needed = [max(map(cell_len, column)) for column in zip(heading, *rows, strict=True)]
    widths = _column_widths(needed, console.width - len(_INDENT))
    lines = [Text(_row(heading, widths), "dim")]
    lines += [Text(_row(row, widths), "cyan") for row in rows]
    return lines, widths == needed


def _column_widths(needed: list[int], room: int) -> list[int]:
    """Narrow columns get what they need, and the others share the rest. Those with no room are left off."""
    count = min(len(needed), max(1, room // (_NARROWEST_COLUMN + len(_GAP))))
    if sum(needed) + len(_GAP) * (len(needed) - 1) <= room:
        return needed
    room -= len(_GAP) * (count - 1)
    widths = needed[:count]
    narrowest_first = sorted(range(count), key=lambda column: needed[column])
    for done, column in enumerate(narrowest_first):
        widths[column] = min(needed[column], room // (count - done))
        room -= widths[column]
    return widths


def _row(cells: list[str], widths: list[int]) -> str:
    fitted = []
    for cell, width in zip(cells, widths, strict=False):
        if cell_len(cell) > width:
            fitted.append(set_cell_size(cell, width - 1) + "…")
        else:
            fitted.append(set_cell_size(cell, width))
    return (_INDENT + _GAP.join(fitted)).rstrip()
