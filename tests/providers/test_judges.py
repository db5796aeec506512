"""Checks the checks: the SDKs must read the mocks, and mocks and SDK types must refuse bad requests."""

import json
import urllib.error
import urllib.request

import pytest

from ferrule import Agent
from tests.mocks import KEY, PROTOCOLS, Turn, Use
from tests.providers import sdk
from tests.providers.test_contract import ADD, add

HI = [{"role": "user", "content": "Hi"}]


def read_anthropic(url):
    from anthropic import Anthropic

    with Anthropic(base_url=url, api_key=KEY) as client:
        with client.messages.stream(model="m", max_tokens=9, messages=HI) as stream:
            text, call = stream.get_final_message().content[-2:]
        return text.text, call.input


def read_responses(url):
    from openai import OpenAI

    with OpenAI(base_url=url, api_key=KEY) as client, client.responses.stream(model="m", input=HI) as stream:
        response = stream.get_final_response()
    return response.output_text, json.loads(response.output[-1].arguments)


def read_chat(url):
    from openai import OpenAI

    with OpenAI(base_url=url, api_key=KEY) as client:
        with client.chat.completions.stream(model="m", messages=HI) as stream:
            message = stream.get_final_completion().choices[0].message
        return message.content, json.loads(message.tool_calls[0].function.arguments)


def read_gemini(url):
    from google.genai import Client

    with Client(
        vertexai=False, api_key=KEY, http_options={"base_url": url, "api_version": "v1beta"}
    ) as client:
        chunks = client.models.generate_content_stream(model="m", contents="Hi")
        parts = [part for chunk in chunks for part in chunk.parts]
    return "".join(part.text or "" for part in parts), parts[-2].function_call.args


@pytest.mark.parametrize(
    ("provider", "read"),
    list(zip(PROTOCOLS, (read_anthropic, read_responses, read_chat, read_gemini), strict=True)),
)
def test_the_vendors_sdk_reads_the_mocks_stream(serve, provider, read):
    mock = serve(provider, [Turn("Let me add that up.", [ADD])], typed=False)
    assert read(mock.url) == ("Let me add that up.", ADD.arguments)


def is_refused(mock, body):
    request = urllib.request.Request(mock.origin + mock.target, body, {"anthropic-version": "1"})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request):
            return False
    except urllib.error.HTTPError as error:
        with error:
            return error.code == 400


@pytest.mark.parametrize("provider", PROTOCOLS)
def test_a_mock_refuses_a_broken_request(serve, provider):
    broken = [(b'"first"', b'"other"'), (b'"type":"object"', b'"type":"string"'), (b'"add"', b'"a d"')]
    if provider == "anthropic":
        broken.append((b"Go.", b"Stop."))
    call = Use("add", ADD.arguments, "first")
    mock = serve(provider, lambda seen: "3" if seen.results else call, refusals=len(broken), typed=False)
    Agent(mock.model(), [add]).run_sync("Go.")
    good = mock.bodies[-1]
    assert not is_refused(mock, good)
    assert all(is_refused(mock, good.replace(old, new, 1)) for old, new in broken)
    with pytest.raises((AssertionError, ValueError)):
        sdk.validate(provider, json.loads(good.replace(b'"role"', b'"rule"', 1)))
