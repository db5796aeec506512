"""Records histories of version 2, in which the workers decide, and ones that change over to it.

From the repository's root, with a checkout of the first release in FOLDER:

    python -m tests.released.record_temporal_2 FOLDER/src [GROUP...]

Once a release has run version 2, never record these again: they stand for what its users have.
"""

import sys
from functools import partial

from tests.released import record_temporal as first
from tests.released.support import approve_all


async def one_off(recorder):
    """It closes at once if it is small, so its replay could depend on the length of a refusal."""
    async with recorder.agent("doomed") as agent:
        await recorder.keep("doomed", (await agent.run("doomed")).conversation)


async def simple(recorder):
    await one_off(recorder)
    for name in ("pruned-marked", "contended", "approver", "hook", "mistyped", "repeating", "truncated"):
        async with recorder.chat(name) as chat:
            await approve_all(await chat.run(name))


if __name__ == "__main__":
    groups = {
        "2-simple": simple,
        "2-killed": first.killed,
        "2-timed": first.timed,
        "2-cancels": first.cancels,
        "1-to-2": partial(first.killed, PYTHONPATH=sys.argv[1]),
    }
    for name in sys.argv[2:] or groups:
        first.record_group(name, groups[name])
