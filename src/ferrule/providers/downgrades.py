"""What a service has refused in one conversation, and so what its later requests go without.

Each reply carries a note of this, so that it outlives pruning, saving and the process.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ferrule.core.records import Definition, JsonObject, Reply, Setup
from ferrule.core.request import Message, Request, ToolResults
from ferrule.providers.failures import RequestError

# These words and the note's key are stored in journals, so they must not change.
Feature = Literal["reasoning", "images", "forcing", "strictness", "loading", "long descriptions"]
_NOTE_KEY = "conceded"

_MOST_DESCRIPTION_CHARS = 1024  # on some of OpenAI's and Azure's Chat Completions models
_MOVED = "The system text describes this tool."

_BAD_SIGNATURE = (
    r"(?i)bound to a different conversation|invalid .?signature|thought.signature|encrypted.content"
)
_BAD_CHOICE = r"(?i)tool.choice|forced (function|tool)|too many states"
_BAD_IMAGE = r"(?i)image|multi.?modal"
_BAD_LOADING = r"(?i)defer|tool.(search|reference)|namespace"
_BAD_DESCRIPTION = r"(?i)description.{0,20}too long|too long.{0,40}description"
_BAD_SCHEMA = r"(?i)schema|grammar|\bstrict\b|response.format"


@dataclass(slots=True)
class Downgrades:
    """Reasoning and images are dropped from the messages so far. Other features stay off for good."""

    reasoning_from: int = 0  # replies before this index go without their reasoning
    images_from: int = 0  # results before this index go without their images
    disabled: set[Feature] = field(default_factory=set)

    @classmethod
    def from_notes(cls, messages: Sequence[Message], model: str) -> "Downgrades":
        """The downgrades that the replies in `messages` have noted for this model."""
        downgrades = cls()
        for index, message in enumerate(messages):
            if not isinstance(message, Reply) or not isinstance(message.native, dict):
                continue
            features = message.native.get(_NOTE_KEY, {}).get(model)
            if not features:
                continue
            if "reasoning" in features:
                downgrades.reasoning_from = index
            if "images" in features:
                downgrades.images_from = index
            downgrades.disabled = set(features) - {"reasoning", "images"}
        return downgrades

    def note(self, index: int, model: str) -> JsonObject:
        """What `from_notes` needs to find in the reply at `index`."""
        features = sorted(self.disabled)
        if self.reasoning_from == index:
            features.append("reasoning")
        if self.images_from == index:
            features.append("images")
        return {_NOTE_KEY: {model: features}} if features else {}

    def choose(
        self, request: Request, failure: RequestError, loading: bool, can_loosen: Callable[[], bool]
    ) -> Feature | None:
        """The feature that the service has just refused, or None if giving one up would not help."""
        if failure.overflow:
            # Pruning cannot shrink a catalogue that a gateway finds too large, or does not hide.
            catalogue_is_blamed = failure.status == 413 or len(request.messages) == 1
            return "loading" if loading and request.setup.deferred and catalogue_is_blamed else None
        if not _is_refusal(failure):
            return None
        reason = str(failure)
        forcing = request.tool_choice == "required" and "forcing" not in self.disabled
        can_shorten = "long descriptions" not in self.disabled and any(map(_is_long, request.setup.tools))
        if re.search(_BAD_DESCRIPTION, reason) and can_shorten:
            return "long descriptions"
        if re.search(_BAD_SIGNATURE, reason) and self.reasoning_from < len(request.messages):
            return "reasoning"
        if re.search(_BAD_CHOICE, reason) and forcing:
            return "forcing"
        if re.search(_BAD_IMAGE, reason) and any(map(_has_images, request.messages[self.images_from :])):
            return "images"
        if re.search(_BAD_LOADING, reason) and loading:
            return "loading"
        if re.search(_BAD_SCHEMA, reason) and "strictness" not in self.disabled and can_loosen():
            return "strictness"
        if loading and failure.status in (
            400,
            422,
        ):  # a gateway refuses what it does not know in its own words
            return "loading"
        return None

    def disable(self, feature: Feature, message_count: int) -> None:
        """Give a feature up, in a conversation that has this many messages."""
        if feature == "reasoning":
            self.reasoning_from = message_count
        elif feature == "images":
            self.images_from = message_count
        else:
            self.disabled.add(feature)
        if feature == "loading":  # the calls so far are rewritten for the dispatcher, which voids signatures
            self.reasoning_from = message_count


def with_short_descriptions(setup: Setup) -> Setup:
    """Moves the long ones of built-in tools to the system text. A third party's words do not belong there."""
    moved = [f"The tool {tool.name}: {tool.description}" for tool in setup.tools if _is_long(tool)]
    tools = (replace(tool, description=_MOVED) if _is_long(tool) else tool for tool in setup.tools)
    return replace(setup, system="\n\n".join([setup.system, *moved]).lstrip(), tools=tuple(tools))


def _is_long(tool: Definition) -> bool:
    return tool.builtin and len(tool.description) > _MOST_DESCRIPTION_CHARS


def _is_refusal(failure: RequestError) -> bool:
    if failure.status == 500:  # llama.cpp refuses with a 500
        return True
    return failure.status in (400, 404, 422) and not failure.retry


def _has_images(message: Message) -> bool:
    return isinstance(message, ToolResults) and any(result.images for result in message.results)
