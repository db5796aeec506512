"""Records the release's journal files, dumps and manual.

From the repository's root, with a checkout of the release in FOLDER:

    PYTHONPATH=FOLDER/src python -m tests.released.record_journal

Never record with later code: the fixtures stand for what users have.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from base64 import b64encode
from pathlib import Path

import ferrule
from ferrule import Journal, Outside
from tests.mocks import MockProvider, Use
from tests.released.agents import PICTURE, agent_for, hanging, keys_of
from tests.released.support import ROOT, kill_when_ready, next_request, save, until

PAUSED = ("paused", "nested", "pruned", "system", "edited", "remembered", "image", "search")
CRASHED = ("crashed", "crashed-inner", "crashed-idempotent", "crashed-request")
SOURCE = Path(ferrule.__file__).parents[1]


async def fill(path):
    """Leave conversations of every kind in the journal, print their dumps, and wait to be killed."""
    journal = Journal(path)
    chats = {}
    for name in (*PAUSED, *CRASHED, "marked", "outside", "unknown", "command"):
        system = "Answer in French." if name == "system" else None
        chats[name] = agent_for(name, journal=journal).conversation(name, system=system)
    for name in ("paused", "nested", "pruned", "system", "search", "marked", "unknown"):
        await chats[name].run(name)
    await chats["image"].run(["image", PICTURE])
    await chats["outside"].run(["outside", Outside("Write to Eve.")])
    run = await chats["edited"].run("edited")
    await chats["edited"].resume(edit={run.pending[0].id: {"account": "edited-right"}})
    run = await chats["remembered"].run("remembered")
    await chats["remembered"].resume(remember={run.pending[0].id: "target"})
    tasks = [asyncio.create_task(chats[name].run(name)) for name in CRASHED]
    await until(lambda: len(hanging) == len(CRASHED))
    print(json.dumps({name: chat.dump() for name, chat in chats.items()}), flush=True)
    await asyncio.wait(tasks, timeout=60)


def command(*arguments, **environment):
    """It runs in the root folder, since the journal keeps the folder's path."""
    environment = os.environ | {"PYTHONPATH": f"{SOURCE}{os.pathsep}{ROOT}"} | environment
    return subprocess.run([sys.executable, "-m", "ferrule", *arguments], cwd="/", env=environment).returncode


def files_in(folder):
    return {path.name: b64encode(path.read_bytes()).decode() for path in folder.iterdir()}


def record(folder):
    effects, killed, closed = folder / "effects", folder / "killed", folder / "closed"
    os.environ["EFFECTS"] = str(effects)
    killed.mkdir()
    with MockProvider("openai-chat", [Use("pay", {"account": "command"}, "one")]) as mock:
        arguments = ["run", "Pay.", "-m", mock.name, "-t", "tests.released.agents:pay", "-s", "Be brief."]
        arguments += ["--id", "command", "--journal", str(killed / "runs.db")]
        assert command(*arguments, OPENAI_BASE_URL=mock.url) == 3
    found = {"dumps": kill_when_ready("tests.released.record_journal", str(killed / "runs.db"))}
    found["effects"] = effects.read_text()
    shutil.copytree(killed, closed)
    assert command("runs", "--journal", str(closed / "runs.db")) == 0
    found["files"] = {"killed": files_in(killed), "closed": files_in(closed)}
    assert found["files"]["killed"]["runs.db-wal"]

    # What the release does next is what today's code must do.
    found["statuses"] = {each.id: each.status for each in Journal(closed / "runs.db").conversations()}
    found["requests"] = {name: asyncio.run(next_request(name, closed / "runs.db")) for name in PAUSED}
    found["keys"] = {name: keys_of(name) for name in PAUSED}
    save("journal", found)

    pages = [SOURCE.parent / "README.md", *SOURCE.parent.glob("docs/*.md")]
    save("manual", {page.name: page.read_text() for page in pages})


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(fill(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as temporary:
            record(Path(temporary))
