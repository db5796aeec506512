"""An SVG with one panel of bars for each row, each on its own linear scale."""

from html import escape

from benchmarks.overhead.environments import TITLES
from benchmarks.overhead.report import Outcome, times

_WIDTH, _HEIGHT, _MARGIN, _TOP = 430, 176, 20, 44  # the first two are a panel's
_NAMES, _LONGEST_BAR, _LINE = 96, 250, 20
_COLOURS = {"ferrule": "#0b6bcb", "floor": "#d3d8de"}
_PEER_COLOUR = "#8792a0"


def chart(results: list[Outcome]) -> str:
    width, height = 2 * _WIDTH + _MARGIN, _TOP + (len(results) + 1) // 2 * _HEIGHT
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#1f2630">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        _text(_MARGIN, 26, "The client's CPU time and memory. Shorter is better.", 'font-size="15"'),
    ]
    for number, outcome in enumerate(results):
        x, y = _MARGIN + number % 2 * _WIDTH, _TOP + number // 2 * _HEIGHT
        lines += [f'<g transform="translate({x} {y})">', *_panel(outcome), "</g>"]
    return "\n".join([*lines, "</svg>\n"])


def _panel(outcome: Outcome) -> list[str]:
    lines = [_text(0, 16, outcome.row.title, 'font-size="13" font-weight="bold"')]
    most = max(outcome.medians.values())
    for number, (name, value) in enumerate(outcome.medians.items()):
        y, length = 28 + number * _LINE, max(1, _LONGEST_BAR * value / most)
        label, colour = outcome.row.show(value), _COLOURS.get(name, _PEER_COLOUR)
        if name == "ferrule":
            label += f" (a lead of {times(outcome.lead())})"
        lines += [
            _text(_NAMES - 8, y + 11, TITLES[name], 'text-anchor="end"'),
            f'<rect x="{_NAMES}" y="{y}" width="{length:.1f}" height="14" fill="{colour}"/>',
            _text(_NAMES + length + 6, y + 11, label, f'fill="{colour}"' if name == "ferrule" else ""),
        ]
    return lines


def _text(x: float, y: float, text: str, style: str) -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(text)}</text>'
