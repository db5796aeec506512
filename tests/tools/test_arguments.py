import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, TypedDict
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, field_validator

from ferrule import tool
from ferrule.testing import call
from ferrule.tools.validation import Invalid
from tests.helpers import outcomes, run_raw, run_turn, scripted


class Colour(Enum):
    RED = "red"


@dataclass
class Place:
    city: str
    floor: int = 1


class Stay(TypedDict):
    on: date
    nights: NotRequired[int]


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: list[str]


def taking(hint):
    def f(x): ...

    f.__annotations__["x"] = hint
    return tool.read(f)


@pytest.mark.parametrize(
    ("hint", "text", "value"),
    [
        (str, '" 007\\n"', " 007\n"),
        (str, '"[1,2]"', "[1,2]"),
        (int | str, '"5"', "5"),
        (str | None, '"null"', "null"),
        (list[int] | str, '"[1]"', "[1]"),
        (Any, '"{}"', "{}"),
        (Any, "1.5", 1.5),
        (int, "123456789012345678901234567890", 123456789012345678901234567890),
        (int, "9007199254740993.0", 9007199254740993),
        (float, "2", 2.0),
        (Decimal, "19.99", Decimal("19.99")),
        (Decimal, "1.10", Decimal("1.10")),
        (Decimal | None, "12345678901234567890.123", Decimal("12345678901234567890.123")),
        (date, '"2027-01-02"', date(2027, 1, 2)),
        (datetime, '"2027-01-02T03:04:05"', datetime(2027, 1, 2, 3, 4, 5)),
        (timedelta, '"PT1.5S"', timedelta(seconds=1.5)),
        (UUID, f'"{UUID(int=5)}"', UUID(int=5)),
        (Path, '"a/b"', Path("a/b")),
        (Colour, '"red"', Colour.RED),
        (set[int], "[1]", {1}),
        (tuple[int, str], '[1, "2"]', (1, "2")),
        (dict[int, bool], '{"1": true}', {1: True}),
        (Place, '{"city": "Oslo"}', Place("Oslo")),
        (Collection[int], "[1]", [1]),
        (list[Stay] | None, '[{"on": "2027-01-02"}]', [{"on": date(2027, 1, 2)}]),
        # S20: a string is decoded only where the schema forbids one.
        (list[int], '"[1,2]"', [1, 2]),
        (int, '"90"', 90),
        (list[Place] | None, '["{\\"city\\": \\"1\\"}"]', [Place("1")]),
        # R5, below the top level.
        (list[Place], '[{"city": "Oslo", "floor": null}]', [Place("Oslo", 1)]),
    ],
)
def test_values_arrive_as_their_declared_types_unchanged(hint, text, value):
    _, values = taking(hint).validate(f'{{"x": {text}}}')
    assert repr(values["x"]) == repr(value)


def test_a_zone_is_kept():
    _, values = taking(datetime).validate('{"x": "2027-01-02T03:00:00+01:00"}')
    assert (values["x"], values["x"].hour) == (datetime(2027, 1, 2, 2, tzinfo=UTC), 3)


@pytest.mark.parametrize(
    ("hint", "text", "message"),
    [
        (int, "true", "`x` must be of type integer, not true"),
        (int, "1.5", "integer"),
        (int, '"1.5"', "integer"),
        (int, '"007"', "integer"),
        (int, "null", "integer"),
        (bool, "1", "boolean"),
        (bool, '"yes"', "boolean"),
        (str, "5", "string"),
        (list[str], '"a"', "array"),
        (int | None, "[]", "integer or null"),
        (float, "NaN", "NaN is not a JSON number"),
        (float, "1e999", "too large"),
        (float, "9" * 400, "too large"),
        (Stay, '{"nights": 1}', "`x.on` is required"),
        (int, "9" * 5000, "too large"),
        (str, '"\\ud800"', "surrogate"),
        (int, '1, "x": 90', "given twice"),
        (Any, "[" * 70 + "]" * 70, "64 levels"),
        (Any, "[" * 100_000, "64 levels"),
        (datetime, '"20240101"', "date-time"),
        (date, '"2027-02-30"', "date"),
        (set[int], "[1, 1]", "unique"),
        (Annotated[int, Field(le=10)], "11", "maximum of 10"),
        (Place | None, '{"town": "Oslo"}', "`x.city` is required"),
        (list[Place], '[{"city": "Oslo", "flor": 2}]', r"`x\[0\].flor` .*did you mean `floor`"),
        (Cat | Dog, '{"kind": "dog", "tricks": [1]}', r"^`x.tricks\[0\]` must be of type string, not 1$"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_nothing_runs_on_a_guess(hint, text, message):
    with pytest.raises(Invalid, match=message):
        taking(hint).validate(f'{{"x": {text}}}')


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)
ANYTHING, PETS = taking(Any), taking(list[Cat | Dog] | Place | Decimal)


@given(json_values)
def test_any_json_value_passes_through_unchanged(value):
    assert repr(ANYTHING.validate(json.dumps({"x": value}))[1]["x"]) == repr(value)


@given(json_values, st.data())
def test_a_cut_call_never_validates_and_bad_input_never_crashes(value, data):
    text = json.dumps({"x": value})
    with pytest.raises(Invalid):
        ANYTHING.validate(text[: data.draw(st.integers(0, len(text) - 1))])
    try:
        assert isinstance(PETS.validate(text)[1]["x"], list | Place | Decimal)
    except Invalid as error:
        assert "`x" in str(error)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def purge(ran):
    @tool.write
    def purge(days: int = 0):
        ran.append(days)

    return purge


@tool.read
def get_weather(city: str, unit: Literal["celsius", "fahrenheit"] = "celsius"):
    return unit


@tool.read
def clock():
    return 12


def test_s1_an_unknown_tool_gets_a_few_near_names():
    catalogue = [clock.replace(name=f"report_{n}") for n in range(50)]
    wrong, right = run_turn([get_weather, clock, *catalogue], call("get_wether"), call("clock"))
    assert wrong.is_error and "Did you mean get_weather?" in wrong.result and "report" not in wrong.result
    assert right.result == "12"


def test_s2_broken_json_says_where(purge, ran):
    record = run_raw(purge, '{"days": 90,, }')
    assert record.is_error and "line 1, column 13" in record.result and not ran


@pytest.mark.parametrize("text", ["", "null", "[]", "90", '{"days": 1} {"days": 2}', "{'days': 1}"])
def test_missing_arguments_do_not_mean_the_defaults(purge, ran, text):
    assert run_raw(purge, text).is_error and not ran


def test_s3_an_unknown_key_suggests_the_right_one():
    record = run_raw(get_weather, '{"city": "Oslo", "units": "fahrenheit"}')
    assert record.is_error and "`units` is not a known key (did you mean `unit`?)" in record.result


def test_s4_wrong_enum_values_list_the_choices_and_can_be_corrected():
    turns = [call("get_weather", city="Oslo", unit=unit) for unit in ("K", "K", "K", "fahrenheit")]
    run = scripted([get_weather], *turns).run_sync("go")
    assert outcomes(run.calls) == ["error", "error", "error", "ok"]
    assert all('one of "celsius", "fahrenheit"' in record.result for record in run.calls[:3])


def test_s19_empty_arguments_for_a_tool_without_parameters():
    record = run_raw(clock, "")
    assert (record.result, record.arguments) == ("12", {})


def test_r5_null_is_a_value_where_allowed_and_the_default_elsewhere():
    @tool.read
    def assign(owner: str | None, limit: int = 5, note: str | None = "n"):
        return [owner, limit, note]

    assert assign.schema["required"] == ["owner"]
    assert run_raw(assign, '{"owner": null, "limit": null, "note": null}').result == "[null,5,null]"
    assert "`owner` is required" in run_raw(assign, "{}").result


def test_a_models_own_validators_speak_to_the_model_and_a_broken_one_runs_nothing():
    class Order(BaseModel):
        sku: str

        @field_validator("sku")
        @classmethod
        def known(cls, sku):
            if sku == "bad":
                raise ValueError("no such article")
            return {"a": "A"}[sku]

    made = taking(Order)
    assert "`x.sku`: Value error, no such article" in run_raw(made, '{"x": {"sku": "bad"}}').result
    record = run_raw(made, '{"x": {"sku": "z"}}')
    assert record.is_error and isinstance(record.exception, KeyError)


def test_a_tool_that_changes_its_arguments_changes_no_record():
    @tool.read
    def drain(items: list[int]):
        items.clear()

    assert run_raw(drain, '{"items": [1, 2]}').arguments == {"items": [1, 2]}
