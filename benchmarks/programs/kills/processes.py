"""Runs a conversation in forked children, each of which is killed, until one finishes it."""

import asyncio
import atexit
import ctypes
import os
import random
import signal
import time
import traceback
from pathlib import Path

from benchmarks.crashes.ledger import Ledger
from benchmarks.programs.cpu.clock import children
from benchmarks.programs.kills.places import PLACES, Kill, Killer
from benchmarks.programs.kills.plan import Plan
from benchmarks.programs.kills.user import User

_SECONDS_TO_LIVE = 30
_SECONDS_FOR_A_WORKER_TO_END = 2
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Make a killed child's workers the children of this process, which can then see them end."""
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise SystemExit("the system does not let this process adopt orphans")


def run_conversation(plan: Plan, folder: Path, journal: str, most_kills: int) -> Ledger:
    """Kill up to six children in turn, and let a last one finish."""
    chance = random.Random(f"kills {plan.seed}")
    for _ in range(min(most_kills, chance.randint(3, 6))):
        place = chance.choice(list(PLACES))
        _run_child(plan, folder, journal, Kill(place, chance.randint(1, PLACES[place][0]), chance.random()))
        ledger = Ledger(folder / "ledger")
        if ledger.find("finished") or ledger.find("failed"):
            return ledger
    _run_child(plan, folder, journal, None)
    return Ledger(folder / "ledger")


def _run_child(plan: Plan, folder: Path, journal: str, kill: Kill | None) -> None:
    """The child is forked, to save the time of its imports."""
    others = children()
    child = os.fork()
    if child == 0:
        try:
            _live(plan, folder, journal, kill)
        finally:
            os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    ledger = Ledger(folder / "ledger")
    if status not in (0, -signal.SIGKILL):
        how = "hung" if status == -signal.SIGALRM else f"ended with status {status}"
        ledger.add("failed", traceback=f"a process {how}, with {kill}")
    for worker in children() - others:
        ledger.add("orphaned", worker=worker, has_ended=_ends_by_itself(worker))


def _live(plan: Plan, folder: Path, journal: str, kill: Kill | None) -> None:
    os.dup2(os.open(folder / "stderr", os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
    signal.alarm(_SECONDS_TO_LIVE)
    ledger = Ledger(folder / "ledger")
    try:
        killer = Killer(kill, ledger)
        asyncio.run(User(plan, ledger, journal, killer.reach).converse())
    except BaseException:
        ledger.add("failed", traceback=traceback.format_exc())
    atexit._run_exitfuncs()  # as a process that ends by itself would


def _ends_by_itself(worker: int) -> bool:
    deadline = time.monotonic() + _SECONDS_FOR_A_WORKER_TO_END
    while time.monotonic() < deadline:
        if os.waitpid(worker, os.WNOHANG)[0]:
            return True
        time.sleep(0.001)
    os.kill(worker, signal.SIGKILL)
    os.waitpid(worker, 0)
    return False
