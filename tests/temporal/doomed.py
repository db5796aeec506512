"""An agent whose tools kill their worker, where that has been started with DOOMED=1."""

import os
import signal
from pathlib import Path

from ferrule import Context, tool
from tests.temporal.support import obedient


def die():
    if os.environ.get("DOOMED"):
        os.kill(os.getpid(), signal.SIGKILL)


@tool.write(locks=["{book}"], trusted=True)
def charge(ctx: Context, book: str) -> None:
    """Write the call's key in the book."""
    with Path(book).open("a") as file:
        print(ctx.idempotency_key, file=file)
    die()


async def hook(call, proceed):
    if call.name == "unlucky":
        die()
    return await proceed()


tools = [
    charge,
    charge.replace(name="approved", approval=True),
    charge.replace(name="repeatable", idempotent=True),
    charge.replace(name="unlucky"),
    charge.replace(name="hasty", timeout=1),
]
agent = obedient([*tools, obedient(tools, name="clerk").as_tool(description="Charges.")], hook=hook)
