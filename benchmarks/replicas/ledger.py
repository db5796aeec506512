"""One file of what everyone saw and did, in order, which is also the bank's store. ferrule never reads it.

It has no lock between processes, so a frozen replica holds up nobody, and only ferrule keeps writes apart.
"""

import json
import os
import threading
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace as Entry


class Ledger:
    """Safe from any thread. Its attributes are as of the last `catch_up`."""

    def __init__(self, path: Path):
        self.balances: Counter[int] = Counter()
        self.effects: Counter[str] = Counter()  # by job
        self.seen_runs: set[str] = set()  # by the model, so their prompts were stored
        self.unfinished: dict[tuple[int, str], Entry] = {}  # calls, by process and id, with their last entry
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        self._keys: set[str] = set()
        self._file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT)
        self._offset = 0
        self._mutex = threading.Lock()
        self.length = 0

    def add(self, kind: str, **fields) -> None:
        """The first line break ends any entry that a kill has cut short."""
        os.write(self._file, f"\n{json.dumps({'kind': kind, 'process': os.getpid(), **fields})}\n".encode())

    def find(self, kind: str) -> list[Entry]:
        """The entries of one kind. Each has its `position` among all."""
        return self.catch_up()._entries[kind]

    def catch_up(self) -> "Ledger":
        with self._mutex:
            data = os.pread(self._file, os.fstat(self._file).st_size - self._offset, self._offset)
            whole = data[: data.rfind(b"\n") + 1]
            self._offset += len(whole)
            for line in filter(None, whole.split(b"\n")):
                try:
                    fields = json.loads(line)
                except ValueError:  # cut short, so it never happened
                    continue
                self._take_in(Entry(position=self.length, **fields))
                self.length += 1
        return self

    def calls_under_way(self) -> list[Entry]:
        """The last entry of each call that a living process may yet go on with."""
        self.catch_up()
        with self._mutex:
            return list(self.unfinished.values())

    def close(self) -> None:
        os.close(self._file)

    def _take_in(self, entry: Entry) -> None:
        match entry.kind:
            case "asked":
                self.seen_runs.add(entry.run)
            case "starting" | "entered":
                self.unfinished[entry.process, entry.call] = entry
            case "wrote":
                self.unfinished[entry.process, entry.call] = entry
                if entry.key in self._keys:  # as with a real idempotency key, the store itself drops a copy
                    return
                if entry.key:
                    self._keys.add(entry.key)
                self.effects[entry.job] += 1
                for account, _, balance in entry.balances:
                    self.balances[account] = balance
            case "left":
                self.unfinished.pop((entry.process, entry.call), None)
            case "drove":  # so a start that has not reached its tool never will
                self._forget(entry.process, lambda last: last.kind == "starting" and last.run == entry.run)
            case "died":
                self._forget(entry.victim, lambda last: True)
        self._entries[entry.kind].append(entry)

    def _forget(self, process: int, is_over) -> None:
        for key, last in list(self.unfinished.items()):
            if last.process == process and is_over(last):
                del self.unfinished[key]
