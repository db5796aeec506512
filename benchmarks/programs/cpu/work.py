"""The tool and the programs that both contenders get."""

import functools
from collections.abc import Callable

from typing_extensions import TypedDict

SHAPES = {
    "sequential": """\
total = 0
for number in range({calls}):
    order = await get_order(order_id=number)
    total += order["cents"]
total""",
    "gathered": """\
import asyncio
orders = await asyncio.gather(*[get_order(order_id=number) for number in range({calls})])
sum(order["cents"] for order in orders)""",
}
STYLES = ("async", "sync")


class Order(TypedDict):
    id: int
    customer: str
    status: str
    days_late: int
    cents: int


def get_order(order_id: int) -> Order:
    """Look up one order.

    Args:
        order_id: The order's number.
    """
    return Order(
        id=order_id, customer="Ana Silva", status="delivered", days_late=order_id % 5, cents=500 + order_id
    )


def function_for(style: str) -> Callable:
    @functools.wraps(get_order)
    async def awaited(order_id: int) -> Order:
        return get_order(order_id)

    return get_order if style == "sync" else awaited


def answer(calls: int) -> str:
    return str(sum(get_order(number)["cents"] for number in range(calls)))
