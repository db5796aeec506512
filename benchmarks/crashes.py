"""Kills real processes at seeded points, resumes them, and checks what they did to a file on disk.

    python benchmarks/crashes.py [--kills 1000] [--seed 0] [--defeat intent|hold|results|key]

Each seed gives a conversation of reads, writes, idempotent writes and irreversible calls. A forked child
runs it until SIGKILL ends it, up to four times over, and a last child finishes it. Tools, the model and
the person all append to one ledger, which is then held against the journal. `--defeat` takes one
protection away, to show that the check notices.
"""

import argparse
import asyncio
import json
import os
import random
import signal
import sqlite3
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter, defaultdict
from contextlib import closing
from functools import partial
from pathlib import Path

from ferrule import Agent, Context, tool
from ferrule.core.records import Interrupted, Reply, Started
from ferrule.core.request import ToolResults
from ferrule.journal.log import JournalLog
from ferrule.runtime import opening
from ferrule.testing import ScriptedModel, call

# Where a child may die, and the latest visit to that place at which it does.
PLACES = {
    "in a tool, before its effect": 5,
    "in a tool, after its effect": 5,
    "in a model request": 3,
    "inside a transaction": 30,
    "during a commit": 10,
    "between commits": 10,
    "after a person decided": 2,
    "at a random instant": 1,
}
REPEATABLE = ("look", "upsert")


class Life:
    """One child process, from its start to its death or the end of the conversation."""

    def __init__(self, folder, seed, death):
        self.folder, self.seed = folder, seed
        self.place, self.visits, self.delay = death or (None, 0, 0)
        self.ledger = os.open(folder / "ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self.committing = False

    def log(self, *entry):
        os.write(self.ledger, f"{json.dumps(entry)}\n".encode())

    def reach(self, place, within=None):
        """Die here if it is time, or `within` so many seconds from here."""
        if place == self.place:
            self.visits -= 1
            if self.visits == 0 and within:
                threading.Timer(self.delay * within, self.die_wherever).start()
            elif self.visits == 0:
                self.die(place)

    def die_wherever(self):
        self.die("during a commit" if self.committing else "at a random instant")

    def die(self, place):
        self.log("killed", place)
        os.kill(os.getpid(), signal.SIGKILL)

    def watch_sqlite(life):
        class Watched(sqlite3.Connection):
            def execute(self, *arguments):
                cursor = super().execute(*arguments)
                if self.in_transaction:
                    life.reach("inside a transaction")
                return cursor

            def __exit__(self, *failure):
                life.reach("during a commit", within=0.0003)
                life.committing = True
                super().__exit__(*failure)
                life.committing = False
                life.reach("between commits")

        sqlite3.connect = partial(sqlite3.connect, factory=Watched)

    def tools(self):
        def act(context: Context, job: str, account: int) -> str:
            receipt = f"receipt {os.urandom(6).hex()}"
            self.log("entered", job, context.call_id, context.idempotency_key)
            self.reach("in a tool, before its effect")
            self.log("effect", job, receipt)
            self.reach("in a tool, after its effect")
            return receipt

        async def act_later(context: Context, job: str, account: int) -> str:
            await asyncio.sleep(0)
            return act(context, job, account)

        locked = {"locks": ["account:{account}"], "trusted": True}
        return [
            tool.read(act, name="look", **locked),
            tool.write(act_later, name="upsert", idempotent=True, **locked),
            tool.write(act, name="charge", **locked),
            tool.write(act_later, name="ship", trusted=True),
            tool.irreversible(act, name="wire", **locked),
        ]

    def model(self, request):
        """Follows the seed's plan, and like a real model tries an unknown outcome again under a new id."""
        self.reach("in a model request")
        turns = [message.results for message in request.messages if isinstance(message, ToolResults)]
        results = [result for turn in turns for result in turn]
        tries = Counter(result.call.arguments for result in results)
        for result in turns[-1] if turns else ():
            self.log("known", result.call.id, result.text)
            if result.text.startswith("Outcome unknown") and tries[result.call.arguments] == 1:
                return call(result.call.name, **json.loads(result.call.arguments))
        return next((turn for turn in plan(self.seed) if turn[0].arguments not in tries), "done")

    def decide(self, pending):
        """The person looks in the ledger, and runs a call only if it has had no effect."""
        done = {entry[1] for entry in read_ledger(self.folder) if entry[0] == "effect"}
        approve = [
            held for held in pending if held.arguments["job"] not in done or "unknown" not in held.holds
        ]
        for held in approve:
            self.log("yes", held.arguments["job"])
        self.reach("after a person decided")
        return {
            "approve": [held.id for held in approve],
            "deny": {held.id: "It went through." for held in pending if held not in approve},
        }

    async def live(self):
        self.watch_sqlite()
        self.reach("at a random instant", within=0.02)
        chat = Agent(ScriptedModel(self.model), self.tools(), journal=self.folder / "runs.db").conversation(
            "c"
        )
        for record in chat.history:
            if hasattr(record, "outcome"):
                self.log("known", record.call_id, record.text)
        run = await (chat.resume() if chat.history else chat.run("Do the jobs."))
        while run.status == "paused":
            run = await chat.resume(**self.decide(run.pending))
        calls = [
            (each.id, json.loads(each.raw_arguments)["job"], each.outcome, each.result) for each in run.calls
        ]
        self.log("ended", run.status, calls)


def plan(seed):
    chance = random.Random(seed)
    kinds = ["look", "upsert", "charge", "charge", "ship", "wire"]
    return [
        [
            call(name, job=f"{name} {turn}.{n}", account=chance.randrange(3))
            for n, name in enumerate(chance.choices(kinds, k=chance.randint(1, 4)))
        ]
        for turn in range(chance.randint(2, 5))
    ]


def read_ledger(folder):
    return [json.loads(line) for line in (folder / "ledger").read_text().splitlines()]


def in_child(folder, seed, death):
    """Whether the child was killed. It is forked, to save the time of its imports."""
    if not (child := os.fork()):
        life = Life(folder, seed, death)
        try:
            signal.alarm(60)
            asyncio.run(life.live())
        except BaseException:
            life.log("failed", traceback.format_exc())
        finally:
            os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL


def faults_in_effects(ledger):
    entered, allowed, keys = Counter(), set(), defaultdict(set)
    for kind, job, *rest in ledger:
        if kind == "yes":
            allowed.add(job)
        elif kind == "entered":
            keys[rest[0]].add(rest[1])
            if (
                not job.startswith(REPEATABLE)
                and (entered[job] or job.startswith("wire"))
                and job not in allowed
            ):
                yield "an effect was repeated unasked" if entered[job] else "a call ran unapproved"
            allowed.discard(job)
            entered[job] += 1
    if any(len(each) > 1 for each in keys.values()):
        yield "a rerun had another idempotency key"
    if len(set().union(*keys.values())) < len(keys):
        yield "two calls shared an idempotency key"


def faults_in_results(ledger, seed):
    ended = [entry for entry in ledger if entry[0] == "ended"]
    if not ended or ended[-1][1] != "done" or any(entry[0] == "failed" for entry in ledger):
        yield "the history was invalid, or the run did not finish"  # the scripted model checks every request
        return
    calls = ended[-1][2]
    final = {call_id: text for call_id, _, _, text in calls}
    effects = {(entry[1], entry[2]) for entry in ledger if entry[0] == "effect"}
    known = set()
    for kind, *rest in ledger:
        if kind == "known":
            known.add(rest[0])
        if (kind == "known" and final.get(rest[0]) != rest[1]) or (kind == "entered" and rest[1] in known):
            yield "a finished result was lost"
    if {job for _, job, _, _ in calls} != {
        json.loads(each.arguments)["job"] for t in plan(seed) for each in t
    }:
        yield "a call was lost"
    if any(outcome == "ok" and (job, text) not in effects for _, job, outcome, text in calls):
        yield "a result had no effect behind it"
    owned = {job for _, job, outcome, _ in calls if outcome in ("ok", "unknown")}
    if any(job not in owned for job, _ in effects if not job.startswith("look")):
        yield "an effect was reported as not run"


def trial(seed, most_kills, tally):
    """One conversation. Returns its faults."""
    chance = random.Random(f"deaths {seed}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number in range(min(most_kills, chance.randint(1, 4))):
            place = chance.choice(list(PLACES))
            if not in_child(folder, seed, (place, chance.randint(1, PLACES[place]), chance.random())):
                break
            tally["kills"] += 1
            tally["kills of a process that was resuming"] += number > 0
        in_child(folder, seed, None)
        ledger = read_ledger(folder)
        faults = {*faults_in_effects(ledger), *faults_in_results(ledger, seed)}
        with closing(sqlite3.connect(folder / "runs.db")) as database:
            if database.execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
                faults.add("the file was damaged")
            query = "SELECT body LIKE '%Outcome unknown%' FROM records WHERE body LIKE '{\"Interrupted\"%'"
            for (held,) in database.execute(query):
                tally["cut-off calls held as outcome unknown" if held else "cut-off calls run again"] += 1
    tally.update(f"killed {entry[1]}" for entry in ledger if entry[0] == "killed")
    tally["conversations"] += 1
    for entry in ledger:
        if entry[0] == "failed":
            print(entry[1], file=sys.stderr)
    return faults


def defeat(protection):
    if protection == "intent":  # a write starts before that is on disk
        save = JournalLog.flush
        JournalLog.flush = lambda self: (
            asyncio.sleep(0) if isinstance(self.transcript.records[-1], Started) else save(self)
        )
    elif protection == "hold":  # a cut-off write simply runs again
        opening.after_crash = lambda state, is_idempotent: Interrupted(state.call.id)
    elif protection == "results":  # the model is asked before the results are on disk
        JournalLog.is_flushed = property(
            lambda self: not any(isinstance(r, Started) for _, r in self._unsaved)
        )
    elif protection == "key":
        Context.idempotency_key = property(lambda self: f"{os.getpid()} {self.call_id}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--defeat", choices=["intent", "hold", "results", "key"])
    options = parser.parse_args()
    warm = Agent(ScriptedModel([Reply("hi")]), [tool.read(lambda: 1, name="warm")])
    warm.load(asyncio.run(warm.run("hi")).conversation.dump())
    defeat(options.defeat)
    tally, faults, seed, began = Counter(), defaultdict(list), options.seed, time.perf_counter()
    while tally["kills"] < options.kills:
        for fault in trial(seed, options.kills - tally["kills"], tally):
            faults[fault].append(seed)
        seed += 1
    for name, count in sorted(tally.items()):
        print(f"{count:6} {name}")
    for fault, seeds in faults.items():
        print(f"FAULT: {fault}, in {len(seeds)} conversations, such as --seed {seeds[0]}")
    print(f"{len(faults) or 'no'} kinds of fault, {time.perf_counter() - began:.0f} s")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
