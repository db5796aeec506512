"""A web service that streams a run as JSON lines, and takes approvals. It needs fastapi and uvicorn.

    python examples/web_service.py
    curl -N localhost:8000/chats/c1 --json '{"prompt": "Cancel order 7"}'
    curl -N localhost:8000/chats/c1/decisions --json '{"approve": ["<the id in pending>"]}'

It listens on loopback and has no login. Put your own in front of it, and tie each chat to its user.
"""

import os
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI, HTTPException
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from ferrule import Agent, BusyError, Stream, tool

SAMPLE_ORDERS = {7: "open", 8: "shipped"}


@tool.irreversible(trusted=True, locks=["order:{order_id}"])
def cancel_order(order_id: int) -> str:
    """Cancel an open order for good. Use it when the user asks to. Returns the order's state.

    Args:
        order_id: The order's number.
    """
    if SAMPLE_ORDERS.get(order_id) == "open":
        SAMPLE_ORDERS[order_id] = "cancelled"
    return SAMPLE_ORDERS.get(order_id, "no such order")


class Message(BaseModel):
    prompt: str


class Decisions(BaseModel):
    approve: list[str] = []
    deny: dict[str, str] = {}


agent = Agent(os.environ.get("FERRULE_MODEL", "local"), [cancel_order], journal="service.db")
app = FastAPI()
app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1"])


@app.post("/chats/{chat_id}")
async def send(chat_id: str, message: Message) -> StreamingResponse:
    return await respond(lambda: agent.conversation(chat_id).stream(message.prompt))


@app.post("/chats/{chat_id}/decisions")
async def decide(chat_id: str, body: Decisions) -> StreamingResponse:
    return await respond(lambda: agent.conversation(chat_id).resume_stream(**body.model_dump()))


async def respond(open_stream: Callable[[], Stream]) -> StreamingResponse:
    try:
        events = await open_stream().start()  # so that a refusal still gets its own status
    except (BusyError, ValueError) as error:
        raise HTTPException(409 if isinstance(error, BusyError) else 400, str(error)) from error
    return StreamingResponse(events.json_lines(), media_type="application/x-ndjson")


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ.get("PORT", "8000")))
