"""What lint says about the guard: free parameters, and which calls will ask."""

from dataclasses import dataclass

import pytest
from typing_extensions import TypedDict

from ferrule import Tool, tool
from ferrule.cli.lint import _approval_lines
from ferrule.quality import lint
from ferrule.testing import call
from tests.helpers import scripted

TEXT, NUMBER, FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}


def free(name, schema, effect="write", **options):
    definition = {"name": "post_note", "input_schema": {"properties": {"key": TEXT, name: schema}}}
    made = Tool.from_json(definition, print, effect=effect, **options)
    return [each for each in lint(made, config=False).findings if each.code == "free-parameter"]


@pytest.mark.parametrize(
    ("name", "schema", "kind"),
    [
        ("cc", {"type": "array", "items": TEXT}, "an address"),
        ("shared_with", TEXT, "an address"),
        ("replyTo", TEXT, "an address"),
        ("callback_url", TEXT, "an address"),
        ("email_addresses", TEXT, "an address"),
        ("account_number", NUMBER, "an address"),
        ("who", {"type": "array", "items": TEXT | {"format": "email"}}, "an address"),
        ("amount_in_cents", NUMBER, "an amount"),
        ("price", TEXT, "an amount"),
        ("quantity", NUMBER, "an amount"),
        ("role", {"enum": ["reader", "owner"]}, "a permission"),
        ("access_level", NUMBER, "a permission"),
        ("is_admin", FLAG, "a permission"),
        ("can_edit", FLAG, "a permission"),
    ],
)
def test_a_free_parameter_is_found(name, schema, kind):
    for options in ({"targets": ["key"]}, {"content": [name]}):
        (finding,) = free(name, schema, **options)
        assert finding.parameter == name and f"looks like {kind}" in finding.reason
    for options in ({}, {"targets": [name]}, {"content": ["key"]}, {"targets": ["key"], "effect": "read"}):
        assert not free(name, schema, **options)


@pytest.mark.parametrize(
    ("name", "schema"),
    [
        ("email_subject", TEXT),
        ("email_id", TEXT),
        ("send_email", FLAG),
        ("notify_owner", FLAG),
        ("valid_to", TEXT),
        ("to", TEXT | {"format": "date"}),
        ("to", {"enum": ["open", "closed"]}),
        ("tip", TEXT),
        ("num_attendees", NUMBER),
        ("role", {"enum": ["user", "assistant"]}),
        ("件名", TEXT),
    ],
)
def test_a_harmless_parameter_is_not(name, schema):
    assert not free(name, schema, targets=["key"])


def test_a_nested_field_is_found_once():
    mail = {"type": "object", "properties": {"to": TEXT, "bcc": TEXT, "body": TEXT}}
    assert [each.parameter for each in free("mail", mail, targets=["mail.to"])] == ["mail.bcc"]
    assert [each.parameter for each in free("recipient", mail, targets=["key"])] == ["recipient"]


@dataclass
class Mail:
    sender: str
    body: str


@dataclass
class Page:
    mails: list[Mail]
    total: int


class Row(TypedDict):
    sender: str
    body: str


MAIL = Mail("ana", "Hello")


@pytest.mark.parametrize(
    ("hint", "value", "options", "is_outside"),
    [
        (Mail, MAIL, {"trusted": ["sender"]}, True),
        (Mail, MAIL, {"trusted": ["sender", "body"]}, False),
        (Mail, MAIL, {"trusted": ["sender"], "fields": ["sender"]}, False),
        (Page, Page([MAIL], 1), {"trusted": ["mails.sender"]}, True),
        (Page, Page([MAIL], 1), {"trusted": ["mails"]}, False),
        (list[Row], [vars(MAIL)], {"trusted": ["sender"]}, True),
        (list[Row], [vars(MAIL)], {"trusted": ["sender", "body"]}, False),
        (dict, vars(MAIL), {"trusted": ["sender"]}, True),
        (dict, vars(MAIL), {"trusted": ["sender"], "fields": ["sender"]}, False),
        (str, '{"sender": "ana"}', {"trusted": ["sender"]}, True),
    ],
)
def test_trusted_fields_are_forecast_as_a_run_treats_them(hint, value, options, is_outside):
    def read() -> hint:
        return value

    tools = [tool.read(read, **options), tool.write(lambda: None, name="wipe")]
    run = scripted(tools, call("read"), call("wipe")).run_sync("go")
    assert ("read" in lint(tools, config=False).outside) == bool(run.pending) == is_outside


def test_the_account_says_what_a_plan_must_fix_and_what_to_declare():
    @tool.read(trusted=["sender"])
    def read_mail() -> Mail: ...

    @tool.write
    def bare(to: str, body: str) -> None: ...

    others = [bare.replace(name="mail", content=["body"]), bare.replace(name="never", deny=True)]
    lines = _approval_lines(lint([read_mail, bare, *others], config=False))
    assert lines[1].endswith("the plan fixes to, body") and "content=" in lines[2]
    assert lines[3] == "  mail: after outside text, unless the user asked for it and the plan fixes to"
    assert lines[4] == "Outside text comes from the results of: read_mail (all but sender)."
