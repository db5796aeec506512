"""An endpoint can sign each request, and frame a stream in its own way."""

import json
from hashlib import sha256

from ferrule.providers import HttpModel
from ferrule.providers.endpoint import Endpoint
from tests.mocks import KEY, Fail, Raw
from tests.providers.offline import hello


def model_at(mock, endpoint):
    class Model(HttpModel):
        endpoint_type = endpoint

    return Model(mock.name, base_url=mock.url, api_key=KEY)


async def test_each_request_is_signed_over_its_url_and_the_bytes_that_are_sent(serve):
    signed = []

    class Signing(Endpoint):
        async def headers(self, url, body):
            signed.append(url)
            signature = sha256(url.encode() + bytes(body)).hexdigest()
            return {**await super().headers(url, body), "x-signature": signature}

    mock = serve("gemini", [Fail(500), "One", "Two"])
    model = model_at(mock, Signing)
    first = await model.respond(hello())
    await model.respond(hello(first, *hello().messages), lambda text: None)
    url = mock.origin + mock.target
    assert mock.headers["x-signature"] == sha256(url.encode() + mock.bodies[-1]).hexdigest()
    assert len(signed) == 3  # the retry too


class JsonLines:
    unframed = b""

    def __init__(self):
        self.rest = b""

    @property
    def buffered(self):
        return len(self.rest)

    def feed(self, chunk):
        *lines, self.rest = (self.rest + chunk).split(b"\n")
        return lines

    def close(self):
        return [self.rest]


async def test_the_endpoint_chooses_the_framing(serve):
    class Lines(Endpoint):
        def framing(self):
            return JsonLines()

    choices = [{"delta": {"content": "Hi"}}, {"delta": {"content": " there"}, "finish_reason": "stop"}]
    data = "\n".join(json.dumps({"choices": [choice]}) for choice in choices).encode()
    shown = []
    reply = await model_at(serve("vllm", [Raw([data[:9], 0.01, data[9:]])]), Lines).respond(
        hello(), shown.append
    )
    assert (shown, reply.text) == (["Hi", " there"], "Hi there")
