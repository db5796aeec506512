"""The service's side of Anthropic Messages."""

import json
import re

from pydantic_core import to_json

from tests.mocks import rules
from tests.mocks.script import demand, digest, pieces
from tests.mocks.side import Side

_CHECKS_PREFIX = r"(opus|sonnet|haiku)-5-[56]|(fable|mythos)-5-[12]"
_REFUSES_FORCING = r"(opus|sonnet)-5-[56]|(fable|mythos)-5-[12]"
_TYPES = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}


def _unmarked(blocks):
    return [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text_and_images(blocks):
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    demand(all(text.strip() for text in texts), "text content blocks must contain non-whitespace text")
    return "\n".join(texts), sum(block["type"] == "image" for block in blocks)


class Anthropic(Side):
    MODEL = "claude-haiku-5-5"  # it checks the prefix, and takes a forced choice
    OPENING = ("system", "tools", "output_config")
    ID = r"[a-zA-Z0-9_-]+"
    LOADING_MODELS = r"-(4-[5-8]|5)(?!\d)"

    @staticmethod
    def serves(request):
        return request.path == "/v1/messages" and "anthropic-version" in request.headers

    @staticmethod
    def overflow(size, window):
        return (f"prompt is too long: {size} tokens > {window} maximum",)

    @staticmethod
    def error(fail):
        kind = _TYPES.get(fail.status, "overloaded_error" if fail.status in (503, 529) else "api_error")
        details = {"details": {"error_code": fail.code}} if fail.code else {}
        return {"type": "error", "error": {"type": kind, "message": fail.message, **details}}

    def open(self, body):
        system, tools = _blocks(body.get("system", [])), body.get("tools", [])
        self.seen.system = _text_and_images(system)[0]
        self.seen.output_schema = body.get("output_config", {}).get("format", {}).get("schema")
        for tool in tools:
            rules.anthropic(tool["input_schema"], tool.get("strict"))
            deferred = tool.get("defer_loading")
            demand(self.loading or not deferred, "tools.custom: Extra inputs are not permitted")
            demand(not (deferred and "cache_control" in tool), "Tools with defer_loading cannot be cached")
            self.hidden += len(to_json(tool)) + 1 if deferred else 0
            self.add_tool(tool["name"], tool["input_schema"], tool.get("strict"), deferred)
        demand(self.seen.tools or not tools, "At least one tool must have defer_loading=false")
        strict = [tool["input_schema"] for tool in tools if tool.get("strict")]
        if self.seen.output_schema:
            rules.anthropic(self.seen.output_schema, True)
            strict.append(self.seen.output_schema)
        rules.anthropic_budget(strict)
        self.fingerprint = digest(_unmarked(system), _unmarked(tools))
        self.last_signed = "none"

    def take(self, message):
        self.last, blocks = message, _blocks(message["content"])
        demand(blocks, "messages must have non-empty content")
        demand(self.seen.entries or message["role"] == "user", "the first message must use the user role")
        text, images = _text_and_images(blocks)
        if message["role"] == "user":
            self._take_results(blocks)
        self.demand_answered()
        if text or images:
            self.add(message["role"], text, images=images)
        for block in blocks:
            if block["type"] == "thinking":
                self._check_signature(block)
            elif block["type"] == "tool_use":
                demand(isinstance(block["input"], dict), "tool_use.input: Input should be an object")
                self.add_call(block["id"], block["name"], json.dumps(block["input"]))
        visible = [block for block in blocks if "thinking" not in block["type"]]
        self.fingerprint = digest(self.fingerprint, _unmarked(visible))

    def _take_results(self, blocks):
        for block in blocks:
            if block["type"] != "tool_result":
                self.demand_answered()  # results come before any text
                continue
            content = block.get("content", "")
            demand(content != [] and (content or not block.get("is_error")), "tool_result content is empty")
            if not isinstance(content, str):
                self._take_references(content)
            text, images = (content, 0) if isinstance(content, str) else _text_and_images(content)
            self.add_result(block["tool_use_id"], text, block.get("is_error", False), images)

    def _take_references(self, blocks):
        names = [block["tool_name"] for block in blocks if block["type"] == "tool_reference"]
        demand(len(names) in (0, len(blocks)), "Tool definitions cannot be mixed with other content")
        for name in names:
            demand(self.loading, "tool_result.content: Input tag does not match any of the expected tags")
            declared = name in self.seen.tools or name in self.seen.deferred
            demand(declared, f"Tool reference '{name}' not found in available tools")
        self.seen.loaded += names

    def _check_signature(self, block):
        seal, _, rest = block["signature"].partition(".")
        demand(seal == digest(block["thinking"], rest), "Invalid `signature` in `thinking` block")
        fingerprint, before = rest.split(".")
        intact = fingerprint == self.fingerprint and self.last_signed in ("none", before)
        checked = re.search(_CHECKS_PREFIX, self.model)
        demand(intact or not checked, "the `thinking` block is bound to a different conversation")
        self.last_signed = seal
        self.seen.signatures += 1

    def close(self, body):
        self.demand_answered()
        demand(body["max_tokens"] > 0 and not body.keys() & {"temperature", "top_p", "top_k"}, "bad sampling")
        last = self.last
        paused = last["role"] == "assistant" and last["content"][-1]["type"] == "server_tool_use"
        demand(last["role"] == "user" or paused, "this model does not support assistant message prefill")
        choice = body.get("tool_choice", {"type": "auto"})
        if choice["type"] in ("any", "tool"):
            budgeted = body.get("thinking", {}).get("type") == "enabled"
            refused = budgeted or re.search(_REFUSES_FORCING, self.model)
            demand(not refused, "tool_choice forces tool use, which this model does not support")
        self.choose(choice.get("name") or choice["type"].replace("any", "required"), "tool_choice" in body)

    def whole(self, turn, tokens_in, tokens_out):
        content = []
        if self.thinking:
            rest = f"{self.fingerprint}.{self.last_signed}"
            content.append({"type": "thinking", "thinking": "", "signature": f"{digest('', rest)}.{rest}"})
            content.append({"type": "redacted_thinking", "data": digest(rest)})
        if turn.text:
            content.append({"type": "text", "text": turn.text})
        content += [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.object} for c in turn.calls]
        if turn.stop == "pause_turn":
            content.append({"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}})
        finished = "tool_use" if turn.calls else "end_turn"
        reasons = {"finished": finished, "truncated": "max_tokens", "refused": "refusal"}
        cached = tokens_in // 2
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content,
            "stop_reason": reasons.get(turn.stop, turn.stop),
            "usage": {
                "input_tokens": tokens_in - cached,
                "cache_read_input_tokens": cached,
                "output_tokens": tokens_out,
                "output_tokens_details": {"thinking_tokens": 1},
            },
        }

    def events(self, turn, tokens_in, tokens_out):
        message = self.whole(turn, tokens_in, tokens_out)
        usage, calls = message["usage"], iter(turn.calls)
        start = message | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": start}, {"type": "ping"}]
        for index, block in enumerate(message["content"]):
            empty, deltas = {}, []
            if block["type"] == "text":
                empty, deltas = {"text": ""}, [{"type": "text_delta", "text": p} for p in pieces(turn.text)]
            elif block["type"] == "thinking":
                empty = {"signature": ""}
                deltas = [{"type": "signature_delta", "signature": block["signature"]}]
            elif block["type"] == "tool_use":
                empty = {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(next(calls).text)]
            events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        ending = {"delta": {"stop_reason": message["stop_reason"]}, "usage": {"output_tokens": tokens_out}}
        return [*events, {"type": "message_delta", **ending}, {"type": "message_stop"}]
