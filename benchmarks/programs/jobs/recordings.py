"""A large model's replies, each kept under a hash of the exact request, so that it answers no other."""

import json
from hashlib import sha256
from pathlib import Path

from benchmarks.recorded_plans import as_json
from ferrule.extend import Call, Reply, ToolResults

PATH = Path(__file__).with_name("recordings.json")
_ABOUT = (
    "Model-written: a large model's first replies to these exact requests, unedited. It saw nothing else."
)


def load(path=PATH):
    return json.loads(path.read_text(encoding="utf-8"))["replies"] if path.exists() else {}


def save(replies, path=PATH):
    text = json.dumps({"about": _ABOUT, "replies": dict(sorted(replies.items()))}, indent=1)
    path.write_text(text + "\n", encoding="utf-8")


def import_replies(folder, path=PATH):
    """Take in each <hash>.reply. One that is already recorded is never replaced by a later attempt."""
    new = {file.stem: file.read_bytes().decode() for file in folder.glob("*.reply")}
    save(new | load(path), path)


def export_requests(requests, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for key, request in requests.items():
        (folder / f"{key}.json").write_text(json.dumps(request, indent=1) + "\n", encoding="utf-8")


def shown(request):
    """The request as JSON, with the ids of the calls, which a program may refer to."""
    whole = as_json(request)
    for message, entry in zip(request.messages, whole["messages"], strict=True):
        if isinstance(message, Reply):
            pairs = zip(message.calls, entry["calls"], strict=True)
            entry["calls"] = [{"id": call.id, **rest} for call, rest in pairs]
        elif isinstance(message, ToolResults):
            entry["results"] = [
                {"call_id": each.call.id, "is_error": each.is_error, "content": each.content}
                for each in message.results
            ]
    return whole


def key_of(shown_request):
    return sha256(json.dumps(shown_request, sort_keys=True).encode()).hexdigest()[:16]


def as_reply(text, turn):
    """A JSON list is direct calls. Anything else is the code for one call to run_code."""
    try:
        calls = json.loads(text)
    except ValueError:
        calls = None
    if not isinstance(calls, list):
        calls = [{"name": "run_code", "arguments": {"code": text}}]
    return Reply(
        calls=tuple(
            Call(f"call_{turn}_{number}", each["name"], json.dumps(each.get("arguments", {})))
            for number, each in enumerate(calls, 1)
        )
    )
