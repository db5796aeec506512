"""The second set of jobs, held out until what the model is told had been settled."""

from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from statistics import mean, median

from benchmarks.programs.jobs.answers import Figures, Names, Number
from benchmarks.programs.jobs.job import Expected, JobSet, top, totals
from benchmarks.programs.jobs.worlds.calendar import Calendar, Slot
from benchmarks.programs.jobs.worlds.crm import RATES, Crm
from benchmarks.programs.jobs.worlds.files import Files
from benchmarks.programs.jobs.worlds.metrics import Metrics
from benchmarks.programs.jobs.worlds.shop import Shop
from benchmarks.programs.jobs.worlds.tickets import Changes, Tickets

JOBS = JobSet()


@JOBS.add(
    Shop,
    "Who are our 5 biggest customers by spending, shipping included and cancelled orders left out? "
    "Give their totals, biggest first.",
)
def biggest_customers(shop):
    spent = totals(
        (
            each["customer"],
            each["shipping_fee"] + sum(line["quantity"] * line["unit_price"] for line in each["lines"]),
        )
        for each in shop.orders.values()
        if each["status"] != "cancelled"
    )
    return Expected(answer=top(spent, 5))


@JOBS.add(
    Shop,
    "Raise the prices of kitchen products by 10%, rounded half up to the cent. Leave "
    "discontinued ones alone.",
)
def raise_prices(shop):
    return Expected(
        [
            ("set_price", sku, (each["price"] * Decimal("1.1")).quantize(Decimal("0.01"), ROUND_HALF_UP))
            for sku, each in shop.products.items()
            if each["category"] == "kitchen" and not each.get("discontinued")
        ]
    )


@JOBS.add(
    Shop,
    "For each pending order with a discontinued product in it, refund the whole order including shipping, "
    "then cancel it. If the refund fails, leave that order as it is and go on.",
)
def refund_then_cancel(shop):
    writes = []
    for key, order in shop.orders.items():
        is_affected = any(shop.products[line["sku"]].get("discontinued") for line in order["lines"])
        if order["status"] == "pending" and is_affected and key not in shop.disputed:
            total = order["shipping_fee"] + sum(
                line["quantity"] * line["unit_price"] for line in order["lines"]
            )
            writes += [("refund", key, total), ("cancel_order", key)]
    return Expected(writes)


@JOBS.add(
    Calendar,
    "For how many hours was each room booked in March 2025? Add up the events' lengths, to 2 decimals.",
)
def room_hours(calendar):
    hours = totals(
        (each.room, (each.end - each.start) / timedelta(hours=1))
        for each in calendar.events.values()
        if each.room
    )
    return Expected(answer=Figures(hours))


@JOBS.add(
    Calendar,
    "hugo.lind@example.com is away from 10 to 28 March 2025, both included. Cancel the events that he "
    "organizes then, and take him off those that he is invited to.",
)
def leave_of_absence(calendar):
    hugo = "hugo.lind@example.com"
    events = [
        each
        for each in calendar.events.values()
        if date(2025, 3, 10) <= each.start.date() <= date(2025, 3, 28)
    ]
    invited = [each for each in events if any(guest.email == hugo for guest in each.attendees)]
    cancelled = [("cancel_event", each.id) for each in events if each.organizer == hugo]
    return Expected(cancelled + [("remove_attendee", each.id, hugo) for each in invited])


@JOBS.add(
    Calendar,
    "Shorten to one hour every longer event in March 2025 that is organized by someone in sales and starts "
    "at or after 12:00 UTC. Keep the start times.",
)
def shorten_meetings(calendar):
    hour = timedelta(hours=1)
    return Expected(
        [
            ("reschedule", each.id, Slot(each.start, each.start + hour))
            for each in calendar.events.values()
            if calendar.people[each.organizer].team == "sales"
            and each.end - each.start > hour
            and each.start.astimezone(UTC).hour >= 12
        ]
    )


@JOBS.add(
    Tickets,
    "It is 2025-06-05 12:00 UTC. Raise by one level the priority of each open ticket whose latest comment is "
    "from the customer and more than 14 days old. Leave urgent ones alone.",
)
def escalate(desk):
    higher = {"low": "normal", "normal": "high", "high": "urgent"}
    limit = datetime(2025, 6, 5, 12, tzinfo=UTC) - timedelta(14)
    return Expected(
        [
            ("update_ticket", key, Changes(priority=higher[each.priority]))
            for key, each in desk.tickets.items()
            for last in desk.comments[key][-1:]
            if each.status == "open" and each.priority in higher and last.from_customer and last.at < limit
        ]
    )


@JOBS.add(
    Tickets,
    "Which invoice numbers (like INV-1234) do customers mention in their comments on tickets tagged vip?",
)
def invoices_mentioned(desk):
    comments = [
        each for key, ticket in desk.tickets.items() if "vip" in ticket.tags for each in desk.comments[key]
    ]
    words = {word.rstrip(".") for each in comments if each.from_customer for word in each.body.split()}
    return Expected(answer=Names(r"INV-\d+", sorted(word for word in words if word.startswith("INV-"))))


@JOBS.add(
    Tickets,
    "Reopen every waiting ticket whose blocker is closed. Carry on past any that cannot be changed, and tell "
    "me which those were.",
)
def reopen_unblocked(desk):
    blocked = [each for each in desk.tickets.values() if each.status == "waiting" and each.blocked_by]
    keys = [each.key for each in blocked if desk.tickets[each.blocked_by].status == "closed"]
    return Expected(
        [("update_ticket", key, Changes(status="open")) for key in keys if key not in desk.locked],
        Names(r"HD-\d+", [key for key in keys if key in desk.locked]),
    )


@JOBS.add(Tickets, "Tag with 'after-520' every ticket that HD-520 blocks, directly or through other tickets.")
def tag_dependents(desk):
    keys = ["HD-520"]
    for key, each in desk.tickets.items():  # a blocker is older than what it blocks
        if each.blocked_by in keys:
            keys.append(key)
    return Expected([("add_tags", key, ["after-520"]) for key in keys[1:]])


@JOBS.add(
    Files,
    "Move every .md file anywhere under /projects that was last modified before 2025 to the same relative "
    "path under /archive, so that /projects/a/b.md becomes /archive/a/b.md.",
)
def archive_old_notes(drive):
    paths = [path for path, day in drive.modified.items() if path.endswith(".md") and day.year < 2025]
    return Expected([("move_file", path, path.replace("/projects/", "/archive/")) for path in paths])


@JOBS.add(
    Files,
    "Which files in /config set http.timeout to less than 30? Skip any that are not valid JSON, silently.",
)
def short_timeouts(drive):
    paths = [path for path, each in drive.configs.items() if each and each["http"].get("timeout", 30) < 30]
    return Expected(
        answer=Names(r"app\d+", [path.removeprefix("/config/").removesuffix(".json") for path in paths])
    )


@JOBS.add(
    Files,
    "Join the CSV files in /expenses, in name order, into one text with a single header line and the rows "
    "unchanged, each line ending in a newline. Upload it to the bucket 'finance' as '2025-h1.csv'.",
)
def join_csv_files(drive):
    texts = [text for path, text in sorted(drive.texts.items()) if path.startswith("/expenses/")]
    body = texts[0] + "".join(text.partition("\n")[2] for text in texts[1:])
    return Expected([("upload", "finance", "2025-h1.csv", body)])


@JOBS.add(
    Crm,
    "Merge the contacts that share an email address, ignoring case and stray spaces. The one that was "
    "created first is the primary.",
)
def merge_contacts(crm):
    primaries, writes = {}, []
    for each in sorted(crm.contacts.values(), key=lambda each: each["createdAt"]):
        if "email" in each:
            primary = primaries.setdefault(each["email"].strip().lower(), each["id"])
            if primary != each["id"]:
                writes.append(("merge", primary, each["id"]))
    return Expected(writes)


@JOBS.add(
    Crm,
    "pavel is leaving. Give his open deals worth over 40,000 US dollars to marta, and his "
    "other open deals to nils.",
)
def hand_over_deals(crm):
    deals = [each for each in crm.deals.values() if each["owner"] == "pavel" and each["stage"] == "open"]
    dollars = {each["id"]: each["value"]["amount"] * RATES[each["value"]["currency"]] for each in deals}
    return Expected(
        [("assign", key, "marta" if value > 40_000 else "nils") for key, value in dollars.items()]
    )


@JOBS.add(
    Crm,
    "For each top-level company, what percentage of the decided (won or lost) deals were won, counting its "
    "own and those of its subsidiaries at any depth?",
)
def win_rates(crm):
    outcomes = {}
    for deal in crm.deals.values():
        company = crm.companies[deal["companyId"]]
        while company["parentId"]:
            company = crm.companies[company["parentId"]]
        if deal["stage"] != "open":
            outcomes.setdefault(company["id"], []).append(deal["stage"] == "won")
    return Expected(answer=Figures({key: 100 * mean(won) for key, won in outcomes.items()}, margin=0.051))


@JOBS.add(Metrics, "Export a monitoring snapshot and archive it, unchanged, with the label 'before-upgrade'.")
def archive_a_snapshot(fleet):
    return Expected([("archive_snapshot", "before-upgrade", fleet.export_snapshot())])


@JOBS.add(
    Metrics,
    "Across the access logs of all our services, what is the median latency in ms of each path, for requests "
    "with status 200 from 09:00 up to 17:00 UTC?",
)
def median_latency(fleet):
    rows = [
        each
        for rows in fleet.requests.values()
        for each in rows
        if each["status"] == 200 and 9 <= each["at"].hour < 17
    ]
    paths = Counter(each["path"] for each in rows)
    return Expected(
        answer=Figures({path: median(each["ms"] for each in rows if each["path"] == path) for path in paths})
    )


@JOBS.add(
    Metrics,
    "Open one warning for each host whose CPU was above 80% for at least 3 readings in a row; "
    "a missed reading "
    "breaks the run. Open one critical alert for each host that does not answer.",
)
def sustained_load(fleet):
    writes = []
    for name in fleet.hosts:
        marks = "".join("x" if value and value > 80 else "." for value in fleet.series[name, "cpu"])
        if name in fleet.unreachable:
            writes.append(("open_alert", name, "critical"))
        elif "xxx" in marks:
            writes.append(("open_alert", name, "warning"))
    return Expected(writes)


@JOBS.add(
    Shop,
    "What is the total value, without shipping, of the orders that were placed on a Saturday "
    "or Sunday and not cancelled?",
)
def weekend_sales(shop):
    orders = [
        each
        for each in shop.orders.values()
        if each["placed_on"].weekday() > 4 and each["status"] != "cancelled"
    ]
    return Expected(
        answer=Number(sum(line["quantity"] * line["unit_price"] for each in orders for line in each["lines"]))
    )
