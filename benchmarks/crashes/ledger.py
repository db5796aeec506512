"""What the tools, the model and the user saw and did, in order. ferrule never writes to it."""

import json
import os
from pathlib import Path
from types import SimpleNamespace as Entry


class Ledger:
    """With a `path`, it holds the entries of earlier processes too, and each new one survives a kill."""

    def __init__(self, path: Path | None = None):
        self.entries: list[Entry] = []
        self._path = path
        if path and path.exists():
            self.entries = [Entry(**json.loads(line)) for line in path.read_text().splitlines()]

    def add(self, kind: str, **fields) -> None:
        """Safe from any thread, and takes no lock that a signal could leave held."""
        fields = {"kind": kind, "process": os.getpid(), **fields}
        if self._path:
            with self._path.open("ab", buffering=0) as file:
                file.write(f"{json.dumps(fields)}\n".encode())
        self.entries.append(Entry(**fields))

    def find(self, kind: str, **fields) -> list[Entry]:
        """The entries of this kind that have these values."""
        of_kind = [entry for entry in self.entries if entry.kind == kind]
        return [entry for entry in of_kind if fields.items() <= vars(entry).items()]
