"""Turns a value from the sandbox into JSON, the same in every process, and within a limit of size."""

from typing import Any

from pydantic_core import to_json, to_jsonable_python
from pydantic_monty import MontyClassProxy

_MOST_DEPTH = 100


class TooLarge(Exception):
    """A list that holds itself twice over is small in the sandbox, and can be of any size as JSON."""


class Encoder:
    """Encodes about `most` characters in all. Raises TooLarge, or TypeError for what has no JSON form."""

    def __init__(self, most: int) -> None:
        self._left = most

    def text(self, value: Any) -> str:
        """The value as JSON text."""
        return to_json(self.plain(value)).decode()

    def plain(self, value: Any, depth: int = 0) -> Any:
        """The value in JSON's own types."""
        self._left -= len(value) + 3 if isinstance(value, str | bytes) else 4
        if self._left < 0:
            raise TooLarge
        if depth > _MOST_DEPTH:
            raise TypeError(f"a value is nested more than {_MOST_DEPTH} deep")
        if isinstance(value, int):
            self._left -= value.bit_length() // 4
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, MontyClassProxy):
            value = value.attributes
        if isinstance(value, dict):
            return {self._key(key): self.plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.plain(item, depth + 1) for item in value]
        if isinstance(value, set | frozenset):  # whose order differs from one process to the next
            return sorted((self.plain(item, depth + 1) for item in value), key=_order)
        try:
            return to_jsonable_python(value)
        except ValueError:
            raise TypeError(f"a {type(value).__name__} has no JSON form") from None

    def _key(self, key: Any) -> str:
        plain = self.plain(key)
        return plain if isinstance(plain, str) else to_json(plain).decode()


def _order(value: Any) -> tuple[bool, Any]:
    is_number = isinstance(value, int | float)
    return not is_number, value if is_number else to_json(value)
