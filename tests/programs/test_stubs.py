"""Stubs pass the type check whatever a schema holds, and say what a program really gets."""

import ast
import datetime
import enum
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NotRequired
from uuid import UUID

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, computed_field
from typing_extensions import TypedDict

from ferrule import Image, Tool, tool
from ferrule.tools.stubs import IMPORTS, Stubs
from tests.programs.support import run_code, value_of

NAMES = ["a", "A", "class", "None", "a-b", "a_b", "list", "str", "print", "Any", "TypedDict", "9", "self"]
NAMES += ["earlier_result", "__call", "__debug__", "others", "match", "_", "AResult", "arguments"]
TEXTS = ['"""\nEVIL()', "'); EVIL() #", "a\rEVIL()", "\\", "", "é", "ﬁ", "a\u2028EVIL()", "\0", "type: int"]
words = st.sampled_from(NAMES + TEXTS)
references = st.sampled_from(["#", "#/$defs/Node", "#/$defs/list", "#/$defs/a-b"])
leaves = st.one_of(
    st.sampled_from([{}, True, {"type": "object"}, {"type": ["integer", "null"]}, {"type": "array"}]),
    st.fixed_dictionaries({"type": st.sampled_from(["string", "number"]), "description": words}),
    st.fixed_dictionaries(
        {"enum": st.lists(words | st.sampled_from([1, -2, 0.5, None, True]), min_size=1, max_size=3)}
    ),
    st.fixed_dictionaries({"$ref": references}),
)


def objects(inner):
    return st.builds(
        lambda listed, required: {"type": "object", "properties": listed, "required": [*listed][:required]},
        st.dictionaries(words, inner, max_size=4),
        st.integers(0, 3),
    )


schemas = st.recursive(
    leaves,
    lambda inner: st.one_of(
        objects(inner),
        st.fixed_dictionaries({"type": st.just("array"), "items": inner}),
        st.fixed_dictionaries({"anyOf": st.lists(inner, min_size=1, max_size=3)}),
    ),
    max_leaves=5,
)
roots = st.builds(
    lambda root, node: root | {"$defs": dict.fromkeys(["Node", "list", "a-b"], node)},
    objects(schemas),
    objects(leaves),
)
junk = st.recursive(
    st.sampled_from([None, 1, True, "object", "array", "#", "a"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "properties", "required", "enum", "anyOf", "items", "$ref", "a"]), inner
        )
    ),
    max_leaves=8,
)


def from_schemas(name, schema, output=None, **options):
    definition = {"name": name, "inputSchema": schema, "outputSchema": output}
    return Tool.from_json(definition, lambda **given: given, effect="read", **options)


@settings(max_examples=60)
@given(st.dictionaries(st.sampled_from(NAMES), st.tuples(roots, roots), min_size=1, max_size=3))
def test_any_schemas_give_stubs_that_pass_the_check_and_hold_no_code(definitions):
    tools = [from_schemas(name, *pair) for name, pair in definitions.items()]
    assume(len({each.name for each in tools}) == len(tools))
    stubs = Stubs(tools)
    source = f"{IMPORTS}\n{stubs.source(stubs.by_tool)}"
    compile(source, "stubs", "exec")
    for node in ast.walk(ast.parse(source)):
        assert not isinstance(node, ast.Call) or node.func.id == "TypedDict"
    assert value_of(f"len([{', '.join(stubs.by_name)}])", *tools) == len(tools)


@settings(max_examples=200)
@given(
    st.fixed_dictionaries({"type": st.just("object"), "properties": st.fixed_dictionaries({"a": junk})})
    | junk,
    st.booleans(),
)
def test_a_broken_output_schema_still_gives_a_stub(schema, has_fields):
    made = from_schemas("look", {}, schema, **({"fields": ["a.a"]} if has_fields else {}))
    assert ast.parse(Stubs([made]).source(["look"])).body[-1].name == "look"


def test_references_that_multiply_give_a_short_stub():
    definitions = {f"L{n}": {"anyOf": [{"$ref": f"#/$defs/L{n + 1}"}] * 50} for n in range(10)}
    made = from_schemas("look", {}, {"$ref": "#/$defs/L0", "$defs": definitions})
    assert Stubs([made]).source(["look"]) == "async def look() -> Any: ..."


def test_changed_names_reach_the_tool_as_its_schema_has_them():
    listed = {name: {"type": "integer"} for name in ("from", "from_", "a-b", "9")}
    made = from_schemas("a-tool", {"type": "object", "properties": listed})
    assert value_of("await a_tool(from__=1, from_=2, a_b=3, _9=4)", made) == {
        "from": 1,
        "from_": 2,
        "a-b": 3,
        "9": 4,
    }


@pytest.mark.parametrize("schema", [{"type": "object"}, {"properties": {}, "required": ["a"]}])
def test_a_schema_that_takes_unlisted_keys_takes_them_in_a_program(schema):
    assert value_of("await look(a=1)", from_schemas("look", schema)) == {"a": 1}


def test_a_tool_does_not_hide_a_builtin():
    tools = [from_schemas(name, {}) for name in ("sum", "print")]
    assert run_code("print(sum([1, 2]), await sum_())", *tools).result == "3 {}"


class Colour(enum.StrEnum):
    RED = "red"


class Level(enum.Enum):
    HIGH = 3


@dataclass
class Line:
    sku: str
    price: Decimal = Decimal("1.5")
    parts: "list[Line]" = field(default_factory=list)


class Order(BaseModel):
    order_id: int = Field(1, serialization_alias="orderId")
    secret: str = Field("s", exclude=True)
    day: datetime.date = datetime.date(2030, 1, 2)
    lines: list[Line] = [Line("a")]

    @computed_field
    @property
    def total(self) -> float:
        return 1.5


class Row(TypedDict):
    str: int
    name: "NotRequired[Colour | None]"
    raw: bytes


RESULTS = [
    (Line, Line("a", parts=[Line("b")]), None),
    (Order, Order(), None),
    (list[Order], [Order()], ["day", "lines.sku"]),
    (Line | None, Line("a", parts=[Line("b")]), ["parts.parts.sku"]),
    (Row, {"str": 1, "raw": b"\xff"}, None),
    (Colour, Colour.RED, None),
    (Level, Level.HIGH, None),
    (datetime.datetime, datetime.datetime(2030, 1, 2), None),
    (datetime.timedelta, datetime.timedelta(1), None),
    (UUID, UUID(int=1), None),
    (str, "5", None),
    (int, 5, None),
    (None, None, None),
    (Image, Image(b"\x89PNG\r\n\x1a\n" + bytes(16)), None),
    (tuple[int, str], (1, "a"), None),
    (set[int], {1}, None),
    (dict[int, Line], {1: Line("a")}, None),
    (Iterator[Line], iter([Line("a")]), ["sku"]),
    (Iterable[int], range(2), None),
]


@pytest.mark.parametrize(("hint", "value", "fields"), RESULTS, ids=lambda each: getattr(each, "__name__", ""))
def test_the_return_type_is_that_of_what_a_program_gets(hint, value, fields):
    def get():
        return value

    get.__annotations__["return"] = hint
    made = tool.read(get, **({"fields": fields} if fields else {}))
    (got,) = value_of("[await get()]", made)
    source = Stubs([made]).source(["get"])
    returns = source.rpartition("-> ")[2].removesuffix(": ...")
    assert returns != "Any"
    checked = run_code(
        f"from typing import Any, Literal\nvalue: {returns} = {got!r}\nget", made
    )  # a literal must fit a TypedDict key for key
    assert checked.outcome == "ok", checked.result


def test_bytes_arrive_as_base64_and_a_generator_as_a_list():
    @tool.read
    def raw() -> bytes:
        return b"abc"

    @tool.read
    async def rows() -> AsyncIterator[int]:
        yield 1

    assert value_of("[await raw(), sum(await rows())]", raw, rows) == ["YWJj", 1]


def test_a_misspelt_field_is_found_before_anything_runs():
    @tool.read
    def get() -> Order:
        return Order()

    failed = run_code("order = await get()\norder['order_id']", get)
    assert "line 2" in failed.result and "orderId" in failed.result and not failed.calls


def test_a_stubs_class_can_be_called():
    @tool.write
    def add(line: Line) -> str:
        return line.sku

    assert run_code("await add(line=Line(sku='a'))", add).result == "a"
