"""`Steps` in this process: the requests to the model, and all that `LocalCallSteps` does for calls."""

import os
import re
from dataclasses import replace
from functools import partial

from ferrule.core import messages
from ferrule.core.content import encodable
from ferrule.core.events import TextDelta
from ferrule.core.guard.answers import AnswerFilter, may_need_filtering
from ferrule.core.guard.typed_answers import TypedAnswerFilter
from ferrule.core.model_steps import Judge, conclude, next_model_step
from ferrule.core.pruning import Summarise, next_pruning, summarised, withhold_unanswered
from ferrule.core.records import Call, Ended, Overflowed, Reply
from ferrule.core.request import Request
from ferrule.errors import ModelError
from ferrule.runtime.calls.runner import LocalCallSteps
from ferrule.runtime.config import AgentConfig
from ferrule.runtime.model_requests import in_time, observed_reply, require_possible
from ferrule.runtime.ports import TimeLimit
from ferrule.runtime.setups import offer_read_result
from ferrule.runtime.state import RunState
from ferrule.tools.validation import Invalid

_PLAIN_ID = re.compile(r"[\w.:|+@-]{1,256}", re.ASCII)  # ids are quoted to people and to the model
_REFUSED_CONTENT = (400, 413, 415, 422)  # the HTTP statuses that one bad message can cause


class LocalSteps(LocalCallSteps):
    """The steps of one agent's run."""

    def __init__(self, agent: AgentConfig, run: RunState) -> None:
        super().__init__(run)
        self._agent = agent
        self._recorder = run.recorder
        self._transcript = run.recorder.transcript
        self._has_overflowed = False  # the latest request was too large

    async def ask(self, time_limit: TimeLimit) -> None:
        """See `Steps.ask`. This takes exactly one step."""
        if self._transcript.view.has_cut_prompts:
            offer_read_result(self._recorder, self._agent)
        match step := next_model_step(self._transcript, self._agent.limits, time_limit.is_reached):
            case Request():
                await self._request_turn(step, time_limit)
            case Judge(text):
                self._recorder.record(conclude(self._transcript.run, text, self._problem_with(text)))
            case Summarise():
                await self._summarise(step, time_limit)
            case _:
                self._recorder.record(step)

    async def _request_turn(self, request: Request, time_limit: TimeLimit) -> None:
        try:
            reply = await self._respond(request, time_limit, is_shown=True)
        except ModelError as error:
            if error.overflow and self._make_room():
                return
            reply = await self._retry_without_unanswered(request, time_limit, error)
        self._has_overflowed = False
        self._recorder.record(reply or Ended("limit", answered=False, reason=messages.OUT_OF_TIME))

    def _make_room(self) -> bool:
        """After an overflow: whether a pruning will follow, so that one more request is worth a try.

        Each try halves the room. A new prompt gets as many as it needs, or later ones would fail too.
        """
        if self._has_overflowed and self._transcript.run.steps > 0:
            return False
        self._has_overflowed = True
        self._recorder.record(Overflowed())
        return next_pruning(self._transcript, self._agent.limits.context) is not None

    async def _retry_without_unanswered(
        self, request: Request, time_limit: TimeLimit, error: ModelError
    ) -> Reply | None:
        """A new prompt may be refused for an earlier message that was refused too. Else raises `error`."""
        view = self._transcript.view
        if error.overflow or error.status not in _REFUSED_CONTENT or self._transcript.run.steps:
            raise error
        pruned = withhold_unanswered(view)
        if pruned is None:
            raise error
        sent = view.after(pruned)
        request = replace(request, messages=sent, stale=len(sent), memo={})
        reply = await self._respond(request, time_limit, is_shown=True)
        self._recorder.record(pruned)  # only now, since the cause may have been another
        return reply

    async def _summarise(self, step: Summarise, time_limit: TimeLimit) -> None:
        reply = None
        try:
            if step.request:
                reply = await self._respond(step.request, time_limit, is_shown=False)
        except ModelError as error:
            if not error.overflow:
                raise
        self._recorder.record(summarised(self._transcript, step, reply))

    async def _respond(self, request: Request, time_limit: TimeLimit, is_shown: bool) -> Reply | None:
        """None if the run's time ran out first."""
        log = self._recorder.log
        if not log.is_flushed:  # what the model is told must not be lost in a crash
            await log.flush()
        on_text, answer = None, None
        if is_shown and self.run.emit:
            answer = self._answer_filter() if self._guards_answers else None
            on_text = partial(self._emit_text, answer)
        if self._recorder.observers:
            pending = observed_reply(self._recorder, self._agent.model, request, on_text)
        else:
            pending = self._agent.model.respond(request, on_text)
        reply = await (pending if time_limit.last_answer_by is None else in_time(pending, time_limit))
        if answer:
            self._emit_text(None, answer.finish())
        return None if reply is None else self._tidied(reply, is_shown)

    @property
    def _guards_answers(self) -> bool:
        """An inner agent's answer goes to a model, whose own text is filtered in its turn."""
        return bool(self._transcript.outside_sources) and self.run.config.guard and not self.run.caller

    def _answer_filter(self) -> AnswerFilter | TypedAnswerFilter:
        make_filter = self.run.guard.answer_filter
        return TypedAnswerFilter(make_filter) if self._agent.output else make_filter()

    def _emit_text(self, answer: AnswerFilter | TypedAnswerFilter | None, text: str) -> None:
        if answer:
            text = answer.feed(text)
        if text and self.run.emit:
            self.run.emit(TextDelta(text))

    def _as_shown(self, text: str) -> str | None:
        """The text with nothing left in it that would load by itself, or None if it needs no change."""
        if not (text and self._guards_answers):
            return None
        if not (self._agent.output or may_need_filtering(text)):
            return None
        answer = self._answer_filter()
        shown = answer.feed(text) + answer.finish()
        return None if shown == text else shown

    def _tidied(self, reply: Reply, is_shown: bool) -> Reply:
        """Servers repeat or omit ids, leak template markers into names, and send lone surrogates."""
        require_possible(reply.usage, self._agent.model)
        calls: dict[str, Call] = {}
        for call in reply.calls:
            call_id = call.id
            if self._transcript.has_call(call_id) or call_id in calls or not _PLAIN_ID.fullmatch(call_id):
                call_id = f"call_{os.urandom(8).hex()}"
            name = encodable(call.name.partition("<|")[0])
            arguments = encodable(call.arguments)
            is_intact = call_id == call.id and name == call.name and arguments is call.arguments
            calls[call_id] = call if is_intact else Call(call_id, name, arguments)
        text, tidy_calls, detail = encodable(reply.text), tuple(calls.values()), encodable(reply.detail)
        model = reply.model or self._agent.model.name
        shown = self._as_shown(text) if is_shown else None
        given = reply.text, reply.calls, reply.detail, reply.model, reply.shown
        if (text, tidy_calls, detail, model, shown) == given:
            return reply
        return replace(reply, text=text, calls=tidy_calls, detail=detail, model=model, shown=shown)

    def _problem_with(self, answer: str) -> str | None:
        try:
            if self._agent.output:
                self._agent.output.read(answer)
        except Invalid as problem:
            return str(problem)
        return None
