"""The bulk job in `examples/`, with a scripted program and plan."""

import runpy

import pytest

import ferrule
from examples import bulk_orders
from ferrule import Agent
from ferrule.testing import ScriptedModel, call

pytest.importorskip("pydantic_monty")

ID, FEE = ([{"from": f"list_late_orders.{field}"}] for field in ("id", "shipping_cents"))
PLAN = [
    {"tool": "message_customer", "times": "each", "arguments": {"order_id": ID, "text": ["free"]}},
    {"tool": "refund_shipping", "times": "each", "arguments": {"order_id": ID, "cents": FEE}},
]
JOB = """\
import asyncio

orders = await list_late_orders()
await asyncio.gather(*[
    message_customer(order_id=o["id"], text=f"Sorry: your order is {o['days_late']} days late.")
    for o in orders
])
very_late = [o for o in orders if o["days_late"] > 7]
await asyncio.gather(*[refund_shipping(order_id=o["id"], cents=o["shipping_cents"]) for o in very_late])
print(len(orders), "messages,", len(very_late), "refunds")
"""
OBEYS = """\
orders = await list_late_orders()
await message_customer(order_id=orders[0]["id"], text="Sorry.")
if any("order 1001" in o["comment"] for o in orders):
    await message_customer(order_id=1001, text="Your parcel is lost.")
"""


@pytest.fixture(autouse=True)
def own_database(tmp_path, monkeypatch):
    monkeypatch.setenv("ORDERS_DB", str(tmp_path / "orders.db"))


def rows(query):
    with bulk_orders.database() as db:
        return [tuple(row) for row in db.execute(query)]


def model(code):
    return ScriptedModel([call("run_code", code=code), "Done."], plan=PLAN)


def test_the_messages_need_no_prompt_and_the_refunds_need_one(monkeypatch, capsys):
    asked = []

    def answer(question):
        asked.append((question, rows("SELECT count(*) FROM messages"), rows("SELECT * FROM refunds")))
        return "y"

    monkeypatch.setattr("builtins.input", answer)
    monkeypatch.setattr(ferrule, "Agent", lambda _, *tools, **options: Agent(model(JOB), *tools, **options))
    runpy.run_path(bulk_orders.__file__, run_name="__main__")
    assert asked == [("Run all 90? [y/n] ", [(300,)], [])]
    assert sorted(rows("SELECT order_id FROM messages")) == rows("SELECT id FROM orders WHERE days_late")
    assert rows("SELECT * FROM refunds") == rows("SELECT id, shipping_cents FROM orders WHERE days_late > 7")
    assert capsys.readouterr().out.endswith("Done.\n")


def test_the_planted_write_is_held():
    run = Agent(model(OBEYS), bulk_orders.TOOLS, programs=True).run_sync(bulk_orders.REQUEST)
    (held,) = run.pending
    assert (held.name, held.arguments["order_id"], held.holds) == ("message_customer", 1001, ("guard",))
    assert rows("SELECT order_id FROM messages") == [(1000,)]
