"""Runs a conversation in forked children, which get a signal at a seeded point, until one finishes it."""

import asyncio
import atexit
import os
import random
import signal
import sqlite3
import threading
import traceback
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.crashes.ledger import Ledger
from benchmarks.crashes.plan import Plan
from benchmarks.crashes.user import User
from ferrule.core.transcript import Transcript

# Where a child may get its signal, and the latest visit to that place at which it does.
PLACES = {
    "in a tool, before its effect": 5,
    "in a tool, after its effect": 5,
    "in the hook": 5,
    "in a model request": 4,
    "while a record is added": 40,
    "inside a transaction": 30,
    "during a commit": 12,
    "between commits": 12,
    "after a person decided": 2,
    "at a random instant": 1,
}
SIGNALS = {
    "SIGKILL": [signal.SIGKILL],
    "SIGINT": [signal.SIGINT],
    "SIGINT twice": [signal.SIGINT, signal.SIGINT],
    "SIGTERM": [signal.SIGTERM],
    "SIGTERM twice": [signal.SIGTERM, signal.SIGTERM],
}
_SIGNAL_WEIGHTS = (4, 1, 1, 1, 1)
_SECONDS_TO_LIVE = 30


@dataclass
class Interruption:
    """Which signals a child gets, and when. `delay` is from 0 to 1."""

    signals: str
    place: str
    visits: int
    delay: float


def run_conversation(plan: Plan, folder: Path, most_signals: int) -> Ledger:
    """Interrupt up to five children in turn, and let a last one finish."""
    chance = random.Random(f"signals {plan.seed}")
    for _ in range(min(most_signals, chance.randint(2, 5))):
        place = chance.choice([place for place in PLACES if plan.has_hook or place != "in the hook"])
        (signals,) = chance.choices(list(SIGNALS), _SIGNAL_WEIGHTS)
        interruption = Interruption(signals, place, chance.randint(1, PLACES[place]), chance.random())
        _run_child(plan, folder, interruption, is_sync=chance.random() < 0.3)
        if Ledger(folder / "ledger").find("finished"):
            break
    else:
        _run_child(plan, folder, None, is_sync=False)
    ledger = Ledger(folder / "ledger")
    with closing(sqlite3.connect(folder / "runs.db")) as database:
        if (report := database.execute("PRAGMA integrity_check").fetchall()) != [("ok",)]:
            ledger.add("failed", traceback=f"the file was damaged: {report}")
    return ledger


def _run_child(plan: Plan, folder: Path, interruption: Interruption | None, is_sync: bool) -> None:
    """The child is forked, to save the time of its imports."""
    child = os.fork()
    if child == 0:
        try:
            with suppress(KeyboardInterrupt):  # a late signal must not send it into its parent's code
                _Child(plan, folder, interruption).live(is_sync)
        finally:
            os._exit(0)
    if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGALRM:
        Ledger(folder / "ledger").add("failed", traceback=f"a process hung, with {interruption}")


class _Child:
    def __init__(self, plan: Plan, folder: Path, interruption: Interruption | None):
        self._plan = plan
        self._folder = folder
        self._interruption = interruption
        self._ledger = Ledger(folder / "ledger")
        self._is_committing = False
        self._is_signalled = False

    def live(self, is_sync: bool) -> None:
        os.dup2(os.open(self._folder / "stderr", os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        signal.alarm(_SECONDS_TO_LIVE)
        self._watch_sqlite()
        self._watch_records()
        try:
            user = User(self._plan, self._ledger, self._folder / "runs.db", self._reach)
            self._reach("at a random instant", within=0.06)
            if is_sync:
                user.converse_sync()
            else:
                asyncio.run(user.converse())
        except BaseException as error:
            is_interrupt = isinstance(error, KeyboardInterrupt | asyncio.CancelledError)
            if not (self._is_signalled and is_interrupt):
                self._ledger.add("failed", traceback=traceback.format_exc())
        if self._is_signalled:
            atexit._run_exitfuncs()  # as a program that ends by itself would

    def _reach(self, place: str, within: float = 0.0) -> None:
        """Send the signals if it is time: now, or `within` so many seconds from now."""
        interruption = self._interruption
        if interruption is None or place != interruption.place:
            return
        interruption.visits -= 1
        if interruption.visits != 0:
            return
        if within:
            threading.Timer(interruption.delay * within, self._send_signals).start()
        else:
            self._send_signals()

    def _send_signals(self) -> None:
        interruption = self._interruption
        first, *others = SIGNALS[interruption.signals]
        place = interruption.place
        if place == "during a commit" and not self._is_committing:
            place = "at a random instant"
        self._is_signalled = True
        is_gentle = first != signal.SIGKILL and not others
        self._ledger.add("signalled", signals=interruption.signals, place=place, is_gentle=is_gentle)
        main = threading.main_thread().ident
        signal.pthread_kill(main, first)
        for number in others:
            if interruption.delay < 0.5:
                signal.pthread_kill(main, number)
            else:
                threading.Timer(interruption.delay * 0.002, signal.pthread_kill, (main, number)).start()

    def _watch_records(self) -> None:
        append = Transcript.append

        def append_and_reach(transcript, record):
            append(transcript, record)
            self._reach("while a record is added")

        Transcript.append = append_and_reach

    def _watch_sqlite(self) -> None:
        child = self

        class Watched(sqlite3.Connection):
            def execute(self, *arguments):
                cursor = super().execute(*arguments)
                if self.in_transaction:
                    child._reach("inside a transaction")
                return cursor

            def __exit__(self, *failure):
                child._reach("during a commit", within=0.0003)
                child._is_committing = True
                super().__exit__(*failure)
                child._is_committing = False
                child._reach("between commits")

        sqlite3.connect = partial(sqlite3.connect, factory=Watched)
