"""What a service has refused in one conversation, and so what its later requests go without.

Each reply carries a note of this, so that it outlives pruning, saving and the process.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ferrule.core.records import JsonObject, Reply
from ferrule.core.request import Message, Request, ToolResults
from ferrule.providers.failures import RequestError

_BAD_SIGNATURE = (
    r"(?i)bound to a different conversation|invalid .?signature|thought.signature|encrypted.content"
)
_BAD_CHOICE = r"(?i)tool.choice|forced (function|tool)|too many states"
_BAD_IMAGE = r"(?i)image|multi.?modal"
_BAD_LOADING = r"(?i)defer|tool.(search|reference)|namespace"
_BAD_SCHEMA = r"(?i)schema|grammar|\bstrict\b|response.format"


@dataclass(slots=True)
class Concessions:
    unsigned: int = 0  # this many messages go without their reasoning
    blind: int = 0  # and this many without the images in their results
    given_up: set[str] = field(default_factory=set)  # of "forcing", "strictness" and "loading"

    @classmethod
    def recall(cls, messages: Sequence[Message], model: str) -> "Concessions":
        recalled = cls()
        for index, message in enumerate(messages):
            native = message.native if isinstance(message, Reply) else None
            if isinstance(native, dict) and (words := native.get("conceded", {}).get(model)):
                recalled.unsigned = index if "reasoning" in words else recalled.unsigned
                recalled.blind = index if "images" in words else recalled.blind
                recalled.given_up = set(words) - {"reasoning", "images"}
        return recalled

    def note(self, index: int, model: str) -> JsonObject:
        """What `recall` needs from the reply at `index`."""
        words = sorted(self.given_up) if self.given_up else []
        words += ["reasoning"] * (self.unsigned == index) + ["images"] * (self.blind == index)
        return {"conceded": {model: words}} if words else {}

    def widen(
        self, request: Request, failure: RequestError, loading: bool, can_loosen: Callable[[], bool]
    ) -> bool:
        """Give up whatever the service has just refused. False if nothing helps."""
        said, size, status = str(failure), len(request.messages), failure.status
        if failure.overflow:
            # Pruning cannot shrink a catalogue that a gateway finds too large, or does not hide.
            if not (loading and request.setup.deferred and (status == 413 or size == 1)):
                return False
            return self._stop_loading(size)
        if status != 500 and (failure.retry or status not in (400, 404, 422)):  # llama.cpp refuses with a 500
            return False
        forcing = request.tool_choice == "required" and "forcing" not in self.given_up
        if re.search(_BAD_SIGNATURE, said) and self.unsigned < size:
            self.unsigned = size
        elif re.search(_BAD_CHOICE, said) and forcing:
            self.given_up.add("forcing")
        elif re.search(_BAD_IMAGE, said) and any(map(_has_images, request.messages[self.blind :])):
            self.blind = size
        elif re.search(_BAD_LOADING, said) and loading:
            return self._stop_loading(size)
        elif re.search(_BAD_SCHEMA, said) and "strictness" not in self.given_up and can_loosen():
            self.given_up.add("strictness")
        else:  # a gateway refuses what it does not know in words of its own
            return loading and status in (400, 422) and self._stop_loading(size)
        return True

    def _stop_loading(self, size: int) -> bool:
        self.given_up.add("loading")
        self.unsigned = size  # the calls so far are rewritten for the dispatcher
        return True


def _has_images(message: Message) -> bool:
    return isinstance(message, ToolResults) and any(result.images for result in message.results)
