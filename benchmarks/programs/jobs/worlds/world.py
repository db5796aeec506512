"""What the worlds share: seeded data, tools, and a ledger of the writes that took effect."""

import random

from ferrule import Tool, ToolError

FIRST_NAMES = ("ada", "ben", "chloe", "dev", "elif", "femi", "greta", "hugo", "ines", "jun")
LAST_NAMES = ("okafor", "lind", "moreau", "tanaka", "silva", "novak", "reyes", "haddad", "byrne", "kaur")


class World:
    def __init__(self):
        self.writes = []
        self.fill(random.Random(type(self).__name__))

    def fill(self, rng):
        raise NotImplementedError

    def tools(self):
        return [getattr(self, name) for name, each in vars(type(self)).items() if isinstance(each, Tool)]

    def did(self, method, *arguments):
        """Note a write as a call that would make it. A write to many rows is noted row by row."""
        self.writes.append((method, *arguments))


def find(rows, key):
    if key not in rows:
        raise ToolError(f"{key!r} was not found")
    return rows[key]
