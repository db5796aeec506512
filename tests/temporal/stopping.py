"""An agent with a slow write, and a program that serves it with no signal handler of its own."""

import asyncio
import sys
import time
from pathlib import Path

from ferrule import tool
from ferrule.temporal import Worker
from tests.temporal.support import obedient


@tool.write(locks=["{book}"], trusted=True)
def charge(book: str) -> None:
    """Write in the book, slowly."""
    with Path(book).open("a") as file:
        print("begun", file=file, flush=True)
        time.sleep(1.5)
        print("ended", file=file)


agent = obedient([charge, obedient([charge], name="clerk").as_tool(description="Charges.")])

if __name__ == "__main__":
    asyncio.run(Worker(agent, sys.argv[1], queue=sys.argv[2], lost_after=3).run())
