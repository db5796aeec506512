import json
import typing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule import ModelError
from ferrule.core.records import Call
from ferrule.providers.anthropic import AnthropicDecoder
from ferrule.providers.framing import ServerSentEvents
from ferrule.providers.gemini import GeminiDecoder
from ferrule.providers.responses import ResponsesDecoder
from tests.providers.offline import body_of, decode, framed, hello, split

LINES = st.text("ab:{ \u2028\x85é🙂", min_size=1).map(lambda text: "x" + text)
OFFSETS = st.lists(st.integers(0, 10_000), max_size=30)


@given(st.lists(st.lists(LINES, min_size=1, max_size=3)), st.sampled_from(["\n", "\r\n", "\r"]), OFFSETS)
def test_events_survive_any_line_ending_and_any_split(events, newline, offsets):
    text = "".join("".join(f"data: {line}\n" for line in lines) + ": hi\nevent: e\n\n" for lines in events)
    parser = ServerSentEvents()
    chunks = split(text.replace("\n", newline).encode("utf-8-sig"), offsets)
    found = [data for chunk in chunks for data in parser.feed(chunk)] + parser.close()
    assert found == ["\n".join(lines).encode() for lines in events]
    assert not parser.unframed


def fragment(index=None, id=None, name=None, arguments=None):
    call = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}
    return {"choices": [{"delta": {"tool_calls": [call]}}]}


A, B = '{"a":1}', '{"b":{}}'
TWO = [("x", "f", A), ("y", "g", B)]
FRAGMENTS = {
    "no index": ([(None, "x", "f", A[:3]), (None, None, None, A[3:]), (None, "y", "g", B)], TWO),
    "always index 0": ([(0, "x", "f", A), (0, "y", "g", B[:2]), (0, None, None, B[2:])], TWO),
    "from 1": ([(1, "x", "f", A), (2, "y", "g", B)], TWO),
    "interleaved": ([(0, "x", "f", ""), (1, "y", "g", ""), (0, None, None, A), (1, None, None, B)], TWO),
    "interleaved by id": ([(0, "x", "f", ""), (0, "y", "g", ""), (0, "x", None, A), (0, "y", None, B)], TWO),
    "repeated id and name": ([(0, "x", "g", piece) for piece in ('{"b":', "{", "}", "}")], [("x", "g", B)]),
    "a new index each time": ([(0, "x", "f", A[:3]), (1, None, None, A[3:])], TWO[:1]),
    "a new id each time": ([(0, "x", "f", A[:3]), (0, "z", None, A[3:])], TWO[:1]),
    "a split name": ([(0, "x", "get_", None), (0, None, "time", A)], [("x", "get_time", A)]),
    "a late name": ([(0, "x", None, A), (0, None, "f", None)], TWO[:1]),
    "no ids": ([(0, "", "f", A), (0, "", "f", B)], [("", "f", A), ("", "f", B)]),
    "no ids, twice the same": ([(0, "", "f", A), (0, "", "f", A)], [("", "f", A)] * 2),
    "one id": ([(0, "x", "f", A), (1, "x", "f", A)], [("x", "f", A)] * 2),
    "sent again whole": ([(0, "x", "f", A[:3]), (0, None, None, A[3:]), (0, "x", "f", A)], TWO[:1]),
    "the name again last": ([(0, "x", "f", A), (0, None, "f", "")], TWO[:1]),
    "the name again last, no ids": ([(0, "", "f", A), (0, "", "f", "")], [("", "f", A)]),
    "a placeholder first": ([(0, "x", "f", "{}"), (0, None, None, A)], TWO[:1]),
    "an object": ([(0, "x", "f", {"a": 1})], TWO[:1]),
}


@pytest.mark.parametrize("case", FRAGMENTS)
def test_odd_call_fragments(case):
    fragments, calls = FRAGMENTS[case]
    reply = decode("vllm:m", framed(*(fragment(*fields) for fields in fragments), b"[DONE]"))
    assert reply.calls == tuple(Call(*call) for call in calls)


def test_a_megabyte_of_arguments_in_tiny_pieces():
    text = json.dumps({"rows": [{"n": n} for n in range(75_000)]})
    events = (fragment(0, "x", "f", text[at : at + 16]) for at in range(0, len(text), 16))
    assert decode("vllm:m", framed(*events, b"[DONE]")).calls[0].arguments == text


def test_a_later_stop_does_not_undo_a_cut():
    endings = ({"choices": [{"finish_reason": reason}]} for reason in ("length", "stop"))
    assert decode("vllm:m", framed(fragment(0, "x", "f", A), *endings)).stop == "truncated"


def test_a_whole_reply_in_one_event_is_read_and_a_repeat_is_not():
    calls = [{"id": id, "function": {"name": name, "arguments": text}} for id, name, text in TWO]
    whole = {"choices": [{"message": {"content": "Hi", "tool_calls": calls}, "finish_reason": "stop"}]}
    for events in ([whole], [whole, whole]):
        reply = decode("vllm:m", framed(*events, b"[DONE]"))
        assert (reply.text, reply.calls) == ("Hi", tuple(Call(*call) for call in TWO))


def test_calls_that_the_server_lost_are_not_an_empty_answer():
    with pytest.raises(ModelError, match="has no call"):
        decode("vllm:m", framed({"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}, b"[DONE]"))


def test_refusals_keep_their_reason():
    chat = framed({"choices": [{"delta": {"refusal": "No."}, "finish_reason": "stop"}]})
    message = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    responses = framed({"type": "response.completed", "response": {"output": [message]}})
    gemini = framed({"promptFeedback": {"blockReason": "No."}})
    for name, chunks in (("vllm:m", chat), ("openai:m", responses), ("gemini:m", gemini)):
        reply = decode(name, chunks)
        assert reply.stop == "refused" and reply.detail.endswith("No.")


def test_a_plain_body_is_taken_in_place_of_a_stream():
    body = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    assert decode("vllm:m", [json.dumps(body, indent=1).encode()]).text == "Hi"


@pytest.mark.parametrize(
    ("name", "chunks"),
    [
        ("openai:m", framed({"type": "error", "code": "x", "message": "It broke"})),
        ("openai:m", framed({"type": "error", "error": {"message": "It broke"}})),
        ("openai:m", framed({"type": "response.failed", "response": {"error": {"message": "It broke"}}})),
        ("openrouter:m", framed({"choices": [{"finish_reason": "error", "error": {"message": "It broke"}}]})),
        ("gemini:m", [b'{\n "error": {\n  "code": 500, "message": "It broke"\n }\n}']),
    ],
)
def test_an_error_after_http_200(name, chunks):
    with pytest.raises(ModelError, match="It broke"):
        decode(name, chunks)


def test_streamed_openrouter_reasoning_goes_back_as_the_block_that_was_signed():
    parts = [{"text": "Hm"}, {"text": "m."}, {"text": "", "signature": "S"}]
    deltas = [{"reasoning_details": [{"type": "reasoning.text", "index": 0, **part}]} for part in parts]
    events = [{"choices": [{"delta": delta}]} for delta in (*deltas, {"content": "Hi"})]
    reply = decode("openrouter:m", framed(*events, b"[DONE]"))
    details = body_of("openrouter:m", hello(reply))["messages"][-1]["reasoning_details"]
    assert details == [{"type": "reasoning.text", "index": 0, "text": "Hmm.", "signature": "S"}]


def test_reasoning_that_was_cut_off_is_not_sent_back():
    content = [{"type": "text", "text": "Hi"}, {"type": "thinking", "thinking": "So", "signature": ""}]
    body = {"content": content, "stop_reason": "max_tokens"}
    assert decode("anthropic:m", [json.dumps(body).encode()], False).native is None
    message = {"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": "Hi"}]}
    body = {"status": "incomplete", "output": [message, {"type": "reasoning", "encrypted_content": "S"}]}
    assert decode("openai:m", [json.dumps(body).encode()], False).native is None


def test_every_stop_reason_in_the_sdks_has_a_reaction_or_is_a_failure():
    from anthropic.types import StopReason
    from google.genai.types import FinishReason
    from openai.types.responses.response import IncompleteDetails

    assert set(typing.get_args(StopReason)) <= AnthropicDecoder.REACTIONS.keys()
    failures = {"MISSING_THOUGHT_SIGNATURE", "TOO_MANY_TOOL_CALLS", "NO_IMAGE", "OTHER"}
    unlisted = {reason.value for reason in FinishReason} - GeminiDecoder.REACTIONS.keys()
    assert unlisted == failures | {"FINISH_REASON_UNSPECIFIED"}
    reasons = typing.get_args(typing.get_args(IncompleteDetails.model_fields["reason"].annotation)[0])
    assert set(reasons) - ResponsesDecoder.REACTIONS.keys() == {"steered"}  # WebSocket only
