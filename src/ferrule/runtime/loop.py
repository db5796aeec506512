"""The one loop. It asks the core for the next step, and has `Steps` and the `CallRunner` carry it out.

Sync calls, streams, inner agents, programs and Temporal workflows all run this. It touches no model, tool
or file itself, so what differs between them is only what they pass in.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ferrule.core import messages
from ferrule.core.steps import Ask, Check, Launch, Refuse, Wait, next_step
from ferrule.errors import JournalError
from ferrule.runtime.calls.runner import CallRunner
from ferrule.runtime.ports import RunStarted, RunStopped, Steps, TimeLimit
from ferrule.runtime.recorder import Recorder


@dataclass(slots=True)
class Loop:
    """Drives one run until it ends or pauses."""

    recorder: Recorder
    steps: Steps
    max_seconds: float | None = None
    seconds_spent: float = 0.0  # of those, before this loop began
    keep_pace: Callable[[], Awaitable[None]] | None = None  # awaited before each step, for a stream's reader
    drains_on_cancel: Callable[[], bool] = lambda: False  # at a cancel, do started writes get to finish?
    is_a_run: bool = True  # a program is only a part of one
    needs_flush: Callable[[], bool] = lambda: True  # asked before calls are launched or waited for

    async def run(self) -> None:
        """However this returns, no call that it launched is left running without a result."""
        recorder = self.recorder
        runner = CallRunner(recorder, self.steps)
        time_limit = TimeLimit()
        timer = self._start_timer(runner, time_limit)
        failure: BaseException | None = None
        if recorder.observers and self.is_a_run:
            recorder.notify(RunStarted(recorder.conversation_id, recorder.transcript))
        try:
            await self._take_steps(runner, time_limit)
        except GeneratorExit:  # Python is closing this coroutine, which may await nothing more
            raise
        except JournalError as error:  # the run can be resumed, so held and waiting calls stay open
            failure = error
            await runner.stop(let_writes_finish=True, close_the_rest=False)
            raise
        except BaseException as error:
            failure = error
            await runner.stop(let_writes_finish=self.drains_on_cancel(), close_the_rest=True)
            raise
        finally:
            if timer:
                timer.cancel()
            runner.abort()  # a call may have got its result from the core while it waited for a lock
            if recorder.observers and self.is_a_run:
                recorder.notify(RunStopped(recorder.conversation_id, recorder.transcript, failure))

    async def _take_steps(self, runner: CallRunner, time_limit: TimeLimit) -> None:
        transcript, log = self.recorder.transcript, self.recorder.log
        while True:
            if self.keep_pace:
                await self.keep_pace()
            runner.raise_any_crash()
            match next_step(transcript, runner.launched, time_limit.is_reached):
                case Launch() | Wait() if not log.is_flushed and self.needs_flush():
                    await log.flush()  # and then ask again, as calls may have ended meanwhile
                case Ask():
                    await self.steps.ask(time_limit)
                case Check(calls):
                    await self.steps.check(calls, time_limit)
                case Launch(calls):
                    runner.launch(calls)
                case Refuse(results):
                    self.recorder.record_all(results)
                case Wait() if runner.is_idle:
                    return  # paused: only a person can go on
                case Wait():
                    await runner.wait()
                case None:
                    return

    def _start_timer(self, runner: CallRunner, time_limit: TimeLimit) -> asyncio.TimerHandle | None:
        if self.max_seconds is None:
            return None

        def reach_limit() -> None:
            time_limit.is_reached = True
            runner.drain(messages.OUT_OF_TIME, f"{messages.OUT_OF_TIME}.")
            runner.wake()

        loop = asyncio.get_running_loop()
        left = self.max_seconds - self.seconds_spent
        time_limit.last_answer_by = loop.time() + left + self.max_seconds  # the model gets as long again
        return loop.call_later(left, reach_limit)
