"""Real replies, recorded by the contributors to pydantic-ai and vercel/ai."""

import json
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

from ferrule import ModelError
from ferrule.core.request import ToolResult, ToolResults
from tests.mocks import Raw
from tests.providers.offline import body_of, decode, framed, hello, split

FOLDER = Path(__file__).parents[3] / "shared" / "recorded"
MODELS = {"anthropic": "anthropic:m", "responses": "openai:m", "chat": "openai-chat:m", "gemini": "gemini:m"}
if not FOLDER.is_dir():
    pytest.skip("the recordings are not distributed with the source", allow_module_level=True)

RECORDS = {
    f"{file}-{number}": (model, json.loads(line))
    for file, model in MODELS.items()
    for number, line in enumerate((FOLDER / f"{file}.jsonl").read_text().splitlines())
}
FAILED = [key for key, (_, r) in RECORDS.items() if r["status"] != 200 or "event: error" in r["body"]]
GOOD = [key for key in RECORDS if key not in FAILED]


def reply_to(key):
    model, record = RECORDS[key]
    return decode(model, [record["body"].encode()], record["stream"])


def searches_in(key):
    """The searches that OpenAI leaves to the client, which the recordings do not list among the calls."""
    model, record = RECORDS[key]
    if model != "openai:m":
        return []
    last = json.loads(record["body"].rpartition("data: ")[2] if record["stream"] else record["body"])
    items = [item for item in last.get("response", last)["output"] if item.get("execution") == "client"]
    return [{"name": "search_tools", "arguments": item["arguments"]} for item in items]


@pytest.mark.parametrize("key", GOOD)
def test_a_reply_gives_the_calls_that_it_lists(key):
    reply = reply_to(key)
    calls = [{"name": call.name, "arguments": json.loads(call.arguments or "{}")} for call in reply.calls]
    assert calls == searches_in(key) + RECORDS[key][1]["calls"]
    assert reply.stop == "finished"
    assert reply.usage.cache_read_tokens <= reply.usage.input_tokens
    assert json.loads(json.dumps(reply.native)) == reply.native


@pytest.mark.parametrize("key", [key for key in GOOD if RECORDS[key][1]["stream"]])
def test_a_stream_gives_the_same_reply_however_it_is_split(key):
    model, record = RECORDS[key]
    data, chance = record["body"].encode(), random.Random(key)
    splits = [split(data, chance.sample(range(len(data)), size)) for size in (1, 5, 50, 300)]
    for chunks in (*splits, split(data, range(len(data)))):
        assert decode(model, chunks) == reply_to(key)


@pytest.mark.parametrize("key", [key for key in GOOD if RECORDS[key][1]["stream"]])
def test_a_stream_cut_before_its_stop_reason_gives_no_reply(key):
    model, record = RECORDS[key]
    data = record["body"].encode()
    end = re.search(
        rb'finish_reason": ?"\w|\[DONE|message_stop|response\.completed|finishReason', data
    ).start()
    for cut in (end, *random.Random(key).sample(range(end), 10)):
        with pytest.raises(ModelError, match="ended before"):
            decode(model, [data[:cut]])


@pytest.mark.parametrize("key", GOOD)
def test_r16_every_signature_goes_back(key):
    model, record = RECORDS[key]
    reply = reply_to(key)
    calls = tuple(replace(call, id=call.id or f"c{n}") for n, call in enumerate(reply.calls))
    results = [ToolResults(tuple(ToolResult(call, "ok") for call in calls))] if calls else []
    sent = json.dumps(body_of(model, hello(replace(reply, calls=calls), *results)))
    body = record["body"]
    if model == "openai:m" and record["stream"]:
        body = "".join(line for line in body.splitlines() if "output_item.done" in line)
    for signature in re.findall(r'"(?:\w*[sS]ignature|encrypted_content|data)": ?"([\w+/=-]{20,})"', body):
        assert signature in sent


@pytest.mark.parametrize("key", FAILED)
async def test_a_recorded_error_gives_the_providers_reason(serve, key):
    model, record = RECORDS[key]
    mock = serve(model, [Raw(record["body"], record["status"])])
    with pytest.raises(ModelError) as caught:
        await mock.model(retries=0).respond(hello(), print if record["stream"] else None)
    reason = json.loads(record["body"].rpartition("data: ")[2])["error"]["message"]
    assert reason in str(caught.value) and str(caught.value).startswith(f"{model}: HTTP 4")


def mutated(value, chance):
    """A copy with one value, at any depth, replaced by one of another type."""
    if not value or not isinstance(value, dict | list) or chance.random() < 0.1:
        return chance.choice([None, 7, "x", [], [7], {}, {"a": 7}, True])
    copy = value.copy()
    key = chance.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    copy[key] = mutated(copy[key], chance)
    return copy


@pytest.mark.parametrize("key", GOOD[::3])
def test_a_damaged_reply_is_a_model_error_or_can_be_sent_back(key):
    (model, record), chance = RECORDS[key], random.Random(key)
    documents = re.findall(r"(?m)^data: ?(\{.*)", record["body"]) if record["stream"] else [record["body"]]
    for _ in range(30):
        damaged = [document.encode() for document in documents]
        at = chance.randrange(len(damaged))
        damaged[at] = json.dumps(mutated(json.loads(damaged[at]), chance)).encode()
        try:
            reply = decode(model, framed(*damaged) if record["stream"] else damaged, record["stream"])
        except ModelError:
            continue
        assert isinstance(reply.text, str) and isinstance(reply.detail, str)
        assert body_of(model, hello(reply))
