"""Lays a conversation's records out in time, for the template `conversation.html`.

The records are split into runs. Each model turn, plan, call and note becomes a `Row`, with a `Bar` for each
stretch of time that it took. Once a run has all of its rows, its bars are placed on one axis. What a record
means for a call or for the run is the core's to say, so the records are also folded into a `Transcript`.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from ferrule.core.calls import CallState, Phase
from ferrule.core.content import Outside
from ferrule.core.guard.plan import entry_key
from ferrule.core.records import (
    Approved,
    Call,
    CallRecord,
    Checked,
    Interrupted,
    JsonObject,
    Nested,
    Opened,
    Overrides,
    Owner,
    Planned,
    Program,
    Prompt,
    Pruned,
    Record,
    Reply,
    Result,
    Setup,
    Usage,
)
from ferrule.core.recovery import status_of
from ferrule.core.transcript import Transcript
from ferrule.journal.codec import TimedRecord

_IDLE_SHARE = 0.15  # of a run's busy time: the most that one wait takes up on its axis
_UNNOTICED_SECONDS = 1  # a wait that is shortened by less goes unmentioned
_BAR_OF_PHASE = {Phase.HELD: "held", Phase.RUNNING: "running"}


@dataclass(slots=True)
class Bar:
    """A stretch of time. `kind` is "model", "held", "running", an outcome, or "cut" if it was interrupted."""

    kind: str
    began: float
    ended: float | None = None
    left: float = 0.0  # in percent of the axis
    width: float = 0.0

    @property
    def is_busy(self) -> bool:
        """Whether a model or a tool is known to have been at work."""
        return self.kind not in ("held", "cut")

    @property
    def seconds(self) -> float:
        """Its length, or 0 if it has not ended."""
        if self.ended is None:
            return 0.0
        return self.ended - self.began


@dataclass(slots=True)
class Row:
    """One line of the page. `record` is the record that it shows, or for a call the `Call`."""

    record: Any
    depth: int  # how many agents and programs it is nested in
    bars: list[Bar] = field(default_factory=list)
    step: int = 0  # for a model's turn, its number in the run
    checked: Checked | None = None
    result: Result | None = None
    holds: list[str] = field(default_factory=list)  # every reason that the call ever waited for
    held: Checked | None = None  # the verdict that last held the call
    entry: int | None = None  # the number of the plan's entry that the call fits, from 1
    is_superseded: bool = False  # for a plan, that another was recorded first
    events: list[tuple[float, Approved | Interrupted]] = field(default_factory=list)
    inner: list["Row"] = field(default_factory=list)  # of the agent or program that the call runs
    is_program: bool = False
    is_in_program: bool = False

    @property
    def kind(self) -> str:
        """The name of its record's class."""
        return type(self.record).__name__

    @property
    def state(self) -> str:
        """The call's outcome, or before it has one "held", "running", "waiting" or a program's "paused"."""
        if self.result:
            return self.result.outcome
        bar = self._open_bar()
        if self.is_program and any(row.state == "held" for row in self.inner if row.holds):
            return "paused"
        return bar.kind if bar else "waiting"

    @property
    def code(self) -> str | None:
        """The program that the call runs, if it does."""
        return self.checked.arguments.get("code") if self.is_program and self.checked else None

    @property
    def seconds(self) -> float:
        """How long the model or the tool worked."""
        return sum(bar.seconds for bar in self.bars if bar.is_busy)

    @property
    def waited(self) -> float:
        """How long the call waited for a person."""
        return sum(bar.seconds for bar in self.bars if bar.kind == "held")

    @property
    def arguments(self) -> JsonObject | None:
        """The values that ran, or would have. None where validation has not passed them."""
        if self.checked is None:
            return None
        return self.checked.values or self.checked.arguments

    @property
    def origins(self) -> dict[str, str]:
        """Where the values of a held call came from, unless they have been edited since."""
        if self.held and self.checked and self.held.arguments == self.checked.arguments:
            return self.held.origins or {}
        return {}

    @property
    def is_passed_by_plan(self) -> bool:
        """Whether the guard let the call through because it fits an entry."""
        return self.entry is not None and not (self.held and "guard" in (self.held.holds or ()))

    @property
    def is_approved(self) -> bool:
        """Whether a person ever said yes to the call."""
        return any(isinstance(event, Approved) for _, event in self.events)

    @property
    def is_notable(self) -> bool:
        """Whether the page's filter keeps it: a prompt, a plan, or a call that writes, was held or failed."""
        if not isinstance(self.record, Call):
            return isinstance(self.record, Prompt | Planned)
        writes = self.checked is not None and self.checked.effect != "read"
        return writes or self.is_program or bool(self.holds) or self.state != "ok"

    @property
    def is_changed(self) -> bool:
        """Whether a person, a hook or a repair made the arguments differ from the model's."""
        if self.checked is None:
            return False
        try:
            return bool(json.loads(self.record.arguments) != self.checked.arguments)
        except (ValueError, RecursionError):
            return False

    def follow(self, state: CallState, at: float, record: CallRecord) -> None:
        """Take in a record about this row's call. `state` is the call once the core has applied it."""
        self.checked = state.checked
        self.result = state.result
        if isinstance(record, Approved | Interrupted):
            self.events.append((at, record))
        if state.is_held and state.checked and state.checked.holds:
            self.held = state.checked
            self.holds += [reason for reason in state.checked.holds.values() if reason not in self.holds]
        if state.phase is state.previous_phase:
            return
        self._end_open_bar(at, record)
        if state.phase in _BAR_OF_PHASE:
            self.bars.append(Bar(_BAR_OF_PHASE[state.phase], at))

    def _open_bar(self) -> Bar | None:
        if self.bars and self.bars[-1].ended is None:
            return self.bars[-1]
        return None

    def _end_open_bar(self, at: float, record: CallRecord) -> None:
        bar = self._open_bar()
        if bar is None:
            return
        if isinstance(record, Interrupted):
            bar.kind = "cut"  # nobody knows for how long it ran
        elif isinstance(record, Result) and bar.kind == "running":
            bar.kind = record.outcome
            at = min(at, bar.began + record.seconds)  # after a crash, the result is recorded much later
        bar.ended = max(at, bar.began)


@dataclass(slots=True)
class RunTimeline:
    """All from one prompt to the next, the work of inner agents included."""

    began: float
    last: float  # the time of its last record
    rows: list[Row]
    status: str  # as for a `Run`, or "unfinished"
    shortened: bool = False  # some wait is drawn shorter than it was

    @property
    def seconds(self) -> float:
        """From its first record to its last."""
        return self.last - self.began

    @property
    def usage(self) -> Usage:
        """The tokens of its model turns, plans and summaries."""
        requests = [row.record for row in self.rows if isinstance(row.record, Reply | Planned | Pruned)]
        return sum((record.usage for record in requests), Usage())

    def place_bars(self) -> None:
        """Give each bar its place on the axis."""
        bars = [bar for row in self.rows for bar in row.bars]
        positions = self._positions(bars)
        length = max(positions.values()) or 1
        for bar in bars:
            left, right = positions[bar.began], positions[self._end_of(bar)]
            bar.left = 100 * left / length
            bar.width = 100 * (right - left) / length

    def _end_of(self, bar: Bar) -> float:
        if bar.ended is None:
            return max(bar.began, self.last)
        return bar.ended

    def _positions(self, bars: list[Bar]) -> dict[float, float]:
        """Time runs evenly while anything works. A wait, perhaps of days for a person, is drawn short."""
        intervals = list(self._intervals(bars))
        busy_seconds = sum(end - start for start, end, is_busy in intervals if is_busy)
        longest_wait = _IDLE_SHARE * busy_seconds
        first_moment = intervals[0][0] if intervals else self.began
        positions = {first_moment: 0.0}
        for start, end, is_busy in intervals:
            drawn = end - start
            if not is_busy:
                drawn = min(drawn, longest_wait)
            if end - start > drawn + _UNNOTICED_SECONDS:
                self.shortened = True
            positions[end] = positions[start] + drawn
        return positions

    def _intervals(self, bars: list[Bar]) -> Iterator[tuple[float, float, bool]]:
        """The time from each start or end of a bar to the next, and whether anything works in it."""
        moments = {self.began, self.last}
        change_in_busy_bars: Counter[float] = Counter()
        for bar in bars:
            moments.update((bar.began, self._end_of(bar)))
            if bar.is_busy:
                change_in_busy_bars[bar.began] += 1
                change_in_busy_bars[self._end_of(bar)] -= 1
        busy_bars = 0
        for start, end in pairwise(sorted(moments)):
            busy_bars += change_in_busy_bars[start]
            yield start, end, busy_bars > 0


@dataclass(slots=True)
class _AgentRows:
    """Makes the rows of one agent: the conversation's own, or one that a call runs."""

    transcript: Transcript
    last: float  # the time of its latest record
    depth: int = 0
    rows: list[Row] = field(default_factory=list)
    calls: dict[str, Row] = field(default_factory=dict)
    inner: dict[str, "_AgentRows"] = field(default_factory=dict)
    _numbered_plan: Planned | None = None
    _entry_numbers: dict[str, int] = field(default_factory=dict)  # of that plan, by each entry's key

    def add(self, at: float, record: Record) -> None:
        """Take in a record, after the transcript has."""
        if isinstance(record, Nested):
            self.calls[record.call_id].is_program |= isinstance(record.record, Program)
            self._inner_agent(record.call_id, at).add(at, record.record)
        elif isinstance(record, CallRecord):
            row = self.calls[record.call_id]
            row.follow(self.transcript.calls[record.call_id], at, record)
            if isinstance(record, Checked):
                row.entry = self._entry_number(record)
        elif isinstance(record, Planned):
            self._add_plan(at, record)
        elif isinstance(record, Reply):
            step = self.transcript.run.steps
            self.rows.append(Row(record, self.depth, bars=[self._model_bar(at)], step=step))
            for call in record.calls:
                self._add_call(call.id)
        elif isinstance(record, Opened):
            self._add_call(record.call.id)
        elif isinstance(record, Pruned) and record.summary:
            self.rows.append(Row(record, self.depth, bars=[self._model_bar(at)]))
        elif not isinstance(record, Overrides | Owner | Program):  # other parts of the page show those
            self.rows.append(Row(record, self.depth))
        self.last = at

    def _model_bar(self, at: float) -> Bar:
        return Bar("model", began=self.last, ended=max(at, self.last))

    def _add_plan(self, at: float, planned: Planned) -> None:
        """A plan is made for the calls of the latest turn, so its row goes above theirs."""
        row = Row(planned, self.depth, bars=[self._model_bar(at)])
        row.is_superseded = planned is not self.transcript.plans.current
        position = len(self.rows)
        while position and isinstance(self.rows[position - 1].record, Call):
            position -= 1
        self.rows.insert(position, row)

    def _entry_number(self, checked: Checked) -> int | None:
        planned = self.transcript.plans.current
        if planned is None or checked.use is None:
            return None
        if self._numbered_plan is not planned:
            self._numbered_plan = planned
            self._entry_numbers = {entry_key(entry): n for n, entry in enumerate(planned.entries, start=1)}
        return self._entry_numbers.get(checked.use.entry)

    def _add_call(self, call_id: str) -> None:
        row = Row(self.transcript.calls[call_id].call, self.depth)
        row.is_in_program = self.transcript.program is not None
        self.calls[call_id] = row
        self.rows.append(row)

    def _inner_agent(self, call_id: str, at: float) -> "_AgentRows":
        if call_id not in self.inner:
            transcript = self.transcript.inner[call_id]
            rows = self.calls[call_id].inner
            self.inner[call_id] = _AgentRows(transcript, last=at, depth=self.depth + 1, rows=rows)
        return self.inner[call_id]


class Timeline:
    """A conversation's runs, and its totals. Raises ValueError if the records are not a valid history."""

    def __init__(self, records: Iterable[TimedRecord]) -> None:
        agent = _AgentRows(Transcript(), last=0.0)
        self.runs = [_lay_out_run(agent, each) for each in _split_into_runs(records)]
        self.owner = agent.transcript.owner
        rows = [row for run in self.runs for row in run.rows]
        replies = [row.record for row in rows if isinstance(row.record, Reply)]
        self.models = list(dict.fromkeys(reply.model or reply.origin for reply in replies))
        self.calls = [row for row in rows if isinstance(row.record, Call)]
        self.usage = sum((run.usage for run in self.runs), Usage())
        self.outside = sum(_count_outside_texts(row) for row in rows)


def _split_into_runs(records: Iterable[TimedRecord]) -> Iterator[list[TimedRecord]]:
    """A run begins with its prompt, or with the `Owner`, `Setup` and `Overrides` just before that."""
    run: list[TimedRecord] = []
    settings: list[TimedRecord] = []
    for at, record in records:
        if isinstance(record, Owner | Setup | Overrides):
            settings.append((at, record))
            continue
        if isinstance(record, Prompt) and run:
            yield run
            run = []
        run += [*settings, (at, record)]
        settings = []
    if run or settings:
        yield run + settings


def _lay_out_run(agent: _AgentRows, records: list[TimedRecord]) -> RunTimeline:
    transcript = agent.transcript
    agent.rows = []
    for at, record in records:
        if not isinstance(record, Pruned):  # it changes only what the model is sent, which is not drawn
            transcript.append(record)
        agent.add(at, record)
    status = status_of(transcript)
    if status == "running":  # the records cannot tell whether a process is still at it
        status = "unfinished"
    run = RunTimeline(
        began=records[0][0],
        last=records[-1][0],
        rows=list(_with_inner_rows(agent.rows)),
        status=status,
    )
    run.place_bars()
    return run


def _with_inner_rows(rows: list[Row]) -> Iterator[Row]:
    for row in rows:
        yield row
        yield from _with_inner_rows(row.inner)


def _count_outside_texts(row: Row) -> int:
    if isinstance(row.record, Prompt):
        return len([part for part in row.record.parts if isinstance(part, Outside)])
    if row.result and row.result.outside:
        return 1
    return 0
