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
from ferrule.providers import schemas
from ferrule.providers.codec import Codec, Settings, images_of, system_with_schema, unreadable
from ferrule.providers.decoder import Decoder, Reaction, count, read_call
from ferrule.providers.failures import RequestError

# Google's stand-in for the signature of a call that its own model did not make.
_NO_SIGNATURE = b64encode(b"skip_thought_signature_validator").decode()
_BARE_CALL: JsonObject = {"functionCall": {}}
_BLOCKED = (
    "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII ESCALATION MODEL_ARMOR "
    "PUP_LIMITED_DISABLED IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION IMAGE_OTHER PROMPT_BLOCKED"
)


class GeminiDecoder(Decoder):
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
        self._token = None

    def whole(self, body: JsonObject) -> None:
        if not body.keys() & {"candidates", "promptFeedback", "usageMetadata"}:
            raise KeyError("candidates")
        self.event(body)

    def event(self, event: JsonObject) -> None:
        self.counts = event.get("usageMetadata") or self.counts
        candidates = event.get("candidates")
        if not candidates:
            if blocked := (event.get("promptFeedback") or {}).get("blockReason"):
                self.reason, self.detail = "PROMPT_BLOCKED", blocked
            return
        candidate = candidates[0]
        for part in (candidate.get("content") or {}).get("parts") or ():
            self._parts.append(part)
            if part.get("text") and not part.get("thought"):
                self.pieces.append(part["text"])
        if reason := candidate.get("finishReason"):
            self.reason, self.detail = reason, str(candidate.get("finishMessage") or "")
            self._token = candidate.get("continuationToken")

    def continuation(self) -> tuple[list[JsonObject], JsonObject]:
        if not self._token:
            raise RequestError("the model paused, but gave no token to continue with")
        return [], {"continuationToken": self._token}

    def usage(self) -> Usage:
        counts, thoughts = self.counts, count(self.counts, "thoughtsTokenCount")
        sent = count(counts, "promptTokenCount") + count(counts, "toolUsePromptTokenCount")
        cached = count(counts, "cachedContentTokenCount")
        return Usage(sent, count(counts, "candidatesTokenCount") + thoughts, cached, 0, thoughts, 1)

    def content(self) -> tuple[str, list[Call], JsonObject | None]:
        made = [part["functionCall"] for part in self._parts if "functionCall" in part]
        calls = [read_call(call.get("id"), call.get("name"), call.get("args", {})) for call in made]
        parts: list[JsonObject] = []
        # A part with a signature must stay as it is; only bare text may be joined.
        for is_text, run in groupby(self._parts, lambda part: len(part) == 1 and "text" in part):
            if is_text:
                parts += _plain_parts("".join(part["text"] for part in run), 0)
            else:
                parts += [part | _BARE_CALL if "functionCall" in part else part for part in run if part]
        text = "".join(self.pieces)
        return text, calls, None if parts == _plain_parts(text, len(calls)) else {"parts": parts}


def _plain_parts(text: str, calls: int) -> list[JsonObject]:
    return ([{"text": text}] if text else []) + [_BARE_CALL] * calls


class GeminiCodec(Codec):
    MESSAGES = "contents"
    DECODER = GeminiDecoder

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        # Before Gemini 3: no images in results, and no answer format beside tools.
        self._older = re.search(r"gemini-[12]\.", settings.model) is not None

    def path(self, stream: bool) -> str:
        model = quote(self.settings.model.removeprefix("models/"), safe="")
        return f"/models/{model}:" + ("streamGenerateContent?alt=sse" if stream else "generateContent")

    def opening(self, setup: Setup, stream: bool, loose: bool) -> JsonObject:
        settings, dialect = self.settings, self.service.loose
        config: JsonObject = {}
        if settings.max_output_tokens:
            config["maxOutputTokens"] = settings.max_output_tokens
        if settings.reasoning_effort:
            config["thinkingConfig"] = {"thinkingLevel": settings.reasoning_effort.upper()}
        system = system_with_schema(setup)
        if setup.output_schema and not loose and not (self._older and setup.tools):
            config["responseMimeType"] = "application/json"
            config["responseJsonSchema"] = schemas.adapt(setup.output_schema, dialect)
            system = setup.system
        declarations = [
            {
                "name": t.name,
                "description": t.description,
                "parametersJsonSchema": schemas.adapt(t.schema, dialect),
            }
            for t in setup.tools
        ]
        mode = "AUTO" if loose or self._older else "VALIDATED"
        return {
            "generationConfig": config or None,
            "systemInstruction": {"parts": [{"text": system}]} if system else None,
            "tools": [{"functionDeclarations": declarations}] if declarations else None,
            "toolConfig": {"functionCallingConfig": {"mode": mode}} if declarations else None,
        }

    def can_force(self, setup: Setup) -> bool:
        return self._older or setup.output_schema is None  # mode ANY is refused beside an answer format

    def choice(self, opening: JsonObject, choice: ToolChoice, only_tool: str | None) -> JsonObject:
        if choice == "auto":
            return {"toolConfig": opening["toolConfig"]}
        names = {"allowedFunctionNames": [only_tool]} if only_tool else {}
        return {
            "toolConfig": {"functionCallingConfig": {"mode": "NONE" if choice == "none" else "ANY", **names}}
        }

    def user(self, parts: Sequence[str | Image]) -> list[JsonObject]:
        return [{"role": "user", "parts": [_part(part) for part in parts]}]

    def assistant(self, text: str, calls: list[Call], native: JsonObject) -> list[JsonObject]:
        parts = [dict(part) for part in native.get("parts") or _plain_parts(text, len(calls))]
        slots = [part for part in parts if "functionCall" in part]
        for part, call in zip(slots, calls, strict=True):
            part["functionCall"] = {"id": call.id, "name": call.name, "args": from_json(call.arguments)}
        if slots:
            slots[0].setdefault("thoughtSignature", _NO_SIGNATURE)
        return [{"role": "model", "parts": parts}] if parts else []

    def results(self, results: list[ToolResult]) -> list[JsonObject]:
        turn = {"role": "user", "parts": [{"functionResponse": self._response(r)} for r in results]}
        images = images_of(results) if self._older else []
        return [turn, *self.user(images)] if images else [turn]

    def _response(self, result: ToolResult) -> JsonObject:
        parts = [] if self._older else [_part(image) for image in result.images]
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
        return {"text": unreadable(part)}
    return {"inlineData": {"mimeType": part.media_type, "data": part.base64}}


CODEC = GeminiCodec
