import json
import re
import sqlite3
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import StrEnum

import pytest
from pydantic import BaseModel, SecretStr, computed_field

from ferrule import Agent, Image, ToolError, tool
from ferrule.secrets import mask
from ferrule.testing import ScriptedModel, call
from ferrule.tools.provenance import holds_free_text
from ferrule.tools.results import encode_result
from tests.helpers import run_raw, run_turn

PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)


@dataclass
class Point:
    x: int
    label: object = None


class User(BaseModel):
    name: str
    password: SecretStr


class Sky(StrEnum):
    CLEAR = "clear"


def returning(value, **options):
    return run_raw(tool.write(lambda: value, name="f", **options), "{}")


def raising(error):
    def f():
        raise error

    return run_raw(tool.read(f), "{}")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"a": [1, None], "é": True}, '{"a":[1,null],"é":true}'),
        (Point(1), '{"x":1,"label":null}'),
        (User(name="a", password="hunter2"), '{"name":"a","password":"**********"}'),
        (datetime(2027, 1, 2, 3, 4), '"2027-01-02T03:04:00"'),
        (Decimal("1.10"), '"1.10"'),
        ({3}, "[3]"),
        ({"a": 1}.values(), "[1]"),
        ('say "hi"\n', 'say "hi"\n'),
        (Sky.CLEAR, "clear"),
        (None, "null"),
        (b"\xff", '"_w=="'),
        ([float("nan")], '["NaN"]'),
        ("a\ud800", "a\\ud800"),
        ({date(2027, 1, 2): 1}, '{"2027-01-02":1}'),
    ],
    ids=ascii,
)
def test_s9_r21_results_are_compact_json(value, text):
    record = returning(value)
    assert (record.result, record.is_error) == (text, False)


def test_r21_a_value_without_a_json_form_still_counts_as_having_run():
    cycle = []
    cycle.append(cycle)
    for value in (cycle, object(), ["\ud800"]):
        record = returning(value)
        assert "ran, but its value" in record.result and "0x" not in record.result and not record.is_error


def test_a_cursor_is_read_on_its_own_thread():
    @tool.read
    def rows():
        database = sqlite3.connect(":memory:")
        database.row_factory = sqlite3.Row
        return database.execute("select 1 as n")

    assert run_raw(rows, "{}").result == '[{"n":1}]'


def test_fields_reach_through_lists_and_into_json_text():
    raw = {"now": {"temp": 3, "raw": "x"}, "days": [{"sky": "rain", "id": 1}], "key": "k", "where": Point(1)}
    fields = ["now.temp", "days.sky", "where", "where.x", "absent"]
    expected = '{"now":{"temp":3},"days":[{"sky":"rain"}],"where":{"x":1,"label":null}}'
    assert returning(raw, fields=fields).result == expected
    assert (
        returning(json.dumps({"now": raw["now"], "key": "k"}), fields=fields).result == '{"now":{"temp":3}}'
    )


def test_images_travel_beside_the_text():
    one, two = Image(PNG), Image(PNG + b"2")
    assert returning(one).images == (one,)
    record = returning({"hidden": one, "chart": Point(1, two)}, fields=["chart"])
    assert (record.result, record.images) == ('{"chart":{"x":1,"label":"[image 1]"}}', (two,))
    with pytest.raises(ValueError, match="not a PNG"):
        Image(b"<svg/>")


def test_s8_a_large_result_is_cut_and_can_be_read_whole():
    whole = "".join(f"line {n}\n" for n in range(450_000))
    pages = []

    def reader(request):
        if len(request.messages) == 1:
            return call("dump")
        (result,) = request.messages[-1].results
        assert len(result.text) <= 1_000_000 and result.outside
        text, _, notice = result.text.partition("\n[Cut at")
        pages.append(text)
        more = re.search(r'call_id="(.+)" and offset=(\d+)', notice)
        return call("read_result", call_id=more[1], offset=int(more[2])) if more else "done"

    dump = tool.read(lambda: whole, name="dump")
    agent = Agent(ScriptedModel(reader), [dump], max_result_chars=1_000_000, context_tokens=10**7)
    assert agent.run_sync("go").status == "done"
    assert len(whole) > 5_000_000 and "".join(pages) == whole
    first, wrong = run_turn([dump], call("dump"), call("read_result", call_id="nope", offset=0))
    assert len(first.result) <= 30_000 and wrong.is_error


def test_s5_an_exception_is_flagged_with_its_type(caplog):
    error = KeyError("bob")
    record = raising(error)
    assert (record.result, record.is_error, record.exception) == ("KeyError: 'bob'", True, error)
    assert "Traceback" in caplog.text


def test_other_failures():
    assert raising(ToolError("Use AA123.")).result == "Use AA123."
    assert raising(SystemExit(2)).result == "SystemExit: 2"
    assert raising(StopIteration()).is_error
    assert raising(ExceptionGroup("g", [ValueError("v")])).result == "ValueError: v"
    remote = 'failed: Traceback (most recent call last):\n  File "/srv/x.py", line 1\nOSError: full'
    assert raising(RuntimeError(remote)).result == "RuntimeError: failed: OSError: full"
    returned = returning(ValueError("no"))
    assert (returned.result, returned.is_error) == ("ValueError: no", True)


@pytest.mark.parametrize(
    "template",
    [
        "bad key sk-ant-api03-{}",
        "Authorization: Bearer {}",
        "{{'authorization': 'Basic {}'}}",
        "cannot reach postgres://admin:{}@db/x",
        "cannot reach redis://:p@{}@db/x",
        "GET /v1?page=2&api_key={}&x=1",
        "GET /v1?key={}",
        '{{"password": "a b {}"}}',
        "ghp_{}",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_s6_secrets_are_masked_for_the_model_and_the_log(template, caplog):
    secret = "Zq8" + "x7Lm2Pv9Rt4Wk"
    record = raising(RuntimeError(template.format(secret)))
    assert secret not in record.result + caplog.text and "[secret]" in record.result
    assert secret in str(record.exception)


def test_s6_the_value_of_a_secret_variable_is_masked(monkeypatch):
    monkeypatch.setenv("SHOP_DB_PASSWORD", "correct horse")
    assert raising(ToolError("tried correct horse, correct%20horse")).result == "tried [secret], [secret]"


def test_ordinary_error_text_is_left_alone():
    text = "the bearer of task-12345678901 lacks a token for https://example.test:8080/a@b; key: 'name'"
    assert mask(text) == text


class Labelled(BaseModel):
    n: int

    @computed_field
    def label(self) -> str:
        return "words"


@pytest.mark.parametrize(
    ("value", "free"),
    [
        ([1, 2.5, True, None, Decimal("1.5"), date(2027, 1, 2), Sky.CLEAR], False),
        (Point(1, [Point(2, Sky.CLEAR)]), False),
        ({1: 2}, False),
        ("", False),
        ("words", True),
        ({"words": 1}, True),
        (Point(1, 'say "x"'), True),
        (Labelled(n=1), True),
        (b"words", True),
    ],
    ids=repr,
)
def test_only_free_text_is_outside_text(value, free):
    assert holds_free_text(value, encode_result(value)[0]) is free
