"""A help desk: pydantic models, enums, a cursor, and tickets that are locked."""

from datetime import UTC, datetime, timedelta
from enum import StrEnum

from pydantic import BaseModel, Field

from benchmarks.programs.jobs.worlds.world import World, find
from ferrule import ToolError, tool

AGENTS = ("amara", "bruno", "carys", "dmitri", "esme")


class Priority(StrEnum):
    LOW = "low"
    NORMAL = "normal"
    HIGH = "high"
    URGENT = "urgent"


class Status(StrEnum):
    OPEN = "open"
    WAITING = "waiting"
    CLOSED = "closed"


class Ticket(BaseModel):
    key: str
    subject: str
    status: Status
    priority: Priority
    created_at: datetime
    assignee: str | None = None
    tags: list[str] = []
    blocked_by: str | None = Field(None, description="The key of the ticket that must be solved first")


class TicketPage(BaseModel):
    items: list[Ticket]
    next_cursor: str | None


class Comment(BaseModel):
    at: datetime
    from_customer: bool
    body: str


class Changes(BaseModel):
    status: Status | None = None
    priority: Priority | None = None
    assignee: str | None = None


class Tickets(World):
    def fill(self, rng):
        self.tickets, self.comments, self.locked = {}, {}, set()
        at = datetime(2025, 5, 1, tzinfo=UTC)
        for number in range(500, 680):
            key = f"HD-{number}"
            at += timedelta(minutes=rng.randrange(20, 440))
            self.tickets[key] = Ticket(
                key=key,
                subject=rng.choice(["Cannot log in", "Wrong total", "Export hangs", "Missing email"]),
                status=rng.choice(list(Status)),
                priority=rng.choice(list(Priority)),
                created_at=at,
                assignee=rng.choice([None, *AGENTS]),
                tags=rng.sample(["api", "mobile", "vip", "web"], rng.randrange(3)),
                blocked_by=f"HD-{number - rng.randint(5, 20)}" if number > 520 and number % 7 else None,
            )
            bodies = ["Any news?", "Thanks.", "See the screenshot.", f"This is about INV-{number * 13}."]
            self.comments[key] = [
                Comment(
                    at=at + timedelta(minutes=minutes),
                    from_customer=rng.random() < 0.5,
                    body=rng.choice(bodies),
                )
                for minutes in sorted(rng.sample(range(5, 3000), rng.randrange(5)))
            ]
            if rng.random() < 0.15:
                self.locked.add(key)

    @tool.read
    async def search_tickets(self, status: Status | None = None, cursor: str | None = None) -> TicketPage:
        """Find tickets, oldest first.

        Args:
            status: Only those with this status.
            cursor: The next_cursor of the page before.
        """
        rows = [each for each in self.tickets.values() if status in (None, each.status)]
        rows = [each for each in rows if cursor is None or each.key > cursor]
        return TicketPage(items=rows[:40], next_cursor=rows[39].key if len(rows) > 40 else None)

    @tool.read
    async def get_ticket(self, key: str) -> Ticket:
        """Get one ticket."""
        return find(self.tickets, key)

    @tool.read
    async def get_comments(self, key: str) -> list[Comment]:
        """A ticket's comments, oldest first. Those not from the customer are from our staff."""
        return find(self.comments, key)

    @tool.write
    def update_ticket(self, key: str, changes: Changes) -> Ticket:
        """Change the fields that are given, and leave the others."""
        ticket = find(self.tickets, key)
        if key in self.locked and changes.status:
            raise ToolError("the ticket is on legal hold, so its status cannot change")
        for field, value in changes.model_dump(exclude_none=True).items():
            setattr(ticket, field, value)
            self.did("update_ticket", key, Changes(**{field: value}))
        return ticket

    @tool.write
    def add_tags(self, key: str, tags: list[str]) -> list[str]:
        """Add tags to a ticket. Returns all of its tags."""
        ticket = find(self.tickets, key)
        for tag in tags:
            ticket.tags.append(tag)
            self.did("add_tags", key, [tag])
        return ticket.tags
