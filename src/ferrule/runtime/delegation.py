"""An agent as another agent's tool.

Its records are nested in its caller's transcript, so pauses, the journal and crashes need nothing new.
"""

from dataclasses import replace
from typing import Any

from ferrule.core.closing import writes_of
from ferrule.core.records import Prompt, Setup
from ferrule.core.transcript import Transcript
from ferrule.core.turn import CallState
from ferrule.errors import ModelError, ToolError
from ferrule.runtime.driver import Driver
from ferrule.runtime.execution import Paused
from ferrule.runtime.session import Session, Settings
from ferrule.runtime.setups import set_up
from ferrule.tools.context import Context
from ferrule.tools.toolbox import Toolbox


class Delegate:
    def __init__(self, settings: Settings, toolbox: Toolbox, setup: Setup) -> None:
        self._settings = settings
        self._toolbox = toolbox
        self._setup = setup

    async def __call__(self, ctx: Context, request: str) -> Any:
        """
        Args:
            request: What it is to do, with every detail that it needs: it sees nothing else.
        """
        if not request.strip():
            raise ToolError("The request is empty.")
        session = self.session(*ctx.caller)
        inner, driver = session.transcript, Driver(session)
        prompt = inner.run.prompt if inner.run.prompt.parts else Prompt((request,))
        await set_up(session, self._setup, prompt, own_system=False)
        if prompt is not inner.run.prompt:
            session.record(prompt)
        driver.recover()
        try:
            await driver.drive()
        except ModelError as error:
            raise ToolError(f"The agent's model failed: {error}{writes_of(inner)}") from error
        return self._answer(inner)

    def session(self, outer: Session, state: CallState) -> Session:
        own, given = self._settings, outer.settings
        settings = replace(own, approve=own.approve or given.approve, guard=own.guard or given.guard)
        return replace(
            outer,
            settings=settings,
            toolbox=self._toolbox,
            transcript=outer.transcript.inner(state),
            conversation_id=f"{outer.conversation_id}/{state.call.id}",
            caller=(outer, state.call.id),
            exceptions={},
            outbox=None,
            sparing=False,
        )

    def _answer(self, inner: Transcript) -> Any:
        ended, reply = inner.run.ended, inner.run.reply
        if ended is None:
            raise Paused
        if not (ended.answered and reply):
            raise ToolError(f"The agent gave no answer ({ended.status}: {ended.reason}).{writes_of(inner)}")
        # As for any write that fails, its caller's later writes must not go ahead.
        # No later call has a misspelt name to make up for it, so that counts only if it came last.
        calls = [state for state in inner.run.calls if state.call.name in self._toolbox.own]
        latest = {state.call.name: state.result for state in calls + inner.run.calls[-1:] if state.writes}
        if ended.status != "done" or any(result and result.outcome != "ok" for result in latest.values()):
            raise ToolError(f"The agent did not get everything done. It says: {reply.text}{writes_of(inner)}")
        return self._settings.output.read(reply.text) if self._settings.output else reply.text


def inner_session(outer: Session, state: CallState) -> Session | None:
    """The session of the agent that this call began, if it began one."""
    tool = outer.toolbox.by_name.get(state.call.name)
    delegate: object = tool and tool.function
    return delegate.session(outer, state) if state.inner and isinstance(delegate, Delegate) else None
