"""An agent as another agent's tool.

It runs the same loop as any other, on a log that nests its records in its caller's. So pauses, the journal
and crashes need nothing new: when the call is launched again, the agent goes on from its own last record.
"""

from typing import Any

from ferrule.core.aborted_results import writes_so_far
from ferrule.core.records import Prompt
from ferrule.core.transcript import Transcript
from ferrule.errors import ModelError, ToolError
from ferrule.runtime.calls.execution import Caller, InnerAgentPaused
from ferrule.runtime.config import AgentFunction
from ferrule.runtime.loop import Loop
from ferrule.runtime.observers import observers_of
from ferrule.runtime.opening import recover
from ferrule.runtime.setups import set_up
from ferrule.runtime.steps import LocalSteps
from ferrule.tools.context import Context


class InnerAgent(AgentFunction):
    """The function of the tool that `Agent.as_tool` makes."""

    async def __call__(self, ctx: Context, request: str) -> Any:
        """
        Args:
            request: What it is to do, with every detail that it needs: it sees nothing else.
        """
        if not request.strip():
            raise ToolError("The request is empty.")
        agent, caller = self.config, ctx.caller
        if not isinstance(caller, Caller):
            raise TypeError(f"{agent.name} runs only as another agent's tool; use the agent's own run()")
        run = caller.run.inner(caller.state, agent.calls, observers_of(agent))
        transcript = run.recorder.transcript
        if not transcript.has_prompt:
            prompt = Prompt((request,))
            await set_up(run.recorder, agent, prompt)
            run.recorder.record(prompt)
        recover(run)
        steps = LocalSteps(agent, run)
        loop = Loop(run.recorder, steps, agent.limits.seconds, drains_on_cancel=lambda: caller.is_draining)
        try:
            await loop.run()
        except ModelError as error:
            raise ToolError(f"The agent's model failed: {error}{writes_so_far(transcript)}") from error
        return self._answer(transcript)

    def _answer(self, transcript: Transcript) -> Any:
        ended, reply = transcript.run.ended, transcript.run.reply
        if ended is None:
            raise InnerAgentPaused
        writes = writes_so_far(transcript)
        if not (ended.answered and reply):
            raise ToolError(f"The agent gave no answer ({ended.status}: {ended.reason}).{writes}")
        # As after any write that fails, its caller's later writes must not go ahead.
        if ended.status != "done" or self._has_failed_write(transcript):
            raise ToolError(f"The agent did not get everything done. It says: {reply.text}{writes}")
        return self.config.output.read(reply.text) if self.config.output else reply.text

    def _has_failed_write(self, transcript: Transcript) -> bool:
        """Whether the last call to any of its writes did not succeed."""
        calls = transcript.run.calls
        # No later call has a misspelt name to make up for it, so that counts only if it came last.
        counted = [state for state in calls if state.call.name in self.config.toolbox.own] + calls[-1:]
        latest = {state.call.name: state.result for state in counted if state.writes}
        return any(result and result.outcome != "ok" for result in latest.values())
