"""The ways in which a model may do the job. Each is a script that makes no mistake and wastes no word.

A script yields a turn, and is sent the texts of that turn's results.
"""

import json
from collections.abc import Generator

from benchmarks.programs.tokens.job import Job, is_late
from tests.mocks import Use

Script = Generator[list[Use] | str, list[str], None]

_PROGRAM = """\
import asyncio
ids = {ids}
orders = await asyncio.gather(*[get_order(order_id=i) for i in ids])
late = [o["id"] for o in orders if o["delivered_on"] > o["promised_on"]]
await asyncio.gather(*[refund(order_id=i) for i in late])
len(late)"""


def as_program(job: Job) -> Script:
    code = _PROGRAM.format(ids=list(job.orders) if job.pasted else "await list_orders()")
    (count,) = yield [Use("run_code", {"code": code})]
    yield answer(int(count))


def directly(job: Job, at_once: int) -> Script:
    """The refunds for one turn's look-ups share a turn with the next look-ups, which saves requests."""
    ids = list(job.orders) if job.pasted else json.loads((yield [Use("list_orders")])[0])
    late, count = [], 0
    while ids or late:
        batch, ids = ids[:at_once], ids[at_once:]
        results = yield [*_each("get_order", batch), *_each("refund", late)]
        late = [order["id"] for order in map(json.loads, results[: len(batch)]) if is_late(order)]
        count += len(late)
    yield answer(count)


def answer(count: int) -> str:
    return f"I refunded the {count} late orders."


def _each(tool: str, ids: list[int]) -> list[Use]:
    return [Use(tool, f'{{"order_id":{id}}}') for id in ids]
