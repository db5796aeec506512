"""Decides when and how far to shrink what is sent, so that a long run stays within its budget.

Each pruning costs a cache miss, so it comes late and goes deep. In order: old results become stubs, old
turns become a summary, and only as a last resort are the latest results cut.
"""

from dataclasses import dataclass, replace

from ferrule.core import messages
from ferrule.core.content import fence
from ferrule.core.records import Pruned, Reply, Usage
from ferrule.core.request import Message, Request, ToolResults, UserMessage
from ferrule.core.tokens import IMAGE_CHARS, message_tokens
from ferrule.core.transcript import Transcript
from ferrule.core.turn import CallState
from ferrule.core.view import View, stubbed

# Shares of the budget.
_FULL = 0.9
_RECENT = 0.1  # kept whole, besides the latest turn
_TOO_MANY_STUBS = 0.15
_WORTH_A_MISS = 0.05
_SUMMARY = 0.05

_SHORTEST_CLIP = 200  # characters
_LISTED_WRITES = 12


@dataclass(slots=True)
class Summarise:
    """Send `request`, if there is one, and record what `summarised` makes of the reply."""

    request: Request | None
    upto: int
    most_chars: int


def next_pruning(transcript: Transcript, budget: int) -> Pruned | Summarise | None:
    view = transcript.view
    room = min(budget / view.ratio, transcript.run.ceiling or budget)  # in estimated tokens
    if view.size <= _FULL * room:
        return None
    before = view.pruned
    recent = max(before.stubbed, _start_of_recent(view.entries, _RECENT * room))
    stubs = Pruned(before.summarised, recent, before.clip if recent == before.stubbed else None)
    size = view.size_with(view.arranged(stubs))
    old = (entry for entry in view.entries[before.summarised : recent] if not isinstance(entry, UserMessage))
    leftovers = sum(message_tokens(stubbed(entry)) for entry in old)
    if leftovers > (_TOO_MANY_STUBS if size <= _FULL * room else _WORTH_A_MISS) * room:
        return Summarise(_summary_request(view, stubs, room), recent, int(4 * _SUMMARY * room))
    if size > _FULL * room:
        stubs = replace(stubs, clip=_clip(view, stubs, room))
        size = view.size_with(view.arranged(stubs))
    gain = view.size - size
    return stubs if gain > _WORTH_A_MISS * room or (gain > 0 and view.size > room) else None


def summarised(transcript: Transcript, step: Summarise, reply: Reply | None) -> Pruned:
    """Without a usable reply, the earlier summary stays, and the list of calls stands in for the rest."""
    usable = reply is not None and reply.stop != "refused" and not reply.calls
    text = reply.text.strip() if reply and usable else ""
    notes = (text or transcript.notes)[: step.most_chars]
    # The model must not forget, and so repeat, what it has already changed.
    writes = [state for state in transcript.calls.values() if state.started and state.writes]
    listed = min(_LISTED_WRITES, step.most_chars // 200)
    lines = [describe_call(state) for state in writes[max(0, len(writes) - listed) :]]
    body = "\n".join([notes, *(["The latest writes:", *lines] if lines else [])]).strip()
    body = fence(body) if body and transcript.evidence.sources else body
    index = messages.SUMMARY_INDEX if transcript.calls else ""
    summary = f"{messages.SUMMARY}{index}\n{body}".strip()
    return Pruned(step.upto, step.upto, None, summary, notes, reply.usage if reply else Usage())


def describe_call(state: CallState) -> str:
    whole = state.edit or state.call.arguments
    arguments = " ".join(whole[:100].split()) + "…" * (len(whole) > 100)
    outcome = state.result.outcome if state.result else ""
    return f"{state.call.id} {state.call.name[:64]} {arguments} {outcome}"


def _start_of_recent(entries: list[Message], allowance: float) -> int:
    """Where the latest turn starts, or one before it that fits the allowance: never at a result."""
    start, spent, past_latest = len(entries), 0, False
    for index in range(len(entries) - 1, -1, -1):
        spent += message_tokens(entries[index]) if past_latest else 0
        if spent > allowance:
            break
        if not isinstance(entries[index], ToolResults):
            start = index
            past_latest = past_latest or isinstance(entries[index], Reply)
    return start


def _summary_request(view: View, stubs: Pruned, room: float) -> Request | None:
    """For choice, the last request over again: it is cached, and its results are still whole."""
    ask = UserMessage((messages.SUMMARISE.format(words=max(30, min(600, int(_SUMMARY * room / 2)))),), True)
    request = view.request("none")
    stale = request.stale
    for candidate in (view.messages, view.arranged(stubs)):
        latest = max((n for n, message in enumerate(candidate) if isinstance(message, Reply)), default=0)
        sent = [*candidate[:latest], ask]
        if view.size_with(sent) <= room:
            if request.setup.output_schema:  # or the summary would have to fit it
                request, stale = replace(request, setup=replace(request.setup, output_schema=None)), len(sent)
            return replace(request, messages=sent, stale=min(stale, len(sent)), memo={})
        stale = len(candidate)
    return None


def _clip(view: View, stubs: Pruned, room: float) -> int | None:
    """The most characters of each recent result that lets the request fit, with room for a next turn."""
    recent = (entry for entry in view.entries[stubs.stubbed :] if isinstance(entry, ToolResults))
    lengths = (max(len(r.text), IMAGE_CHARS * len(r.images)) for entry in recent for r in entry.results)
    low, high = _SHORTEST_CLIP, max(lengths, default=0)
    if high <= low:
        return None
    while high - low > 50:
        middle = (low + high) // 2
        fits = view.size_with(view.arranged(replace(stubs, clip=middle))) <= (_FULL - _RECENT) * room
        low, high = (middle, high) if fits else (low, middle)
    return low
