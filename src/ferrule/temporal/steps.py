"""`Steps` inside a workflow. Whatever needs user code, a clock or chance is a job for a worker."""

from ferrule.core import messages
from ferrule.core.calls import CallState
from ferrule.core.records import Ended, Record
from ferrule.runtime.model_requests import in_time
from ferrule.runtime.ports import OnEnd, RunningCall, TimeLimit
from ferrule.runtime.recorder import Recorder
from ferrule.temporal.jobs import Jobs
from ferrule.temporal.remote_call import RemoteCall
from ferrule.temporal.wire import JobResult


class HistoryIsLong(BaseException):
    """Nothing is running, and the workflow should continue as new."""


class ConversationIsFull(BaseException):
    """The conversation can take no more."""


class WorkflowSteps:
    """For one run segment. It appends what workers report, and decides nothing itself."""

    def __init__(self, jobs: Jobs, recorder: Recorder, streams: bool) -> None:
        self.jobs = jobs
        self.can_consult = jobs.log.worker.consults
        self._recorder = recorder
        self._streams = streams

    async def ask(self, time_limit: TimeLimit) -> None:
        """See `Steps.ask`. One job takes every step up to the model's reply, and checks or judges that."""
        result = await self.send_ask(time_limit)
        if result is None:
            self.jobs.log.append(Ended("limit", answered=False, reason=messages.OUT_OF_TIME))
        else:
            self.take(result)

    async def check(self, calls: list[CallState], time_limit: TimeLimit) -> None:
        """See `CallSteps.check`. A reply comes with its calls checked, so this is seldom needed."""
        self.take(await self.jobs.attempt("ask"))

    async def consult(self, state: CallState) -> list[Record]:
        """See `CallSteps.consult`."""
        result = await self.jobs.do("consult", call_id=state.call.id)
        return result.report.records

    def launch(self, state: CallState, on_end: OnEnd) -> RunningCall:
        """See `CallSteps.launch`."""
        return RemoteCall(self.jobs, self._recorder, state, self._streams, on_end)

    async def send_ask(self, time_limit: TimeLimit) -> JobResult | None:
        """The result of an "ask" job, or None if the time for the last answer ran out first."""
        return await in_time(self._ask_if_there_is_room(time_limit), time_limit)

    def take(self, result: JobResult) -> None:
        """Append a job's records, and raise its failure, if it has one."""
        for record in result.report.records:
            self.jobs.log.append_reported(record)
        if result.failure:
            raise result.failure.error()

    async def _ask_if_there_is_room(self, time_limit: TimeLimit) -> JobResult:
        jobs = self.jobs
        jobs.release_unused_locks()
        if reason := jobs.log.why_full:
            raise ConversationIsFull(reason)
        if jobs.log.wants_new_history and not jobs.calls:
            raise HistoryIsLong
        return await jobs.attempt("ask", streams=self._streams, out_of_time=time_limit.is_reached)
