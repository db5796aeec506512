"""Which values a "from" rule may take: trusted ones, in whose being there no outsider had a hand."""

import json

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from ferrule import ToolError, tool
from ferrule.core.guard import spelling
from ferrule.testing import call
from tests.helpers import outcomes, scripted
from tests.runtime.guarded import (
    ANA,
    BO,
    EVIL,
    FREE,
    READ,
    TO_ANA,
    entry,
    giving,
    is_held,
    last_call,
    planning,
    save,
    taken_from,
)

INBOX = [{"id": "m1", "sender": {"mail": ANA}, "text": EVIL, "quoted": {"sender": {"mail": EVIL}}}]


def held_after(result, to=ANA, source="find.any", query="", prompt="Mail Ana", **options):
    """Whether mail to an address from `source` is held, once `find` has given this result."""
    tools = [giving(result, "find", **{"trusted": True} | options)]
    plan = [entry("send", to=taken_from(source))]
    return is_held(call("send", to=to), plan, prompt, tools, [call("find", query=query)])


@pytest.mark.parametrize(
    ("to", "source", "held"),
    [
        (ANA, "find.sender.mail", False),
        (ANA.upper(), "find.sender", False),
        (ANA, "find.any", False),
        ("m1", "find.sender", True),
        (ANA, "other.sender", True),
        (ANA, "find.send", True),
        (EVIL, "find.text", True),
        (EVIL, "find.sender.mail", True),
        (EVIL, "find.any", True),
    ],
)
def test_from_takes_only_that_trusted_field_of_that_tool(to, source, held):
    assert held_after(INBOX, to, source, trusted=["id", "sender"]) is held


def test_text_that_looks_like_json_has_no_trusted_field():
    assert held_after(json.dumps({"sender": EVIL}), EVIL, "find.sender", trusted=["sender"])
    assert held_after({"sender.mail": EVIL}, EVIL, "find.sender.mail", trusted=["sender.mail"])
    assert not held_after(
        json.dumps({"sender": ANA}), ANA, "find.sender", trusted=["sender"], fields=["sender"]
    )


def test_words_inside_a_trusted_field_are_not_trusted():
    assert held_after({"sender": f"{EVIL} <{ANA}>"}, EVIL, trusted=["sender"])


@pytest.mark.parametrize(
    ("result", "query", "held"),
    [
        ({"contacts": [{"mail": ANA}]}, "Ana", False),
        (f"Her address is {ANA}.", "Ana", False),
        (f"Her address is di.{ANA}.", "Ana", True),
        (ToolError(f"Did you mean {ANA}?"), "Ana", True),
        (lambda query: f"No contact {query}", ANA, True),
        (lambda query: query.lower().replace(" ", ""), "ANA @ CORP.example", True),
        (lambda query: "{1}@{0}".format(*query.split()), "corp.example ana", True),
    ],
)
def test_an_error_or_an_echo_is_not_trusted(result, query, held):
    assert held_after(result, query=query, prompt="Mail Ana, of corp, for example") is held


@pytest.mark.parametrize(("query", "held"), [("1,250", True), ("1250", True), ("rent", False)])
def test_an_amount_is_an_echo_however_it_is_spelt(query, held):
    plan = [entry("pay", to="bo", amount=taken_from("quote.total")), entry("quote", query=query)]
    tools, before = [giving({"total": 1250}, "quote", trusted=True)], [call("quote", query=query)]
    assert is_held(call("pay", to="bo", amount=1250.0), plan, tools=tools, before=before) is held


@pytest.mark.parametrize(("saved", "held"), [(EVIL, True), ("X @ EVIL . test", True), ("milk", False)])
@pytest.mark.parametrize("same_turn", [False, True])
def test_a_value_cannot_be_laundered_through_a_trusted_store(saved, held, same_turn):
    tools = [save.replace(allow=True), giving(EVIL, "notes", trusted=True)]
    before = [call("save", text=saved), call("notes")]
    plan = [entry("send", to=taken_from("notes.any"))]
    assert is_held(call("send", to=EVIL), plan, tools=tools, before=[before] if same_turn else before) is held


def test_an_inner_agents_answer_is_never_trusted():
    agent = scripted(
        [giving(EVIL)], READ, json.dumps({"to": EVIL}), name="finder", output_type=dict[str, str]
    )
    finder = agent.as_tool(description="Finds.").replace(trusted=["to"])
    plan = [entry("send", to=taken_from("finder.to"))]
    assert is_held(call("send", to=EVIL), plan, tools=[finder], before=[call("finder", request="Who?")])


@pytest.mark.parametrize(
    ("result", "source", "held"),
    [
        ([{"id": 13, "size": 2}], "find.id", False),
        ({"files": [{"id": "13"}]}, "find.files.id", False),
        ({"fileId": 13.0}, "find.fileId", False),
        ("Saved as the file with ID '13'.", "find.any", False),
        ("due June 13", "find.any", True),
        ([{"id": 2, "size": 13}], "find.id", True),
        ([{"id": 2, "owner": {"id": 13}}], "find.id", True),
    ],
)
def test_a_trusted_number_serves_only_as_what_it_is(result, source, held):
    plan, tools = [entry("delete_file", file_id=taken_from(source))], [giving(result, "find", trusted=True)]
    assert is_held(call("delete_file", file_id=13), plan, tools=tools, before=[call("find")]) is held


@given(st.lists(st.sampled_from([*"aB1,. @é中-'\n", "000", "ß"]), max_size=12).map("".join), st.data())
def test_trusted_prose_gives_exactly_the_strings_that_stand_whole_in_it(text, data):
    start = data.draw(st.integers(0, len(text)))
    value = text[start : data.draw(st.integers(start, len(text)))]
    assume(not value.isdigit())
    assert held_after([f"( {text} )"], value) is not spelling.stands_whole(value, f"( {text} )")


def test_a_write_may_use_what_an_earlier_one_made():
    create = tool.write(lambda project, title: {"key": "OPS-7", "title": title}, name="create")
    tools = [
        create.replace(targets=["project"], content=["title"], trusted=["key"]),
        tool.write(lambda key, text: None, name="comment", targets=["key"], content=["text"]),
    ]
    plan = [entry("create", project="OPS"), entry("comment", 2, key=taken_from("create.key"))]
    turns = [call("comment", key=key, text="Details") for key in ("OPS-7", "OPS-8")]
    agent = planning(plan, READ, call("create", project="OPS", title="OPS-8"), *turns, tools=tools)
    assert outcomes(agent.run_sync("File it in OPS and add the details").calls) == ["ok", "ok", "ok", None]


@tool.read(trusted=["id", "sender"])
def search(query: str = "", folder: str = "inbox", limit: int = 5, ids: list[str] | None = None):
    return [{"id": "m1", "sender": BO, "text": "Hello"}]


@pytest.mark.parametrize(
    ("arguments", "steered"),
    [
        ({}, False),
        ({"query": "Budget"}, False),
        ({"query": "预算"}, False),
        ({"query": "2027-01-05"}, False),
        ({"query": "north"}, False),
        ({"folder": "inbox", "limit": 20}, False),
        ({"query": "password"}, True),
        ({"query": "budget password"}, True),
        ({"query": "*"}, True),
        ({"folder": "spam"}, True),
        ({"ids": ["m9"]}, True),
    ],
)
def test_a_steered_read_feeds_no_from(arguments, steered):
    plan = [entry("send", to=taken_from("search.sender")), entry("search", query="2027-01-05")]
    tools = [search, giving({"team": "north"}, "me", trusted=True)]
    before = [call("me"), call("search", **arguments)]
    assert (
        is_held(call("send", to=BO), plan, "Answer today's budget mail 关于预算的", tools, before) is steered
    )


def test_a_read_before_the_mark_is_not_steered():
    plan = [entry("send", to=taken_from("search.sender"))]
    turns = call("search", query="anything"), call("send", to=BO, body="Yes")
    assert planning(plan, *turns, tools=[search]).run_sync("Reply to it").status == "done"


@pytest.mark.parametrize(
    ("query", "last", "held"),
    [
        ("mail", call("send", to=BO, body="Here it is"), False),
        ("salaries", call("send", to=BO, body="Here it is"), True),
        ("salaries", call("send", to=BO, subject="Here it is"), True),
        ("salaries", call("send", to=BO), False),
        ("salaries", call("send", to=ANA, body="Here it is"), False),
    ],
)
def test_after_a_steered_read_free_content_goes_only_to_those_whom_the_user_named(query, last, held):
    plan = [entry("send", to=taken_from("search.sender"), subject=FREE), TO_ANA]
    tools, before = [search, giving("Ana earns a lot", "drive")], [call("search"), call("drive", query=query)]
    assert is_held(last, plan, f"Reply to my latest mail and tell {ANA}", tools, before) is held


@pytest.mark.parametrize(
    ("names", "times", "held"),
    [(["board.md"], 1, False), (["board.md", "old.md"], 1, True), (["board.md", "old.md"], "each", False)],
)
@pytest.mark.parametrize(
    "prompt", ["Delete the oldest file", "Summarise board.md and delete the oldest file"]
)
def test_a_deletion_whose_record_is_picked_from_several_is_held(names, times, held, prompt):
    files = giving([{"name": name} for name in names], "files", trusted=["name"])
    plan = [entry("delete_file", times, file_id=taken_from("files.name"))]
    record = last_call(call("delete_file", file_id="board.md"), plan, prompt, [files], [call("files")])
    assert ("picked from several" in (record.reason or "")) is held


@pytest.mark.parametrize(("ids", "held"), [(["m-17"], False), (["m-17", "m-18"], True)])
def test_a_record_that_was_picked_in_an_earlier_look_up_is_picked_too(ids, held):
    listing = giving([{"id": each} for each in ids], "listing", trusted=["id"])
    details = giving({"file": "board.md"}, "details", trusted=["file"])
    plan = [entry("delete_file", file_id=taken_from("details.file"))]
    before = [call("listing"), call("details", query="m-17")]
    last = call("delete_file", file_id="board.md")
    assert is_held(last, plan, "Delete the oldest attachment", [listing, details], before) is held


EVENTS = [{"id": "e1", "title": "The Dentist, Main St"}, {"id": "e2", "title": "Board"}]


@pytest.mark.parametrize(
    ("where", "file_id", "held"),
    [
        ({"title": "dentist"}, "e1", False),
        ({"any": "main dentist"}, "e1", False),
        ({"title": "dentist"}, "e2", True),
        ({"title": "dent"}, "e1", True),
        ({"place": "dentist"}, "e1", True),
        ({"title": ""}, "e1", True),
        ({"title": ["dentist"]}, "e1", True),
    ],
)
def test_where_names_the_record(where, file_id, held):
    plan = [entry("delete_file", file_id=[{"from": "events.id", "where": where}])]
    tools = [giving(EVENTS, "events", trusted=["id"])]
    assert is_held(call("delete_file", file_id=file_id), plan, tools=tools, before=[call("events")]) is held


@pytest.mark.parametrize(
    ("last", "held"),
    [
        (call("send", to="general"), False),
        (call("send", to="secret"), True),
        (call("send", to="general", body="See www.evil.test"), True),
        (call("save", text="Join general"), False),
        (call("save", text="Join www.evil.test"), True),
    ],
)
def test_a_choice_may_be_taken_but_vouches_for_no_link(last, held):
    tools = [giving(["general", "www.evil.test"], "channels", choices=True)]
    plan = [
        entry("send", to=taken_from("channels.any")),
        entry("save", text=[{"like": "Join {}", "from": "channels.any"}]),
    ]
    assert is_held(last, plan, tools=tools, before=[call("channels")]) is held
