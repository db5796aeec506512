"""Whatever number a server sends, the caller gets a sensible reply or a ModelError."""

import json
import re
from dataclasses import astuple

import pytest

from ferrule import Agent, ModelError
from ferrule.providers.decoder import MAX_TOKEN_COUNT
from tests.mocks import PROTOCOLS, Fail, Raw, Turn, Use
from tests.mocks.anthropic import Anthropic
from tests.mocks.chat import Chat
from tests.mocks.gemini import Gemini
from tests.mocks.responses import Responses
from tests.providers.offline import body_of, decode, framed, hello

HUGE = "9" * 400
ABSURD = [HUGE, f"-{HUGE}", "9" * 5000, str(2**63), "1e999", "-1", "7", "0.5", "NaN", "Infinity", "-Infinity"]
ABSURD += ['"12"', f'"{HUGE}"', '"nan"', '"many"', "true", "null", "[1]", '{"a": 1}']
SIDES = {"anthropic": Anthropic, "openai": Responses, "openai-chat": Chat, "gemini": Gemini}
TWO_CALLS = Turn("Paying.", [Use("pay", {"to": "Ana"}, "a"), Use("pay", {"to": "Bo"}, "b")])
INPUT_COUNT = rb'("(?:input_tokens|prompt_tokens|promptTokenCount)": )\d+'
SLOT = "the number goes here"


def documents(provider, stream, turn=TWO_CALLS):
    """A good reply, as a list of JSON documents."""
    side_type = SIDES[provider]
    side = side_type(f"{provider}:{side_type.MODEL}", thinking=False)
    side.open(body_of(f"{provider}:{side_type.MODEL}", hello()))
    if not stream:
        return [side.whole(turn, 1, 5)]
    return [event for event in side.events(turn, 1, 5) if isinstance(event, dict)]


def with_one_slot(value):
    """Every copy of a JSON value that has SLOT in place of one of its numbers."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from (value | {key: changed} for changed in with_one_slot(member))
    elif isinstance(value, list):
        for index, member in enumerate(value):
            yield from ([*value[:index], changed, *value[index + 1 :]] for changed in with_one_slot(member))
    elif type(value) in (int, float):
        yield SLOT


def with_input_count(data, number):
    return re.sub(INPUT_COUNT, lambda match: match[1] + number.encode(), data)


def wire(reply, stream):
    return b"".join(framed(*reply)) if stream else json.dumps(reply[0]).encode()


@pytest.mark.parametrize("provider", PROTOCOLS)
@pytest.mark.parametrize("stream", [False, True])
def test_any_number_anywhere_gives_a_sensible_reply_or_a_model_error(provider, stream):
    replies = 0
    for template in with_one_slot(documents(provider, stream)):
        for number in ABSURD:
            data = wire(template, stream).replace(json.dumps(SLOT).encode(), number.encode())
            try:
                reply = decode(f"{provider}:m", [data], stream)
            except ModelError:
                continue
            replies += 1
            assert all(type(n) is int and 0 <= n <= MAX_TOKEN_COUNT for n in astuple(reply.usage))
            ids = [call.id for call in reply.calls if call.id]
            assert len(ids) == len(set(ids)), data
    assert replies > len(ABSURD)


@pytest.mark.parametrize("provider", PROTOCOLS)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("number", "read"), [('"12"', 12), ("12.0", 12), ("11.5", 12), ("-1", 0), ("NaN", 0), ('"many"', 0)]
)
def test_an_odd_token_count_is_read_as_well_as_it_can_be(provider, stream, number, read):
    data = with_input_count(wire(documents(provider, stream), stream), number)
    assert decode(f"{provider}:m", [data], stream).usage.input_tokens == read


@pytest.mark.parametrize("provider", PROTOCOLS)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_huge_token_count_is_a_model_error_and_the_model_still_works(serve, provider, stream):
    data = with_input_count(wire(documents(provider, stream, Turn("Hi")), stream), HUGE)
    model = serve(provider, [Raw(data), "Hello"]).model()
    with pytest.raises(ModelError, match="cannot be true"):
        await model.respond(hello(), (lambda text: None) if stream else None)
    assert (await Agent(model).run("Hello.")).output == "Hello"


def test_anthropic_blocks_that_share_an_absurd_index_all_arrive():
    events = [event | {"index": -1} if "index" in event else event for event in documents("anthropic", True)]
    calls = decode("anthropic:m", framed(*events)).calls
    assert [json.loads(call.arguments) for call in calls] == [{"to": "Ana"}, {"to": "Bo"}]


@pytest.mark.parametrize("provider", PROTOCOLS)
@pytest.mark.parametrize("header", ["retry-after", "retry-after-ms"])
@pytest.mark.parametrize("wait", [HUGE, "1e300", "inf"], ids=["400 digits", "1e300", "inf"])
async def test_an_endless_wait_is_not_waited(serve, provider, header, wait):
    mock = serve(provider, [Fail(429, headers={header: wait})])
    with pytest.raises(ModelError, match=r"asks for a wait of \S{1,12} s"):
        await mock.model().respond(hello())


@pytest.mark.parametrize("wait", ["nan", "-5", "-inf", "Mon, 01 Jan 99999999999999999999 00:00:00 GMT"])
async def test_a_wait_that_means_nothing_is_still_retried(serve, wait):
    mock = serve("openai", [Fail(429, headers={"retry-after": wait}), "Hi"])
    assert (await mock.model().respond(hello())).text == "Hi"


@pytest.mark.parametrize("status", [200, 429])
async def test_absurd_numbers_in_an_error_body(serve, status):
    bodies = [f'{{"error": {{"code": {n}, "message": {n}, "retryDelay": "{HUGE}s"}}}}' for n in ABSURD]
    model = serve("gemini", [Raw(body, status) for body in bodies]).model(retries=0)
    for _ in bodies:
        with pytest.raises(ModelError):
            await model.respond(hello())
