"""The service's side of Gemini generateContent."""

import json
import re
from base64 import b64encode

from pydantic_core import to_json

from tests.mocks import rules
from tests.mocks.script import demand, digest, pieces
from tests.mocks.side import Side

_SIGNATURE = digest("thought")
_STAND_IN = b64encode(b"skip_thought_signature_validator").decode()
_STATUSES = {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}


def _count_images(parts):
    kinds = [part["inlineData"]["mimeType"] for part in parts if "inlineData" in part]
    demand("image/gif" not in kinds, "Unsupported MIME type")
    return len(kinds)


class Gemini(Side):
    MODEL = "gemini-4-hydrogen"
    MESSAGES = "contents"
    OPENING = ("systemInstruction", "tools", "generationConfig")
    ID = r"[\s\S]+"

    @staticmethod
    def serves(request):
        return re.search(
            r"/v1beta/models/[^/]+:(generateContent|streamGenerateContent\?alt=sse)$", str(request.url)
        )

    @staticmethod
    def overflow(size, window):
        return (f"The input token count ({size}) exceeds the maximum number of tokens allowed ({window}).",)

    @staticmethod
    def error(fail):
        details = [{"violations": [{"quotaId": fail.code}]}] if fail.code else []
        status = _STATUSES.get(fail.status, "INTERNAL")
        return {"error": {"code": fail.status, "message": fail.message, "status": status, "details": details}}

    @staticmethod
    def frame(event):
        return b"data: %b\r\n\r\n" % to_json(event)

    def open(self, body):
        self.older = "gemini-2." in self.model
        self.seen.system = "".join(
            part["text"] for part in body.get("systemInstruction", {}).get("parts", ())
        )
        for group in body.get("tools", ()):
            demand(len(group["functionDeclarations"]) <= 512, "At most 512 function declarations")
            for tool in group["functionDeclarations"]:
                rules.gemini(tool["parametersJsonSchema"])
                self.add_tool(tool["name"], tool["parametersJsonSchema"])
        if schema := body.get("generationConfig", {}).get("responseJsonSchema"):
            demand(
                not (self.older and self.seen.tools), "Function calling with a JSON mime type is unsupported"
            )
            rules.gemini(schema)
            self.seen.output_schema = schema

    def take(self, message):
        parts, self.last_role = message["parts"], message["role"]
        demand(parts, "contents.parts must not be empty")
        for response in (part["functionResponse"] for part in parts if "functionResponse" in part):
            self._take_response(response)
        demand(not self.unanswered, "the number of function response parts must equal the number of calls")
        text, images = "".join(part.get("text", "") for part in parts), _count_images(parts)
        if text or images:
            self.add(message["role"].replace("model", "assistant"), text, images=images)
        for part in parts:
            signature = part.get("thoughtSignature", _STAND_IN)
            demand(signature in (_SIGNATURE, _STAND_IN), "Corrupted thought signature.")
            self.seen.signatures += signature == _SIGNATURE
            if call := part.get("functionCall"):
                signed = self.unanswered or self.older or "thoughtSignature" in part
                demand(signed, "Function call is missing a thought_signature")
                demand(isinstance(call["args"], dict), "function_call.args must be an object")
                self.add_call(call["id"], call["name"], json.dumps(call["args"]))

    def _take_response(self, response):
        demand(self.unanswered.get(response["id"]) == response["name"], "a response must follow its call")
        demand(not (self.older and "parts" in response), "Multimodal function responses are not supported")
        ((key, value),) = response["response"].items()
        demand(isinstance(value, str) or '"$ref"' not in json.dumps(value), "a $ref names no part")
        self.add_result(response["id"], value, key == "error", _count_images(response.get("parts", ())))

    def close(self, body):
        demand(self.last_role == "user", "the request must end with a user turn")
        config = body.get("toolConfig", {}).get("functionCallingConfig", {"mode": "AUTO"})
        forced = config["mode"] == "ANY"
        demand(not (forced and self.seen.output_schema), "Forced function calling with JSON is unsupported")
        choice = {"AUTO": "auto", "VALIDATED": "auto", "NONE": "none", "ANY": "required"}[config["mode"]]
        self.choose(config.get("allowedFunctionNames", [choice])[0], "toolConfig" in body)

    def whole(self, turn, tokens_in, tokens_out):
        parts = [{"text": turn.text}] if turn.text else []
        calls = [
            {"functionCall": {"id": call.id, "name": call.name, "args": call.object}} for call in turn.calls
        ]
        if self.thinking:
            signed = calls or [{"text": ""}]
            calls = [signed[0] | {"thoughtSignature": _SIGNATURE}, *signed[1:]]
        reason = {"finished": "STOP", "truncated": "MAX_TOKENS", "refused": "SAFETY"}.get(
            turn.stop, turn.stop
        )
        candidate = {"content": {"role": "model", "parts": parts + calls}, "finishReason": reason}
        if reason == "CONTINUATION":
            candidate["continuationToken"] = "bW9yZQ=="
        usage = {
            "promptTokenCount": tokens_in,
            "cachedContentTokenCount": tokens_in // 2,
            "candidatesTokenCount": tokens_out - 1,
            "thoughtsTokenCount": 1,
        }
        return {"candidates": [candidate], "usageMetadata": usage}

    def events(self, turn, tokens_in, tokens_out):
        whole = self.whole(turn, tokens_in, tokens_out)
        candidate = whole["candidates"][0]
        parts = [{"text": piece} for piece in pieces(turn.text)] + candidate["content"]["parts"][
            bool(turn.text) :
        ]
        events = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
        last = candidate | {"content": {"role": "model", "parts": [{"text": ""}]}}
        return [*events, whole | {"candidates": [last]}]
