"""`Steps` for a history that workers of the first release began.

Those workers reported only the model's reply and its checks, and the workflow made every other record, by
`first_decisions`. A replay does the same, up to the first answer from one of today's workers. That answer is
in the history too, so every replay changes over at the same point.
"""

from ferrule.core.calls import CallState
from ferrule.core.records import Ended, Overflowed, Record, Reply
from ferrule.runtime.ports import OnEnd, RunningCall, TimeLimit
from ferrule.temporal.first_decisions import OUT_OF_TIME, Ask, FirstDecisions, Judge, Summarise
from ferrule.temporal.steps import WorkflowSteps
from ferrule.temporal.wire import JobResult


class FirstSteps:
    """For one run segment. `decisions` lasts for the whole workflow execution."""

    def __init__(self, steps: WorkflowSteps, decisions: FirstDecisions) -> None:
        self.can_consult = steps.can_consult
        self._steps = steps
        self._decisions = decisions
        self._log = steps.jobs.log
        self._records = self._log.transcript.records
        self._has_overflowed = False

    async def ask(self, time_limit: TimeLimit) -> None:
        """See `Steps.ask`."""
        if self._log.worker.version > 1:
            await self._steps.ask(time_limit)
            return
        match step := self._decisions.next(self._records, self._log.worker.limits, time_limit.is_reached):
            case Ask():
                result = await self._steps.send_ask(time_limit)
                if not self._changes_over(result):
                    self._take_turn(result)
            case Summarise():
                result = await self._steps.send_ask(time_limit) if step.has_request else None
                if not self._changes_over(result):
                    self._take_summary(step, result)
            case Judge():
                self._log.append(self._decisions.conclude(self._records, self._steps.jobs.latest.problem))
            case list():
                for record in step:
                    self._log.append(record)

    async def check(self, calls: list[CallState], time_limit: TimeLimit) -> None:
        """See `CallSteps.check`. The verdicts came with the reply."""
        if self._log.worker.version > 1:
            await self._steps.check(calls, time_limit)
            return
        for record in self._steps.jobs.latest.report.records[1:]:
            self._log.append(record)

    async def consult(self, state: CallState) -> list[Record]:
        """See `CallSteps.consult`."""
        return await self._steps.consult(state)

    def launch(self, state: CallState, on_end: OnEnd) -> RunningCall:
        """See `CallSteps.launch`."""
        return self._steps.launch(state, on_end)

    def _changes_over(self, result: JobResult | None) -> bool:
        if result is None or result.version == 1:
            return False
        self._log.worker.version = result.version
        self._steps.take(result)
        return True

    def _take_turn(self, result: JobResult | None) -> None:
        if result is None:
            self._log.append(Ended("limit", answered=False, reason=OUT_OF_TIME))
        elif result.failure is None:
            self._has_overflowed = False
            self._log.append(result.report.records[0])
        elif not result.failure.overflow or self._has_overflowed:
            raise result.failure.error()
        else:
            self._has_overflowed = True
            self._log.append(Overflowed())
            if not self._decisions.can_prune(self._records, self._log.worker.limits):
                raise result.failure.error()

    def _take_summary(self, step: Summarise, result: JobResult | None) -> None:
        if result and result.failure and not result.failure.overflow:
            raise result.failure.error()
        records = result.report.records if result else []
        reply = next((record for record in records if isinstance(record, Reply)), None)
        self._log.append(self._decisions.summarised(self._records, step, reply))
