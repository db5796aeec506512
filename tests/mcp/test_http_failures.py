"""What the client makes of a call that HTTP, and not the tool, has failed."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ferrule.mcp import connect_sync
from tests.mcp.support import READ, WRITE, config, listed, use

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "serverInfo": {"name": "s", "version": "1"},
    },
    "tools/list": {"tools": [listed("write", WRITE), listed("read", READ)]},
}


class Handler(BaseHTTPRequestHandler):
    """Answers a call as its arguments say."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if request["method"] in RESULTS:
            body = {"jsonrpc": "2.0", "id": request["id"], "result": RESULTS[request["method"]]}
            self.answer(200, "application/json", json.dumps(body))
        elif request["method"] == "tools/call":
            self.server.calls += 1
            self.answer(**request["params"]["arguments"])
        else:
            self.answer(500 if "id" in request else 202)

    def answer(self, status, kind="text/html", body="", die=False):
        if die:
            self.server.shutdown()
            self.server.socket.close()
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("name", "answer", "outcome", "sent"),
    [
        ("write", {"status": 502}, "unknown", 1),
        ("write", {"status": 202}, "unknown", 1),
        ("write", {"status": 200}, "unknown", 1),
        ("write", {"status": 200, "kind": "application/json", "body": '{"cut'}, "unknown", 1),
        (
            "write",
            {"status": 200, "kind": "text/event-stream", "body": "id: 1\nretry: 1\ndata:\n\n", "die": True},
            "unknown",
            1,
        ),
        ("write", {"status": 403}, "error", 1),
        ("write", {"status": 400}, "error", 1),
        ("write", {"status": 429}, "error", 1),
        ("read", {"status": 429}, "error", 3),
    ],
)
def test_only_a_call_that_surely_did_not_run_counts_as_failed(name, answer, outcome, sent):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls = 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with connect_sync(config(s={"url": f"http://127.0.0.1:{server.server_port}"})) as tools:
            call = use(tools, f"s__{name}", **answer)
        server.shutdown()
    assert (call.outcome, server.calls) == (outcome, sent)
