import functools
import sys
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from ferrule import Agent, Context, Tool, tool
from ferrule.testing import ScriptedModel, call
from tests.helpers import run_raw, run_turn


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def plain(n: int) -> int:
    """Double it."""
    return n * 2


async def waited(n: int) -> int:
    """Double it."""
    return n * 2


def scaled(factor: int, n: int) -> int:
    """Double it."""
    return n * factor


class Doubler:
    """Double it."""

    def __call__(self, n: int) -> int:
        return n * 2

    def method(self, n: int) -> int:
        """Double it."""
        return n * 2

    @classmethod
    def of_class(cls, n: int) -> int:
        """Double it."""
        return n * 2

    @staticmethod
    def static(n: int) -> int:
        """Double it."""
        return n * 2


class AsyncDoubler:
    async def __call__(self, n: "int") -> int:
        """Double it."""
        return n * 2


SHAPES = [
    plain,
    waited,
    logged(plain),
    logged(waited),
    functools.cache(plain),
    functools.partial(scaled, 2),
    functools.partial(logged(scaled), factor=2),
    logged(functools.partial(scaled, 2)),
    functools.partial(waited),
    Doubler(),
    AsyncDoubler(),
    Doubler().method,
    Doubler.of_class,
    Doubler.static,
]


@pytest.mark.parametrize("function", SHAPES, ids=range(len(SHAPES)))
def test_every_shape_of_callable_is_described_and_runs(function):
    made = tool.read(function)
    assert made.description == "Double it."
    assert made.schema["properties"] == {"n": {"type": "integer"}}
    assert run_raw(made, '{"n": 21}').result == "42"


def test_generators_give_lists():
    def count(n: int):
        yield from range(n)

    async def count_async(n: int):
        for number in range(n):
            yield number

    assert [run_raw(tool.read(f), '{"n": 3}').result for f in (count, count_async)] == ["[0,1,2]"] * 2


def test_a_tool_stays_callable():
    assert tool.write(plain)(4) == 8
    assert tool.read(timeout=5)(plain).__name__ == "plain"


@pytest.mark.parametrize(
    "declare", [lambda: tool(plain), lambda: tool(name="x")(plain), lambda: Agent(ScriptedModel([]), [plain])]
)
def test_there_is_no_default_effect(declare):
    with pytest.raises(TypeError, match=r"(?s)plain.*tool\.read.*tool\.write.*tool\.irreversible"):
        declare()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lock": ["a"]}, "try locks"),
        ({"locks": "account:{n}"}, "list of strings"),
        ({"locks": ["account:{m}"]}, "must name parameters"),
        ({"targets": ["to"]}, "not one of its parameters"),
        ({"name": "has space"}, "must match"),
        ({"timeout": 0}, "positive"),
        ({"trusted": "no"}, "True, False or a list"),
        ({"approval": "always"}, "a rule is"),
    ],
)
def test_a_wrong_option_fails_at_definition(options, message):
    with pytest.raises((TypeError, ValueError), match=f"plain: .*{message}"):
        tool.write(plain, **options)


def test_two_tools_cannot_share_a_name():
    with pytest.raises(ValueError, match="'plain' is taken"):
        Agent(ScriptedModel([]), [tool.read(plain), tool.read(waited, name="plain")])


def test_a_decorator_without_wraps_is_named_as_the_cause():
    with pytest.raises(TypeError, match=r"functools\.wraps"):
        tool.read(lambda *args, **kwargs: 1)


def test_a_type_that_json_cannot_give_is_blamed_by_name():
    def query(sql: str, connection: Doubler): ...

    with pytest.raises(TypeError, match="parameter 'connection'"):
        tool.read(query)


def test_r1_string_hints_resolve_with_local_classes_and_context():
    @dataclass
    class Stop:
        city: str

    @dataclass
    class Leg:
        to: "Stop"

    @tool.read
    def plan(ctx: "Context[int]", leg: "Leg") -> "NotDefinedYet":  # noqa: F821
        return [ctx.deps, leg == Leg(Stop("Oslo"))]

    assert list(plan.schema["properties"]) == ["leg"]
    assert run_raw(plan, '{"leg": {"to": {"city": "Oslo"}}}', deps=7).result == "[7,true]"


def test_r1_a_hint_that_cannot_resolve_fails_at_definition_by_name():
    @dataclass
    class Leg:
        to: "Nowhere"  # noqa: F821

    def direct(trip: "Missing"): ...  # noqa: F821

    def nested(first: int, leg: Leg): ...

    with pytest.raises(TypeError, match=r"'trip'.*Missing"):
        tool.read(direct)
    with pytest.raises(TypeError, match=r"'leg'.*Nowhere"):
        tool.read(nested)


def test_r2_a_decorated_method_binds_to_each_instance():
    class Account:
        def __init__(self, cents):
            self.cents = cents

        @tool.read
        def balance(self, extra: int = 0) -> int:
            return self.cents + extra

        @tool.read
        @classmethod
        def kind(cls) -> str:
            return cls.__name__

    one, two = Account(1), Account(2)
    assert list(one.balance.schema["properties"]) == ["extra"]
    tools = [one.balance, two.balance.replace(name="other"), Account.kind]
    calls = run_turn(tools, call("balance"), call("other", extra=10), call("kind"))
    assert [each.result for each in calls] == ["1", "12", "Account"]
    assert two.balance(5) == 7
    with pytest.raises(TypeError, match="from an instance"):
        Agent(ScriptedModel([]), [Account.balance])


def test_r3_what_a_partial_binds_is_neither_shown_nor_overridable():
    def fetch(path: str, token: str, **extra: str):
        """Fetch a page."""
        raise RuntimeError(f"denied for {token}")

    made = tool.read(functools.partial(fetch, token="S3CRET"))
    assert (made.name, made.description) == ("fetch", "Fetch a page.")
    assert "token" not in repr(made.definition) and "S3CRET" not in repr(made.definition)
    assert "`token` is not a known key" in run_raw(made, '{"path": "/", "token": "x"}').result
    assert run_raw(made, '{"path": "/"}').result == "RuntimeError: denied for [secret]"


def test_a_secret_default_is_not_shown():
    def fetch(api_key: str = "hunter2hunter2", page: int = 1): ...

    assert tool.read(fetch).schema["properties"] == {
        "api_key": {"type": "string"},
        "page": {"type": "integer", "default": 1},
    }


NAMES = [
    "args",
    "kwargs",
    "schema",
    "json",
    "model_config",
    "_id",
    "__x",
    "self",
    "cls",
    "ctx",
    "title",
    "größe",
]


@pytest.mark.parametrize("name", NAMES)
def test_r4_every_legal_name_round_trips(name):
    scope = {}
    exec(f"def echo({name}: int): return {name}", scope)
    made = tool.read(scope["echo"])
    assert list(made.schema["properties"]) == [name]
    assert run_raw(made, f'{{"{name}": 3}}').result == "3"
    assert made(**{name: 4}) == 4


def test_every_kind_of_parameter():
    @tool.read
    def mixed(a: int, b: int = 2, /, c: int = 3, *rest: int, d: int = Field(4, ge=1), **more: bool):
        return [a, b, c, rest, d, more]

    assert run_raw(mixed, '{"a": 1}').result == "[1,2,3,[],4,{}]"
    assert run_raw(mixed, '{"a": 1, "rest": [8, 9], "x": true}').result == '[1,2,3,[8,9],4,{"x":true}]'
    assert "`x` must be of type boolean" in run_raw(mixed, '{"a": 1, "x": 5}').result
    assert "`d`" in run_raw(mixed, '{"a": 1, "d": 0}').result


GOOGLE = """Find a city.

    Use it for places
    on Earth.

    Args:

        name (str): The city's name,
            with its country: like this.
        limit: How many.

    Returns:
        The matches: best first.

    Raises:
        KeyError: Never.
    """
NUMPY = """Find a city.

    Use it for places
    on Earth.

    Parameters
    ----------
    name : str
        The city's name,
        with its country: like this.
    limit : int, optional
        How many.

    Returns
    -------
    list
        The matches: best first.
    """
SPHINX = """Find a city.

    Use it for places
    on Earth.

    :param str name: The city's name,
        with its country: like this.
    :param limit: How many.
    :type limit: int
    :returns: The matches: best first.
    :raises KeyError: Never.
    """


def described(function):
    made = tool.read(function)
    return made.description, {name: each.get("description") for name, each in made.parameters.items()}


PARAMETERS = {"name": "The city's name, with its country: like this.", "limit": "How many."}


@pytest.mark.parametrize("docstring", [GOOGLE, NUMPY, SPHINX], ids=["google", "numpy", "sphinx"])
def test_r6_docstring_styles_agree(docstring):
    def find(name: str, limit: int = 3): ...

    find.__doc__ = docstring
    description = "Find a city.\n\nUse it for places on Earth.\n\nReturns: The matches: best first."
    assert described(find) == (description, PARAMETERS)


def test_r6_annotations_describe_too_and_win_over_the_docstring():
    def find(
        name: Annotated[str, Field(description=PARAMETERS["name"])], limit: Annotated[int, "How many."] = 3
    ):
        """Args:
        name: Outdated.
        """

    assert described(find) == ("", PARAMETERS)


def test_prose_after_the_parameters_is_kept():
    def wipe(disk: str):
        """Wipe a disk.

        Args:
            disk: Its label.

        Never use it on the boot disk.

        Warning:
            Slow.

        Side effects:
            Unmounts it.
        """

    description, parameters = described(wipe)
    assert parameters == {"disk": "Its label."}
    assert all(text in description for text in ("Never use it on the boot disk.", "Slow.", "Unmounts it."))


class Dir(BaseModel):
    name: str
    children: list["Dir"] = []


def test_r7_recursion_and_reuse_keep_their_references():
    @tool.read
    def compare(left: Dir, right: Dir):
        return left.children[0].children[0].name + right.name

    assert compare.parameters["left"] == compare.parameters["right"] == {"$ref": "#/$defs/Dir"}
    deep = {"name": "a", "children": [{"name": "b", "children": [{"name": "c"}]}]}
    assert run_turn([compare], call("compare", left=deep, right={"name": "d"}))[0].result == "cd"


def test_the_schema_is_exact():
    @tool.irreversible
    def send(to: str, mode: Literal["now", "later"] = "now"):
        """Send it."""

    assert send.schema == {
        "type": "object",
        "properties": {
            "to": {"type": "string"},
            "mode": {"type": "string", "enum": ["now", "later"], "default": "now"},
        },
        "required": ["to"],
        "additionalProperties": False,
    }
    assert send.definition.description == "Send it.\n\nThis action cannot be undone."


SCHEMA = {"type": "object", "properties": {"unit": {"type": "string"}}, "required": ["unit"]}
NAMED = {"name": "get.temp", "description": "Temperature."}


@pytest.mark.parametrize(
    "definition",
    [
        {**NAMED, "input_schema": SCHEMA},
        {**NAMED, "inputSchema": SCHEMA},
        {**NAMED, "parametersJsonSchema": SCHEMA},
        {"type": "function", **NAMED, "parameters": SCHEMA},
        {"type": "function", "function": {**NAMED, "parameters": SCHEMA}},
        {**NAMED, "parameters": {**SCHEMA, "type": "OBJECT", "properties": {"unit": {"type": "STRING"}}}},
    ],
)
def test_from_json_reads_every_form(definition):
    made = Tool.from_json(definition, lambda **given: given, effect="read")
    assert (made.name, made.description, made.schema) == ("get_temp", "Temperature.", SCHEMA)
    assert run_raw(made, '{"unit": "C"}').result == '{"unit":"C"}'
    assert "did you mean `unit`" in run_raw(made, '{"unit": "C", "units": "F"}').result


def test_from_json_leaves_composed_and_open_objects_open():
    schema = {
        "properties": {
            "tags": {"type": "object", "properties": {}},
            "n": {"type": "integer", "nullable": True},
        },
        "anyOf": [{"properties": {"a": {"type": "integer"}}, "required": ["a"]}, {"required": ["b"]}],
    }
    made = Tool.from_json({"name": "f", "parameters": schema}, lambda **given: len(given), effect="read")
    assert run_raw(made, '{"a": 1, "tags": {"x": 1}, "n": null}').result == "3"
    assert run_raw(made, '{"tags": {}}').is_error


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"description": "x"}, "needs a `name`"),
        ({"name": "f", "parameters": {"type": "array"}}, "type 'object'"),
        ({"name": "f", "parameters": {"properties": {"a": {"type": "text"}}}}, "properties/a/type"),
        ({"name": "f", "parameters": {"properties": {"a": {"$ref": "file:///no/such.json"}}}}, "such.json"),
    ],
)
def test_from_json_refuses_a_bad_definition(definition, message):
    with pytest.raises(ValueError, match=message):
        Tool.from_json(definition, print, effect="read")


def test_r2_cached_and_static_methods_and_nested_classes():
    class Shop:
        @dataclass
        class Item:
            name: str

        @tool.read
        @functools.cache  # noqa: B019
        def price(self, n: int):
            return n

        @tool.read
        @staticmethod
        def name(prefix, item: "Item"):
            return prefix + item.name

    shop = Shop()
    calls = run_turn(
        [shop.price, shop.name], call("price", n=2), call("name", prefix="a", item={"name": "b"})
    )
    assert [each.result for each in calls] == ["2", "ab"]


def written_elsewhere(n: "Literal[1]"): ...


def test_r1_the_declaring_codes_locals_do_not_shadow_a_hint():
    Literal = "something else"  # noqa: F841
    assert tool.read(written_elsewhere).parameters["n"]["const"] == 1


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the type statement")
def test_r1_type_parameters_and_an_alias_of_context():
    names = {"Context": Context}
    exec("type Ctx = Context[int]\ndef add[T: int](ctx: Ctx, n: 'T'): return ctx.deps + n", names)
    assert run_raw(tool.read(names["add"]), '{"n": 2}', deps=1).result == "3"


def test_r3_a_secret_bound_by_position_is_masked_and_a_short_one_only_as_a_word():
    def fetch(token, sort_key):
        raise ValueError(f"invalid {token} or {sort_key}")

    made = tool.read(functools.partial(fetch, "S3CRET\n", sort_key="id"))
    assert run_raw(made, "{}").result == "ValueError: invalid [secret]\n or [secret]"


def test_a_json_default_takes_the_same_lock_as_its_value():
    definition = {"name": "pay", "parameters": {"properties": {"account": {"default": "main"}}}}
    made = Tool.from_json(definition, print, effect="write", locks=["account:{account}"])
    assert made.lock_names({}) == made.lock_names({"account": "main"}) == ("account:main",)


def test_options_of_the_wrong_type_are_refused_at_once():
    with pytest.raises(TypeError, match="plain: description must be a string"):
        tool.read(plain, description=None)
    with pytest.raises(TypeError, match="max_result_chars must be an int"):
        Agent(ScriptedModel([]), max_result_chars=3e4)
