"""What the calls of one run share, from the moment the loop starts until the run ends or pauses."""

import traceback
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from logging import WARNING
from typing import Any

from ferrule.core.calls import CallState
from ferrule.core.events import CallProgress, Delta
from ferrule.core.transcript import Transcript
from ferrule.locks import PROCESS_LOCKS, Locks
from ferrule.runtime.config import CallConfig, Planner
from ferrule.runtime.guard import Guard
from ferrule.runtime.logs import InnerLog
from ferrule.runtime.ports import Observer
from ferrule.runtime.recorder import Recorder, logger
from ferrule.secrets import mask
from ferrule.slots import Slots
from ferrule.tools.builtins import Surroundings
from ferrule.tools.context import Context


@dataclass(slots=True)
class RunState:
    """Each inner agent has one of its own, from `inner`."""

    config: CallConfig
    recorder: Recorder
    locks: Locks = PROCESS_LOCKS
    deps: Any = None
    emit: Callable[[Delta], None] | None = None  # set if somebody reads the run as a stream
    caller: "RunState | None" = None  # the run that has this agent as a tool
    callers: tuple[str, ...] = ()  # the ids of the calls that this agent is nested in
    planner: Planner | None = None
    is_plan_contended: Callable[[], bool] = lambda: False  # see `Guard.is_contended`
    read_whole: Callable[[], Awaitable[Transcript]] | None = None  # see `JournalLog.read_whole`
    call_slots: Slots | None = None  # for `max_parallel`; made when first needed, unless it is given
    _guard: Guard | None = None
    _nesting_slots: Slots | None = None

    @property
    def guard(self) -> Guard:
        """The guard of the whole run, which is made when it is first needed."""
        if self.caller:
            return self.caller.guard
        if self._guard is None:
            self._guard = Guard(self.recorder, self.config.toolbox, self.planner, self.is_plan_contended)
        return self._guard

    @property
    def may_reach_max_parallel(self) -> bool:
        """False for the usual turn, which is too small to need any counting."""
        most, turn = self.config.max_parallel, self.recorder.transcript.turn
        if self.caller or self.config.has_nesting_tools:
            return True
        return most is not None and turn is not None and len(turn.calls) > most

    def slots(self, is_nesting: bool) -> list[Slots]:
        """What holds a call to `max_parallel`, which counts the calls of programs and inner agents too.

        Those themselves are counted apart, at each depth, or they could take every slot from their own calls.
        """
        most = self.config.max_parallel
        of_callers = self.caller.slots(is_nesting) if self.caller and not is_nesting else []
        if most is None:
            return of_callers
        if is_nesting:
            self._nesting_slots = self._nesting_slots or Slots(most)
            return [self._nesting_slots]
        self.call_slots = self.call_slots or Slots(most)
        return [self.call_slots, *of_callers]

    def for_program(self, state: CallState) -> "RunState":
        """For the program that this call runs. Its calls are as this run's own, but for their records."""
        outer, emit = self.recorder, self.emit
        log = InnerLog(outer.log, state, outer.record)
        observers = [each for each in outer.observers if getattr(each, "follows_programs", False)]

        def emit_progress(delta: Delta) -> None:
            if emit and isinstance(delta, CallProgress):
                emit(replace(delta, call_id=f"{state.call.id}/{delta.call_id}"))

        return replace(
            self,
            recorder=Recorder(log, outer.conversation_id, observers, self.config.toolbox, outer.exceptions),
            emit=emit_progress if emit else None,
            caller=self,
            callers=(*self.callers, state.call.id),
            call_slots=None,
            _nesting_slots=None,
        )

    def inner(self, state: CallState, config: CallConfig, observers: Sequence[Observer] = ()) -> "RunState":
        """For the agent that this call runs. It inherits the guard, and `approve` if it has none."""
        outer = self.recorder
        log = InnerLog(outer.log, state, outer.record)
        approve = config.approve or self.config.approve
        return replace(
            self,
            config=replace(config, approve=approve, guard=config.guard or self.config.guard),
            recorder=Recorder(log, f"{outer.conversation_id}/{state.call.id}", observers, config.toolbox),
            emit=None,
            call_slots=None,
            _nesting_slots=None,
            caller=self,
            callers=(*self.callers, state.call.id),
        )

    def context(self, state: CallState, key: str) -> Context:
        """What a tool or a rule is told of this call, whose idempotency key is `key`."""
        toolbox = self.config.toolbox
        deps = self.deps
        if state.call.name in toolbox.builtins:
            stubs_for = toolbox.stubs.source if toolbox.programs else None
            deps = Surroundings(self.recorder.transcript, toolbox.search, self.read_whole, stubs_for)
        transcript = self.recorder.transcript
        return Context(
            deps,
            state.call.id,
            self.recorder.conversation_id,
            has_shown=transcript.evidence.has_shown,
            key=key,
            in_program=transcript.program is not None,
        )

    def for_callback(self, context: Context) -> Context:
        """As the hook and `approve` get it: with the id of the whole conversation, at any depth."""
        if self.caller is None:
            return context
        outer_id = self.caller.recorder.conversation_id
        return self.caller.for_callback(
            replace(context, conversation_id=outer_id, key=context.idempotency_key)
        )

    def note_exception(self, state: CallState, source: str, error: BaseException) -> None:
        """Give the developer the whole exception. The log gets its traceback, with secrets masked."""
        self.recorder.exceptions[state.call.id] = error
        if logger.isEnabledFor(WARNING):
            tool = self.config.toolbox.by_name.get(state.call.name)
            trace = mask("".join(traceback.format_exception(error)), tool.secrets if tool else ())
            logger.warning("%s raised in call %r to %r\n%s", source, state.call.id, state.call.name, trace)
