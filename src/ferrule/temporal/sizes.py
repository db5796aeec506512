"""Keeps a conversation within what Temporal takes: 2 MB a payload, and 50 MB or 51,200 events a history."""

from dataclasses import dataclass, replace

from ferrule.core.records import Checked, Nested, Opened, Record, Result
from ferrule.journal import codec
from ferrule.temporal.wire import HistorySize

INLINE = 256 * 1024  # with a store, a larger payload goes there
PAGE = 200_000
LARGEST_UPDATE = 50_000  # a workflow task sends back all of its updates, in one message of at most 4 MB
MOST_HISTORY = 30_000_000
SPARE = 10_000_000  # past a limit, for the results of the turn that crosses it
SMALL = 1_000  # a record of this size is always taken
NEEDS_A_STORE = "give the workers and their clients a store"

# Workers tell these to each workflow, so they are in its history and can change without harm to a replay.
LONG_HISTORY = HistorySize(events=2_000, bytes=8_000_000, updates=300)
FULL_HISTORY = HistorySize(events=30_000, bytes=MOST_HISTORY, updates=1_500)
MOST_CALLS = 200  # at once in a conversation
MOST_LOSSES = 5  # so that code which brings its worker down does not do so for ever


@dataclass(frozen=True)
class Bounds:
    """The most bytes in one record, and in all of a conversation's."""

    record: int
    transcript: int


def bounds(has_store: bool) -> Bounds:
    """The limits with a store, or without."""
    return Bounds(30_000_000, 100_000_000) if has_store else Bounds(1_500_000, MOST_HISTORY)


def size_of(record: Record) -> int:
    """A record's bytes in its stored form."""
    return len(codec.encode(record))


def require_fit(what: str, size: int, has_store: bool) -> None:
    """Raises ValueError if `what` is too large for one payload."""
    most = bounds(has_store).record
    if size > most:
        advice = "" if has_store else f"; for more, {NEEDS_A_STORE}"
        raise ValueError(f"{what} takes {size:,} bytes, and the limit through Temporal is {most:,}{advice}")


def fitted(record: Record, room: int, has_store: bool = False, allowance: int | None = None) -> Record:
    """The record as it can be reported. Raises ValueError for one of an inner agent that cannot be.

    A result is never refused, since its call has run. It keeps what there is room for, and says so.
    `room` is for any one result, and `allowance` is what the job may still add in all.
    """
    if isinstance(record, Result):
        return _cut_to(record, room if allowance is None else min(room, max(SMALL, allowance)))
    if not isinstance(record, Nested):
        return record
    inner = fitted(record.record, room, has_store, allowance)
    if not isinstance(inner, Result | Nested):
        size = size_of(inner)
        what = "a call" if isinstance(inner, Opened | Checked) else "an inner agent's reply"
        require_fit(what, size, has_store)
        if allowance is not None and size > max(SMALL, allowance):
            raise ValueError(f"{what} takes {size:,} bytes, and the conversation is too full")
    return Nested(record.call_id, inner)


def _cut_to(result: Result, room: int) -> Result:
    size = size_of(result)
    if size <= room:
        return result
    notice = f"\n[This result takes {size:,} bytes, and only {room:,} can be kept. The rest is gone.]"
    whole, text = result.whole, result.text
    while True:
        kept_whole = whole + notice if whole else None
        cut = replace(
            result,
            text=text + notice,
            whole=kept_whole,
            images=(),
            found=(),
            is_json=False,
            is_incomplete=True,
        )
        size = size_of(cut)
        if not text or size <= room:
            return cut
        share = 0.9 * room / size
        if not whole:
            text = text[: int(len(text) * share)]
        elif len(whole) > len(text):
            whole = whole[: int(len(whole) * share)]
        else:
            whole = None


def page_of(records: list[Record], most: int) -> list[Record]:
    """As many of the first records as go in one message, and at least one."""
    total = 0
    for count, record in enumerate(records):
        total += size_of(record)
        if count and total > most:
            return records[:count]
    return records[:]
