import asyncio
import itertools
import json
import random
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from ipaddress import ip_network
from typing import Annotated, Any

import numpy
import pytest
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, RootModel, computed_field

from ferrule import Context, ToolError, tool
from ferrule.testing import call
from ferrule.tools import lazy
from ferrule.tools.failures import is_retryable, may_have_taken_effect
from ferrule.tools.lazy import read_lazy_parts, read_lazy_parts_async
from ferrule.tools.results import encode_result
from tests.helpers import outcomes, run_raw, run_turn

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@dataclass(frozen=True, slots=True)
class Box:
    item: Any


class Page(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")
    rows: Iterable[Any]
    hidden: Any = Field(None, exclude=True)


class Computed(BaseModel):
    count: int

    @computed_field
    def numbers(self) -> Iterable[int]:
        return iter(range(self.count))


class Query:
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


class Squares(Mapping):
    def __getitem__(self, key):
        return key * key

    def __iter__(self):
        return itertools.count()

    def __len__(self):
        return 1


async def stream(items):
    for item in items:
        yield item


def as_json(value):
    return json.loads(encode_result(value)[0])


def random_value(chance, depth):
    """A value with lazy parts, and the JSON that it stands for."""
    if depth == 0:
        scalar = chance.choice([1, "a", None, 2.5])
        return scalar, scalar
    pairs = [random_value(chance, chance.randrange(depth)) for _ in range(chance.randint(1, 3))]
    items, expected = map(list, zip(*pairs, strict=True))
    match chance.randrange(5):
        case 0:
            return {"k": items}, {"k": expected}
        case 1:
            return Box(items[0]), {"item": expected[0]}
        case 2:
            return Page(rows=items, extra=iter([1])), {"rows": expected, "extra": [1]}
    return chance.choice([list, tuple, iter, deque, Query, stream])(items), expected


async def test_lazy_parts_are_read_at_any_depth():
    for seed in range(300):
        value, expected = random_value(random.Random(seed), 5)
        if seed % 2:
            value = read_lazy_parts(value, Context(None))
        value = await read_lazy_parts_async(value, Context(None))
        assert as_json(value) == as_json(value) == expected, seed
        assert await read_lazy_parts_async(value, Context(None)) is value


def test_the_tools_own_objects_are_not_changed():
    rows = iter([1])
    value = {"box": Box(rows), "list": [map(str, [2])], "root": RootModel[Any](iter([3]))}
    read = read_lazy_parts(value, Context(None))
    assert as_json(read) == {"box": {"item": [1]}, "list": [["2"]], "root": [3]}
    assert value["box"].item is rows and type(value["list"][0]) is map
    assert not isinstance(value["root"].root, list)


def test_typed_fields_keep_their_json_form():
    class Typed(BaseModel):
        queue: deque[int]
        by_name: dict[str, Iterable[int]]
        either: Iterable[int] | None
        span: Annotated[Any, PlainSerializer(lambda span: span.stop)]

    value = Typed(queue=[1], by_name={"a": [2]}, either=[3], span=range(4))
    expected = {"queue": [1], "by_name": {"a": [2]}, "either": [3], "span": 4}
    assert as_json(read_lazy_parts(value, Context(None))) == expected


def test_what_is_not_a_lazy_list_is_left_alone():
    cycle = []
    cycle += [cycle, cycle]
    unseen = Page.model_construct(rows=[], hidden=itertools.count())
    for value in (cycle, numpy.zeros(3), ip_network("10.0.0.0/8"), unseen, ValueError(), b"x"):
        assert read_lazy_parts(value, Context(None)) is value


def test_each_item_is_read_before_the_next():
    groups = itertools.groupby("aab")
    assert as_json(read_lazy_parts(groups, Context(None))) == [["a", ["a", "a"]], ["b", ["b"]]]


@pytest.mark.parametrize(
    "make",
    [
        itertools.count,
        lambda: {"n": range(10**12)},
        lambda: itertools.repeat({"text": "x" * 1000}),
        lambda: itertools.repeat(numpy.zeros(10_000)),
        lambda: [Squares()],
        lambda: [type("OnlyNext", (), {"__next__": lambda self: 1})()],
        lambda: Computed(count=10**12),
        lambda: Page(rows=itertools.count()),
    ],
)
def test_an_endless_result_stops_at_the_size_limit(make, monkeypatch):
    monkeypatch.setattr(lazy, "MAX_LAZY_SIZE", 100_000)
    with pytest.raises(ToolError, match="too large") as caught:
        read_lazy_parts(make(), Context(None))
    assert may_have_taken_effect(caught.value) and not is_retryable(caught.value)


def test_the_limit_does_not_count_what_the_tool_had_built(monkeypatch):
    monkeypatch.setattr(lazy, "MAX_LAZY_SIZE", 100)
    assert read_lazy_parts(["x" * 1000, iter([1])], Context(None)) == ["x" * 1000, [1]]


def test_the_encoder_does_not_expand_a_huge_range():
    with pytest.raises(ValueError, match="more than"):
        encode_result([range(10**12)])


@pytest.mark.parametrize("style", ["sync", "async", "sync in async"])
def test_a_timeout_stops_and_closes_an_endless_iterator(style):
    closed = threading.Event()

    def ticks():
        try:
            while True:
                time.sleep(0.001)
                yield 1
        finally:
            closed.set()

    async def async_ticks():
        try:
            while True:
                time.sleep(0.001)  # it never awaits, so only the reader can let the timer fire
                yield 1
        finally:
            closed.set()

    kept = async_ticks() if style == "async" else ticks()

    async def in_async():
        return {"rows": kept}

    function = (lambda: {"rows": kept}) if style == "sync" else in_async
    record = run_raw(tool.read(function, name="f", timeout=0.2), "{}")
    assert "timed out" in record.result and closed.wait(5)


def test_a_nested_cursor_is_read_on_the_tools_thread():
    def query():
        return {"rows": sqlite3.connect(":memory:").execute("select 1")}

    assert run_raw(tool.read(query), "{}").result == '{"rows":[[1]]}'


def test_a_write_that_fails_while_it_is_read_is_not_ok():
    def send(number):
        raise ConnectionResetError

    tools = [tool.write(lambda: {"sent": map(send, [1])}, name="mail"), tool.write(lambda: 1, name="mark")]
    first, second = outcomes(run_turn(tools, call("mail"), call("mark")))
    assert first == "unknown" and second != "ok"


async def test_cancelling_the_task_closes_the_iterator():
    numbers = (number for number in itertools.count())
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(read_lazy_parts_async([numbers], Context(None)), 0.02)
    assert numbers.gi_frame is None
