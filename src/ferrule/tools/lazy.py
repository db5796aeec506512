"""Reads the lazy parts of a result, such as generators and cursors, while the call is still running.

A lazy part does the tool's work as it is read. So it must be read where the tool ran, under the call's
timeout, and its exceptions are the tool's own. Afterwards the encoder meets only finished values.

Most results have no lazy part. A quick scan finds that out, and they are returned as they are. Otherwise a
`_Reader` walks the value, and builds a copy in which each lazy part is a list or a dict. The reader is a
coroutine so that one walk serves both entry points: off the event loop, it never suspends.
"""

import asyncio
import copy
import dataclasses
import marshal
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any

from ferrule.core.content import Image
from ferrule.errors import ToolError
from ferrule.tools.context import Context
from ferrule.tools.hints import has_own_serializer

MAX_LAZY_SIZE = 50_000_000  # characters and bytes, from all the lazy parts of one result
VALUE_SIZE = 16  # what each value counts for, beside its text
_MAX_DEPTH = 200
_SECONDS_BETWEEN_PAUSES = 0.002
_SCALARS = frozenset({str, int, float, bool, type(None)})
_LAZY_HINT = re.compile(r"Itera(tor|ble)|Generator")


class _Kind(Enum):
    FINISHED = auto()  # it holds nothing to read
    DICT = auto()
    COLLECTION = auto()  # a list, tuple or set
    RECORD = auto()  # a dataclass or a pydantic model
    LAZY_RECORD = auto()  # a pydantic model that computes an iterator when it is serialised
    LAZY_MAPPING = auto()
    LAZY_ITERABLE = auto()


def read_lazy_parts(value: Any, context: Context) -> Any:
    """The value with its lazy parts read on this thread. Async iterators are left for the event loop.

    The value itself is not changed. An iterator's exception passes through. If the call is cancelled or
    the parts exceed `MAX_LAZY_SIZE`, the iterator is closed and a ToolError with `unknown=True` is raised.
    """
    if not _has_lazy_parts(value):
        return value
    reading = _Reader(context, on_loop=False).read(value)
    try:
        reading.send(None)
    except StopIteration as finished:
        return finished.value
    raise AssertionError("the reader suspended off the event loop")


async def read_lazy_parts_async(value: Any, context: Context) -> Any:
    """Like `read_lazy_parts`, but it reads async iterators too, and lets other tasks run meanwhile."""
    if not _has_lazy_parts(value):
        return value
    return await _Reader(context, on_loop=True).read(value)


def _has_lazy_parts(value: Any) -> bool:
    """Scans a level at a time and a type at a time, so that built-in functions do the looping."""
    if type(value) in _SCALARS:
        return False
    if _is_built_in_data(value):
        return False
    level = [value]
    seen: set[int] = set()
    while level:
        next_level: list[Any] = []
        types = set(map(type, level))
        if not types.isdisjoint(_SCALARS) and not types <= _SCALARS:
            level = [item for item in level if type(item) not in _SCALARS]
        for value_type in types - _SCALARS:
            kind = _kind_of(value_type)
            if kind is _Kind.FINISHED:
                continue
            if kind not in (_Kind.DICT, _Kind.COLLECTION, _Kind.RECORD):
                return True
            group = [item for item in level if type(item) is value_type]
            if _is_built_in_data(group):
                continue
            unseen = dict(zip(map(id, group), group, strict=True))
            for repeated in seen.intersection(unseen):
                del unseen[repeated]
            seen.update(unseen)
            next_level.extend(_children(list(unseen.values()), value_type))
        level = next_level
    return False


def _is_built_in_data(value: Any) -> bool:
    """marshal takes only exact built-in containers and scalars, and walks them far faster than Python."""
    try:
        marshal.dumps(value)
    except ValueError:
        return False
    return True


def _children(containers: list[Any], container_type: type) -> Iterable[Any]:
    """All that these dicts, collections or records of one type hold."""
    kind = _kind_of(container_type)
    if kind is _Kind.DICT:
        return chain.from_iterable(map(dict.values, containers))
    if kind is _Kind.COLLECTION:
        return chain.from_iterable(containers)
    plain, serialised = _field_names(container_type)
    allows_extras = getattr(container_type, "model_config", {}).get("extra") == "allow"
    if not serialised and not allows_extras:
        with suppress(AttributeError):  # a field was never set
            return list(chain.from_iterable(map(attrgetter(name), containers) for name in plain))
    return chain.from_iterable(_fields_of(record).values() for record in containers)


class _Reader:
    def __init__(self, context: Context, on_loop: bool) -> None:
        self._context = context
        self._on_loop = on_loop
        self._size = 0
        self._open_iterators = 0
        self._ancestors: set[int] = set()
        self._next_pause = time.monotonic() + _SECONDS_BETWEEN_PAUSES

    async def read(self, value: Any) -> Any:
        value_type: type = type(value)
        kind = _kind_of(value_type)
        self._count(value)
        if kind is _Kind.FINISHED or id(value) in self._ancestors:  # the encoder reports a cycle
            return value
        if len(self._ancestors) >= _MAX_DEPTH:
            raise ToolError(f"The result is nested more than {_MAX_DEPTH} levels deep.", unknown=True)
        if self._should_pause():
            await self._pause()
        self._ancestors.add(id(value))
        try:
            match kind:
                case _Kind.DICT:
                    return await self._read_dict(value)
                case _Kind.COLLECTION:
                    return await self._read_collection(value)
                case _Kind.RECORD:
                    return await self._read_record(value)
                case _Kind.LAZY_RECORD:
                    return await self.read(value.model_dump(by_alias=True))
                case _Kind.LAZY_MAPPING:
                    pairs = ((key, value[key]) for key in value.keys())  # noqa: SIM118
                    return dict(await self._read_iterable(pairs))
                case _Kind.LAZY_ITERABLE:
                    return await self._read_iterable(value)
        finally:
            self._ancestors.remove(id(value))

    async def _read_dict(self, value: dict[Any, Any]) -> dict[Any, Any]:
        replaced = await self._replacements(value.items())
        return {**value, **replaced} if replaced else value

    async def _read_collection(self, value: Any) -> Any:
        replaced = await self._replacements(enumerate(value))
        if not replaced:
            return value
        items = [replaced.get(index, item) for index, item in enumerate(value)]
        return tuple(items) if isinstance(value, tuple) else items

    async def _read_record(self, record: Any) -> Any:
        replaced = await self._replacements(_fields_of(record).items())
        if not replaced:
            return record
        duplicate = copy.copy(record)
        extras = getattr(duplicate, "__pydantic_extra__", None) or {}
        for name, value in replaced.items():
            if name in extras:
                extras[name] = value
            else:
                object.__setattr__(duplicate, name, value)  # the class may be frozen
        return duplicate

    async def _replacements(self, entries: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
        """The read form of each entry that has a lazy part, by its key."""
        replaced = {}
        for key, item in list(entries):  # reading an entry may change the container
            if type(item) in _SCALARS:
                self._count(item)
                continue
            finished = await self.read(item)
            if finished is not item:
                replaced[key] = finished
        return replaced

    async def _read_iterable(self, iterable: Any) -> Any:
        is_async = self._on_loop and hasattr(iterable, "__aiter__")
        if is_async:
            iterator = aiter(iterable)
        elif hasattr(iterable, "__iter__"):
            iterator = iter(iterable)
        elif hasattr(iterable, "__next__"):
            iterator = iter(iterable.__next__, object())
        else:
            return iterable
        items = []
        self._open_iterators += 1
        try:
            if is_async:
                async for item in iterator:
                    items.append(await self._read_item(item))
            else:
                for item in iterator:
                    items.append(await self._read_item(item))
        except BaseException:
            await self._close(iterator)
            raise
        finally:
            self._open_iterators -= 1
        return items

    async def _read_item(self, item: Any) -> Any:
        if self._should_pause():
            await self._pause()
        if type(item) in _SCALARS:
            self._count(item)
            return item
        return await self.read(item)

    async def _close(self, iterator: Any) -> None:
        with suppress(Exception):  # the reason for stopping matters more
            if self._on_loop and hasattr(iterator, "aclose"):
                await iterator.aclose()
            elif hasattr(iterator, "close"):
                closing = iterator.close()
                if self._on_loop and hasattr(closing, "__await__"):
                    await closing

    def _count(self, value: Any) -> None:
        if not self._open_iterators:
            return  # the tool had already built this value
        self._size += VALUE_SIZE
        if type(value) is str:
            self._size += len(value)
        elif type(value) is int:
            self._size += value.bit_length() // 3  # about its digits
        elif type(value) is not dict:
            self._size += _size_of(value)
        if self._size > MAX_LAZY_SIZE:
            raise ToolError(
                f"The result is too large: reading it stopped at {MAX_LAZY_SIZE:,} characters. Ask for less.",
                unknown=True,
            )

    def _should_pause(self) -> bool:
        return self._context.cancelled or (self._on_loop and time.monotonic() >= self._next_pause)

    async def _pause(self) -> None:
        """Let the loop run, so that timers fire, and stop if the call has been cancelled."""
        if self._on_loop:
            await asyncio.sleep(0)
            self._next_pause = time.monotonic() + _SECONDS_BETWEEN_PAUSES
        if self._context.cancelled:
            raise ToolError("The call was cancelled while its result was being read.", unknown=True)


def _size_of(value: Any) -> int:
    if isinstance(value, Image):
        return len(value.data)
    if isinstance(value, str | bytes | bytearray):
        return len(value)
    if hasattr(type(value), "nbytes"):  # an array
        return int(value.nbytes)
    if _is_sqlite_row(type(value)):
        return sum(VALUE_SIZE + _size_of(column) for column in value)
    return 0


def _is_sqlite_row(value_type: type) -> bool:
    """Such a row holds only column values, and results have so many that to copy each would be slow."""
    return (value_type.__module__, value_type.__name__) == ("sqlite3", "Row")


@lru_cache(maxsize=1024)
def _kind_of(value_type: Any) -> _Kind:
    if issubclass(value_type, str | bytes | bytearray | Enum | BaseException) or _is_sqlite_row(value_type):
        return _Kind.FINISHED
    if hasattr(value_type, "__next__"):
        return _Kind.LAZY_ITERABLE
    if hasattr(value_type, "__pydantic_fields__") and _computes_an_iterator(value_type):
        return _Kind.LAZY_RECORD
    if hasattr(value_type, "__pydantic_fields__") or dataclasses.is_dataclass(value_type):
        return _Kind.RECORD
    if issubclass(value_type, dict):
        return _Kind.DICT
    for built_in in (list, tuple, set, frozenset):
        if issubclass(value_type, built_in) and value_type.__iter__ is built_in.__iter__:
            return _Kind.COLLECTION
    if hasattr(value_type, "keys") and hasattr(value_type, "__getitem__"):
        return _Kind.LAZY_MAPPING
    if hasattr(value_type, "__aiter__"):
        return _Kind.LAZY_ITERABLE
    if hasattr(value_type, "__iter__") and not _only_looks_like_a_list(value_type):
        return _Kind.LAZY_ITERABLE
    return _Kind.FINISHED


def _only_looks_like_a_list(value_type: type) -> bool:
    """Arrays, futures, IP networks and HTTP responses can be iterated, but that is not their JSON form."""
    if any(hasattr(value_type, name) for name in ("tolist", "__await__", "raise_for_status")):
        return True
    return value_type.__module__ == "ipaddress"


def _computes_an_iterator(model: Any) -> bool:
    for field in getattr(model, "__pydantic_computed_fields__", {}).values():
        getter = getattr(field.wrapped_property, "fget", None) or field.wrapped_property.func
        if _LAZY_HINT.search(f"{field.return_type} {getter.__annotations__.get('return')}"):
            return True
    return False


def _fields_of(record: Any) -> dict[str, Any]:
    """The fields that the encoder would read."""
    record_type: type = type(record)
    plain, serialised = _field_names(record_type)
    fields = {name: getattr(record, name, None) for name in plain}
    for name in serialised:
        # A field's own serializer expects the field's own type, so only a bare iterator is replaced.
        value = getattr(record, name, None)
        if hasattr(value, "__next__"):
            fields[name] = value
    if hasattr(record_type, "__pydantic_extra__"):
        fields.update(record.__pydantic_extra__ or {})
    return fields


@lru_cache(maxsize=1024)
def _field_names(record_type: Any) -> tuple[list[str], list[str]]:
    """The names of the fields without a serializer of their own, and of those with one."""
    if not hasattr(record_type, "__pydantic_fields__"):
        return [field.name for field in dataclasses.fields(record_type)], []
    shown = [name for name, field in record_type.__pydantic_fields__.items() if not field.exclude]
    serialised = [name for name in shown if has_own_serializer(record_type, name)]
    return [name for name in shown if name not in serialised], serialised
