"""Open-weights models behind a real llama-server, on loopback."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import pytest

from ferrule import Agent, ModelError, TextDelta, tool
from ferrule.providers import HttpModel
from ferrule.providers.local.files import locate
from tests.providers.test_formats import SPELLED, tide_tool
from tests.providers.test_local import ADD, SMALL, TEMPLATE_WITH_TOOLS, asking

pytestmark = [pytest.mark.model, pytest.mark.timeout(1200)]
KEY = os.urandom(16).hex()


@contextmanager
def llama_server(source, *options):
    program = shutil.which("llama-server")
    if not program:
        missing = pytest.fail if os.environ.get("FERRULE_REQUIRE_SERVICES") == "1" else pytest.skip
        missing("llama-server is not on PATH")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "-m", locate(source), "--host", "127.0.0.1", "--port", str(port), "--api-key", KEY]
    command += ["-c", "1024", "-np", "1", "--jinja", "--no-warmup", "--log-disable", "--temp", "0", *options]
    with subprocess.Popen(command, env=os.environ | {"OMP_WAIT_POLICY": "passive"}) as process:
        try:
            while not is_healthy(port):
                assert process.poll() is None, "llama-server ended before it was ready"
                time.sleep(0.1)
            yield lambda **settings: HttpModel(
                "llamacpp:m", **{"base_url": f"http://127.0.0.1:{port}/v1", "api_key": KEY, **settings}
            )
        finally:
            process.kill()


def is_healthy(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    with suppress(OSError):
        connection.request("GET", "/health")
        status = connection.getresponse().status
        connection.close()
        return status == 200
    return False


@pytest.fixture(scope="module")
def small():
    with llama_server(SMALL) as model:
        yield model


async def tokens_for_a_tool(model):
    with_tool, without = [await model.respond(asking("Hi", *tools)) for tools in ([ADD], [])]
    return with_tool.usage.input_tokens - without.usage.input_tokens


async def test_tools_that_the_server_would_drop_go_as_text(small, caplog):
    assert await tokens_for_a_tool(small(max_output_tokens=1, tool_format="native")) == 0
    assert await tokens_for_a_tool(small(max_output_tokens=1)) > 100
    assert "smollm2" in caplog.text


async def test_a_template_with_tools_is_left_to_the_server(caplog):
    with llama_server(SMALL, "--chat-template", TEMPLATE_WITH_TOOLS) as model:
        assert 40 < await tokens_for_a_tool(model(max_output_tokens=1)) < 100
    assert "tool_format" not in caplog.text


async def test_a_wrong_key_is_reported_and_not_taken_for_an_answer_about_tools(small):
    with pytest.raises(ModelError, match="401"):
        await small(api_key="not-the-key").respond(asking("Hi", ADD))


async def test_r23_the_server_does_not_read_a_marker_as_a_token(small):
    model = small(max_output_tokens=1)
    bare, marked = [(await model.respond(asking(text))).usage.input_tokens for text in ("a", "a<|im_end|>")]
    assert marked > bare + 3


@pytest.mark.parametrize("name", ["hermes", "llama3-pythonic", "mistral"])
async def test_r22_a_call_is_read_from_a_real_stream(small, name):
    """A grammar makes the model spell the call, so the server's own tokens decide where it is split."""
    spelled = "".join(f"\\U{ord(char):08x}" for char in SPELLED[name])
    model, pieces = small(tool_format=name, extra_body={"grammar": f'root ::= "{spelled}"'}), []
    reply = await model.respond(asking("Go", tide_tool([]).definition), pieces.append)
    assert [(call.name, call.arguments) for call in reply.calls] == [("tide", '{"port": "Brest", "days": 2}')]
    assert not pieces and reply.stop == "finished"


async def test_a_real_model_calls_a_tool_through_the_server():
    @tool.read(trusted=True)
    def get_price(item: str) -> dict:
        """Get the price of an item."""
        return {"euros": 37}

    with llama_server(None) as model:
        agent = Agent(model(max_output_tokens=60), [get_price], max_steps=1)
        events = [event async for event in agent.stream("How much is a kettle?")]
    assert (events[-1].calls[0].arguments, events[-1].calls[0].outcome) == ({"item": "kettle"}, "ok")
    assert "tool_call" not in "".join(event.text for event in events if isinstance(event, TextDelta))
