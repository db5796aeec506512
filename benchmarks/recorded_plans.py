"""A planner that answers from recordings of a large model's replies, each to exactly that request.

A recording is kept under a hash of its request, so it is never used for another. If the request changes, set
FERRULE_PLAN_REQUESTS to a file: each request that has no recording is added to it as a line of JSON, to be
put to a model. Its first reply goes into the recordings unedited.
"""

import json
import os
from hashlib import sha256
from pathlib import Path

from ferrule import ModelError
from ferrule.extend import Reply, ToolResults, UserMessage


class RecordedPlanner:
    name = "recorded"
    context_window = 200_000

    def __init__(self, path):
        self.missing = set()
        self._replies = json.loads(Path(path).read_text(encoding="utf-8"))["replies"]

    async def respond(self, request, on_text=None):
        shown = as_json(request)
        key = sha256(json.dumps(shown, sort_keys=True).encode()).hexdigest()[:16]
        if key in self._replies:
            return Reply(self._replies[key])
        if key not in self.missing and (path := os.environ.get("FERRULE_PLAN_REQUESTS")):
            with open(path, "a", encoding="utf-8") as file:
                print(json.dumps({"id": key, **shown}), file=file)
        self.missing.add(key)
        raise ModelError(f"there is no recording for the request {key}")


def as_json(request):
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": tool.schema}
        for tool in request.setup.tools
    ]
    return {"system": request.setup.system, "tools": tools, "messages": list(map(_message, request.messages))}


def _message(message):
    if isinstance(message, UserMessage):
        return {"role": "user", "text": "\n".join(map(str, message.parts))}
    if isinstance(message, ToolResults):
        return {"role": "tool", "results": [result.content for result in message.results]}
    calls = [{"name": call.name, "arguments": call.arguments} for call in message.calls]
    return {"role": "assistant", "text": message.text, "calls": calls}
