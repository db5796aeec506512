"""The support desk and the web service, as real processes."""

import asyncio
import json
import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import aiohttp
import pytest

from tests.mocks import Fail, MockProvider, Use

EXAMPLES = Path(__file__).parents[1] / "examples"


def pointing_at(mock):
    return os.environ | {"FERRULE_MODEL": mock.name, "OPENAI_BASE_URL": mock.url}


def refund_across_a_restart(folder, env):
    def desk(command):
        program = [sys.executable, EXAMPLES / "support_desk.py", command]
        printed = subprocess.run(
            program, cwd=folder, env=env, capture_output=True, text=True, check=True
        ).stdout
        with closing(sqlite3.connect(folder / "shop.db")) as shop:
            return printed, shop.execute("SELECT order_id, cents FROM refunds").fetchall()

    held, refunds = desk("open")
    assert "Held: refund_order" in held and refunds == []
    assert [desk("approve")[1] for _ in range(2)] == [[(1042, 3900)]] * 2


def test_the_support_desk_refunds_once(tmp_path):
    script = [
        Use("get_order", {"order_id": 1042}),
        Use("refund_order", {"order_id": 1042, "cents": 3900}),
        '{"plan": []}',
        "Done.",
    ]
    with MockProvider("openai-chat", script) as mock:
        refund_across_a_restart(tmp_path, pointing_at(mock))


@pytest.mark.model
def test_the_support_desk_on_the_real_model(tmp_path):
    refund_across_a_restart(tmp_path, os.environ | {"FERRULE_MODEL": "local"})


async def test_the_web_service_streams_and_takes_approvals(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with MockProvider(
        "openai-chat", [Use("cancel_order", {"order_id": 7}), "It is cancelled.", Fail(401)]
    ) as mock:
        server = await asyncio.create_subprocess_exec(
            *(sys.executable, EXAMPLES / "web_service.py"),
            cwd=tmp_path,
            env=pointing_at(mock) | {"PORT": str(port)},
            stderr=subprocess.PIPE,
        )
        try:
            while b"running on" not in (line := await server.stderr.readline()):
                assert line, "the service did not start"
            async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client:

                async def post(path, **body):
                    async with client.post(f"/chats/c1{path}", json=body) as response:
                        return response.status, [json.loads(line) async for line in response.content]

                _, (paused,) = await post("", prompt="Cancel order 7")
                assert (await post("/decisions", approve=["wrong"]))[0] == 400
                _, events = await post("/decisions", approve=[paused["pending"][0]["id"]])
                assert await post("", prompt="Again") == (200, [{"type": "error", "error": "ModelError"}])
        finally:
            server.terminate()
            await server.communicate()
    assert [*dict.fromkeys(event["type"] for event in events)] == ["call_start", "call_end", "text", "run"]
    assert (events[1]["result"], events[-1]["output"]) == ("cancelled", "It is cancelled.")
