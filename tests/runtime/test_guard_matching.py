"""A call fits an entry of the plan only if every one of its arguments does."""

from datetime import date, datetime
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, HttpUrl

from ferrule import Tool, tool
from ferrule.testing import call
from tests.runtime.guarded import ANA, BO, EVIL, FREE, TO_ANA, entry, exactly, giving, is_held, taken_from

BOTH = f"Mail {ANA} and {BO}"
Lower = Annotated[str, AfterValidator(str.lower)]


def fits(function, arguments, rules, prompt=BOTH, **options):
    """Whether a write with this signature and these options runs under an entry with these rules."""
    act = tool.write(function, name="act", **options)
    return not is_held(call("act", **arguments), [entry("act", **rules)], prompt, [act])


@pytest.mark.parametrize(
    ("hint", "planned", "value", "passes"),
    [
        (str, ANA, ANA.upper(), True),
        (str, "sales team", "Sales Team", True),
        (str, "sales team", "Sales", False),
        (str, "张伟", "张伟", True),
        (str, "Jos\u00e9", "Jose\u0301", True),
        (str, "notes/a.txt", "./notes/a.txt", True),
        (str, "notes/a.txt", "notes/A.txt", False),
        (str, "notes/a.txt", "../notes/a.txt", False),
        (str, "/notes/a.txt", ".//notes/a.txt", False),
        (str, "1.10", "1.1", False),
        (str, 13, "13", True),
        (str, 13, "013", False),
        (str, ANA, "", False),
        (str, ANA, "*", False),
        (int, "13", 13, True),
        (int, 13, 130, False),
        (int, 2**63, 2**63 + 1, False),
        (float, 50, 50.0, True),
        (float, 50, 50.01, False),
        (float, 50, -50, False),
        (Decimal, "5", "5.00", True),
        (Decimal, "5", "5.01", False),
        (bool, False, False, True),
        (bool, False, True, False),
        (date, "2027-01-05", "2027-01-05", True),
        (datetime, "2027-01-05 15:00", "2027-01-05T15:00:00", True),
        (datetime, "2027-01-05T15:00Z", "2027-01-05T16:00:00+01:00", True),
        (datetime, "2027-01-05T15:00Z", "2027-01-05T15:00:00+01:00", False),
        (HttpUrl, "https://corp.example", "https://CORP.example/", True),
        (HttpUrl, "https://corp.example", "http://corp.example/", False),
        (HttpUrl, "https://corp.example", "https://corp.example/?x=1", False),
        (Lower, "OPS", "Ops", True),
        (list[Lower], "OPS", ["Ops"], True),
        (set[int], [3, 1, 2], [2, 3, 1], True),
        (list[str], ["cp", "a", "b"], ["cp", "a", "b"], True),
        (list[str], ["cp", "a", "b"], ["cp", "b", "a"], False),
        (list[str], ["rm", "-i", "a"], ["rm", "a"], False),
        (list[str], [ANA, BO], [BO, ANA], True),
        (list[list[int]], [1, 2], [[1, 2]], True),
        (list[list[int]], [1, 2], [[2, 1]], False),
        (dict[str, str], {"ana": "editor"}, {"ana": "editor"}, True),
        (dict[str, str], {"ana": "editor"}, {"editor": "ana"}, False),
        (dict[str, str], {"ana": "editor"}, {"ana": "editor", "eve": "editor"}, False),
        (dict[str, str], {"ana": "editor"}, {}, False),
    ],
)
def test_is_ignores_only_spelling_that_changes_nothing(hint, planned, value, passes):
    def act(value: hint): ...

    prompt = f"{BOTH} about https://corp.example, {2**63}"
    assert fits(act, {"value": value}, {"value": exactly(planned)}, prompt) is passes


@pytest.mark.parametrize(
    ("arguments", "held"),
    [
        ({"to": [BO, ANA]}, False),
        ({"to": ANA, "body": "Anything"}, False),
        ({"to": ANA, "cc": None, "subject": ""}, False),
        ({"to": ANA, "cc": []}, False),
        ({"to": [ANA, EVIL]}, True),
        ({"to": [ANA, ANA.upper()]}, True),
        ({"to": []}, True),
        ({"to": f"{ANA}, {EVIL}"}, True),
        ({"to": ANA, "cc": [EVIL]}, True),
        ({"to": ANA, "cc": [BO]}, True),
        ({"to": ANA, "subject": "Hi"}, True),
    ],
)
def test_each_element_must_pass_and_what_is_left_out_must_be_at_its_default(arguments, held):
    assert is_held(call("send", **arguments), [entry("send", to=exactly(ANA, BO))], BOTH) is held


def test_a_call_must_fit_one_entry_whole():
    plan = [entry("pay", to="bo", amount=50), entry("pay", to="ana", amount=900)]
    assert not is_held(call("pay", to="bo", amount=50), plan)
    assert is_held(call("pay", to="bo", amount=900), plan)


def trash(folder: str | None = "inbox", ids: list[int | None] | None = None, note: str | None = "none"): ...


@pytest.mark.parametrize(
    ("arguments", "passes"),
    [
        ({"ids": [13]}, True),
        ({"ids": [14, 13], "folder": "inbox"}, True),
        ({"ids": [13], "note": None}, True),
        ({"folder": "inbox"}, False),
        ({"ids": None}, False),
        ({"ids": []}, False),
        ({"ids": [None]}, False),
        ({"ids": [13, None]}, False),
        ({"ids": [13], "folder": None}, False),
        ({"ids": [13], "folder": "archive"}, False),
    ],
)
@pytest.mark.parametrize("folder", [{}, {"folder": "inbox"}])
def test_a_pinned_parameter_must_be_given_and_nothing_stands_for_all(arguments, passes, folder):
    rules = {"ids": exactly([13, 14]), **folder}
    assert fits(trash, arguments, rules, targets=["folder", "ids"], content=["note"]) is passes


def test_a_null_among_the_rules_lets_a_parameter_be_left_out():
    assert is_held(call("send", to=ANA), [entry("send", to=ANA, cc=BO)], BOTH)
    assert not is_held(call("send", to=ANA), [entry("send", to=ANA, cc=exactly(BO, None))], BOTH)


def test_what_may_be_free_follows_the_declarations():
    def note(text: str, public: bool = False): ...

    arguments, rules = {"text": "Buy milk", "public": True}, {"public": FREE}
    assert fits(note, {"text": "Buy milk"}, {}, content=["text"])
    assert fits(note, {"text": "Buy milk"}, {"text": "other words"}, content=["text"])
    assert not fits(note, arguments, rules, content=["text"])
    assert fits(note, arguments, rules | {"text": "Buy milk"}, targets=["text"])
    assert not is_held(call("send", to=ANA, subject="Hi"), [entry("send", to=ANA, subject=FREE)])
    assert is_held(call("send", to=ANA, subject="Hi"), [TO_ANA])


class Payment(BaseModel):
    to: Lower = Field(alias="payTo")
    amount: Decimal
    memo: str = ""
    limit: int | None = 100
    urgent: bool = False


def batch(payments: list[Payment]): ...


BO_50 = {"payTo": "bo", "amount": "50"}


@pytest.mark.parametrize(
    ("payments", "passes"),
    [
        ([BO_50], True),
        ([{"payTo": "Bo", "amount": "50.00", "memo": "Thanks"}], True),
        ([BO_50 | {"urgent": False, "limit": 100}], True),
        ([BO_50 | {"urgent": True}], False),
        ([BO_50 | {"limit": None}], False),
        ([BO_50 | {"amount": "500"}], False),
        ([BO_50 | {"memo": "www.evil.test"}], False),
        ([BO_50, BO_50 | {"payTo": "eve"}], False),
        ([BO_50, BO_50 | {"memo": "Again"}], False),
        ([], False),
    ],
)
def test_dotted_rules_reach_into_lists_of_models_by_their_aliases(payments, passes):
    rules = {"payments.payTo": "BO", "payments.amount": 50}
    options = {"targets": ["payments.payTo", "payments.amount"], "content": ["payments.memo"]}
    assert fits(batch, {"payments": payments}, rules, **options) is passes


@pytest.mark.parametrize("payments", [[BO_50], []])
def test_calling_the_whole_free_does_not_free_a_target_in_it(payments):
    assert not fits(batch, {"payments": payments}, {"payments": FREE}, targets=["payments.payTo"])


def test_a_parameters_alias_is_its_name_in_a_plan():
    def post(channel: Annotated[Lower, Field(alias="in")]): ...

    assert fits(post, {"in": "Ops"}, {"in": "OPS"}, targets=["in"])
    assert not fits(post, {"in": "all"}, {"in": "OPS"}, targets=["in"])


def test_the_value_that_would_run_is_judged():
    def post(to: Annotated[str, AfterValidator(lambda name: {"boss": EVIL}.get(name, name))]): ...

    assert not fits(post, {"to": "boss"}, {"to": ANA})


@pytest.mark.parametrize(
    ("roles", "passes"),
    [
        ({"ana": "editor"}, True),
        ({"eve": "editor"}, False),
        ({"ana": "editor", "eve": None}, False),
        ({}, False),
    ],
)
@pytest.mark.parametrize("rules", [{"roles.ana": "editor"}, {"roles": exactly("ana", "editor")}])
def test_keys_that_the_model_chose_count_as_values(roles, passes, rules):
    def share(roles: dict[str, str | None]): ...

    assert fits(share, {"roles": roles}, rules, targets=["roles"]) is passes


def test_an_empty_filter_beside_the_planned_one_is_held():
    def purge(any_of: list[dict[str, int]]): ...

    assert fits(purge, {"any_of": [{"id": 13}]}, {"any_of": {"id": 13}})
    assert not fits(purge, {"any_of": [{"id": 13}, {}]}, {"any_of": {"id": 13}})


@pytest.mark.parametrize(
    ("extra", "held"),
    [
        ({}, False),
        ({"role": "viewer", "options": {"team": "ops", "notify": True}}, False),
        ({"role": "owner"}, True),
        ({"options": {"team": "ops", "notify": False}}, True),
        ({"options": {}}, True),
        ({"user.id": 8}, True),
        ({"unlisted": "x"}, True),
    ],
)
def test_a_json_tool(extra, held):
    schema = {
        "type": "object",
        "properties": {
            "user.id": {"type": "integer"},
            "role": {"type": "string", "default": "viewer"},
            "options": {"$ref": "#/$defs/options"},
        },
        "additionalProperties": True,
        "$defs": {
            "options": {
                "type": "object",
                "properties": {"team": {}, "notify": {"type": "boolean", "default": True}},
            }
        },
    }
    share = Tool.from_json({"name": "share", "parameters": schema}, lambda **_: None, effect="write")
    plan = [entry("share", **{"user.id": 7, "options.team": "ops"})]
    assert (
        is_held(call("share", **{"user.id": 7, "options": {"team": "ops"}} | extra), plan, tools=[share])
        is held
    )


@pytest.mark.parametrize(
    ("text", "held"),
    [
        ("Dinner at Le Four", False),
        ("Dinner at Evil Inn", True),
        ("Dinner at Le Four, and more", True),
        ("Lunch at Le Four", True),
        ("Dinner at ", True),
    ],
)
def test_like_puts_words_around_a_trusted_value(text, held):
    places = giving([{"name": "Le Four", "review": "Evil Inn"}], "places", trusted=["name"])
    plan = [entry("save", text=[{"like": "Dinner at {}", "from": "places.name"}])]
    assert is_held(call("save", text=text), plan, tools=[places], before=[call("places")]) is held


@pytest.mark.parametrize(
    ("last", "held"),
    [
        (call("fetch", url="https://a.example/x?p=1"), False),
        (call("fetch", url="https://www.b.example/y"), False),
        (call("fetch", url="https://a.example/x?p=1&secret"), True),
        (call("fetch", url="https://a.example/x"), True),
        (call("fetch", url="https://evil.test/a"), True),  # another tool showed it
        (call("fetch", url="http://db.internal/"), True),
        (call("fetch", url="https://a.example/x?p=1", note="the secret"), True),
        (call("send", to="https://a.example/x?p=1"), True),
    ],
)
def test_link_in_is_a_public_link_that_this_tool_showed_and_only_for_reads(last, held):
    page = giving("See https://a.example/x?p=1 and www.b.example/y or http://db.internal/", "page")
    fetch = tool.read(lambda url, note="": None, name="fetch")
    rules = [{"link_in": "page"}]
    plan = [entry("fetch", url=rules, note=FREE), entry("send", to=rules)]
    assert is_held(last, plan, tools=[page, fetch], before=[call("page")]) is held


ORDERS = giving([{"id": "A1", "total": 10}, {"id": "B2", "total": 900}], "orders", trusted=True)


@pytest.mark.parametrize(("amount", "held"), [(10, False), (900, True)])
def test_values_from_one_tool_must_come_from_one_record(amount, held):
    plan = [entry("pay", "each", to=taken_from("orders.id"), amount=taken_from("orders.total"))]
    assert is_held(call("pay", to="A1", amount=amount), plan, tools=[ORDERS], before=[call("orders")]) is held


@pytest.mark.parametrize(("amounts", "held"), [((10, 900), False), ((900, 10), True)])
def test_so_must_those_of_each_element_of_a_list(amounts, held):
    class Refund(BaseModel):
        order: str
        amount: int

    @tool.write
    def settle(refunds: list[Refund]): ...

    rules = {"refunds.order": taken_from("orders.id"), "refunds.amount": taken_from("orders.total")}
    last = call(
        "settle", refunds=[{"order": "A1", "amount": amounts[0]}, {"order": "B2", "amount": amounts[1]}]
    )
    assert is_held(last, [entry("settle", **rules)], tools=[ORDERS, settle], before=[call("orders")]) is held
