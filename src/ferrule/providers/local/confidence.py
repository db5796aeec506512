"""How sure a model was of each part of the list of calls that it wrote."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from ferrule.providers.local.engine import Piece
from ferrule.providers.local.grounding import NUMBER, spelling

_SURE = 2 / 3  # twice as likely as all that the model might have written instead
_WILLING = 0.9  # probability of calling at all
_FORCED = 0.1  # probability of a tool's name, below which the grammar chose it and not the model
# The comma before a key is where the model chooses to give one more argument.
_SCALAR = re.compile(rf'(?:,\s*)?(?P<value>"(?:\\.|[^"\\])*"|{NUMBER})(?P<colon>:\s*)?')


class Confidence:
    """The model is sure of what it works out, such as JPY for yen, and unsure of what it makes up.

    Only the first place of a value counts, since the model copies its own guesses with confidence.
    """

    def __init__(self, pieces: Sequence[Piece] = ()) -> None:
        self._of_calling = pieces[0][1] if pieces else 0.0  # it declines, or not, with its first token
        self._of_value: dict[str, float] = {}
        self._of_argument: dict[tuple[str, str], float] = {}
        text = "".join(piece for piece, _ in pieces)
        owners = [number for number, (piece, _) in enumerate(pieces) for _ in piece]

        def probability(start: int, end: int) -> float:
            return math.prod(pieces[number][1] for number in set(owners[start:end]))

        for match in _SCALAR.finditer(text):
            found = json.loads(match["value"])
            if match["colon"]:  # it is a key
                with suppress(ValueError):  # the list's last marks may be missing
                    value, end = json.JSONDecoder().raw_decode(text, match.end())
                    if isinstance(value, str | list | dict):
                        end -= 1  # a closing mark's token says what follows
                    self._of_argument.setdefault((found, repr(value)), probability(match.start(), end))
            else:
                start, end = match.span("value")
                if isinstance(found, str):  # leave out the quotes
                    start += 1
                    end -= 1
                self._of_value.setdefault(spelling(found), probability(start, end))

    @property
    def nearly_declined(self) -> bool:
        """Whether the model came close to making no call at all."""
        return self._of_calling < _WILLING

    def chose(self, name: str) -> bool:
        """Whether the model itself chose this tool. If it wants one that is not there, the grammar picks."""
        return self._of_value.get(name, 0) >= _FORCED

    def is_sure_of(self, values: Iterable[str]) -> bool:
        """Whether it was sure of calling at all, and of all these values together."""
        return self._of_calling * math.prod(self._of_value.get(value, 0) for value in set(values)) >= _SURE

    def is_sure_of_argument(self, key: str, value: Any) -> bool:
        """Whether it was sure of giving this argument at all, and of its value."""
        return self._of_argument.get((key, repr(value)), 0) >= _SURE
