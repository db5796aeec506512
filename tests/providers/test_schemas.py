import json

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule.providers import schemas
from ferrule.providers.schemas import FULL, adapt
from tests.mocks import rules

LOOSE = [schemas.FULL, schemas.ANTHROPIC, schemas.GEMINI, schemas.OLLAMA, schemas.LLAMACPP]
INT, NULL = {"type": "integer"}, {"type": "null"}


def closed(required=(), defs=None, **properties):
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | {"required": list(required)} | ({"$defs": defs} if defs else {})


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def tree(required):
    return closed(
        ["root"], {"Dir": closed(required, children={"type": "array", "items": ref("Dir")})}, root=ref("Dir")
    )


def test_r7_recursion_is_kept_where_accepted_and_else_unrolled():
    assert adapt(tree(["children"]), schemas.OPENAI_STRICT) == tree(["children"])
    assert adapt(tree([]), schemas.GEMINI) == tree([])
    assert adapt(tree([]), schemas.ANTHROPIC_STRICT) is None
    for dialect in (schemas.GEMINI, schemas.OLLAMA):
        text = json.dumps(adapt(tree(["children"]), dialect))
        assert "$ref" not in text and text.count('"array"') == 3


def test_r7_reuse_is_not_a_cycle():
    trip = closed("abcde", {"Place": closed(["x"], x=INT)}, **dict.fromkeys("abcde", ref("Place")))
    assert adapt(trip, schemas.ANTHROPIC_STRICT) == trip
    assert all(
        sent["properties"] == {"x": INT} for sent in adapt(trip, schemas.OLLAMA)["properties"].values()
    )


def test_reuse_that_doubles_at_each_level_stays_small():
    defs = {f"D{n}": closed("ab", a=ref(f"D{n + 1}"), b=ref(f"D{n + 1}")) for n in range(60)} | {"D60": INT}
    assert len(json.dumps(adapt(closed("a", defs, a=ref("D0")), schemas.OLLAMA))) < 500_000


def test_r10_what_llamacpp_cannot_compile_moves_into_the_description():
    code = {"type": "string", "description": "A code.", "pattern": "[A-Z]+", "maxLength": 65536}
    sent = adapt(closed(code=code), schemas.LLAMACPP)["properties"]["code"]
    assert sent == {"type": "string", "description": 'A code. {"pattern":"[A-Z]+","maxLength":65536}'}


@pytest.mark.parametrize(
    "value",
    [
        {"anyOf": [INT, NULL], "default": 5},
        {"type": ["integer", "null"]},
        {},
        {"type": "object"},
        {"type": "object", "additionalProperties": INT},
        {"type": "object", "patternProperties": {"^a": INT}, "additionalProperties": False},
        closed(name={"anyOf": [INT, NULL], "default": None}),
        {"type": "array", "prefixItems": [INT, NULL]},
    ],
)
def test_strict_mode_is_off_where_it_would_change_the_meaning(value):
    assert adapt(closed(value=value), schemas.OPENAI_STRICT) is None


def test_an_optional_property_becomes_nullable_and_shows_its_default():
    sent = adapt(closed(n=INT | {"default": 5}), schemas.OPENAI_STRICT)
    assert sent == closed(["n"], n={"anyOf": [INT, NULL], "description": '{"default":5}'})


def test_older_drafts_and_odd_pointers():
    old = {
        "definitions": {"a/b": {"type": "number", "minimum": 0, "exclusiveMinimum": True}},
        "properties": {
            "x": {"$ref": "#/definitions/a~1b"},
            "y": {"$ref": "#/properties/z"},
            "z": {"type": "array", "items": [INT], "required": True},
            "self": {"$ref": "#"},
            "far": {"$ref": "other.json"},
        },
    }
    for dialect in LOOSE:
        sent = adapt(old, dialect)
        rules.everywhere(sent)
        assert jsonschema_rs.is_valid(sent, {"x": 1, "y": [1, "a"], "self": {"x": 2}, "far": None})
        assert not jsonschema_rs.is_valid(sent, {"x": "one"})


NAMES = st.sampled_from(["a", "b", "é", "type", "$ref"])
LEAVES = st.sampled_from(
    [
        *({"type": kind} for kind in ("integer", "string", "null", "array", "object", ["string", "null"])),
        *({"enum": [1, "a", None]}, {"const": "a"}, {"enum": [[], {}]}, {"not": INT}, True, False, {}),
        {"type": "string", "pattern": "(?=a)", "minLength": 1, "format": "path"},
        INT | {"exclusiveMinimum": 0, "default": 1},
        ref("D"),
        ref("D") | {"description": "Text."},
    ]
)


def objects(inner):
    rest = {
        "additionalProperties": st.just(False) | inner,
        "required": st.lists(NAMES, max_size=2, unique=True),
    }
    rest["patternProperties"] = st.fixed_dictionaries({"^a": inner})
    fields = {"type": st.just("object"), "properties": st.dictionaries(NAMES, inner, max_size=3)}
    return st.fixed_dictionaries(fields, optional=rest) | st.dictionaries(NAMES, inner).map(
        lambda p: closed(**p)
    )


def unions(inner):
    keys = st.sampled_from(["anyOf", "oneOf", "allOf"])
    return st.dictionaries(keys, st.lists(inner, min_size=1, max_size=2), min_size=1)


def arrays(inner):
    rest = {"items": inner, "prefixItems": st.lists(inner, min_size=1, max_size=2)}
    return st.fixed_dictionaries({"type": st.just("array")}, optional=rest)


NODES = st.recursive(LEAVES, lambda inner: objects(inner) | unions(inner) | arrays(inner), max_leaves=6)
CLOSED = st.dictionaries(NAMES, NODES, max_size=3).map(lambda properties: closed(**properties))
ROOTS = st.builds(lambda s, d: s | {"$defs": {"D": d}}, objects(NODES) | unions(CLOSED), objects(NODES))
SCALARS = [None, 0, 1, "a", [], {}, [1, "a"], ["a"], {"a": 1}, {"b": "a"}]
ARGUMENTS = [{}, *({name: value} for name in ("a", "b", "é") for value in SCALARS)]
ARGUMENTS += [{"a": first, "b": second} for first in SCALARS for second in SCALARS]


@settings(max_examples=120)
@given(ROOTS)
def test_any_schema_is_accepted_by_each_service_and_forbids_no_valid_call(schema):
    original = json.dumps(schema)
    rules.openai(adapt(schema, schemas.FULL), False)
    rules.anthropic(adapt(schema, schemas.ANTHROPIC), False)
    rules.gemini(adapt(schema, schemas.GEMINI))
    rules.llamacpp(adapt(schema, schemas.LLAMACPP))
    if tight := adapt(schema, schemas.OPENAI_STRICT):
        rules.openai(tight, True)
    if tight := adapt(schema, schemas.ANTHROPIC_STRICT):
        rules.anthropic(tight, True)
    valid = list(filter(jsonschema_rs.validator_for(schema).is_valid, ARGUMENTS))
    for sent in filter(None, (tight, *(adapt(schema, dialect) for dialect in LOOSE))):
        assert list(filter(jsonschema_rs.validator_for(sent).is_valid, valid)) == valid
    assert json.dumps(schema) == original


def test_r8_a_union_of_unions_shows_every_branch():
    a, b, c = ({"properties": {name: {"type": "string"}}, "required": [name]} for name in "abc")
    schema = {"anyOf": [{"$ref": "#/$defs/inner"}, c], "$defs": {"inner": {"oneOf": [a, b]}}}
    assert list(adapt(schema, FULL)["properties"]) == ["a", "b", "c"]


def test_r8_a_union_that_holds_itself_ends():
    schema = {"anyOf": [*[{"$ref": "#"}] * 30, {"properties": {"a": {}}}]}
    assert list(adapt(schema, FULL)["properties"]) == ["a"]
