"""What a conversation's early records still mean, once a summary has replaced them for the model.

With a checkpoint, a transcript needs only the records from `position` on, so reopening reads no more of them
as a conversation ages. It is derived from the records, which all stay, and it can be dropped at any time.

It keeps all that restricts later calls. It does not keep what old results vouched for, so a value that only
they gave is no longer trusted. What must grow with age is kept in long strings, which are quick to load and
to search.
"""

from base64 import b64encode
from dataclasses import dataclass, field
from hashlib import blake2b

from ferrule.core.guard.earlier import NOTHING, Earlier
from ferrule.core.records import Checked, JsonObject, Overrides, Prompt, Setup


@dataclass(slots=True)
class Grant:
    """What remembered approvals let through for one tool: every call, or those to these `targets`."""

    every_call: bool = False
    targets: set[str] = field(default_factory=set)


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The state just before the prompt at `position`. The default is that of a new conversation."""

    position: int = 0
    owner: str | None = None
    setup: Setup | None = None
    overrides: Overrides | None = None

    # For the view; see `View.skip`.
    entries: int = 0
    prompts: int = 0
    kept_prompts: tuple[tuple[int, int, Prompt], ...] = ()
    latest_writes: tuple[str, ...] = ()  # as a summary lists them
    call_ids: str = ""  # the `short_id` of each, run together

    # For the guard.
    outside_sources: tuple[str, ...] = ()
    left_over: tuple[JsonObject, ...] = ()
    evidence: Earlier = NOTHING

    # For approval.
    grants: tuple[tuple[str, tuple[str, ...], Grant], ...] = ()
    held_tools: tuple[tuple[str, str], ...] = ()
    unknown_writes: tuple[tuple[str, Checked], ...] = ()


BEGINNING = Checkpoint()


def short_id(call_id: str) -> str:
    """Six characters. A chance match only means that a new call is given another id."""
    digest = blake2b(call_id.encode(errors="replace"), digest_size=6).digest()
    return b64encode(digest)[:6].decode()
