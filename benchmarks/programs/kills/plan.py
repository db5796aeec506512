"""What a seed decides: the program, and how the tools and the person behave."""

import random
from textwrap import indent

READS = ("look",)
IDEMPOTENT = ("upsert",)
IRREVERSIBLE = ("wire",)
WRITES = (*IDEMPOTENT, "charge", "ship", *IRREVERSIBLE)
ACCOUNTS = 3

# The oracle has its own version of these two.
_PRELUDE = """\
import asyncio
import random
from datetime import datetime

def drawn(job: str) -> str:
    return f"{random.random()} {datetime.now().isoformat()}"

async def persist(function, job: str, account: int, note: str) -> str:
    for _ in range(50):
        try:
            return await function(job=job, account=account, note=note)
        except RuntimeError as error:
            if "Found <" in str(error):
                return str(error).split("Found <")[1].split(">")[0]
    return "gave up"
"""

# `{call}` makes a call that may fail or be declined, and `{bare}` one whose error nothing would catch.
_BLOCKS = {
    "loop": """\
for i in range({count}):
    last = await {call}job=f"{name}-{{i}}", account=i % 3, note=last)
    out.append(last)""",
    "bare loop": """\
for i in range({count}):
    last = await {bare}job=f"bare-{name}-{{i}}", account=i % 3, note=last)
    out.append(last)""",
    "gather": """\
out.extend(await asyncio.gather(
    *[{call}job=f"{name}-{{i}}", account=i % 3, note=last) for i in range({count})],
    {other}job="{name}", account=0, note=last),
))
last = out[-1]""",
    "bare gather": """\
out.extend(await asyncio.gather(
    *[{bare}job=f"bare-{name}-{{i}}", account=i % 3, note=last) for i in range({count})]
))""",
    "nested coroutines": """\
async def row_{name}(i: int, note: str) -> list[str]:
    seen = await persist(look, job=f"{name}-{{i}}", account=i % 3, note=note)
    if int(seen[-1], 16) < 5:
        return [seen]
    made = await asyncio.gather(
        {call}job=f"{name}-{{i}}a", account=i % 3, note=seen),
        {other}job=f"{name}-{{i}}b", account=(i + 1) % 3, note=drawn(f"{name}-{{i}}b")),
    )
    return [seen, *made]
for rows in await asyncio.gather(*[row_{name}(i, last) for i in range({count})]):
    out.extend(rows)""",
    "clock and random": """\
note = drawn("{name}")
last = await {call}job="{name}", account=1, note=note)
out.extend([note, last])""",
    "computing": """\
total = sum(i * i % 7 for i in range(20_000 * {count}))
last = await {call}job="{name}", account=2, note=f"{{last}} {{total}}")
out.append(last)""",
}


class Plan:
    """The same for the same seed, in every process."""

    def __init__(self, seed: int):
        self.seed = seed
        chance = random.Random(seed)
        self.is_async = {name: chance.random() < 0.5 for name in (*READS, *WRITES)}
        self.is_guarded = chance.random() < 0.25  # then no write is planned, so each is held
        self.has_approve_function = chance.random() < 0.3
        self.max_parallel = chance.choice([2, 32, 32])
        self.blocks = chance.choices(list(_BLOCKS), k=chance.randint(3, 6))
        blocks = (_block(kind, f"b{number}", chance) for number, kind in enumerate(self.blocks))
        body = "\n".join(["out: list[str] = []", 'last = "start"', *blocks, "return out"])
        self.main = f"async def main() -> list[str]:\n{indent(body, '    ')}\n"
        self.code = f"{_PRELUDE}\n{self.main}\nawait main()"

    def failure(self, job: str) -> str | None:
        """How the job's first attempt fails."""
        chance = random.Random(f"failure {self.seed} {job}")
        return None if is_bare(job) else chance.choice([None] * 10 + ["refused", "answer lost"])

    def seconds(self, job: str) -> float:
        return random.Random(f"seconds {self.seed} {job}").choice([0, 0, 0.001, 0.003])


def is_bare(job: str) -> bool:
    """Whether the program would end at an error in this job."""
    return job.startswith("bare")


def _block(kind: str, name: str, chance: random.Random) -> str:
    call, other, bare = chance.choices((*READS, *WRITES, "charge"), k=3)
    calls = {"call": f"persist({call}, ", "other": f"persist({other}, ", "bare": f"{bare}("}
    return _BLOCKS[kind].format(name=name, count=chance.randint(2, 4), **calls)
