"""A company's calendar: dataclasses, time zones, and a nested parameter."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from benchmarks.programs.jobs.worlds.world import FIRST_NAMES, LAST_NAMES, World, find
from ferrule import ToolError, tool

ZONES = ("Europe/London", "Europe/Berlin", "America/New_York", "Asia/Kolkata")


@dataclass
class Person:
    email: str
    team: str
    timezone: str


@dataclass
class Attendee:
    email: str
    response: Literal["accepted", "declined", "tentative"]


@dataclass
class Event:
    id: str
    title: str
    start: datetime
    end: datetime
    organizer: str
    attendees: list[Attendee]
    room: str | None = None


@dataclass
class Slot:
    start: datetime
    end: datetime


class Calendar(World):
    def fill(self, rng):
        emails = [f"{first}.{last}@example.com" for first in FIRST_NAMES for last in LAST_NAMES[:3]]
        teams = ["design", "finance", "platform", "sales"]
        self.people = {email: Person(email, rng.choice(teams), rng.choice(ZONES)) for email in emails}
        self.events = {}
        for number in range(200, 380):
            organizer, *guests = rng.sample(emails, rng.randint(3, 6))
            days = rng.randrange(4) * 7 + rng.randrange(5)
            start = datetime(2025, 3, 3, 8, tzinfo=UTC) + timedelta(days, minutes=30 * rng.randrange(18))
            start = start.astimezone(ZoneInfo(self.people[organizer].timezone))
            self.events[f"EV-{number}"] = Event(
                f"EV-{number}",
                rng.choice(["Planning", "Review", "Interview", "Sync", "Demo"]),
                start,
                start + timedelta(minutes=rng.choice([30, 45, 60, 90])),
                organizer,
                [Attendee(each, rng.choice(["accepted", "declined", "tentative"])) for each in guests],
                rng.choice([None, "Aspen", "Birch", "Cedar", "Dogwood"]),
            )

    @tool.read
    def list_people(self) -> list[Person]:
        """Everyone in the company, with their team and IANA time zone."""
        return list(self.people.values())

    @tool.read
    def list_events(self, first_day: date, last_day: date) -> list[Event]:
        """Everyone's events on these days, at most 14 days at a time. Times have the organizer's offset."""
        if (last_day - first_day).days >= 14:
            raise ToolError("the range is longer than 14 days")
        return [each for each in self.events.values() if first_day <= each.start.date() <= last_day]

    @tool.write
    def reschedule(self, event_id: str, slot: Slot) -> Event:
        """Move an event. Times need a UTC offset."""
        if slot.start.tzinfo is None or slot.end.tzinfo is None:
            raise ToolError("times need a UTC offset")
        self.events[event_id] = replace(find(self.events, event_id), start=slot.start, end=slot.end)
        self.did("reschedule", event_id, slot)
        return self.events[event_id]

    @tool.write
    def remove_attendee(self, event_id: str, email: str) -> None:
        """Take someone off an event."""
        event = find(self.events, event_id)
        event.attendees.remove(find({each.email: each for each in event.attendees}, email))
        self.did("remove_attendee", event_id, email)

    @tool.irreversible
    def cancel_event(self, event_id: str) -> None:
        """Cancel an event and tell its attendees."""
        find(self.events, event_id)
        del self.events[event_id]
        self.did("cancel_event", event_id)
