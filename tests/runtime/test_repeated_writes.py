"""A write whose outcome is unknown stays held, however the model spells it the next time."""

import uuid
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Annotated

import pytest
from mcp import Client
from pydantic import AfterValidator, BaseModel, Field

from ferrule import Agent, Tool, tool
from ferrule.mcp.server import make_server
from ferrule.testing import ScriptedModel, call
from tests.helpers import scripted


class Line(BaseModel):
    sku: str
    count: int = 1
    line_id: uuid.UUID = Field(default_factory=uuid.uuid4)


class Card(BaseModel):
    last_digits: str = Field(alias="lastDigits")
    network: str = Field("visa", validation_alias="brand")


@dataclass
class Address:
    city: str
    country: str = "NO"


class Server:
    """Takes every charge, but loses its answer to the first."""

    def __init__(self):
        self.charges = []

    def take(self, **values):
        self.charges.append(values)
        if len(self.charges) == 1:
            raise TimeoutError

    def python_tool(self):
        def charge(
            cents: int,
            currency: Annotated[str, AfterValidator(str.lower)] = "usd",
            tip: Decimal = Decimal(0),
            tags: frozenset[str] = frozenset(),
            rates: frozenset[Decimal] = frozenset(),
            lines: tuple[Line, ...] = (),
            card: Card | None = None,
            address: Address | None = None,
            at: datetime | None = None,
            sort_key: str = "date",
            sender: str = Field("shop", alias="from"),
            nonce: uuid.UUID = Field(default_factory=uuid.uuid4),  # noqa: B008
        ) -> None:
            self.take(cents=cents)

        return tool.write(charge, trusted=True)

    def json_tool(self):
        line = {"type": "object", "properties": {"sku": {}, "count": {"default": 1}}}
        properties = {
            "cents": {"type": "number"},
            "currency": {"type": "string", "default": "usd"},
            "capture": {"type": "boolean", "description": "True unless you say otherwise."},
            "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
        }
        schema = {"type": "object", "properties": properties, "$defs": {"line": line}}
        return Tool.from_json(
            {"name": "charge", "parameters": schema}, self.take, effect="write", trusted=True
        )


SAME = [
    ("python_tool", {}, {"currency": "usd"}),
    ("python_tool", {"currency": "USD"}, {}),
    ("python_tool", {}, {"cents": "500"}),
    ("python_tool", {}, {"from": "shop"}),
    ("python_tool", {}, {"sort_key": "date"}),
    ("python_tool", {}, {"card": None, "lines": []}),
    ("python_tool", {"tip": "1.50"}, {"tip": 1.5}),
    ("python_tool", {"tags": ["a", "b"]}, {"tags": ["b", "a"]}),
    ("python_tool", {"rates": ["1.0", "9"]}, {"rates": ["9.0", "1"]}),
    ("python_tool", {"at": "2030-01-01T12:00:00Z"}, {"at": "2030-01-01T13:00:00+01:00"}),
    ("python_tool", {"lines": [{"sku": "a"}]}, {"lines": [{"sku": "a", "count": 1}]}),
    ("python_tool", {"lines": [{"sku": "a"}, {"sku": "b"}]}, {"lines": [{"sku": "b"}, {"sku": "a"}]}),
    ("python_tool", {"card": {"lastDigits": "42"}}, {"card": {"lastDigits": "42", "brand": "visa"}}),
    ("python_tool", {"address": {"city": "Oslo"}}, {"address": {"country": "NO", "city": "Oslo"}}),
    ("json_tool", {}, {"currency": "usd"}),
    ("json_tool", {}, {"cents": 500.0, "capture": True}),
    ("json_tool", {"lines": [{"sku": "a"}]}, {"lines": [{"sku": "a", "count": 1}]}),
]
DIFFERENT = [
    ("python_tool", {}, {"cents": 501}),
    ("python_tool", {}, {"currency": "eur"}),
    ("python_tool", {}, {"from": "bank"}),
    ("python_tool", {"tags": ["a"]}, {"tags": ["a", "b"]}),
    ("python_tool", {"lines": [{"sku": "a"}]}, {"lines": [{"sku": "a", "count": 2}]}),
    ("json_tool", {}, {"currency": "eur"}),
    ("json_tool", {"lines": [{"sku": "a"}]}, {"lines": [{"sku": "a", "count": 2}]}),
]
CASES = [(*case, True) for case in SAME] + [(*case, False) for case in DIFFERENT]


def charge(arguments):
    return call("charge", **{"cents": 500} | arguments)


def approve_one(run):
    (held,) = run.pending
    return run.conversation.resume_sync(approve=[held.id])


@pytest.mark.parametrize(("kind", "first", "again", "is_same"), CASES)
def test_a_yes_to_another_call_does_not_free_the_same_one(tmp_path, kind, first, again, is_same):
    server = Server()

    def reopened(*turns):
        return scripted([getattr(server, kind)()], *turns, journal=tmp_path / "runs.db").conversation("c")

    approve_one(reopened(charge(first), charge({"cents": 7})).run_sync("go"))
    run = reopened(charge(again)).run_sync("Try again")
    assert [held.holds for held in run.pending] == ([("unknown",)] if is_same else [])
    assert len(server.charges) == (2 if is_same else 3)


@pytest.mark.parametrize(("kind", "first", "again", "is_same"), CASES)
async def test_an_mcp_server_refuses_the_same_call(kind, first, again, is_same):
    server = Server()
    async with Client(make_server([getattr(server, kind)()])) as mcp:
        for arguments in (first, again):
            await mcp.call_tool("charge", {"cents": 500} | arguments)
    assert len(server.charges) == (1 if is_same else 2)


def test_a_yes_of_its_own_frees_it():
    server = Server()
    turns = [charge({}), charge({"currency": "usd"}), charge({})]
    assert approve_one(scripted([server.python_tool()], *turns).run_sync("go")).status == "done"
    assert len(server.charges) == 3


def test_an_edited_call_counts_as_what_ran():
    server = Server()
    rule = server.python_tool().replace(approval=lambda values: values["cents"] > 900)
    run = scripted([rule], charge({"cents": 999}), charge({"cents": 7}), charge({"tip": 0})).run_sync("go")
    run = approve_one(run.conversation.resume_sync(edit={run.pending[0].id: {"cents": 500}}))
    assert run.pending[0].holds == ("unknown",) and len(server.charges) == 2


def test_what_the_hook_adds_does_not_make_it_another_call():
    async def hook(call, proceed):
        stamp = {"nonce": str(uuid.uuid4())} if call.arguments["cents"] == 500 else {}
        return await proceed(call.arguments | stamp)

    server = Server()
    turns = [charge({}), charge({"cents": 7}), charge({"currency": "usd"})]
    run = approve_one(scripted([server.python_tool()], *turns, hook=hook).run_sync("go"))
    assert run.pending[0].holds == ("unknown",) and len(server.charges) == 2


@pytest.mark.parametrize("inner_name", ["charge", "bill"])
def test_an_inner_agent_cannot_repeat_its_callers_write(inner_name):
    server = Server()
    inner = Agent(
        ScriptedModel([call(inner_name, cents=500, currency="usd"), "ok"]),
        [server.python_tool().replace(name=inner_name)],
        name="clerk",
    )
    tools = [server.python_tool(), inner.as_tool(description="Bills.")]
    run = approve_one(
        scripted(tools, charge({}), charge({"cents": 7}), call("clerk", request="Bill")).run_sync("go")
    )
    assert run.pending[0].name == inner_name and len(server.charges) == 2
