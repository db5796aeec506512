"""The function of the tool `run_code`, and what the model is told of a program's end."""

import os
import time
from typing import Any

from pydantic_core import to_json

from ferrule.core.aborted_results import has_unknown_write, writes_so_far
from ferrule.core.records import Program
from ferrule.core.transcript import Transcript
from ferrule.runtime.calls.execution import Caller, InnerAgentPaused, is_outage
from ferrule.runtime.calls.results import WordedError
from ferrule.runtime.config import NestingFunction
from ferrule.runtime.loop import Loop
from ferrule.runtime.opening import recover
from ferrule.runtime.programs.sandbox import Finished
from ferrule.runtime.programs.steps import ProgramSteps
from ferrule.tools.context import Context
from ferrule.tools.failures import describe
from ferrule.tools.run_code import ProgramLimits

_MOST_CODE_CHARS = 200_000
_FAILURE_CHARS = 4_000  # so that the list of writes is on the first page


class RunCode(NestingFunction):
    """One serves every program of an agent."""

    def __init__(self, limits: ProgramLimits) -> None:
        self.limits = limits

    def opening(self) -> Program:
        """See `NestingFunction.opening`."""
        return Program(time.time(), int.from_bytes(os.urandom(4)))

    async def __call__(self, ctx: Context, code: str) -> Any:
        caller = ctx.caller
        assert isinstance(caller, Caller)
        run = caller.run.for_program(caller.state)
        transcript = run.recorder.transcript
        if transcript.program is None:  # Temporal may have been told of the start alone
            run.recorder.record(self.opening())
        if len(code) > _MOST_CODE_CHARS:
            raise WordedError(f"Nothing ran: a program may have {_MOST_CODE_CHARS:,} characters.")
        recover(run)
        steps = ProgramSteps(code, self.limits, run, caller.run)
        loop = Loop(run.recorder, steps, is_a_run=False, needs_flush=steps.needs_flush)
        loop.drains_on_cancel = lambda: caller.is_draining
        try:
            await loop.run()
            if not transcript.run.ended:
                raise InnerAgentPaused
            finished = await steps.outcome()
        except Exception as error:
            if is_outage(error):
                raise
            # Whatever else has failed, the model must hear of the writes.
            raise WordedError(_failure(Finished("", failure=describe(error)), transcript)) from error
        finally:
            steps.close()
        if finished.failure:
            raise WordedError(_failure(finished, transcript))
        return _report(finished, transcript)


def _failure(finished: Finished, transcript: Transcript) -> str:
    printed = finished.printed.rstrip("\n")
    writes = writes_so_far(transcript) or "\nIt changed nothing."
    before = f"\nIt had printed:\n{printed}" if printed else ""
    return f"The program failed. {finished.failure[:_FAILURE_CHARS]}{writes}{before}"


def _report(finished: Finished, transcript: Transcript) -> Any:
    printed, value = finished.printed.rstrip("\n"), finished.value
    notes = [
        f"A person changed a call to {state.call.name} from {state.call.arguments} to {state.edit}."
        for state in transcript.run.calls
        if state.edited
    ]
    if has_unknown_write(transcript):  # the program may have caught that error, and say nothing of it
        notes.append(writes_so_far(transcript).strip())
    if finished.never_ran:
        notes.append(f"Some calls to {', '.join(finished.never_ran)} did not run: it did not wait for them.")
    if value is not None and not (printed or notes):
        return value
    shown = "" if value is None else value if isinstance(value, str) else to_json(value).decode()
    return (
        "\n".join(filter(None, (*notes, printed, shown))) or "It printed nothing, and has no last expression."
    )
