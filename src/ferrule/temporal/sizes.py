"""Keeps a conversation within what Temporal takes: 2 MB a payload, and 50 MB or 51,200 events a history."""

from dataclasses import dataclass, replace

from ferrule.core.records import Record, Result
from ferrule.journal import codec

INLINE = 256 * 1024  # with a store, a larger payload goes there
PAGE = 200_000
MOST_HISTORY = 30_000_000
SPARE = 10_000_000  # past a limit, for the results of the turn that crosses it
NEEDS_A_STORE = "give the workers and their clients a store"


@dataclass(frozen=True)
class Bounds:
    record: int
    transcript: int


def bounds(has_store: bool) -> Bounds:
    return Bounds(30_000_000, 100_000_000) if has_store else Bounds(1_500_000, MOST_HISTORY)


def size_of(record: Record) -> int:
    return len(codec.encode(record))


def require_fit(what: str, size: int, has_store: bool) -> None:
    if size > (most := bounds(has_store).record):
        advice = "" if has_store else f"; for more, {NEEDS_A_STORE}"
        raise ValueError(f"{what} takes {size:,} bytes, and the limit through Temporal is {most:,}{advice}")


def fitted(record: Record, room: int) -> Record:
    """A result is never refused, since its call has run. It keeps what there is room for, and says so."""
    if not isinstance(record, Result) or (size := size_of(record)) <= room:
        return record
    notice = f"\n[This result takes {size:,} bytes, and only {room:,} can be kept. The rest is gone.]"
    whole, text = record.whole, record.text
    while True:
        shown = text + notice
        cut = replace(record, text=shown, whole=whole and whole + notice, images=(), found=())
        if not text or (size := size_of(cut)) <= room:
            return cut
        if whole:
            whole = whole[: int(len(whole) * 0.9 * room / size)] if len(whole) > len(text) else None
        else:
            text = text[: int(len(text) * 0.9 * room / size)]


def page_of(records: list[Record], most: int) -> list[Record]:
    """As many of the first records as go in one message, and at least one."""
    total = 0
    for count, record in enumerate(records):
        total += size_of(record)
        if count and total > most:
            return records[:count]
    return records[:]
