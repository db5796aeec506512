"""Gemini generateContent."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import ClassVar
from urllib.parse import quote

from pydantic_core import from_json

from ferrule.core.content import Image
from ferrule.core.records import Call, JsonObject, Setup, ToolChoice, Usage
from ferrule.core.request import ToolResult
from ferrule.providers.decoder import Decoder, Reaction, read_call, read_count
from ferrule.providers.encoding import Codec, ModelOptions
from ferrule.providers.failures import RequestError
from ferrule.providers.rendering import (
    image_placeholder,
    images_of,
    system_with_schema,
)
from ferrule.providers.schemas import adapt

# Google's stand-in for the signature of a call that its own model did not make.
_NO_SIGNATURE = b64encode(b"skip_thought_signature_validator").decode()
_BARE_CALL: JsonObject = {"functionCall": {}}
_BLOCKED = (
    "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII ESCALATION MODEL_ARMOR "
    "PUP_LIMITED_DISABLED IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION IMAGE_OTHER PROMPT_BLOCKED"
)


class GeminiDecoder(Decoder):
    """Reads the first candidate. A stream's events have the same shape as a plain reply."""

    REACTIONS: ClassVar[Mapping[str, Reaction]] = {
        "STOP": "finished",
        "MAX_TOKENS": "truncated",
        "CONTINUATION": "continue",
        "MALFORMED_FUNCTION_CALL": "retry",
        "UNEXPECTED_TOOL_CALL": "retry",
        "MALFORMED_RESPONSE": "retry",
        **dict.fromkeys(_BLOCKED.split(), "refused"),
    }

    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._parts: list[JsonObject] = []
        self._continuation_token = None

    def take_body(self, body: JsonObject) -> None:
        if not body.keys() & {"candidates", "promptFeedback", "usageMetadata"}:
            raise KeyError("candidates")
        self.take_event(body)

    def take_event(self, event: JsonObject) -> None:
        self.token_counts = event.get("usageMetadata") or self.token_counts
        candidates = event.get("candidates")
        if not candidates:
            if blocked := (event.get("promptFeedback") or {}).get("blockReason"):
                self.reason = "PROMPT_BLOCKED"
                self.detail = blocked
            return
        candidate = candidates[0]
        for part in (candidate.get("content") or {}).get("parts") or ():
            self._parts.append(part)
            if part.get("text") and not part.get("thought"):
                self.pieces.append(part["text"])
        if reason := candidate.get("finishReason"):
            self.reason = reason
            self.detail = str(candidate.get("finishMessage") or "")
            self._continuation_token = candidate.get("continuationToken")

    def continuation(self) -> tuple[list[JsonObject], JsonObject]:
        if not self._continuation_token:
            raise RequestError("the model paused, but gave no token to continue with")
        return [], {"continuationToken": self._continuation_token}

    def usage(self) -> Usage:
        counts = self.token_counts
        thoughts = read_count(counts, "thoughtsTokenCount")
        prompt = read_count(counts, "promptTokenCount")
        return Usage(
            input_tokens=prompt + read_count(counts, "toolUsePromptTokenCount"),
            output_tokens=read_count(counts, "candidatesTokenCount") + thoughts,
            cache_read_tokens=read_count(counts, "cachedContentTokenCount"),
            reasoning_tokens=thoughts,
            requests=1,
        )

    def content(self) -> tuple[str, list[Call], JsonObject | None]:
        raw_calls = [part["functionCall"] for part in self._parts if "functionCall" in part]
        calls = [read_call(call.get("id"), call.get("name"), call.get("args", {})) for call in raw_calls]
        parts: list[JsonObject] = []
        # A part with a signature must stay as it is; only bare text may be joined.
        for is_text, run in groupby(self._parts, lambda part: len(part) == 1 and "text" in part):
            if is_text:
                parts += _text_parts("".join(part["text"] for part in run))
            else:
                parts += [part | _BARE_CALL if "functionCall" in part else part for part in run if part]
        text = "".join(self.pieces)
        if parts == _plain_parts(text, len(calls)):
            return text, calls, None
        return text, calls, {"parts": parts}


def _text_parts(text: str) -> list[JsonObject]:
    return [{"text": text}] if text else []


def _plain_parts(text: str, call_count: int) -> list[JsonObject]:
    """The parts for a reply that kept none of its own."""
    return _text_parts(text) + [_BARE_CALL] * call_count


class GeminiCodec(Codec):
    """Writes requests. Signed parts go back as they came."""

    MESSAGES = "contents"
    DECODER = GeminiDecoder

    def __init__(self, options: ModelOptions) -> None:
        super().__init__(options)
        # Those take no images in results, and no answer format beside tools.
        self._before_gemini_3 = re.search(r"gemini-[12]\.", options.model) is not None

    def path(self, stream: bool) -> str:
        model = quote(self.options.model.removeprefix("models/"), safe="")
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"/models/{model}:{method}"

    def opening(self, setup: Setup, stream: bool, loose: bool) -> JsonObject:
        options = self.options
        dialect = self.service.loose
        config: JsonObject = {}
        if options.max_output_tokens:
            config["maxOutputTokens"] = options.max_output_tokens
        if options.reasoning_effort:
            config["thinkingConfig"] = {"thinkingLevel": options.reasoning_effort.upper()}
        system = system_with_schema(setup)
        if setup.output_schema and not loose and not (self._before_gemini_3 and setup.tools):
            config["responseMimeType"] = "application/json"
            config["responseJsonSchema"] = adapt(setup.output_schema, dialect)
            system = setup.system
        declarations = [
            {
                "name": tool.name,
                "description": tool.description,
                "parametersJsonSchema": adapt(tool.schema, dialect),
            }
            for tool in setup.tools
        ]
        mode = "AUTO" if loose or self._before_gemini_3 else "VALIDATED"
        return {
            "generationConfig": config or None,
            "systemInstruction": {"parts": [{"text": system}]} if system else None,
            "tools": [{"functionDeclarations": declarations}] if declarations else None,
            "toolConfig": {"functionCallingConfig": {"mode": mode}} if declarations else None,
        }

    def can_force(self, setup: Setup) -> bool:
        # Mode ANY is refused beside an answer format.
        return self._before_gemini_3 or setup.output_schema is None

    def choice(self, opening: JsonObject, choice: ToolChoice, only_tool: str | None) -> JsonObject:
        if choice == "auto":
            return {"toolConfig": opening["toolConfig"]}
        config: JsonObject = {"mode": "NONE" if choice == "none" else "ANY"}
        if only_tool:
            config["allowedFunctionNames"] = [only_tool]
        return {"toolConfig": {"functionCallingConfig": config}}

    def user(self, parts: Sequence[str | Image]) -> list[JsonObject]:
        return [{"role": "user", "parts": [_part(part) for part in parts]}]

    def assistant(self, text: str, calls: list[Call], native: JsonObject) -> list[JsonObject]:
        parts = [dict(part) for part in native.get("parts") or _plain_parts(text, len(calls))]
        call_parts = [part for part in parts if "functionCall" in part]
        for part, call in zip(call_parts, calls, strict=True):
            part["functionCall"] = {"id": call.id, "name": call.name, "args": from_json(call.arguments)}
        if call_parts:
            call_parts[0].setdefault("thoughtSignature", _NO_SIGNATURE)
        return [{"role": "model", "parts": parts}] if parts else []

    def results(self, results: list[ToolResult]) -> list[JsonObject]:
        turn = {"role": "user", "parts": [{"functionResponse": self._response(r)} for r in results]}
        images = images_of(results) if self._before_gemini_3 else []
        return [turn, *self.user(images)] if images else [turn]

    def _response(self, result: ToolResult) -> JsonObject:
        parts = [] if self._before_gemini_3 else [_part(image) for image in result.images]
        # Always a string: in an object, a "$ref" key would be read as a pointer to a part.
        text = "\n".join([result.content, *(part["text"] for part in parts if "text" in part)])
        response = {"error" if result.is_error else "output": text}
        sent: JsonObject = {"id": result.call.id, "name": result.call.name, "response": response}
        if images := [part for part in parts if "inlineData" in part]:
            sent["parts"] = images
        return sent


def _part(part: str | Image) -> JsonObject:
    if isinstance(part, str):
        return {"text": part}
    if part.media_type == "image/gif":
        return {"text": image_placeholder(part)}
    return {"inlineData": {"mimeType": part.media_type, "data": part.base64}}


CODEC = GeminiCodec
