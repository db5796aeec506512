"""The tool and the model stand-in that both sides share. Neither uses the network, so they cost little."""

from collections.abc import Callable
from hashlib import blake2b
from pydoc_data.topics import topics
from typing import NamedTuple

RESULT_CHARS = 2048
PROMPT = "Read the manual, one page at a time."
ANSWER = "I have read it."

_MANUAL = "".join(dict.fromkeys(topics.values()))  # Python's own: prose and code, which compress as such do


class Call(NamedTuple):
    id: str
    arguments: dict


def read_page(page: int) -> str:
    """Read one page of the manual."""
    return _MANUAL[page * RESULT_CHARS : (page + 1) * RESULT_CHARS]


async def read_page_async(page: int) -> str:
    """Read one page of the manual."""
    return read_page(page)


def next_call(steps: int, messages: int, last_text: Callable[[], str]) -> Call | None:
    """The model's move after so many messages, or None to answer. It refuses a wrong result."""
    page = messages // 2
    if page and last_text() != read_page(page - 1):
        raise RuntimeError(f"wrong tool result in step {page}")
    if page == steps:
        return None
    return Call(f"call_{blake2b(str(page).encode(), digest_size=12).hexdigest()}", {"page": page})
