"""The stored form of records."""

import json
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule import Image, Outside
from ferrule.core import records as r
from ferrule.extend import decode_record, encode_record
from ferrule.journal import codec

PICTURE = Image(b"\x89PNG\r\n\x1a\n\x00")
TOOL = r.Definition("pay", "Pay.", {"type": "object"}, builtin=True, effect="read")
USAGE = r.Usage(1, 2, 3, 4, 5, 6)
CALL = r.Call("a", "pay", '{"broken')
# By tag, with no field at its default.
EXAMPLES = {
    "Setup": r.Setup("Be brief.", (TOOL,), {"type": "string"}, (TOOL,), True),
    "Owner": r.Owner("ana"),
    "Overrides": r.Overrides("Be kind.", ("pay",), ("mail",), True),
    "Prompt": r.Prompt(("Look.", PICTURE, Outside("Theirs.")), "required", "pay"),
    "Reply": r.Reply("é\0🙂", (CALL,), "truncated", USAGE, "openai", [{"image": 1}], "length", "gpt"),
    "Program": r.Program(1.5, 7),
    "Opened": r.Opened(CALL),
    "Checked": r.Checked(
        *("a", {"n": 10**30}, "irreversible", ("x",), {"n": 1.5}, {"guard": "Why."}, {"n": None}, ("eve",)),
        *("b", "key", {"m": []}, False, ("tool",), True),
    ),
    "Approved": r.Approved("a", True, "target", "ana", 1.5),
    "Started": r.Started("a"),
    "Interrupted": r.Interrupted("a", "Find out."),
    "Result": r.Result("a", "5", "unknown", (PICTURE,), "55", True, True, 0.5, True, (TOOL,), True),
    "Correction": r.Correction("Again.", True),
    "Pruned": r.Pruned(1, 2, 3, "Summary.", "Notes.", USAGE, 4, 5, 6, (7,)),
    "Planned": r.Planned(({"tool": "pay", "times": 1, "arguments": {}},), (r.PlanUse("k", ("v",)),), "", "m"),
    "Overflowed": r.Overflowed(),
    "LimitReached": r.LimitReached("enough"),
    "Ended": r.Ended("limit", True, "enough"),
    "Nested": r.Nested('a"', r.Nested("b", r.Result("c", "", images=(PICTURE,)))),
}
TEXT = st.text(st.characters(codec="utf-8"), max_size=20)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT
KEYS = TEXT | st.sampled_from(["image", "images", "parts", "Nested"])
JSON = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8)


@pytest.mark.parametrize("tag", EXAMPLES)
def test_a_record_is_stored_under_its_tag_and_comes_back_whole(tag):
    text = encode_record(EXAMPLES[tag])
    assert list(json.loads(text)) == [tag] and "\n" not in text
    assert repr(decode_record(text)) == repr(EXAMPLES[tag])  # a Setup is equal only to itself


def test_every_kind_of_record_has_an_example():
    assert {type(record) for record in EXAMPLES.values()} == set(get_args(r.Record))


@given(TEXT, st.dictionaries(KEYS, JSON, max_size=3))
def test_any_text_and_any_json_come_back(text, value):
    for record in (
        r.Prompt((text, Outside(text))),
        r.Reply(text, native=value),
        r.Nested(text, r.Checked(text, value, "read", shown=value)),
    ):
        assert repr(decode_record(encode_record(record))) == repr(record)


@pytest.mark.parametrize(
    "text",
    [
        '{"Correction":{"text":"Again."}}',
        '{"Setup":{"system":"","tools":[],"output_schema":null,"deferred":[]}}',
        '{"Result":{"call_id":"a","text":"","outcome":"ok","images":[],"whole":null,"outside":false,'
        '"trusted":false,"seconds":0.0,"blocks_writes":false,"found":[]}}',
        '{"Checked":{"call_id":"a","arguments":{},"effect":"read","locks":[],"proposed":null,"holds":null,'
        '"shown":null,"targets":[],"after_unknown":null}}',
    ],
)
def test_a_format_1_record_keeps_its_bytes(text):
    assert encode_record(decode_record(text)) == text


@pytest.mark.parametrize("tag", EXAMPLES)
def test_an_unknown_field_is_refused(tag):
    stored = json.loads(encode_record(EXAMPLES[tag]))
    stored[tag]["revoked"] = True
    with pytest.raises(ValueError, match="unknown field `revoked`: upgrade"):
        decode_record(json.dumps(stored))


@pytest.mark.parametrize(
    "text",
    [
        '{"Revoked":{"call_id":"a"}}',
        '{"Opened":{"call":{"id":"a","name":"pay","arguments":"{}","revoked":true}}}',
        '{"Nested":{"call_id":"a","record":{"Started":{"call_id":"b","revoked":true}}}}',
        '{"Started":{"call_id":"a"},"Overflowed":{}}',
        '{"Result":{"call_id":"a","text":"","outcome":"maybe"}}',
        '{"Prompt":{"parts":[{"image":"bm8="}]}}',
        '{"Started":{}}',
        '{"Started":7}',
        '{"Started":',
        "[]",
    ],
)
def test_what_is_damaged_or_newer_is_a_value_error(text):
    with pytest.raises(ValueError, match=r"."):
        decode_record(text)


def test_a_dump_comes_back_and_a_newer_one_is_refused():
    text = codec.dump("né", EXAMPLES.values(), has_journal=True)
    assert repr(codec.load(text)) == repr(codec.Dump("né", list(EXAMPLES.values()), True))
    with pytest.raises(ValueError, match="upgrade ferrule"):
        codec.load(json.dumps(json.loads(text) | {"version": codec.DUMP_VERSION + 1}))
