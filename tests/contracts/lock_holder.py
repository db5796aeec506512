"""A process that asks for a journal's locks, says how far it is, and lets go at a line on its input."""

import asyncio
import sys

from ferrule import Journal


async def main(journal, mode, *names):
    locks = journal.store.locks_for("chat")
    acquiring = asyncio.create_task(locks.acquire(names, exclusive=mode == "exclusive"))
    await asyncio.sleep(0.2)
    print("asked", flush=True)
    acquiring.add_done_callback(lambda _: print("granted", flush=True))
    await asyncio.to_thread(sys.stdin.readline)
    if not acquiring.cancel():
        acquiring.result()()
    await asyncio.to_thread(sys.stdin.readline)  # its death would free them too


if __name__ == "__main__":
    asyncio.run(main(Journal(sys.argv[1]), *sys.argv[2:]))
