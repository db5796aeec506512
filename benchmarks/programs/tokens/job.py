"""Look up each order, and refund the late ones."""

import random
from datetime import date, timedelta

from typing_extensions import TypedDict

from ferrule import Tool, tool

_NAMES = ("Ana Silva", "Tom Becker", "Priya Nair", "Liam Walsh", "Mei Chen", "Omar Haddad", "Sofia Rossi")
_GOODS = ("Desk lamp", "Wool blanket", "Chef's knife", "USB-C cable", "Trail shoes", "French press")
_PLACES = (("Leeds", "LS1 4AP"), ("Bristol", "BS8 1TH"), ("Glasgow", "G2 3BZ"), ("Norwich", "NR2 1RL"))
_STREETS = ("Mill Lane", "Station Road", "Church Street", "Park Avenue")


class Dates(TypedDict):
    id: int
    promised_on: str
    delivered_on: str


class Order(Dates):
    ordered_on: str
    customer: str
    email: str
    status: str
    carrier: str
    total: float
    currency: str


class Item(TypedDict):
    sku: str
    name: str
    quantity: int
    price: float


class Address(TypedDict):
    street: str
    city: str
    postcode: str
    country: str


class FullOrder(Order):
    items: list[Item]
    ship_to: Address


# Only what the job needs; a row of an orders table; and what a shop's API gives.
ROWS = {"3 fields": Dates, "10 fields": Order, "with items and address": FullOrder}


class Job:
    """The ids come from a tool, or if they are `pasted` from the prompt.

    Rows are outside text by default, so each is fenced and refunds need a plan. `trusted` rows spare both.
    """

    def __init__(self, row: type, count: int, pasted: bool, trusted: bool):
        chance = random.Random(0)
        ids = sorted(chance.sample(range(40_000, 40_000 + 10 * count), count))
        whole = [_order(id, chance) for id in ids]
        self.orders = {each["id"]: {name: each[name] for name in row.__annotations__} for each in whole}
        self.late = [id for id, order in self.orders.items() if is_late(order)]
        self.refunded: list[int] = []
        self.pasted = pasted
        which = f"these orders: {', '.join(map(str, ids))}" if pasted else "last month's orders"
        self.prompt = f"Look up each of {which}. Refund those that were delivered later than promised."
        self._row = row
        self._trusted = trusted

    def plan(self) -> list[dict]:
        """What a planner that has seen no order can say."""
        rules = [{"is": id} for id in self.orders] if self.pasted else [{"from": "list_orders.any"}]
        times = len(self.orders) if self.pasted else "each"
        return [{"tool": "refund", "times": times, "arguments": {"order_id": rules}}]

    def tools(self) -> list[Tool]:
        @tool.read(trusted=True)
        def list_orders() -> list[int]:
            """List the ids of last month's orders."""
            return list(self.orders)

        def get_order(order_id: int):
            """Look up one order, with its dates as YYYY-MM-DD.

            Args:
                order_id: The order's number.
            """
            return self.orders[order_id]

        get_order.__annotations__["return"] = self._row

        @tool.write(targets=["order_id"])
        def refund(order_id: int) -> str:
            """Refund an order in full.

            Args:
                order_id: The order's number.
            """
            self.refunded.append(order_id)
            return "refunded"

        return [*([] if self.pasted else [list_orders]), tool.read(get_order, trusted=self._trusted), refund]


def is_late(order: Dates) -> bool:
    return order["delivered_on"] > order["promised_on"]


def _order(id: int, chance: random.Random) -> FullOrder:
    ordered = date(2026, 11, 1) + timedelta(chance.randrange(30))
    days = chance.randint(6, 10) if chance.random() < 0.15 else chance.randint(2, 5)
    name, (city, postcode) = chance.choice(_NAMES), chance.choice(_PLACES)
    items = [
        Item(
            sku=f"SKU-{chance.randint(1000, 9999)}",
            name=each,
            quantity=chance.randint(1, 2),
            price=chance.randint(500, 9000) / 100,
        )
        for each in chance.sample(_GOODS, chance.randint(1, 3))
    ]
    street = f"{chance.randint(1, 120)} {chance.choice(_STREETS)}"
    return FullOrder(
        id=id,
        promised_on=str(ordered + timedelta(5)),
        delivered_on=str(ordered + timedelta(days)),
        ordered_on=str(ordered),
        customer=name,
        email=f"{name.lower().replace(' ', '.')}@example.com",
        status="delivered",
        carrier=chance.choice(["DHL", "UPS", "Royal Mail"]),
        total=round(sum(item["price"] * item["quantity"] for item in items), 2),
        currency="GBP",
        items=items,
        ship_to=Address(street=street, city=city, postcode=postcode, country="GB"),
    )
