"""Lays a conversation's records out in time: a row for each model turn and call, with its bars."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from ferrule.core import records as r
from ferrule.core.content import Outside
from ferrule.core.dispatch import real_call
from ferrule.core.view import NO_SETUP

_IDLE_SHARE = 0.15  # of a run's busy time: the most that one wait takes up on its axis
_IDLE = ("held", "cut")


@dataclass(slots=True)
class Bar:
    kind: str  # "model", an outcome, "running", or one of _IDLE
    began: float
    ended: float | None = None
    left: float = 0.0  # in percent of the axis
    width: float = 0.0


@dataclass(slots=True)
class Row:
    """`record` is the one that began it, or for a call the Call."""

    record: Any
    depth: int
    bars: list[Bar] = field(default_factory=list)
    step: int = 0
    checked: r.Checked | None = None
    result: r.Result | None = None
    holds: dict[str, None] = field(default_factory=dict)  # every reason that it ever waited for
    events: list[tuple[float, r.Approved | r.Interrupted]] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return type(self.record).__name__

    @property
    def state(self) -> str:
        last = self.bars[-1].kind if self.bars and self.bars[-1].ended is None else "waiting"
        return self.result.outcome if self.result else last

    @property
    def seconds(self) -> float:
        return sum(bar.ended - bar.began for bar in self.bars if bar.ended and bar.kind not in _IDLE)

    @property
    def waited(self) -> float:
        return sum(bar.ended - bar.began for bar in self.bars if bar.ended and bar.kind == "held")

    @property
    def arguments(self) -> r.JsonObject | None:
        """Those that ran, or would have. None where validation has not passed them."""
        return (self.checked.shown or self.checked.arguments) if self.checked else None

    @property
    def is_approved(self) -> bool:
        return any(isinstance(event, r.Approved) for _, event in self.events)

    @property
    def is_notable(self) -> bool:
        writes = self.checked is not None and self.checked.effect != "read"
        return self.kind == "Prompt" or (
            self.kind == "Call" and (writes or bool(self.holds) or self.state != "ok")
        )

    @property
    def is_changed(self) -> bool:
        """Whether a person, a hook or a repair made the arguments differ from the model's."""
        try:
            return self.checked is not None and json.loads(self.record.arguments) != self.checked.arguments
        except (ValueError, RecursionError):
            return False

    def begin(self, kind: str | None, at: float) -> None:
        if self.bars and self.bars[-1].ended is None:
            self.bars[-1].ended = max(at, self.bars[-1].began)
        if kind:
            self.bars.append(Bar(kind, at))


@dataclass(slots=True)
class Run:
    """All from one prompt to the next, the work of inner agents included."""

    began: float
    last: float
    rows: list[Row] = field(default_factory=list)
    usage: r.Usage = field(default_factory=r.Usage)
    status: str = "unfinished"
    shortened: bool = False

    @property
    def seconds(self) -> float:
        return self.last - self.began

    def lay_out(self) -> None:
        """Time runs evenly while anything works. A wait, perhaps of days for a person, is drawn short."""
        bars = [(bar, max(bar.began, bar.ended or self.last)) for row in self.rows for bar in row.bars]
        changes = Counter({self.began: 0, self.last: 0})
        for bar, ended in bars:
            changes[bar.began] += bar.kind not in _IDLE
            changes[ended] -= bar.kind not in _IDLE
        gaps, working = [], 0
        for start, end in pairwise(sorted(changes)):
            working += changes[start]
            gaps.append((end, end - start, working))
        longest = _IDLE_SHARE * sum(length for _, length, working in gaps if working)
        place, total = {min(changes): 0.0}, 0.0
        for end, length, working in gaps:
            place[end] = total = total + (length if working else min(length, longest))
            self.shortened |= not working and length > longest + 1
        scale = 100 / (total or 1)
        for bar, ended in bars:
            bar.left, bar.width = scale * place[bar.began], scale * (place[ended] - place[bar.began])


@dataclass(slots=True)
class _Lane:
    """What is known of one agent: the conversation's own, or one that a call runs."""

    last: float
    depth: int = 0
    steps: int = 0
    setup: r.Setup = NO_SETUP
    calls: dict[str, Row] = field(default_factory=dict)
    inner: dict[str, "_Lane"] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)


class Timeline:
    def __init__(self, records: Iterable[tuple[float, r.Record]]) -> None:
        self.runs: list[Run] = []
        self.models: dict[str, None] = {}
        top, starts, prompted = _Lane(0.0), [], False
        for at, record in records:
            if not self.runs or (prompted and self._opens_run(record)):
                prompted = False
                self.runs.append(Run(at, at))
                starts.append(len(top.rows))
            prompted |= isinstance(record, r.Prompt)
            self.runs[-1].last = at
            self._add(top, at, record)
        for run, (start, end) in zip(self.runs, pairwise([*starts, None]), strict=True):
            run.rows = list(_flattened(top, top.rows[start:end]))
            if run.status == "unfinished" and any(row.state == "held" for row in run.rows):
                run.status = "paused"
            run.lay_out()
        self.calls = [row for run in self.runs for row in run.rows if row.kind == "Call"]
        self.usage = sum((run.usage for run in self.runs), r.Usage())
        self.outside = sum(_outside_texts(row) for run in self.runs for row in run.rows)

    def _opens_run(self, record: r.Record) -> bool:
        return isinstance(record, r.Prompt) or (
            isinstance(record, r.Setup) and self.runs[-1].status != "unfinished"
        )

    def _add(self, lane: _Lane, at: float, record: r.Record) -> None:
        run = self.runs[-1]
        if isinstance(record, r.Nested):
            self._add(lane.inner.setdefault(record.call_id, _Lane(at, lane.depth + 1)), at, record.record)
        elif isinstance(record, r.CallRecord):
            _add_to_call(lane.calls[record.call_id], at, record)
        else:
            lane.rows.append(row := Row(record, lane.depth))
            if isinstance(record, r.Reply) or (isinstance(record, r.Pruned) and record.summary):
                row.bars.append(Bar("model", lane.last, max(at, lane.last)))
                run.usage += record.usage
            match record:
                case r.Reply():
                    row.step = lane.steps = lane.steps + 1
                    self.models[record.model or record.origin] = None
                    for call in record.calls:
                        lane.calls[call.id] = Row(real_call(call, lane.setup), lane.depth)
                        lane.rows.append(lane.calls[call.id])
                case r.Setup():
                    lane.setup = record
                case r.Prompt():
                    lane.steps = 0
                case r.Ended() if not lane.depth:
                    run.status = record.status
        lane.last = at


def _add_to_call(row: Row, at: float, record: r.CallRecord) -> None:
    match record:
        case r.Checked():
            row.checked = record
            if record.holds:
                row.holds |= dict.fromkeys(record.holds.values())
                row.begin("held", at)
        case r.Started():
            row.begin("running", at)
        case r.Approved():
            row.events.append((at, record))
            row.begin(None, at)
        case r.Interrupted():
            row.events.append((at, record))
            row.bars[-1].kind = "cut"  # nobody knows for how long it ran
            row.holds |= dict.fromkeys(filter(None, [record.hold]))
            row.begin("held" if record.hold else None, at)
        case r.Result():
            if row.state == "running":
                row.bars[-1].kind = record.outcome
                at = min(at, row.bars[-1].began + record.seconds)  # a crash's result comes long after
            row.result = record
            row.begin(None, at)


def _flattened(lane: _Lane, rows: list[Row]) -> Iterable[Row]:
    for row in rows:
        yield row
        if row.kind == "Call" and (inner := lane.inner.get(row.record.id)):
            yield from _flattened(inner, inner.rows)


def _outside_texts(row: Row) -> int:
    if row.kind == "Prompt":
        return sum(isinstance(part, Outside) for part in row.record.parts)
    return bool(row.result and row.result.outside)
