"""Decides when and how far to shrink what is sent, so that a long conversation stays within its budget.

Each pruning costs a cache miss, so it comes late and goes deep. In order:

1. Old results become stubs.
2. The user's earlier messages are cut, longest first, if together they take too much.
3. Old turns become a summary.
4. The latest prompt is cut, if it takes most of the room by itself.
5. The latest results are cut.
6. If the request still cannot fit, the latest turn becomes part of the summary too. Or, while the
   model still needs that turn, all prompts are cut as far as it takes.

Nothing is lost: the model reopens whatever was cut or left out with `read_result`. `room` is the budget in
our estimated tokens, which the provider's own counts correct.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ferrule.core import messages
from ferrule.core.content import fence
from ferrule.core.paging import first_bytes, page_prompt, prompt_chars
from ferrule.core.records import Pruned, Reply, Usage
from ferrule.core.request import Message, Request, ToolResults, UserMessage
from ferrule.core.tokens import IMAGE_CHARS, message_tokens, setup_tokens
from ferrule.core.transcript import Transcript
from ferrule.core.view import View, stubbed

# Shares of the room.
_FULL = 0.9
_RECENT = 0.1  # kept whole, besides the latest turn
_TOO_MANY_STUBS = 0.15
_WORTH_A_MISS = 0.05
_SUMMARY = 0.05
_TOO_LARGE_A_SUMMARY = 0.15
_TOO_MANY_PROMPTS = 0.35  # when the earlier prompts take more,
_EARLIER_PROMPTS = 0.2  # they are cut to this
_TOO_LARGE_A_PROMPT = 0.6  # when the latest prompt and the setup take more,
_LATEST_PROMPT = 0.5  # they are cut to this

_SHORTEST_CLIP = 200  # characters
_SHORTEST_PROMPT = 400
LISTED_WRITES = 12


@dataclass(slots=True)
class Summarise:
    """Send `request`, if there is one, and record what `summarised` makes of the reply."""

    request: Request | None
    pruned: Pruned  # all but the summary itself
    most_bytes: int  # of the notes


def next_pruning(transcript: Transcript, budget: int) -> Pruned | Summarise | None:
    """What to do before the next request, or None if it fits or nothing would help."""
    view = transcript.view
    room = min(budget / view.ratio, transcript.run.ceiling or budget)
    if view.size <= _FULL * room:
        return None
    if shortened := _shorten_summary(transcript, room):
        return shortened
    pruned = _stub_old_results(view, room)
    pruned = _cut_earlier_prompts(view, pruned, room)
    if _needs_a_summary(view, pruned, room):
        return _summarise(view, _cut_latest_prompt(view, pruned, room), pruned.stubbed, room)
    pruned = _cut_latest_prompt(view, pruned, room)
    if _size_after(view, pruned) > _FULL * room:
        pruned = replace(pruned, clip=_longest_clip(view, pruned, room))
    size = _size_after(view, pruned)
    if size > room:
        if _can_drop_latest_turn(transcript, room):
            return _summarise(view, pruned, _end_of_latest_turn(view), room)
        if pruned.stubbed > pruned.summarised:
            return _summarise(view, pruned, pruned.stubbed, room)
        pruned = _cut_all_prompts(view, pruned, room) or pruned
        size = _size_after(view, pruned)
    gain = view.size - size
    if gain > _WORTH_A_MISS * room or (gain > 0 and view.size > room):
        return pruned
    return None


def summarised(transcript: Transcript, step: Summarise, reply: Reply | None) -> Pruned:
    """The record of a summary. Without a usable reply, the earlier notes and the list of writes stand in."""
    notes = transcript.notes
    if reply and reply.stop != "refused" and not reply.calls:
        notes = reply.text.strip() or notes
    notes = first_bytes(notes, step.most_bytes)
    # The model must not forget, and so repeat, what it has already changed.
    listed = transcript.latest_writes(min(LISTED_WRITES, step.most_bytes // 200))
    body = notes
    if listed:
        body = "\n".join([notes, "The latest writes:", *listed]).strip()
    if body and transcript.outside_sources:
        body = fence(body)
    has_calls = transcript.calls or transcript.checkpoint.call_ids
    heading = messages.SUMMARY + (messages.SUMMARY_INDEX if has_calls else "")
    summary = f"{heading}\n{body}".strip()
    return replace(step.pruned, summary=summary, notes=notes, usage=reply.usage if reply else Usage())


def withhold_unanswered(view: View) -> Pruned | None:
    """A pruning that leaves out what came between the model's last turn and the latest prompt, if any did.

    A provider that refuses one message, for a broken image say, would otherwise refuse every later request.
    """
    unanswered = []
    for index in range(max(view.prompt_numbers) - 1, view.pruned.summarised - 1, -1):
        if isinstance(view.entries[index], Reply):
            break
        if index in view.prompt_numbers or isinstance(view.entries[index], ToolResults):
            unanswered.append(index)
    withheld = tuple(sorted({*view.pruned.withheld, *unanswered}))
    if withheld == view.pruned.withheld:
        return None
    return replace(_carried_over(view), withheld=withheld)


def _carried_over(view: View) -> Pruned:
    return replace(view.pruned, summary=None, notes="", usage=Usage(), latest_prompt_chars=None)


def _size_after(view: View, pruned: Pruned) -> int:
    return view.size_with(view.after(pruned))


def _summary_bytes(room: float) -> int:
    return int(4 * _SUMMARY * room)


def _shorten_summary(transcript: Transcript, room: float) -> Pruned | None:
    """A summary can be too large if it was written for more room, such as that of another model."""
    view = transcript.view
    if view.summary is None or message_tokens(view.summary) <= _TOO_LARGE_A_SUMMARY * room:
        return None
    shortened = summarised(transcript, Summarise(None, view.pruned, _summary_bytes(room)), reply=None)
    gain = message_tokens(view.summary) - message_tokens(UserMessage((shortened.summary or "",)))
    return shortened if gain > _WORTH_A_MISS * room else None


def _stub_old_results(view: View, room: float) -> Pruned:
    recent = _start_of_recent(view.entries, _RECENT * room)
    if recent <= view.pruned.stubbed:
        return _carried_over(view)
    return replace(_carried_over(view), stubbed=recent, clip=None)


def _start_of_recent(entries: list[Message], allowance: float) -> int:
    """Where the latest turn starts, or one before it that fits the allowance: never at a result."""
    start = len(entries)
    spent = 0
    is_past_latest_turn = False
    for index in reversed(range(len(entries))):
        entry = entries[index]
        if is_past_latest_turn:
            spent += message_tokens(entry)
        if spent > allowance:
            break
        if not isinstance(entry, ToolResults):
            start = index
        if isinstance(entry, Reply):
            is_past_latest_turn = True
    return start


def _prompt_tokens(view: View, number: int, most: int | None) -> int:
    return message_tokens(UserMessage(page_prompt(view.prompts[number - 1], number, most)))


def _earlier_prompt_tokens(view: View, left_out: int, most: int | None) -> int:
    return sum(_prompt_tokens(view, number, most) for number in range(left_out + 1, len(view.prompts)))


def _cut_earlier_prompts(view: View, pruned: Pruned, room: float) -> Pruned:
    left_out = pruned.prompts_left_out
    taken = _earlier_prompt_tokens(view, left_out, pruned.earlier_prompt_chars)
    latest = setup_tokens(view.setup) + _prompt_tokens(view, len(view.prompts), None)
    beside_the_latest = (_FULL - _RECENT) * room - latest
    if taken <= max(min(_TOO_MANY_PROMPTS * room, beside_the_latest), _WORTH_A_MISS * room):
        return pruned
    target = min(_EARLIER_PROMPTS * room, beside_the_latest)
    longest = max(map(prompt_chars, view.prompts[left_out:-1]))
    most = _largest(
        _SHORTEST_PROMPT, longest, lambda chars: _earlier_prompt_tokens(view, left_out, chars) <= target
    )
    # If even their openings take too much, the oldest go, but only those that a summary has covered.
    excess = _earlier_prompt_tokens(view, left_out, most) - _EARLIER_PROMPTS * room
    may_go = _prompts_that_may_go(view, pruned)
    while excess > 0 and left_out < may_go:
        left_out += 1
        excess -= _prompt_tokens(view, left_out, most)
    return replace(pruned, prompts_left_out=left_out, earlier_prompt_chars=most if most < longest else None)


def _cut_latest_prompt(view: View, pruned: Pruned, room: float) -> Pruned:
    number, setup = len(view.prompts), setup_tokens(view.setup)
    if setup + _prompt_tokens(view, number, None) <= _TOO_LARGE_A_PROMPT * room:
        return pruned
    # The model reads a prompt whole at least once, if there is any way to fit it.
    is_unread = max(view.prompt_numbers) == len(view.entries) - 1
    if _size_after(view, pruned) <= (room if is_unread else _FULL * room):
        return pruned
    target = max(_LATEST_PROMPT * room - setup, _RECENT * room)
    whole = prompt_chars(view.prompts[-1])
    most = _largest(_SHORTEST_PROMPT, whole, lambda chars: _prompt_tokens(view, number, chars) <= target)
    return replace(pruned, latest_prompt_chars=most) if most < whole else pruned


def _cut_all_prompts(view: View, pruned: Pruned, room: float) -> Pruned | None:
    """The last resort, in which the earlier prompts give way first. None if even that does not fit."""
    if len(view.prompts) > 1:
        pruned = replace(pruned, earlier_prompt_chars=_SHORTEST_PROMPT)
    if _size_after(view, pruned) > _FULL * room:
        pruned = replace(pruned, prompts_left_out=_prompts_that_may_go(view, pruned))
    if _size_after(view, pruned) <= room:
        return pruned

    def fits(chars: int) -> bool:
        return _size_after(view, replace(pruned, latest_prompt_chars=chars)) <= _FULL * room

    most = _largest(_SHORTEST_PROMPT, prompt_chars(view.prompts[-1]), fits)
    pruned = replace(pruned, latest_prompt_chars=most)
    return pruned if _size_after(view, pruned) <= room else None


def _prompts_that_may_go(view: View, pruned: Pruned) -> int:
    """How many of the first prompts a summary has covered. The latest never goes."""
    covered = (number for index, number in view.prompt_numbers.items() if index < pruned.summarised)
    return min(max(covered, default=pruned.prompts_left_out), len(view.prompts) - 1)


def _needs_a_summary(view: View, pruned: Pruned, room: float) -> bool:
    if pruned.stubbed == pruned.summarised:
        return False
    prompts = _earlier_prompt_tokens(view, pruned.prompts_left_out, pruned.earlier_prompt_chars)
    if prompts > _TOO_MANY_PROMPTS * room:
        return True
    fits = _size_after(view, pruned) <= _FULL * room
    allowed = _TOO_MANY_STUBS if fits else _WORTH_A_MISS
    return _turn_tokens(view.entries[pruned.summarised : pruned.stubbed]) > allowed * room


def _turn_tokens(entries: list[Message]) -> int:
    """What a summary would free: the model's turns, and the stubs of their results."""
    return sum(message_tokens(stubbed(entry)) for entry in entries if not isinstance(entry, UserMessage))


def _end_of_latest_turn(view: View) -> int:
    end = len(view.entries)
    while end > 0 and isinstance(view.entries[end - 1], UserMessage):
        end -= 1
    return end


def _can_drop_latest_turn(transcript: Transcript, room: float) -> bool:
    """The model needs its latest results, so in mid-run they go only if the provider has refused them."""
    view = transcript.view
    if transcript.run.steps > 0 and not transcript.run.ceiling:
        return False
    turns = view.entries[view.pruned.summarised : _end_of_latest_turn(view)]
    return _turn_tokens(turns) > _TOO_MANY_STUBS * room


def _summarise(view: View, pruned: Pruned, upto: int, room: float) -> Summarise:
    return Summarise(
        _summary_request(view, pruned, room),
        replace(pruned, summarised=upto, stubbed=upto, clip=None),
        most_bytes=_summary_bytes(room),
    )


def _summary_request(view: View, pruned: Pruned, room: float) -> Request | None:
    """If it fits, the last request over again: that is cached, and its results are still whole."""
    words = max(30, min(600, int(_SUMMARY * room / 2)))
    ask = UserMessage((messages.SUMMARISE.format(words=words),), notice=True)
    request = view.request("none")
    stale = request.stale
    for candidate in (view.messages, view.after(pruned)):
        latest_reply = max(
            (n for n, message in enumerate(candidate) if isinstance(message, Reply)), default=0
        )
        sent = [*candidate[:latest_reply], ask]
        if view.size_with(sent) <= room:
            setup = request.setup
            if setup.output_schema:  # or the summary would have to fit it
                setup = replace(setup, output_schema=None)
                stale = len(sent)
            return replace(request, setup=setup, messages=sent, stale=min(stale, len(sent)), memo={})
        stale = len(candidate)
    return None


def _longest_clip(view: View, pruned: Pruned, room: float) -> int | None:
    """The most characters of each recent result that lets the request fit, with room for a next turn."""
    longest = 0
    for entry in view.entries[pruned.stubbed :]:
        if isinstance(entry, ToolResults):
            for result in entry.results:
                longest = max(longest, len(result.text), IMAGE_CHARS * len(result.images))
    if longest <= _SHORTEST_CLIP:
        return None

    def fits(chars: int) -> bool:
        return _size_after(view, replace(pruned, clip=chars)) <= (_FULL - _RECENT) * room

    return _largest(_SHORTEST_CLIP, longest, fits)


def _largest(low: int, high: int, fits: Callable[[int], bool]) -> int:
    """About the largest number up to `high` that fits, or else `low`."""
    if high > low and fits(high):
        return high
    while high - low > 50:
        middle = (low + high) // 2
        if fits(middle):
            low = middle
        else:
            high = middle
    return low
