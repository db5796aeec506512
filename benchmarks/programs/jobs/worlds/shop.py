"""A shop: TypedDicts, decimals, numbered pages, and refunds that fail for some orders."""

from datetime import date, timedelta
from decimal import Decimal
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from benchmarks.programs.jobs.worlds.world import World, find
from ferrule import ToolError, tool

Status = Literal["pending", "shipped", "delivered", "cancelled"]


class Product(TypedDict):
    sku: str
    category: str
    supplier: str
    price: Decimal
    stock: int
    reorder_level: int
    discontinued: NotRequired[bool]


class Line(TypedDict):
    sku: str
    quantity: int
    unit_price: Decimal


class OrderSummary(TypedDict):
    id: str
    customer: str
    status: Status
    placed_on: date


class Order(OrderSummary):
    promised_by: date
    delivered_on: date | None
    shipping_fee: Decimal
    lines: list[Line]


class OrderPage(TypedDict):
    orders: list[OrderSummary]
    page: int
    total_pages: int


class PurchaseLine(TypedDict):
    sku: str
    quantity: int


class Shop(World):
    def fill(self, rng):
        self.products, self.orders, self.disputed = {}, {}, set()
        for number in range(100, 148):
            product = self.products[f"SKU-{number}"] = Product(
                sku=f"SKU-{number}",
                category=rng.choice(["garden", "kitchen", "lighting", "toys"]),
                supplier=rng.choice(["Brightway", "Holm & Co", "Norda"]),
                price=Decimal(rng.randrange(30, 900) * 10 + rng.choice([0, 5])).scaleb(-2),
                stock=rng.randrange(60),
                reorder_level=rng.choice([10, 15, 25]),
            )
            if rng.random() < 0.15:
                product["discontinued"] = True
        for number in range(1001, 1241):
            placed = date(2025, 1, 1) + timedelta(rng.randrange(120))
            status = rng.choice(["pending", "shipped", "cancelled", *["delivered"] * 5])
            self.orders[f"ORD-{number}"] = Order(
                id=f"ORD-{number}",
                customer=f"CUS-{rng.randrange(10, 55)}",
                status=status,
                placed_on=placed,
                promised_by=placed + timedelta(7),
                delivered_on=placed + timedelta(rng.randrange(2, 13)) if status == "delivered" else None,
                shipping_fee=Decimal(rng.choice(["3.95", "5.50", "12.00"])),
                lines=[
                    Line(sku=each["sku"], quantity=rng.randint(1, 5), unit_price=each["price"])
                    for each in rng.sample(list(self.products.values()), rng.randint(1, 4))
                ],
            )
            if rng.random() < 0.12:
                self.disputed.add(f"ORD-{number}")

    @tool.read
    def list_orders(self, status: Status | None = None, page: int = 1) -> OrderPage:
        """List orders, 50 to a page."""
        rows = [each for each in self.orders.values() if status in (None, each["status"])]
        shown = [{key: each[key] for key in OrderSummary.__annotations__} for each in rows]
        return {
            "orders": shown[(page - 1) * 50 : page * 50],
            "page": page,
            "total_pages": -(-len(rows) // 50),
        }

    @tool.read
    def get_order(self, order_id: str) -> Order:
        """Get an order with its lines."""
        return find(self.orders, order_id)

    @tool.read
    def list_products(self) -> list[Product]:
        """The whole catalogue."""
        return list(self.products.values())

    @tool.irreversible
    def refund(self, order_id: str, amount: Decimal) -> str:
        """Pay an amount back to the customer of an order."""
        find(self.orders, order_id)
        if order_id in self.disputed:
            raise ToolError("the payment is under dispute and cannot be refunded")
        self.did("refund", order_id, amount)
        return "refunded"

    @tool.write
    def cancel_order(self, order_id: str) -> None:
        """Cancel an order."""
        find(self.orders, order_id)["status"] = "cancelled"
        self.did("cancel_order", order_id)

    @tool.write
    def set_price(self, sku: str, price: Decimal) -> Product:
        """Change a product's price."""
        find(self.products, sku)["price"] = price
        self.did("set_price", sku, price)
        return self.products[sku]

    @tool.write
    def create_purchase_order(self, supplier: str, lines: list[PurchaseLine]) -> str:
        """Order stock from a supplier."""
        self.did("create_purchase_order", supplier, sorted(lines, key=lambda line: line["sku"]))
        return f"Sent to {supplier}"
