"""The service's side of Chat Completions: OpenAI's own, or by its prefix a compatible server's."""

import re

from pydantic_core import to_json

from tests.mocks import rules
from tests.mocks.script import demand, demand_object, pieces
from tests.mocks.side import Side

_REASONING = "Let me think."


class Chat(Side):
    MODEL = "gpt-5.5"
    OPENING = ("tools", "response_format")
    CLOSING_EVENTS = 3
    ID = r"[\s\S]{1,40}"

    @staticmethod
    def serves(request):
        return request.path in ("/v1/chat/completions", "/openai/v1/chat/completions")

    @staticmethod
    def overflow(size, window):
        message = f"This model's maximum context length is {window} tokens. Your messages hold {size}."
        return message, "context_length_exceeded"

    @staticmethod
    def error(fail):
        kind = "server_error" if fail.status >= 500 else "invalid_request_error"
        return {"error": {"message": fail.message, "type": kind, "param": None, "code": fail.code}}

    @staticmethod
    def frame(event):
        return b"data: %b\n\n" % (event if isinstance(event, bytes) else to_json(event))

    def open(self, body):
        demand(body.get("tools") != [], "'tools': empty array")
        demand(len(body.get("tools", ())) <= 128, "'tools': array too long")
        for tool in body.get("tools", ()):
            function = tool["function"]
            self._check_schema(function["parameters"], function.get("strict"))
            self.add_tool(function["name"], function["parameters"], function.get("strict"))
        if answer := body.get("response_format", {}).get("json_schema"):
            demand(self.prefix != "deepseek", "This response_format type is unavailable now")
            self._check_schema(answer["schema"], answer["strict"])
            self.seen.output_schema = answer["schema"]

    def _check_schema(self, schema, strict):
        rules.openai(schema, strict)
        if self.prefix == "llamacpp":
            rules.llamacpp(schema)

    def take(self, message):
        role, content = message["role"], message["content"]
        if role == "tool":
            demand(isinstance(content, str), "a tool message holds only text")
            self.add_result(message["tool_call_id"], content, content.startswith("Error"))
            return
        self.demand_answered()
        demand(content is not None or message.get("tool_calls"), "'content': expected a string, got null")
        demand(message.get("tool_calls") != [], "'tool_calls': empty array")
        if role == "system":
            self.seen.system = content
        elif isinstance(content, list):
            images = sum(part["type"] == "image_url" for part in content)
            demand(not images or self.prefix != "deepseek", "unknown variant `image_url`, expected `text`")
            self.add(role, "\n".join(part["text"] for part in content if "text" in part), images=images)
        elif content:
            self.add(role, content)
        self.seen.signatures += message.get("reasoning_content") == _REASONING
        for call in message.get("tool_calls", ()):
            echoed = "reasoning_content" in message
            demand(echoed or self.prefix != "deepseek", "The `reasoning_content` must be passed back")
            demand_object(call["function"]["arguments"])
            self.add_call(call["id"], call["function"]["name"], call["function"]["arguments"])

    def close(self, body):
        self.demand_answered()
        demand(body.get("stream") or "stream_options" not in body, "'stream_options' needs 'stream'")
        if self.prefix in ("openai-chat", "azure"):
            demand("max_tokens" not in body, "Use 'max_completion_tokens' instead")
            reasons = re.match(r"gpt-(5\.6|6)", self.model) and body.get("reasoning_effort") != "none"
            demand(
                not (reasons and self.seen.tools), "Function tools with reasoning_effort are not supported"
            )
        choice = body.get("tool_choice", "auto")
        demand(choice in ("auto", "none") or self.prefix != "deepseek", "does not support this tool_choice")
        if isinstance(choice, dict):
            demand(self.prefix != "llamacpp", "tool_choice: type must be string, but is object")
            choice = choice["function"]["name"]
        self.choose("auto" if self.prefix == "ollama" else choice, "tool_choice" in body)

    def whole(self, turn, tokens_in, tokens_out):
        message = {"role": "assistant", "content": turn.text or None}
        if self.thinking:
            message["reasoning_content"] = _REASONING
        if turn.calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.text}}
                for call in turn.calls
            ]
        finished = "tool_calls" if turn.calls else "stop"
        reasons = {"finished": finished, "truncated": "length", "refused": "content_filter"}
        return {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 1,
            "model": self.model,
            "choices": [{"index": 0, "message": message, "finish_reason": reasons.get(turn.stop, turn.stop)}],
            "usage": {
                "prompt_tokens": tokens_in,
                "completion_tokens": tokens_out,
                "total_tokens": tokens_in + tokens_out,
                "prompt_tokens_details": {"cached_tokens": tokens_in // 2},
                "completion_tokens_details": {"reasoning_tokens": 1},
            },
        }

    def events(self, turn, tokens_in, tokens_out):
        whole = self.whole(turn, tokens_in, tokens_out)
        deltas = [{"role": "assistant", "content": ""}]
        deltas += [{"reasoning_content": piece} for piece in pieces(_REASONING) if self.thinking]
        deltas += [{"content": piece} for piece in pieces(turn.text)]
        for index, call in enumerate(turn.calls):
            first = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": ""}}
            rest = [{"function": {"arguments": piece}} for piece in pieces(call.text)]
            deltas += [{"tool_calls": [{"index": index, **fragment}]} for fragment in (first, *rest)]
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": whole["choices"][0]["finish_reason"]})
        chunk = whole | {"object": "chat.completion.chunk", "choices": []}
        return [*(chunk | {"choices": [choice], "usage": None} for choice in choices), chunk, b"[DONE]"]
