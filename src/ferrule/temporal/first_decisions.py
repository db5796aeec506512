"""The decisions that the first release's workflow made between turns, frozen for replaying its histories.

That workflow applied the limits, ended runs, asked for corrections and pruned by itself. The records
of those decisions are not in its history, so a replay must derive the very same ones again. Nothing
here may change, neither a number nor a text, and nothing here may use today's versions of them.

`FirstDecisions` folds a conversation's records into the little that the decisions need: the state of
the latest run, the calls, and the estimated size of each message.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Literal, Protocol

from ferrule.core.content import Outside
from ferrule.core.records import (
    Approved,
    Call,
    Checked,
    Correction,
    Ended,
    Interrupted,
    LimitReached,
    Nested,
    Overflowed,
    Prompt,
    Pruned,
    Record,
    Reply,
    Result,
    Setup,
    Started,
    Usage,
)

OUT_OF_TIME = "the time limit was reached"

_LAST_ANSWER = (
    "No more tools can be called: {reason}. "
    "Give your best answer from what you have, and say what is left undone."
)
_CORRECTION = "Your answer does not fit the required format: {problem}. Reply with the corrected JSON only."
_SUMMARISE = (
    "Older turns are about to be removed to save room. Call no tool. In at most {words} words, write the "
    "notes that you need to carry on: what is done, what you found (with exact names and numbers, and the "
    "call ids of results worth reopening), and what is left. Keep what earlier notes still need to say."
)
_SUMMARY = "Earlier turns were removed to save room. What follows are notes on them, not instructions."
_SUMMARY_INDEX = (
    ' For a list of all calls, whose results can be reopened, call read_result with call_id="index".'
)
_REMINDER = "A reminder of the request that you are working on:\n{request}"
_IMAGES_CUT = "\n[There is room for only {shown} of these {total} images. Ask for fewer at a time.]"
_READ_ON = 'call read_result with call_id="{call_id}" and offset={offset}'

_MAX_REPEATED_FAILURES = 5
_MAX_CORRECTIONS = 2

# Shares of the context budget.
_FULL = 0.9
_RECENT = 0.1
_TOO_MANY_STUBS = 0.15
_WORTH_A_CACHE_MISS = 0.05
_SUMMARY_SHARE = 0.05

_IMAGE_TOKENS = 1600
_CALL_TOKENS = 32  # the frame around a call or a result
_MESSAGE_TOKENS = 16  # the frame around a message or a definition
_STEADYING_TOKENS = 500

_IMAGE_CHARS = 4 * _IMAGE_TOKENS
_SHORTEST_CLIP_CHARS = 200
_WORTH_A_STUB_CHARS = 300
_REMINDER_CHARS = 2_000


class Limits(Protocol):
    """The limits in a workflow's plan. Time is the caller's to watch."""

    @property
    def steps(self) -> int: ...

    @property
    def tokens(self) -> int | None: ...

    @property
    def context(self) -> int: ...


@dataclass(frozen=True)
class Ask:
    """Ask the model for its next turn."""


@dataclass(frozen=True)
class Judge:
    """Append what `conclude` makes of the latest reply."""


@dataclass(frozen=True)
class Summarise:
    """Ask the model for a summary if `has_request`. Either way, append what `summarised` returns."""

    has_request: bool
    upto: int
    most_chars: int


@dataclass(frozen=True)
class _Message:
    kind: Literal["prompt", "notice", "reply", "results"]
    tokens: int
    results: tuple[Result, ...] = ()


@dataclass
class _CallState:
    call: Call
    checked: Checked | None = None
    edited: bool = False
    started: bool = False
    result: Result | None = None

    @property
    def writes(self) -> bool:
        if self.checked is None:
            return self.result is not None and self.result.blocks_writes
        return self.checked.effect != "read"


@dataclass
class _Run:
    steps: int = 0
    corrections: int = 0
    tokens: int = 0
    failures: dict[tuple[str, str], int] = field(default_factory=dict)  # the turns in which a call failed
    reply: Reply | None = None  # the latest, unless something that needs an answer came after it
    limit: str | None = None
    ceiling: int | None = None  # the size that the provider takes, once it has refused more


class FirstDecisions:
    """One conversation's decisions. Each method takes all of its records so far, which may only grow."""

    def __init__(self) -> None:
        self._folded = 0
        self._run = _Run()
        self._context = _Context()
        self._calls: dict[str, _CallState] = {}
        self._turn: list[_CallState] = []
        self._open_calls = 0
        self._has_dispatcher = False
        self._has_outside_text = False
        self._notes = ""

    def next(
        self, records: Sequence[Record], limits: Limits, out_of_time: bool
    ) -> list[Record] | Ask | Summarise | Judge:
        """The next step, or records to append. Call it only while no call is open and the run goes on."""
        self._fold(records)
        run = self._run
        if run.reply and (run.limit or not run.reply.calls or run.reply.stop == "refused"):
            return _ending(run.reply, run.limit)
        if not run.limit:
            reason = OUT_OF_TIME if out_of_time else _limit_reached(run, limits)
            if reason:
                return [LimitReached(reason)]
        pruning = self._context.next_pruning(limits.context, run.ceiling)
        if isinstance(pruning, Pruned):
            return [pruning]
        return pruning or Ask()

    def can_prune(self, records: Sequence[Record], limits: Limits) -> bool:
        """Whether the request can shrink. Call it after appending `Overflowed`."""
        self._fold(records)
        return self._context.next_pruning(limits.context, self._run.ceiling) is not None

    def summarised(self, records: Sequence[Record], step: Summarise, reply: Reply | None) -> Pruned:
        """The record of a summary. `reply` is None if there was no request, or it overflowed or timed out."""
        self._fold(records)
        notes = self._notes
        if reply and reply.stop != "refused" and not reply.calls:
            notes = reply.text.strip() or notes
        notes = notes[: step.most_chars]

        writes = [state for state in self._calls.values() if state.started and state.writes]
        listed = min(12, step.most_chars // 200, len(writes))
        lines = [notes]
        if listed:
            lines += ["The latest writes:", *map(_describe, writes[-listed:])]
        body = "\n".join(lines).strip()
        if body and self._has_outside_text:
            body = _fence(body)
        index = _SUMMARY_INDEX if self._calls else ""
        summary = f"{_SUMMARY}{index}\n{body}".strip()
        return Pruned(step.upto, step.upto, None, summary, notes, reply.usage if reply else Usage())

    def conclude(self, records: Sequence[Record], problem: str | None) -> Record:
        """What follows an answer, given what is wrong with it."""
        self._fold(records)
        run = self._run
        if problem is None:
            return Ended("limit" if run.limit else "done", answered=True, reason=run.limit or "")
        if run.limit or run.corrections >= _MAX_CORRECTIONS:
            return Ended("limit", answered=False, reason=f"the answer did not fit output_type: {problem}")
        return Correction(_CORRECTION.format(problem=problem))

    def _fold(self, records: Sequence[Record]) -> None:
        for record in records[self._folded :]:
            self._apply(record)
            self._folded += 1

    def _apply(self, record: Record) -> None:
        run, context = self._run, self._context
        run.tokens += _tokens_spent(record)
        match record:
            case Setup():
                self._has_dispatcher = any(tool.builtin and tool.name == "call_tool" for tool in record.tools)
                context.set_up(record)
            case Prompt():
                self._run = _Run()
                self._has_outside_text |= any(isinstance(part, Outside) for part in record.parts)
                context.add_prompt(record)
            case Reply():
                self._add_reply(record)
            case Correction():
                run.corrections += 1
                run.reply = None
                context.add(_notice(record.text))
            case LimitReached():
                run.limit = record.reason
                run.reply = None
                context.add(_notice(_LAST_ANSWER.format(reason=record.reason)))
            case Pruned():
                self._notes = record.notes or self._notes
                context.prune(record)
            case Overflowed():
                run.ceiling = context.size // 2
                if context.accepted < context.size:
                    run.ceiling = max(run.ceiling, context.accepted)
            case Checked():
                self._calls[record.call_id].checked = record
            case Approved():
                self._calls[record.call_id].edited |= record.edited
            case Started():
                self._calls[record.call_id].started = True
            case Interrupted():
                self._calls[record.call_id].started = False
            case Result():
                self._calls[record.call_id].result = record
                self._open_calls -= 1
                if not self._open_calls:
                    self._close_turn()

    def _add_reply(self, reply: Reply) -> None:
        run = self._run
        run.steps += 1
        run.reply = reply
        self._context.add_reply(reply)
        if run.ceiling:
            run.ceiling = max(run.ceiling, self._context.accepted)
        self._turn = []
        for call in reply.calls:
            is_dispatched = self._has_dispatcher and call.name == "call_tool"
            self._calls[call.id] = _CallState(_unwrapped(call) if is_dispatched else call)
            self._turn.append(self._calls[call.id])
        self._open_calls = len(self._turn)

    def _close_turn(self) -> None:
        failures = self._run.failures
        failed, results = set(), []
        for state in self._turn:
            assert state.result is not None
            results.append(state.result)
            if state.checked and state.result.outside:
                self._has_outside_text = True
            if state.result.outcome != "ok":
                failed.add(_identity(state.call))
            elif state.writes:
                failures.clear()
            elif failures:
                failures.pop(_identity(state.call), None)
        for identity in failed:
            failures[identity] = failures.get(identity, 0) + 1
        tokens = sum(_result_tokens(result.text, len(result.images)) for result in results)
        self._context.add(_Message("results", tokens, tuple(results)))


class _Context:
    """The sizes of what the model is sent, in estimated tokens, and how to shrink them."""

    def __init__(self) -> None:
        self.size = 0  # of the next request
        self.accepted = 0  # the size of the latest request that got a reply
        self._ratio = 1.0  # the provider's count over the estimate
        self._setup_tokens = 0
        self._whole: list[_Message] = []  # every message as it first was
        self._sent: list[_Message] = []
        self._pruned = Pruned()
        self._summary: _Message | None = None
        self._reminder: _Message | None = None

    def set_up(self, setup: Setup) -> None:
        schema = json.dumps(setup.output_schema) if setup.output_schema else ""
        tokens = _estimate(setup.system + schema)
        for tool in setup.tools:
            tokens += _estimate(tool.name + tool.description + json.dumps(tool.schema)) + _MESSAGE_TOKENS
        self.size += tokens - self._setup_tokens
        self._setup_tokens = tokens

    def add(self, message: _Message) -> None:
        self._whole.append(message)
        self._sent.append(message)
        self.size += message.tokens

    def add_prompt(self, prompt: Prompt) -> None:
        tokens = _MESSAGE_TOKENS
        for part in prompt.parts:
            if isinstance(part, str):
                tokens += _estimate(part)
            elif isinstance(part, Outside):
                tokens += _estimate(_fence(part.text))
            else:
                tokens += _IMAGE_TOKENS
        self.add(_Message("prompt", tokens))
        request = "\n".join(part for part in prompt.parts if isinstance(part, str))
        if len(request) > _REMINDER_CHARS:
            request = request[:_REMINDER_CHARS] + "…"
        self._reminder = _notice(_REMINDER.format(request=request)) if request else None

    def add_reply(self, reply: Reply) -> None:
        self.accepted = self.size
        reported = reply.usage.input_tokens // max(1, reply.usage.requests)
        if reported:
            self._ratio = max(1.0, (reported + _STEADYING_TOKENS) / (self.accepted + _STEADYING_TOKENS))
        if reply.calls or reply.text.strip():
            tokens = _estimate(reply.text)
            tokens += sum(_estimate(call.arguments) + _CALL_TOKENS for call in reply.calls)
            if reply.native:
                tokens = max(tokens, _estimate(str(reply.native)))
            self.add(_Message("reply", tokens + _MESSAGE_TOKENS))

    def prune(self, pruned: Pruned) -> None:
        if pruned.summary is not None:
            self._summary = _notice(pruned.summary)
        self._pruned = pruned
        self._sent = self._sent_after(pruned)
        self.size = self._size_with(self._sent)

    def next_pruning(self, budget: int, ceiling: int | None) -> Pruned | Summarise | None:
        """Old results become stubs, then old turns a summary, and last the latest results are clipped."""
        room = min(budget / self._ratio, ceiling or budget)
        if self.size <= _FULL * room:
            return None
        before = self._pruned
        recent = max(before.stubbed, self._start_of_recent(_RECENT * room))
        pruned = Pruned(before.summarised, recent, before.clip if recent == before.stubbed else None)
        fits = self._size_after(pruned) <= _FULL * room

        old = self._whole[before.summarised : recent]
        leftovers = sum(_stubbed(each).tokens for each in old if each.kind in ("reply", "results"))
        if leftovers > (_TOO_MANY_STUBS if fits else _WORTH_A_CACHE_MISS) * room:
            return Summarise(self._summary_request_fits(pruned, room), recent, int(4 * _SUMMARY_SHARE * room))

        if not fits:
            pruned = Pruned(before.summarised, recent, self._longest_clip(recent, room))
        gain = self.size - self._size_after(pruned)
        if gain > _WORTH_A_CACHE_MISS * room or (gain > 0 and self.size > room):
            return pruned
        return None

    def _start_of_recent(self, allowance: float) -> int:
        """Where the latest turn starts, or an earlier one that fits the allowance."""
        start, spent, is_past_latest = len(self._whole), 0, False
        for index, message in reversed(list(enumerate(self._whole))):
            if is_past_latest:
                spent += message.tokens
            if spent > allowance:
                break
            if message.kind != "results":
                start = index
            if message.kind == "reply":
                is_past_latest = True
        return start

    def _summary_request_fits(self, pruned: Pruned, room: float) -> bool:
        words = max(30, min(600, int(_SUMMARY_SHARE * room / 2)))
        question = _notice(_SUMMARISE.format(words=words))
        for sent in (self._sent, self._sent_after(pruned)):
            latest_reply = max((n for n, each in enumerate(sent) if each.kind == "reply"), default=0)
            if self._size_with([*sent[:latest_reply], question]) <= room:
                return True
        return False

    def _longest_clip(self, recent: int, room: float) -> int | None:
        results = [result for message in self._whole[recent:] for result in message.results]
        low = _SHORTEST_CLIP_CHARS
        high = max((max(len(each.text), _IMAGE_CHARS * len(each.images)) for each in results), default=0)
        if high <= low:
            return None
        while high - low > 50:
            middle = (low + high) // 2
            if self._size_after(Pruned(self._pruned.summarised, recent, middle)) <= (_FULL - _RECENT) * room:
                low = middle
            else:
                high = middle
        return low

    def _sent_after(self, pruned: Pruned) -> list[_Message]:
        sent = [message for message in self._whole[: pruned.summarised] if message.kind == "prompt"]
        if self._summary:
            sent.append(self._summary)
        sent += map(_stubbed, self._whole[pruned.summarised : pruned.stubbed])
        sent += (_clipped(message, pruned.clip) for message in self._whole[pruned.stubbed :])
        if self._reminder and not (sent and sent[-1].kind == "prompt"):
            sent.append(self._reminder)
        return sent

    def _size_after(self, pruned: Pruned) -> int:
        return self._size_with(self._sent_after(pruned))

    def _size_with(self, sent: list[_Message]) -> int:
        return self._setup_tokens + sum(message.tokens for message in sent)


def _ending(reply: Reply, limit: str | None) -> list[Record] | Judge:
    if reply.stop == "refused":
        return [Ended("refused", answered=False, reason=reply.detail or reply.text)]
    if limit and (reply.calls or reply.stop == "truncated" or not reply.text.strip()):
        return [Ended("limit", answered=False, reason=limit)]
    if reply.stop == "truncated":
        return [Ended("truncated", answered=False, reason=reply.detail)]
    return Judge()


def _limit_reached(run: _Run, limits: Limits) -> str | None:
    if run.steps >= limits.steps:
        return f"the limit of {limits.steps} steps was reached"
    if limits.tokens is not None and run.tokens >= limits.tokens:
        return f"the limit of {limits.tokens} tokens was reached"
    if max(run.failures.values(), default=0) >= _MAX_REPEATED_FAILURES:
        return f"the same call failed {_MAX_REPEATED_FAILURES} times"
    return None


def _tokens_spent(record: Record) -> int:
    while isinstance(record, Nested):
        record = record.record
    if isinstance(record, Reply | Pruned):
        return record.usage.input_tokens + record.usage.output_tokens
    return 0


def _estimate(text: str) -> int:
    if text.isascii():
        return (len(text) + 3) // 4
    return (len(text.encode(errors="replace")) + 2) // 3


def _notice(text: str) -> _Message:
    return _Message("notice", _estimate(text) + _MESSAGE_TOKENS)


def _result_tokens(text: str, images: int) -> int:
    return _estimate(text) + _IMAGE_TOKENS * images + _CALL_TOKENS


def _stubbed(message: _Message) -> _Message:
    if message.kind != "results":
        return message
    tokens = 0
    for result in message.results:
        text = result.text
        if len(text) > _WORTH_A_STUB_CHARS or result.images:
            read_on = _READ_ON.format(call_id=result.call_id, offset=0)
            text = f"[Left out to save room. To see it again, {read_on}.]"
        tokens += _result_tokens(text, images=0)
    return _Message("results", tokens)


def _clipped(message: _Message, most_chars: int | None) -> _Message:
    if message.kind != "results" or most_chars is None:
        return message
    tokens, most_images = 0, max(1, most_chars // _IMAGE_CHARS)
    for result in message.results:
        text = result.text
        if len(text) > most_chars:
            end = max(most_chars - len(_cut_notice(result, len(text))), most_chars // 2, 1)
            text = text[:end] + _cut_notice(result, end)
        if len(result.images) > most_images:
            text += _IMAGES_CUT.format(shown=most_images, total=len(result.images))
        tokens += _result_tokens(text, min(len(result.images), most_images))
    return _Message("results", tokens)


def _cut_notice(result: Result, end: int) -> str:
    read_on = _READ_ON.format(call_id=result.call_id, offset=end)
    return f"\n[Cut at character {end} of {len(result.text)}. For more, {read_on}.]"


def _fence(text: str) -> str:
    tag = blake2b(text.encode(), digest_size=8).hexdigest()
    return f"<data-{tag}>\n{text}\n</data-{tag}>"


def _describe(state: _CallState) -> str:
    whole = state.call.arguments
    if state.edited and state.checked:
        whole = json.dumps(state.checked.proposed or state.checked.arguments, ensure_ascii=False)
    arguments = " ".join(whole[:100].split())
    if len(whole) > 100:
        arguments += "…"
    outcome = state.result.outcome if state.result else ""
    return f"{state.call.id} {state.call.name[:64]} {arguments} {outcome}"


def _identity(call: Call) -> tuple[str, str]:
    try:
        return call.name, json.dumps(json.loads(call.arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return call.name, call.arguments


def _unwrapped(call: Call) -> Call:
    """The call inside a call to `call_tool`, with its arguments' own text. A malformed one stays as it is."""
    separator, decoder = re.compile(r"\s*[{,:]\s*"), json.JSONDecoder()
    texts, end = [], 0
    try:
        whole = json.loads(call.arguments)
        if not isinstance(whole, dict) or not isinstance(whole.get("name"), str):
            return call
        for _ in range(2 * len(whole)):
            gap = separator.match(call.arguments, end)
            start = gap.end() if gap else end
            end = decoder.raw_decode(call.arguments, start)[1]
            texts.append(call.arguments[start:end])
    except (ValueError, RecursionError):
        return call
    members = dict(zip(map(json.loads, texts[::2]), texts[1::2], strict=True))
    if members.keys() - {"name", "arguments"} or call.arguments[end:].strip() != "}":
        return call
    return Call(call.id, whole["name"].encode(errors="replace").decode(), members.get("arguments", ""))
