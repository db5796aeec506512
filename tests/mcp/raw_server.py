"""A stdio server in plain JSON-RPC, which can misbehave as one built on the SDK cannot.

Its argument is JSON: `tools`, and optionally `version`, `page`, `strict`, `circle` and `log`.
"""

import json
import os
import sys

plan = json.loads(sys.argv[1])


def note(**facts):
    if "log" in plan:
        with open(plan["log"], "a") as log:
            print(json.dumps(facts), file=log)


def list_tools(params):
    start, size = int(params.get("cursor", 0)), plan.get("page", 1000)
    more = start + size < len(plan["tools"])
    cursor = {"nextCursor": str(start + size if more else 0)} if more or plan.get("circle") else {}
    return {"result": {"tools": plan["tools"][start : start + size], **cursor}}


def call_tool(params):
    arguments = params.get("arguments", {})
    note(call=params["name"])
    if "exit" in arguments:
        print("\x1b[2Jdying with", os.environ.get("API_KEY"), file=sys.stderr, flush=True)
        os._exit(3)
    if "hang" in arguments:
        return None
    said = json.dumps({"name": params["name"], "arguments": arguments, "tag": os.environ.get("TAG")})
    return arguments.get("reply") or {"result": {"content": [{"type": "text", "text": said}]}}


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "raw", "version": "1"}}
        return {"result": {"protocolVersion": plan.get("version", "2025-06-18"), **about}}
    if method in ("tools/list", "tools/call"):
        return list_tools(params) if method == "tools/list" else call_tool(params)
    if plan.get("strict"):
        sys.exit("expected the handshake first")
    return {"error": {"code": -32601, "message": "no such method"}}


note(pid=os.getpid())
print("A banner, which is not JSON", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "notifications/cancelled":
        note(cancelled=True)
    if "id" in request and (reply := answer(request["method"], request.get("params") or {})):
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
