"""`CallRunner.call`, used by many callers at once, any of whom may be cancelled."""

import asyncio
import random
from collections import Counter

import pytest

from ferrule import ToolError, tool
from ferrule.extend import CallRunner


async def ticks(count):
    for _ in range(count):
        await asyncio.sleep(0)


@pytest.mark.parametrize("seed", range(150))
async def test_calls_at_once_keep_their_order_and_a_cancel_costs_only_its_own_call(seed):
    chance = random.Random(seed)
    entered, finished, asked, running = [], set(), set(), Counter()

    async def touch(n: int, cell: str, writes: bool):
        entered.append((n, cell, writes))
        assert not running[cell, True] and not (writes and running[cell, False])
        running[cell, writes] += 1
        try:
            await ticks(chance.randrange(8))
        finally:
            running[cell, writes] -= 1
        finished.add(n)

    async def needs_approval(values):
        await ticks(chance.randrange(4))
        return values["n"] % 3 == 0

    async def approve(held):
        await ticks(chance.randrange(6))
        asked.add(held.arguments["n"])
        return True

    options = {"locks": ["cell:{cell}"], "approval": needs_approval, "trusted": True}
    tools = [tool.read(touch, name="read", **options), tool.write(touch, name="write", **options)]
    runner = CallRunner.for_tools(tools, approve=approve)
    tasks_before = asyncio.all_tasks()

    async def cancel(task):
        for _ in range(chance.randint(1, 2)):
            await ticks(chance.randint(1, 15))
            task.cancel()

    callers, cancels = [], {}
    for n in range(chance.randint(2, 8)):
        name = chance.choice(["read", "write"])
        arguments = {"n": n, "cell": chance.choice("ab"), "writes": name == "write"}
        callers.append(asyncio.create_task(runner.call(name, arguments, call_id=str(n))))
        if chance.random() < 0.3:
            cancels[n] = asyncio.create_task(cancel(callers[-1]))
        await ticks(chance.randint(1, 4))
    async with asyncio.timeout(5):
        await asyncio.wait([*callers, *cancels.values()])
    await ticks(20)

    assert asyncio.all_tasks() == tasks_before and runner.is_idle and not runner.transcript.open_calls
    times = Counter(n for n, _, _ in entered)
    for n, caller in enumerate(callers):
        result = runner.transcript.calls[str(n)].result
        assert times[n] == (result.outcome != "not_run"), result
        assert result.outcome != "ok" or n in finished
        assert not times[n] or n % 3 or n in asked
        if n not in cancels:
            assert caller.result().outcome == "ok" or (cancels and "did not succeed" in result.text)
    for position, (n, cell, writes) in enumerate(entered):
        assert all(m < n for m, other, also in entered[:position] if other == cell and (writes or also))


class Bank:
    """`slow` runs until `go` is set."""

    def __init__(self):
        self.go = asyncio.Event()
        self.paid = []

        @tool.write(locks=["account:{account}"], trusted=True)
        async def slow(account: str):
            await self.go.wait()

        @tool.write(locks=["account:{account}"], trusted=True, approval=lambda values: values["cents"] > 100)
        async def pay(account: str, cents: int):
            if cents < 0:
                raise ToolError("not a sum")
            self.paid.append(cents)

        self.tools = [slow, pay]


async def test_a_held_call_that_waits_for_its_turn_is_still_put_to_the_person():
    bank = Bank()
    runner = CallRunner.for_tools(bank.tools, approve=lambda held: True)
    calls = asyncio.gather(
        runner.call("slow", {"account": "a"}), runner.call("pay", {"account": "a", "cents": 500})
    )
    await asyncio.sleep(0.05)
    bank.go.set()
    assert [each.outcome for each in await calls] == ["ok", "ok"]


async def test_a_failed_write_blocks_only_the_writes_that_were_made_before_its_result():
    bank = Bank()
    runner = CallRunner.for_tools(bank.tools)
    unrelated = asyncio.create_task(runner.call("slow", {"account": "z"}))
    for _ in range(2):
        calls = await asyncio.gather(*(runner.call("pay", {"account": "a", "cents": n}) for n in (-1, 1)))
        assert [each.outcome for each in calls] == ["error", "not_run"]
    assert (await runner.call("pay", {"account": "a", "cents": 2})).outcome == "ok"
    bank.go.set()
    await unrelated


async def test_a_cancel_withdraws_its_question_and_the_next_is_asked():
    bank = Bank()
    is_asked = asyncio.Event()

    async def approve(held):
        if held.arguments["account"] == "a":
            is_asked.set()
            await asyncio.Event().wait()
        return True

    runner = CallRunner.for_tools(bank.tools, approve=approve)
    first, second = (asyncio.create_task(runner.call("pay", {"account": a, "cents": 500})) for a in "ab")
    await is_asked.wait()
    first.cancel()
    assert (await asyncio.wait_for(second, 2)).outcome == "ok"
    assert runner.is_idle


async def test_a_crash_in_one_call_reaches_only_its_caller_and_leaves_its_write_unknown():
    class Crash(BaseException):
        pass

    async def crash():
        raise Crash

    runner = CallRunner.for_tools([tool.write(crash), *Bank().tools])
    with pytest.raises(Crash):
        await runner.call("crash", {}, call_id="c")
    assert runner.transcript.calls["c"].result.outcome == "unknown"
    assert (await runner.call("pay", {"account": "a", "cents": 2})).outcome == "ok"
