"""The first set of jobs, whose failures may be used to improve what the model is told."""

from datetime import UTC, date, datetime, timedelta
from itertools import combinations
from statistics import mean, median
from zoneinfo import ZoneInfo

from benchmarks.programs.jobs.answers import Figures, Names, Number
from benchmarks.programs.jobs.job import Expected, JobSet, top, totals
from benchmarks.programs.jobs.worlds.calendar import Calendar, Slot
from benchmarks.programs.jobs.worlds.crm import RATES, Crm
from benchmarks.programs.jobs.worlds.files import Files
from benchmarks.programs.jobs.worlds.metrics import Metrics
from benchmarks.programs.jobs.worlds.shop import Shop
from benchmarks.programs.jobs.worlds.tickets import AGENTS, Changes, Tickets

JOBS = JobSet()


@JOBS.add(Shop, "What is our revenue from delivered orders in each product category? Leave out shipping.")
def revenue_by_category(shop):
    lines = [
        line for order in shop.orders.values() if order["status"] == "delivered" for line in order["lines"]
    ]
    sums = totals(
        (shop.products[line["sku"]]["category"], line["quantity"] * line["unit_price"]) for line in lines
    )
    return Expected(answer=Figures(sums))


@JOBS.add(
    Shop,
    "Refund the shipping fee of every order that was delivered more than 2 days after it was promised. "
    "If a refund fails, carry on, and list the orders for which it failed.",
)
def refund_late_orders(shop):
    delivered = [each for each in shop.orders.values() if each["delivered_on"]]
    late = [each for each in delivered if (each["delivered_on"] - each["promised_by"]).days > 2]
    return Expected(
        [("refund", each["id"], each["shipping_fee"]) for each in late if each["id"] not in shop.disputed],
        Names(r"ORD-\d+", [each["id"] for each in late if each["id"] in shop.disputed]),
    )


@JOBS.add(
    Shop,
    "Restock every product whose stock is below its reorder level, up to twice that level, unless it is "
    "discontinued. Send just one purchase order to each supplier.",
)
def restock(shop):
    orders = {}
    for each in shop.products.values():
        if each["stock"] < each["reorder_level"] and not each.get("discontinued"):
            line = {"sku": each["sku"], "quantity": 2 * each["reorder_level"] - each["stock"]}
            orders.setdefault(each["supplier"], []).append(line)
    return Expected([("create_purchase_order", *order) for order in orders.items()])


@JOBS.add(Calendar, "Which events in March 2025 overlap with another one in the same room? List their ids.")
def double_bookings(calendar):
    clashing = set()
    for one, other in combinations(calendar.events.values(), 2):
        if one.room and one.room == other.room and one.start < other.end and other.start < one.end:
            clashing |= {one.id, other.id}
    return Expected(answer=Names(r"EV-\d+", sorted(clashing)))


@JOBS.add(
    Calendar,
    "Friday 14 March 2025 is now a holiday. Move all its events to the same time on the Monday after.",
)
def move_a_day(calendar):
    events, days = (
        [each for each in calendar.events.values() if each.start.date() == date(2025, 3, 14)],
        timedelta(3),
    )
    return Expected([("reschedule", each.id, Slot(each.start + days, each.end + days)) for each in events])


@JOBS.add(
    Calendar,
    "For each team, count the invitations in March 2025 that its members accepted for events that start "
    "before 09:00 in the attendee's own time zone.",
)
def early_meetings(calendar):
    counts = totals(
        (person.team, 1)
        for event in calendar.events.values()
        for person in (calendar.people[each.email] for each in event.attendees if each.response == "accepted")
        if event.start.astimezone(ZoneInfo(person.timezone)).hour < 9
    )
    return Expected(answer=Figures(counts))


@JOBS.add(
    Tickets,
    "Share out the open tickets that have no assignee, oldest first, in turn to amara, bruno, carys, dmitri "
    "and esme.",
)
def round_robin(desk):
    keys = [key for key, each in desk.tickets.items() if each.status == "open" and not each.assignee]
    return Expected([("update_ticket", key, Changes(assignee=AGENTS[at % 5])) for at, key in enumerate(keys)])


@JOBS.add(
    Tickets,
    "For each priority, what is the median number of minutes from a ticket's creation to our staff's first "
    "comment? Ignore tickets that staff never commented on.",
)
def first_response(desk):
    waits = {}
    for key, ticket in desk.tickets.items():
        if times := [each.at for each in desk.comments[key] if not each.from_customer]:
            waits.setdefault(ticket.priority.value, []).append(
                (times[0] - ticket.created_at).total_seconds() / 60
            )
    return Expected(answer=Figures({priority: median(each) for priority, each in waits.items()}))


@JOBS.add(
    Tickets,
    "What blocks HD-615, what blocks that, and so on to the end? Give the chain, starting with HD-615.",
)
def chain_of_blockers(desk):
    chain = ["HD-615"]
    while blocker := desk.tickets[chain[-1]].blocked_by:
        chain.append(blocker)
    return Expected(answer=Names(r"HD-\d+", chain, ordered=True))


@JOBS.add(
    Tickets,
    "Close the waiting tickets that were created before 20 May 2025 (UTC). Tag any that cannot be closed "
    "with 'needs-review'.",
)
def close_or_tag(desk):
    limit = datetime(2025, 5, 20, tzinfo=UTC)
    keys = [key for key, each in desk.tickets.items() if each.status == "waiting" and each.created_at < limit]
    closed = [("update_ticket", key, Changes(status="closed")) for key in keys if key not in desk.locked]
    return Expected(closed + [("add_tags", key, ["needs-review"]) for key in keys if key in desk.locked])


@JOBS.add(
    Files, "How many bytes does each folder directly under /projects hold, counting all its subfolders?"
)
def folder_sizes(drive):
    sizes = totals(
        (path.split("/")[2], len(text)) for path, text in drive.texts.items() if path.startswith("/projects/")
    )
    return Expected(answer=Figures(sizes))


@JOBS.add(Files, "Add up the CSV files in /expenses: how much did we pay each vendor?")
def expenses_by_vendor(drive):
    return Expected(answer=Figures(totals(drive.expenses)))


@JOBS.add(Files, "Upload /backups/db.sql to the bucket 'offsite', under the key 'nightly/db.sql'.")
def upload_a_backup(drive):
    return Expected([("upload", "offsite", "nightly/db.sql", drive.texts["/backups/db.sql"])])


@JOBS.add(
    Files,
    "Some files in /inbox have the same content. Of each such group, keep the one whose name sorts first, "
    "and delete the rest.",
)
def duplicate_files(drive):
    paths = sorted(path for path in drive.texts if path.startswith("/inbox/"))
    texts = [drive.texts[path] for path in paths]
    return Expected([("delete_file", path) for at, path in enumerate(paths) if texts[at] in texts[:at]])


@JOBS.add(
    Crm, "Rank our deal owners by the value of their won deals in US dollars, highest first, with the totals."
)
def rank_owners(crm):
    won = [each for each in crm.deals.values() if each["stage"] == "won"]
    sums = totals((each["owner"], each["value"]["amount"] * RATES[each["value"]["currency"]]) for each in won)
    return Expected(answer=top(sums, 4))


@JOBS.add(
    Crm,
    "Add every opted-in contact who has an email address and works at a company in Germany or France to "
    "the list 'eu-launch'.",
)
def mailing_list(crm):
    willing = [each for each in crm.contacts.values() if each["optedIn"] and "email" in each]
    ids = [each["id"] for each in willing if crm.companies[each["companyId"]]["country"] in ("DE", "FR")]
    return Expected([("add_to_list", "eu-launch", [each]) for each in ids])


@JOBS.add(
    Crm,
    "What are the open deals of CO-11 and all its subsidiaries, at any depth, worth in total in US dollars?",
)
def group_pipeline(crm):
    group = {"CO-11"}
    for each in crm.companies.values():  # a parent comes before its subsidiaries
        if each["parentId"] in group:
            group.add(each["id"])
    values = [
        each["value"] for each in crm.deals.values() if each["stage"] == "open" and each["companyId"] in group
    ]
    return Expected(answer=Number(sum(each["amount"] * RATES[each["currency"]] for each in values)))


@JOBS.add(
    Metrics,
    "Which 5 prod hosts had the highest average CPU over the last day? Give the averages, highest first, "
    "and skip hosts that do not answer.",
)
def busiest_hosts(fleet):
    hosts = [
        name for name, each in fleet.hosts.items() if each["env"] == "prod" and name not in fleet.unreachable
    ]
    means = {name: mean(filter(None, fleet.series[name, "cpu"])) for name in hosts}
    return Expected(answer=top(means, 5, margin=0.051))


@JOBS.add(
    Metrics, "For each of our services, what percentage of the requests in its access log ended in a 5xx?"
)
def error_rates(fleet):
    rates = {
        service: 100 * mean(each["status"] >= 500 for each in rows)
        for service, rows in fleet.requests.items()
    }
    return Expected(answer=Figures(rates, margin=0.051))


@JOBS.add(
    Metrics,
    "Open one alert for each host whose memory peaked above 85% in the last day: critical if it peaked "
    "above 95%, or else a warning. Skip hosts that do not answer.",
)
def memory_alerts(fleet):
    peaks = {
        name: max(filter(None, fleet.series[name, "memory"]))
        for name in fleet.hosts
        if name not in fleet.unreachable
    }
    return Expected(
        [
            ("open_alert", name, "critical" if peak > 95 else "warning")
            for name, peak in peaks.items()
            if peak > 85
        ]
    )
