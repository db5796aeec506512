"""What a running tool may know about its call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, Generic

from typing_extensions import TypeVar

T = TypeVar("T", default=Any)


@dataclass(eq=False)
class Context(Generic[T]):
    """Injected into any parameter of this type, and never shown to the model.

    `cancelled` turns true when the call times out or the run stops. A thread cannot be interrupted,
    so a long sync tool should look at it now and then.
    """

    deps: T  # what was passed as `run(..., deps=)`
    call_id: str = ""
    conversation_id: str = ""
    cancelled: bool = False
    on_progress: Callable[[str], None] | None = field(default=None, repr=False)
    has_shown: Callable[[str], bool] = field(default=lambda link: False, repr=False)  # for `allow` rules
    caller: Any = field(default=None, repr=False)  # ferrule's own, for an agent that runs as a tool
    key: str = field(default="", repr=False)  # the recorded `idempotency_key`
    in_program: bool = field(default=False, repr=False)  # the result goes to a program, and not to a model

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this call, and for no other call."""
        if self.key:
            return self.key
        # A call that was recorded in format 1 has none, and keeps the key that it had then.
        return blake2b(f"{self.conversation_id}\0{self.call_id}".encode(), digest_size=16).hexdigest()

    def progress(self, text: str) -> None:
        """Tell whoever watches the run how far the call is. Safe from any thread."""
        if self.on_progress is not None:
            self.on_progress(text)
