"""The service's side of OpenAI Responses."""

import json

from tests.mocks import rules
from tests.mocks.chat import Chat
from tests.mocks.script import demand, demand_object, digest, pieces
from tests.mocks.side import Side

_SEARCH = "search_tools"  # what scripts and `Seen` call the nameless search tool


def _text_and_images(content):
    if isinstance(content, str):
        return content, 0
    images = sum(part["type"] == "input_image" for part in content)
    return "\n".join(part["text"] for part in content if "text" in part), images


class Responses(Side):
    MODEL = "gpt-6.3-astra"
    MESSAGES = "input"
    OPENING = ("instructions", "tools", "text")
    LOADING_MODELS = r"gpt-(5\.[4-6]|6)(?!.*nano)"
    error = staticmethod(Chat.error)

    @staticmethod
    def serves(request):
        return request.path == "/v1/responses"

    @staticmethod
    def overflow(size, window):
        return "Your input exceeds the context window of this model.", "context_length_exceeded"

    def open(self, body):
        self.seen.system = body.get("instructions", "")
        self.searches = False
        self.open_searches = set()
        for tool in body.get("tools", ()):
            if tool["type"] == "tool_search":
                demand(self.loading, f"Tool 'tool_search' is not supported with {self.model}")
                demand(tool["execution"] == "client", "tools.tool_search requires at least one deferred tool")
                demand(tool["description"], "a client-executed tool_search requires a description")
                self.add_tool(_SEARCH, tool["parameters"])
                self.searches = True
                continue
            rules.openai(tool["parameters"], tool["strict"])
            self.add_tool(tool["name"], tool["parameters"], tool["strict"])
        if answer := body.get("text", {}).get("format"):
            rules.openai(answer["schema"], answer["strict"])
            self.seen.output_schema = answer["schema"]
        self.reasoning = None  # the turn that the latest reasoning item belongs to
        self.awaits_follower = False

    def take(self, item):
        kind, turn = item.get("type", "message"), item.get("id", "").split("_")[1:2]
        demand(not self.awaits_follower or turn == self.reasoning, "'reasoning' lacks its following item")
        self.awaits_follower = kind == "reasoning"
        if kind == "reasoning":
            demand("encrypted_content" in item, "Items are not persisted when `store` is set to false")
            demand(item["encrypted_content"] == digest(item["id"]), "The encrypted content is not valid")
            self.reasoning = turn
            self.seen.signatures += 1
        elif turn and self.thinking:
            demand(turn == self.reasoning, f"'{kind}' was provided without its required 'reasoning' item")
        if kind == "function_call":
            demand_object(item["arguments"])
            demand(item.get("id", "fc_").startswith("fc_"), "Expected an ID that begins with 'fc'")
            named = item["name"] not in self.seen.loaded or item.get("namespace") == item["name"]
            demand(named, f"Missing namespace for function_call '{item['name']}'")
            self.add_call(item["call_id"], item["name"], item["arguments"])
        elif kind.startswith("tool_search"):
            self._take_search(item)
        elif kind == "function_call_output":
            demand(item["call_id"] not in self.open_searches, "No function call found for the output")
            text, images = _text_and_images(item["output"])
            self.add_result(item["call_id"], text, text.startswith("Error"), images)
        elif kind == "message":
            if item["role"] == "user":
                self.demand_answered()
            text, images = _text_and_images(item["content"])
            self.add(item["role"], text, images=images)

    def _take_search(self, item):
        demand(self.loading, f"Invalid value: '{item['type']}'")
        if item["type"] == "tool_search_call":
            demand(isinstance(item["arguments"], dict), "arguments must be an object")
            demand(item.get("id", "tsc_").startswith("tsc_"), "Expected an ID that begins with 'tsc'")
            self.open_searches.add(item["call_id"])
            self.add_call(item["call_id"], _SEARCH, json.dumps(item["arguments"]))
            return
        demand(item["call_id"] in self.open_searches, "No tool search call found for the output")
        for tool in item["tools"]:
            rules.openai(tool["parameters"], tool["strict"])
            demand(tool["name"] not in self.seen.loaded, f"Duplicate namespace name '{tool['name']}'")
            self.seen.loaded.append(tool["name"])
        self.add_result(item["call_id"], "", False)

    def close(self, body):
        self.demand_answered()
        demand(not self.awaits_follower, "'reasoning' lacks its following item")
        choice = body.get("tool_choice", "auto")
        self.choose(choice["name"] if isinstance(choice, dict) else choice, "tool_choice" in body)

    def whole(self, turn, tokens_in, tokens_out):
        tag, output = digest(tokens_in, len(self.seen.entries)), []
        if self.thinking:
            signed = {"id": f"rs_{tag}", "encrypted_content": digest(f"rs_{tag}")}
            output.append({"type": "reasoning", "summary": [], **signed})
        if turn.text:
            content = [{"type": "output_text", "text": turn.text, "annotations": []}]
            phase = "commentary" if turn.calls else "final_answer"
            message = {"type": "message", "id": f"msg_{tag}", "role": "assistant", "status": "completed"}
            output.append(message | {"content": content, "phase": phase})
        for index, call in enumerate(turn.calls):
            item = {"type": "function_call", "id": f"fc_{tag}_{index}", "status": "completed"}
            if self.searches and call.name == _SEARCH:
                item |= {"type": "tool_search_call", "id": f"tsc_{tag}_{index}", "execution": "client"}
                output.append(item | {"call_id": call.id, "arguments": call.object})
                continue
            item |= {"namespace": call.name} if call.name in self.seen.loaded else {}
            output.append(item | {"call_id": call.id, "name": call.name, "arguments": call.text})
        reason = {"truncated": "max_output_tokens", "refused": "content_filter"}.get(turn.stop, turn.stop)
        return {
            "id": f"resp_{tag}",
            "object": "response",
            "created_at": 1,
            "model": self.model,
            "status": "completed" if reason == "finished" else "incomplete",
            "incomplete_details": None if reason == "finished" else {"reason": reason},
            "error": None,
            "output": output,
            "usage": {
                "input_tokens": tokens_in,
                "input_tokens_details": {"cached_tokens": tokens_in // 2},
                "output_tokens": tokens_out,
                "output_tokens_details": {"reasoning_tokens": 1},
                "total_tokens": tokens_in + tokens_out,
            },
        }

    def events(self, turn, tokens_in, tokens_out):
        whole = self.whole(turn, tokens_in, tokens_out)
        events = [("created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}})]
        for index, item in enumerate(whole["output"]):
            at = {"output_index": index, "item_id": item["id"]}
            empty = {"reasoning": {"encrypted_content": "partial"}, "message": {"content": []}}
            empty["tool_search_call"] = {"arguments": {}, "call_id": "call_provisional"}
            events.append(
                ("output_item.added", at | {"item": item | empty.get(item["type"], {"arguments": ""})})
            )
            if item["type"] == "message":
                at["content_index"] = 0
                events.append(("content_part.added", at | {"part": item["content"][0] | {"text": ""}}))
                events += [("output_text.delta", at | {"delta": piece}) for piece in pieces(turn.text)]
            for piece in pieces(item["arguments"] if item["type"] == "function_call" else ""):
                events.append(("function_call_arguments.delta", at | {"delta": piece}))
            events.append(("output_item.done", at | {"item": item}))
        events.append((whole["status"], {"response": whole}))
        return [
            {"type": f"response.{kind}", "sequence_number": number, **fields}
            for number, (kind, fields) in enumerate(events)
        ]
