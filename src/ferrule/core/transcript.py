"""A conversation's records, and the state that folding them gives.

`Transcript.append` is the only way in. It refuses a record that would break the pairing of calls and
results, and hands any other to the parts that follow it:

- `turn` holds the calls that are open, and says which may start.
- `view` is what the model is sent.
- `outside_sources`, `evidence` and `plans` are what the model has read and may do, for the guard.
- `unknown_writes` and `grants` are what earlier outcomes and decisions mean for later calls.

An agent that runs as a tool has a transcript of its own, in `inner`, and so has a program. Their records
arrive wrapped in `Nested`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ferrule.core import messages
from ferrule.core.calls import CallState, InnerRun
from ferrule.core.checkpoint import BEGINNING, Checkpoint, Grant, short_id
from ferrule.core.content import Outside
from ferrule.core.dispatch import real_call
from ferrule.core.guard.evidence import Evidence
from ferrule.core.guard.plan import Plans
from ferrule.core.records import (
    Approved,
    Call,
    CallRecord,
    Checked,
    Correction,
    Ended,
    Interrupted,
    LimitReached,
    Nested,
    Opened,
    Overflowed,
    Overrides,
    Owner,
    Planned,
    Program,
    Prompt,
    Pruned,
    Record,
    Reply,
    Result,
    RunRecord,
    Setup,
    Usage,
)
from ferrule.core.repeats import UnknownWrites, as_written
from ferrule.core.scheduler import Turn
from ferrule.core.view import NO_PROMPT, Prefix, View

PROMPT = "the prompt"  # the source of an `Outside` part

_NOT_BEGUN = Ended("done", answered=False)
_NO_USAGE = Usage()


@dataclass(slots=True)
class Progress:
    """The latest run: everything since the latest prompt, pauses included."""

    prompt: Prompt
    steps: int = 0
    corrections: int = 0
    was_empty: bool = False  # the model has already been asked once more, after an empty answer
    usage: Usage = _NO_USAGE
    calls: list[CallState] = field(default_factory=list)
    failures: dict[tuple[str, str], int] = field(default_factory=dict)  # the turns in which a call failed
    reply: Reply | None = None  # the latest, unless something that needs an answer came after it
    limit: str | None = None
    ceiling: int | None = None  # what the provider will take, in estimated tokens, if it has refused more
    ended: Ended | None = None


# By a tool's name, and then by the names of the agents, run as tools, that lead to it.
Grants = dict[str, dict[tuple[str, ...], Grant]]


class Transcript:
    """The fold of `records`. Raises ValueError if they are not a valid history.

    `caller` and `tool` are for an inner agent: the transcript that it is nested in, and its name there.
    After a `checkpoint`, `records` and `calls` hold only those that came since.
    """

    def __init__(
        self,
        records: Iterable[Record] = (),
        caller: "Transcript | None" = None,
        tool: str = "",
        checkpoint: Checkpoint = BEGINNING,
    ) -> None:
        self.checkpoint = checkpoint
        self.owner = checkpoint.owner
        self.records: list[Record] = []
        self.view = View()
        self.run = Progress(NO_PROMPT, ended=_NOT_BEGUN)
        self.turn: Turn | None = None  # while some call has no result
        self.calls: dict[str, CallState] = {}
        self.inner: dict[str, Transcript] = {}  # by the id of the call that runs the agent
        self.overrides = checkpoint.overrides
        self.program: Program | None = None  # if this is a program's transcript
        self._callers_setup = caller.view.setup if caller else None
        self.writes_finished = 0
        self.notes = ""  # the latest summary that the model wrote
        # What brought outside text, in order. An inner agent's prompt carries its caller's.
        self.outside_sources: dict[str, None] = dict(caller.outside_sources) if caller else {}
        self.blind_prefix: Prefix | None = None  # the request just before the first outside text
        self.evidence: Evidence = caller.evidence if caller else Evidence()
        self.plans: Plans = caller.plans if caller else Plans()
        self.unknown_writes: UnknownWrites = caller.unknown_writes if caller else UnknownWrites()
        self.grants: Grants = caller.grants if caller else {}
        self.agents: tuple[str, ...] = (*caller.agents, tool) if caller else ()
        if checkpoint.position:
            self._restore(checkpoint)
        for record in records:
            self.append(record)

    def _restore(self, checkpoint: Checkpoint) -> None:
        view, evidence = self.view, self.evidence
        if checkpoint.setup:
            self._set_up(checkpoint.setup)
        view.skip(checkpoint.entries, checkpoint.prompts, checkpoint.kept_prompts)
        for _, _, prompt in checkpoint.kept_prompts:
            evidence.add_prompt(prompt)
        for source in checkpoint.outside_sources:
            self._mark(source)
        self.plans.left_over = checkpoint.left_over
        evidence.earlier = checkpoint.evidence
        for tool, agents, grant in checkpoint.grants:
            self.grants.setdefault(tool, {})[agents] = Grant(grant.every_call, set(grant.targets))
        self.unknown_writes.held_tools.update(checkpoint.held_tools)
        self.unknown_writes.writes += checkpoint.unknown_writes

    @property
    def open_calls(self) -> list[CallState]:
        """The calls that have no result yet, in order."""
        return list(self.turn.open.values()) if self.turn else []

    @property
    def has_prompt(self) -> bool:
        """Whether any run has begun."""
        return self.run.prompt is not NO_PROMPT

    def has_call(self, call_id: str) -> bool:
        """Whether any call has had this id, before the checkpoint too."""
        earlier = self.checkpoint.call_ids
        return call_id in self.calls or (bool(earlier) and short_id(call_id) in earlier)

    def latest_writes(self, most: int) -> list[str]:
        """A line for each of the latest writes that have started."""
        if most == 0:
            return []
        writes = [state for state in self.calls.values() if state.started and state.writes]
        return [*self.checkpoint.latest_writes, *(state.describe() for state in writes[-most:])][-most:]

    def inner_of(self, state: CallState) -> "Transcript":
        """The transcript of the agent that this call runs. It is begun if there is none."""
        if state.inner is None:
            state.inner = self.inner[state.call.id] = Transcript(caller=self, tool=state.call.name)
        return self.inner[state.call.id]

    def append(self, record: Record) -> None:
        """Raises ValueError for a record that may not come now."""
        if isinstance(record, CallRecord):
            self._apply_to_call(record)
        elif isinstance(record, Nested):
            if record.call_id not in self.calls:
                raise ValueError(f"call {record.call_id!r} is not known")
            self.inner_of(self.calls[record.call_id]).append(record.record)
            self.run.usage += _usage_of(record)
        elif isinstance(record, Setup):
            self._set_up(record)
        elif isinstance(record, Planned):
            self.plans.add(record)
            self.run.usage += record.usage
        elif isinstance(record, Overrides):
            self.overrides = record
        elif isinstance(record, Owner):
            if self.records or self.checkpoint.position:
                raise ValueError("an Owner came after the first record")
            self.owner = record.name
        elif isinstance(record, Opened):
            self._require_new_ids((record.call,))
            self._open(record.call, sent=None)
        elif self.turn:
            raise ValueError(f"a {type(record).__name__} came while calls had no result")
        else:
            self._apply_to_run(record)
        self.records.append(record)

    def _set_up(self, setup: Setup) -> None:
        self.view.set_up(setup)
        self.evidence.add_setup(setup, self.agents)

    def _apply_to_run(self, record: RunRecord) -> None:
        run = self.run
        match record:
            case Reply():
                self._add_reply(record)
            case Prompt():
                self._add_prompt(record)
            case Program():
                self._begin_program(record)
            case Ended():
                run.ended = record
            case Correction():
                if record.empty:
                    run.was_empty = True
                else:
                    run.corrections += 1
                run.reply = None
                self.view.add_notice(record.text)
            case Pruned():
                self.view.prune(record)
                run.usage += record.usage
                self.notes = record.notes or self.notes
            case Overflowed():
                run.ceiling = self.view.size // 2
                if self.view.accepted < self.view.size:
                    run.ceiling = max(run.ceiling, self.view.accepted)
            case LimitReached():
                run.limit = record.reason
                run.reply = None
                self.view.add_notice(messages.LAST_ANSWER.format(reason=record.reason))

    def _begin_program(self, program: Program) -> None:
        """A program calls the tools of the agent that wrote it, and is no agent itself."""
        if self.records or self._callers_setup is None:
            raise ValueError("a Program is not the first record of a call")
        self.program = program
        self.run = Progress(NO_PROMPT)
        self.agents = self.agents[:-1]
        self.view.setup = self._callers_setup

    def _add_prompt(self, prompt: Prompt) -> None:
        self.run = Progress(prompt)
        if any(isinstance(part, Outside) for part in prompt.parts):
            self._mark(PROMPT)
        self.view.add_prompt(prompt)
        if not self.agents:  # an inner agent's prompt is a model's words, and not the user's
            self.evidence.add_prompt(prompt)
            self.plans.end_run()

    def _mark(self, source: str) -> None:
        """Note outside text, before the view takes it in."""
        if self.blind_prefix is None:
            self.blind_prefix = self.view.prefix()
        self.outside_sources[source] = None

    def _add_reply(self, reply: Reply) -> None:
        self._require_new_ids(reply.calls)
        for call in reply.calls:
            self._open(real_call(call, self.view.setup), sent=call)
        run = self.run
        run.steps += 1
        run.usage += reply.usage
        run.reply = reply
        self.view.add_reply(reply)
        if run.ceiling:
            run.ceiling = max(run.ceiling, self.view.accepted)

    def _require_new_ids(self, calls: tuple[Call, ...]) -> None:
        ids = {call.id for call in calls}
        if len(ids) < len(calls) or not self.calls.keys().isdisjoint(ids):
            raise ValueError("a call id is used twice")

    def _open(self, call: Call, sent: Call | None) -> None:
        if self.turn is None:
            self.turn = Turn()
        state = CallState(call, sent, position=len(self.turn.calls))
        self.turn.add(state)
        self.calls[call.id] = state
        self.run.calls.append(state)

    def _apply_to_call(self, record: CallRecord) -> None:
        turn = self.turn
        if turn is None or record.call_id not in turn.open:
            raise ValueError(f"call {record.call_id!r} is not open")
        state = turn.open[record.call_id]
        use_before = state.checked.use if state.checked else None
        turn.apply(state, record)
        if use_before and _frees_its_use(record):
            self.plans.give_back(state, use_before)
        if isinstance(record, Result):
            self._on_result(state, record)
            if not turn.open:
                self._close_turn(turn)
        elif isinstance(record, Checked) and record.use:
            self.plans.note_use(state, record.use)
        elif isinstance(record, Approved):
            self.unknown_writes.lift(state, turn.calls)
            self._remember(state, record)
        elif isinstance(record, Interrupted) and record.hold:
            self.unknown_writes.add(state)

    def _on_result(self, state: CallState, result: Result) -> None:
        if state.started and state.writes:
            self.writes_finished += 1
        # What a program's calls leave unknown holds those tools, and not every later program.
        if result.outcome == "unknown" and not (state.inner and state.inner.program):
            self.unknown_writes.add(state)
        if state.inner:
            self._note_abandoned_writes(state.inner)

    def _note_abandoned_writes(self, inner: InnerRun) -> None:
        """In format 1, a call to an agent could finish and leave that agent's writes without a result."""
        for state in inner.open_calls:
            if state.inner:
                self._note_abandoned_writes(state.inner)
            elif state.may_be_writing:
                self.unknown_writes.add(state)

    def _remember(self, state: CallState, approval: Approved) -> None:
        if approval.remember is None or state.checked is None:
            return
        grant = self.grants.setdefault(state.call.name, {}).setdefault(self.agents, Grant())
        if approval.remember == "tool":
            grant.every_call = True
        else:
            grant.targets.update(state.checked.targets)

    def _close_turn(self, turn: Turn) -> None:
        self.turn = None
        self.evidence.add_turn(turn.calls, after_mark=bool(self.outside_sources))
        for state in turn.calls:
            if state.result and state.result.outside:
                self._mark(state.call.name)
        self.view.add_results(turn.calls)
        self._count_failures(turn.calls)

    def _count_failures(self, calls: list[CallState]) -> None:
        failures = self.run.failures
        failed = set()
        for state in calls:
            if state.result and state.result.outcome != "ok":
                failed.add(as_written(state))
            elif failures and state.writes:
                failures.clear()  # the world has changed, so the same call may now work
            elif failures:
                failures.pop(as_written(state), None)
        for call in failed:
            failures[call] = failures.get(call, 0) + 1


def _frees_its_use(record: CallRecord) -> bool:
    if isinstance(record, Result):
        return record.had_no_effect
    return isinstance(record, Checked)


def _usage_of(record: Record) -> Usage:
    if isinstance(record, Nested):
        return _usage_of(record.record)
    if isinstance(record, Reply | Pruned | Planned):
        return record.usage
    return _NO_USAGE
