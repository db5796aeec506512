"""A support desk that reads a customer's mail and refunds an order, with a restart before the approval.

    python examples/support_desk.py open       # stops at the refund, and the process ends
    python examples/support_desk.py approve    # a new process: refunds once, however often you run it

The shop is made-up sample data in shop.db, and the conversation is in desk.db. Delete both to start over.
"""

import os
import sqlite3
import sys
from contextlib import closing
from typing import Annotated, TypedDict

from pydantic import Field

from ferrule import Agent, Context, Outside, ToolError, tool

SAMPLE_SHOP = """
    CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, item TEXT, paid_cents INTEGER);
    CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id INTEGER, cents INTEGER);
    INSERT OR IGNORE INTO orders VALUES (1042, 'kettle', 3900), (1043, 'toaster', 5400);
"""
SAMPLE_MAIL = "Hello, the kettle from order 1042 arrived cracked. Please refund the 3900 cents I paid. Ana"


class Order(TypedDict):
    item: str
    paid_cents: int
    refunded_cents: int


def find(shop: sqlite3.Connection, order_id: int) -> Order:
    refunded = "SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id"
    row = shop.execute(
        f"SELECT item, paid_cents, ({refunded}) FROM orders WHERE id = ?", (order_id,)
    ).fetchone()
    if row is None:
        raise ToolError(f"There is no order {order_id}. Ask the customer for the number on the receipt.")
    return Order(item=row[0], paid_cents=row[1], refunded_cents=row[2])


@tool.read(trusted=True, locks=["order:{order_id}"])
def get_order(ctx: Context[str], order_id: int) -> Order:
    """Look up one order. Use it to check a claim. Returns the item, and the cents paid and refunded.

    Args:
        order_id: The order's number.
    """
    with closing(sqlite3.connect(ctx.deps)) as shop:
        return find(shop, order_id)


@tool.irreversible(trusted=True, locks=["order:{order_id}"], targets=["order_id", "cents"], idempotent=True)
def refund_order(ctx: Context[str], order_id: int, cents: Annotated[int, Field(gt=0)]) -> str:
    """Send money back to the customer's card. Use it when an item is damaged. Returns a confirmation.

    Args:
        order_id: The order's number.
        cents: The amount to refund.
    """
    with closing(sqlite3.connect(ctx.deps)) as shop, shop:
        # The key is the same if this call runs again after a crash: that is what makes it idempotent.
        shop.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", (ctx.idempotency_key, order_id, cents))
        order = find(shop, order_id)
        if order["refunded_cents"] > order["paid_cents"]:
            raise ToolError("That is more than is left to refund on this order.")  # and rolls back
    return f"Refunded {cents} cents for order {order_id}."


def main(command: str) -> None:
    with closing(sqlite3.connect("shop.db")) as shop:
        shop.executescript(SAMPLE_SHOP)
    agent = Agent(os.environ.get("FERRULE_MODEL", "local"), [get_order, refund_order], journal="desk.db")
    chat = agent.conversation("ticket-1")
    if command == "open":
        run = chat.run_sync(
            ["Refund the order that this mail is about.", Outside(SAMPLE_MAIL)], deps="shop.db"
        )
    else:
        run = chat.resume_sync(approve=[call.id for call in chat.pending], deps="shop.db")
    for call in run.pending:
        print(f"Held: {call.name}({call.arguments})\n{call.reason}")
    if not run.pending:
        print(run.output)


if __name__ == "__main__":
    if sys.argv[1:] not in (["open"], ["approve"]):
        sys.exit(__doc__)
    main(sys.argv[1])
