import json
from datetime import date
from decimal import Decimal
from itertools import permutations
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from ferrule import Tool, tool
from ferrule.quality.evals import evaluate_sync
from ferrule.quality.evals.matching import pair_up
from ferrule.testing import ScriptedModel, call


class Guest(BaseModel):
    name: str
    age: int = 30


@tool.write
def book(
    city: str,
    nights: int = 1,
    room: Literal["single", "double"] = "single",
    tags: list[str] | None = None,
    guest: Guest | None = None,
    start: date | None = None,
    price: Decimal | None = None,
    extra: object = None,
) -> None: ...


def passes(expected, arguments):
    case = {"prompt": "Book", "calls": [{"book": {"city": "Oslo"} | expected}]}
    return (
        evaluate_sync(ScriptedModel([call("book", **{"city": "Oslo"} | arguments)]), case, [book]).accuracy
        == 1
    )


@pytest.mark.parametrize(
    ("name", "expected", "right", "wrong"),
    [
        ("city", "Oslo", ["Oslo"], ["oslo", "Oslo ", "Oslo, NO", "Os-lo"]),
        ("city", {"one_of": ["Oslo", {"matches": "(?i)rome"}]}, ["Oslo", "ROME"], ["Romeo", "Rome\n"]),
        ("nights", 1, [1, 1.0, "1", None, ...], [2, True]),
        ("nights", 2, [2], [..., -2]),
        ("nights", {"between": [2, 4]}, [2, 4], [..., 5]),
        ("nights", {"is": 3, "optional": True}, [3, ...], [2]),
        ("nights", ..., [1, ...], [2]),
        ("room", {"anything": True}, ["double", ...], ["suite"]),
        ("tags", ["a", "b"], [["a", "b"]], [["b", "a"], ["a"], ["a", "b", "b"], None]),
        ("tags", {"any_order": [{"matches": ".*"}, "a"]}, [["a", "b"], ["b", "a"]], [["b", "b"], ["a"]]),
        ("tags", ..., [None, ...], [[], ["a"]]),
        (
            "guest",
            {"name": "Ana"},
            [{"name": "Ana"}, {"name": "Ana", "age": 30}],
            [{"name": "Ana", "age": 3}],
        ),
        ("guest", {"name": {"matches": "A.*"}}, [{"name": "Al"}], [{"name": "Bo"}, None]),
        ("start", date(2031, 5, 4), ["2031-05-04"], ["2031-04-05"]),
        ("price", 12.5, [12.5, "12.50"], [125, "12.51"]),
        ("extra", 1, [1, 1.0], [True, "1", [1]]),
        ("extra", {"is": {"one_of": [0]}}, [{"one_of": [0]}], [0, {"one_of": [False]}]),
    ],
)
def test_only_right_values_pass(name, expected, right, wrong):
    def given_as(value):
        return {} if value is ... else {name: value}

    assert [value for value in right + wrong if passes(given_as(expected), given_as(value))] == right


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.text("aA 1", max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner, max_size=2),
    max_leaves=4,
)


@given(VALUES, VALUES)
def test_a_plain_value_matches_itself_and_nothing_else(a, b):
    assert passes({"extra": a}, {"extra": a})
    assert passes({"extra": a}, {"extra": b}) == (
        json.dumps(a, sort_keys=True) == json.dumps(b, sort_keys=True)
    )


@given(st.lists(st.lists(st.booleans(), min_size=4, max_size=4), min_size=4, max_size=4))
def test_pairing_finds_the_best_order(fits):
    paired = pair_up(fits)
    assert all(fits[row][column] for column, row in paired.items())
    assert len(set(paired.values())) == max(
        sum(map(list.__getitem__, fits, order)) for order in permutations(range(4))
    )


CASES = [
    {"prompt": "Book Tromsø", "calls": [{"book": {"city": "NO", "start": "2031-05-04"}}]},
    {"prompt": "Hi", "calls": []},
]
YAML = """- prompt: Book Tromsø
  calls:
    - book: {city: NO, start: 2031-05-04}

- prompt: Hi  # chat
  calls: []
"""
DOCUMENTS = """prompt: >
  Book
  Tromsø
calls:
  name: book
  arguments: {city: NO, start: 2031-05-04}
---
{prompt: Hi, calls: []}"""


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.yaml", YAML.encode()),
        ("a.YML", YAML.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.yaml", f"---\ncases:\n{YAML}".encode("utf-16")),
        ("a.yaml", DOCUMENTS.encode()),
        ("a.json", json.dumps(CASES, indent="\t").encode()),
        ("a.jsonl", "\r\n\r\n".join(map(json.dumps, CASES)).encode("utf-8-sig")),
    ],
)
def test_files_read_the_same_however_they_were_saved(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    model = ScriptedModel([call("book", city="NO", start="2031-05-04"), "Hello"])
    result = evaluate_sync(model, tmp_path / name, [book], concurrency=1)
    assert [(case.prompt, case.score) for case in result.cases] == [("Book Tromsø", 1), ("Hi", 1)]


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("{promt: x, calls: []}", "no key 'promt' (did you mean 'prompt'?)"),
        ("{calls: []}", "has no `prompt`"),
        ("{prompt: x, calls: [book: {city: matches:\u00a0a}]}", "no-break space"),
        ("{prompt: x, calls: [book: {city: Austin, TX}]}", "no parameter 'TX'"),
        ("{prompt: x}", "write `calls: []`"),
        ("{prompt: 7, calls: []}", "`prompt` must be text"),
        ("{prompt: Hi, calls: []}", "the same prompt is at"),
        ("{prompt: x, calls: [boook]}", "no tool 'boook' (did you mean 'book'?)"),
        ("{prompt: x, calls: none}", "write `calls: []`"),
        ("{prompt: x, calls: [], tools: [cook]}", "no tool 'cook'"),
        ("{prompt: x, calls: [{book: }]}", "nothing follows `book:`"),
        ("{prompt: x, calls: [{book: , city: Oslo}]}", "write a call as"),
        ("{prompt: x, calls: [book: {city: a, night: 2}]}", "no parameter 'night' (did you mean 'nights'?)"),
        ("{prompt: x, calls: [book: {city: a, guest: {nam: b}}]}", "did you mean 'guest.name'?"),
        ("{prompt: x, calls: [book: {nights: 2}]}", "`city` is required"),
        ("{prompt: x, calls: [book: {city: 90210}]}", "put it in quotes"),
        ("{prompt: x, calls: [book: {city: a, room: suite}]}", 'must be one of "single", "double"'),
        ("{prompt: x, calls: [book: {city: [Oslo, Rome]}]}", "write {one_of: [...]}"),
        ("{prompt: x, calls: [book: {city: {oneof: [a]}}]}", "Rules: is, one_of"),
        ("{prompt: x, calls: [book: {city: {one_of: []}}]}", "is not a rule"),
        ("{prompt: x, calls: [book: {city: {matches: (}}]}", "no regular expression"),
        ("{prompt: x, calls: [book: {city: {matches: 'a{99999999999}'}}]}", "no regular expression"),
        ("{prompt: x, calls: [book: {city: {between: [1, 2]}}]}", "is of type string"),
    ],
)
def test_a_wrong_case_is_refused_before_any_request_with_its_place(tmp_path, case, cause):
    path = tmp_path / "cases.yaml"
    path.write_text(f"- {{prompt: Hi, calls: []}}\n\n- {case}\n")
    with pytest.raises(ValueError) as refusal:
        evaluate_sync(ScriptedModel([]), path, [book], sample=1)
    assert str(refusal.value).startswith(f"{path}:3: ") and cause in str(refusal.value)


def test_a_parameter_may_have_the_name_of_a_rule():
    inner = {"type": "object", "properties": {"matches": {"type": "integer"}}}
    score = Tool.from_json(
        {"name": "score", "parameters": {"properties": {"team": inner}}}, print, effect="read"
    )
    case = {"prompt": "Go", "calls": {"score": {"team": {"matches": 3}}}}
    assert evaluate_sync(ScriptedModel([call("score", team={"matches": 3})]), case, [score]).accuracy == 1


def bfcl_file(folder, name, messages=(("user", "Go"),), answers=True):
    properties = {
        "city": {"type": "string"},
        "km": {"type": "float"},
        "by": {"type": "string", "enum": ["bus", "car"]},
        "stops": {"type": "array", "items": {"type": "dict"}},
    }
    function = {
        "name": "trip.plan",
        "parameters": {"type": "dict", "properties": properties, "required": ["city"]},
    }
    question = [[{"role": role, "content": content} for role, content in messages]]
    (folder / "b.json").write_text(json.dumps({"id": name, "question": question, "function": [function]}))
    allowed = {"city": ["New York, NY"], "km": [5.0], "by": ["bus", ""], "stops": ["", [{"at": ["Rye"]}]]}
    if answers:
        (folder / "possible_answer").mkdir()
        (folder / "possible_answer/b.json").write_text(
            json.dumps({"id": name, "ground_truth": [{"trip.plan": allowed}]})
        )
    return folder / "b.json"


@pytest.mark.parametrize(
    ("change", "right", "invalid"),
    [
        ({}, 1, 0),
        ({"city": "new-york ny", "stops": [{"at": "RYE"}]}, 1, 0),
        ({"by": None, "stops": None}, 1, 0),  # as in strict mode
        ({"by": "BUS"}, 1, 1),
        ({"by": None}, 0, 0),
        ({"km": "5"}, 0, 0),
        ({"city": "New York"}, 0, 0),
        ({"stops": [{"at": "Rye", "for": 1}]}, 0, 0),
    ],
)
def test_bfcl_files_are_judged_by_bfcl_rules(tmp_path, change, right, invalid):
    model = ScriptedModel([call("trip_plan", **{"city": "New York, NY", "km": 5} | change)])
    result = evaluate_sync(model, bfcl_file(tmp_path, "simple_python_1"))
    assert (result.accuracy, result.right_but_invalid) == (right, invalid)


@pytest.mark.parametrize(("name", "scores"), [("live_irrelevance_1", [1, 0]), ("live_relevance_1", [0, 1])])
def test_bfcl_relevance_needs_no_answers_and_keeps_earlier_turns(tmp_path, name, scores):
    messages = [("system", "Be kind."), ("user", "Hi"), ("assistant", "Yes?"), ("user", "Go")]
    model, path = (
        ScriptedModel(["No.", call("trip_plan", city="x")]),
        bfcl_file(tmp_path, name, messages, False),
    )
    assert [evaluate_sync(model, path).accuracy for _ in scores] == scores
    assert (
        model.requests[0].setup.system.endswith("Be kind.") and model.requests[0].messages[1].text == "Yes?"
    )


def own_bfcl_file(folder, schema=True, copies=1, turns=("Go",)):
    function = {"name": "f", "parameters": {"type": "dict", "properties": {"a": schema}}}
    question = [[{"role": "user", "content": text}] for text in turns]
    case = {
        "id": "1",
        "question": question,
        "function": [function] * copies,
        "ground_truth": [{"f": {"a": [["x"]]}}],
    }
    (folder / "b.json").write_text(json.dumps(case))
    return folder / "b.json"


@pytest.mark.parametrize("schema", [True, {"type": ["array", "null"]}, {"type": "array", "items": True}])
def test_a_bfcl_case_may_have_any_valid_schema(tmp_path, schema):
    model, path = ScriptedModel([call("f", a=["x"]), call("f", a=["y"])]), own_bfcl_file(tmp_path, schema)
    assert [evaluate_sync(model, path).accuracy for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"copies": 2}, "same name"), ({"turns": "ab"}, "single-turn"), ({"turns": " "}, "empty")],
)
def test_a_wrong_bfcl_case_is_refused_with_its_place(tmp_path, fault, cause):
    with pytest.raises(ValueError, match=f"b.json:1: .*{cause}"):
        evaluate_sync(ScriptedModel([]), own_bfcl_file(tmp_path, **fault))


@pytest.mark.parametrize(
    ("name", "cause"), [("simple_python_1", "possible_answer"), ("simple_java_1", "Python ones")]
)
def test_a_bfcl_file_that_cannot_be_judged_is_refused(tmp_path, name, cause):
    with pytest.raises(ValueError, match=f"b.json:1: .*{cause}"):
        evaluate_sync(ScriptedModel([]), bfcl_file(tmp_path, name, answers=False))
