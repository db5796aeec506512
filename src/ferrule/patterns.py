"""Regular expressions that are compiled at their first use.

The guard has dozens, and compiling them all would add a twentieth to the start of a program that needs none.
"""

import re
from typing import Any, cast


class _LazyPattern:
    def __init__(self, source: str, flags: int) -> None:
        self._source = source
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        member = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, member)  # so that the next use does not come here
        return member


def pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    """Like `re.compile`. Use the result through its methods, since the functions of `re` refuse it."""
    return cast(re.Pattern[str], _LazyPattern(source, flags))
