"""Tools for `ferrule serve` to offer."""

import asyncio
import os
from pathlib import Path

from ferrule import Context, Image, tool

PNG = b"\x89PNG\r\n\x1a\n" + bytes(2_000_000)
deps = {"greeting": "Hello"}
os.write(1, b"printed on import")


@tool.read(trusted=True)
def greet(ctx: Context[dict], name: str) -> str:
    """Greet someone."""
    print("printed by a tool", end="")
    os.system("echo printed by a child")
    ctx.progress("halfway")
    return f"{ctx.deps['greeting']}, {name}"


@tool.read
def picture() -> Image:
    return Image(PNG)


@tool.write
async def save(ctx: Context, path: str) -> None:
    ctx.progress("begun")
    await asyncio.sleep(0.3)
    Path(path).write_text("saved")


@tool.write(timeout=0.05)
async def stall() -> None:
    await asyncio.sleep(60)


@tool.write(idempotent=True)
def crash() -> None:
    os._exit(1)


@tool.irreversible
def launch() -> str:
    return "launched"
