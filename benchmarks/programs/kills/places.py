"""Where a process may be killed, and the taps on ferrule that tell when it is there."""

import os
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps

from benchmarks.crashes.ledger import Ledger
from ferrule.core.records import Approved, Nested, Result
from ferrule.journal.log import JournalLog
from ferrule.runtime.programs.sandbox import Sandbox

# With the latest visit at which the kill comes, and the most seconds by which it follows that visit.
PLACES = {
    "in a write, before its effect": (4, 0),
    "in a write, after its effect": (4, 0),
    "in a read": (2, 0),
    "while a record is added": (40, 0),
    "before a commit": (10, 0),
    "during a commit": (10, 0.001),
    "after a commit": (10, 0),
    "during a replay": (4, 0),
    "as a person decides": (2, 0),
    "after a decision is recorded": (2, 0),
    "while the sandbox works": (4, 0.002),
    "at a random instant": (1, 0.08),
}


@dataclass
class Kill:
    """`delay` is from 0 to 1."""

    place: str
    visits: int
    delay: float


class Killer:
    """Kills this process as planned, but only between the start of a program and its result."""

    def __init__(self, kill: Kill | None, ledger: Ledger):
        self._kill = kill
        self._ledger = ledger
        self._is_in_program = False
        self._is_replaying = False
        self._is_in_sandbox = False
        self._commit = None
        _tap(JournalLog, "append", after=self._on_record)
        _tap(JournalLog, "_begin_commit", self._before_commit, self._on_commit)
        _tap(Sandbox, "start", self._on_start, self._on_leaving)
        _tap(Sandbox, "resume", self._on_resume, self._on_leaving)

    def reach(self, place: str) -> None:
        kill = self._kill
        if kill is None or place != kill.place or not self._is_in_program:
            return
        kill.visits -= 1
        if kill.visits != 0:
            return
        if within := PLACES[place][1]:
            threading.Timer(kill.delay * within, self._die, (place,)).start()
        else:
            self._die(place)

    def _die(self, place: str) -> None:
        if not self._is_in_program:
            return
        is_late = (place == "during a commit" and self._commit and self._commit.done()) or (
            place == "while the sandbox works" and not self._is_in_sandbox
        )
        self._ledger.add("killed", place="at a random instant" if is_late else place)
        os.kill(os.getpid(), signal.SIGKILL)

    def _on_record(self, _, record) -> None:
        if not isinstance(record, Nested):
            if isinstance(record, Result):  # that of `run_code`
                self._is_in_program = False
            return
        self._enter_program()
        inner = record.record
        self.reach("while a record is added")
        if isinstance(inner, Approved) or (isinstance(inner, Result) and inner.denied_at):
            self.reach("after a decision is recorded")
        if isinstance(inner, Result):
            self._is_replaying = False

    def _before_commit(self) -> None:
        self.reach("before a commit")

    def _on_commit(self, commit) -> None:
        self._commit = commit
        self.reach("during a commit")
        commit.add_done_callback(lambda _: self.reach("after a commit"))

    def _enter_program(self) -> None:
        if not self._is_in_program:
            self._is_in_program = True
            self.reach("at a random instant")

    def _on_start(self) -> None:
        self._enter_program()
        self._is_replaying = True  # until a call gets a new result
        self._on_entering()

    def _on_resume(self) -> None:
        if self._is_replaying:
            self.reach("during a replay")
        self._on_entering()

    def _on_entering(self) -> None:
        self._is_in_sandbox = True
        self.reach("while the sandbox works")

    def _on_leaving(self, *_) -> None:
        self._is_in_sandbox = False


def _tap(owner: type, name: str, before: Callable = lambda: None, after: Callable = lambda *_: None) -> None:
    """`after` gets the method's result and its arguments."""
    method = getattr(owner, name)

    @wraps(method)
    def tapped(self, *arguments):
        before()
        result = method(self, *arguments)
        after(result, *arguments)
        return result

    setattr(owner, name, tapped)
