import asyncio
import contextvars
import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from ferrule import Agent, Context, ToolError, tool
from ferrule.runtime.calls import execution
from ferrule.testing import Call, ScriptedModel, call
from tests.helpers import outcomes, run_turn, scripted


def bank(**options):
    balances = {"a": 100, "b": 100}

    @tool.write(**options)
    def deposit(account: str, cents: int):
        before = balances[account]
        time.sleep(0.005)
        balances[account] = before + cents

    return balances, deposit


@pytest.mark.parametrize("options", [{}, {"locks": ["account:{account}"]}])
def test_s10_no_update_is_lost_in_a_turn(options):
    balances, deposit = bank(**options)
    run_turn([deposit], *(call("deposit", account="a", cents=cents) for cents in (10, 20)))
    assert balances["a"] == 130


def test_named_locks_hold_between_threads_and_their_loops():
    balances, deposit = bank(locks=["account:{account}"])

    def one(n):
        agent = scripted([deposit], call("deposit", account="a", cents=1))
        return asyncio.run(agent.run("go")) if n % 2 else agent.run_sync("go")

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(one, range(40)))
    assert balances["a"] == 140


async def test_locks_taken_in_opposite_orders_do_not_deadlock():
    @tool.write(locks=["n:{source}", "n:{to}"], timeout=20)
    async def move(source: int, to: int):
        await asyncio.sleep(0)

    agents = [scripted([move], call("move", source=n % 3, to=(n + 1 + n % 2) % 3)) for n in range(60)]
    runs = await asyncio.gather(*(agent.run("go") for agent in agents))
    assert {run.calls[0].outcome for run in runs} == {"ok"}


def test_lock_names_follow_values_not_spellings():
    @tool.write(locks=["n:{ids}", "price:{price}", "zone:{zone}"])
    def f(ids: list[int], price: Decimal, zone: str = "eu"): ...

    _, values = f.validate('{"ids": [2, "1"], "price": "10.0"}')
    assert f.lock_names(values) == ("n:1", "n:2", "price:10", "zone:eu")


@pytest.mark.parametrize("count", [3, 40])
@pytest.mark.parametrize("declare", [tool.read, tool.write(locks=["slot:{n}"])], ids=["reads", "disjoint"])
def test_s11_calls_that_do_not_conflict_really_overlap(count, declare):
    barrier = threading.Barrier(count, timeout=20)

    @declare
    def meet(n: int):
        barrier.wait()
        return n

    calls = run_turn([meet], *(call("meet", n=n) for n in range(count)), max_parallel=count)
    assert [each.result for each in calls] == [str(n) for n in range(count)]


def test_sync_tools_see_the_callers_context_variables():
    user = contextvars.ContextVar("user")
    user.set("ana")
    assert run_turn([tool.read(lambda: user.get(), name="who")], call("who"))[0].result == "ana"


@pytest.mark.parametrize(
    "first", [call("charge", ok=False), call("charge"), call("chrage", ok=True), Call("", "charge", "{")]
)
def test_no_shipping_after_a_failed_charge(first):
    @tool.write
    def charge(ok: bool):
        raise ToolError("declined")

    tools = [charge, tool.write(lambda: 1, name="ship"), tool.read(lambda: 1, name="look")]
    calls = run_turn(tools, first, call("ship"), call("look"))
    assert outcomes(calls) == ["error", "not_run", "ok"] and calls[0].id in calls[1].result


def flaky(declare, errors):
    keys = []

    @declare
    def f(ctx: Context, items: list[int]):
        keys.append(ctx.idempotency_key)
        items.pop()
        if errors:
            raise errors.pop(0)
        return len(items)

    return keys, f


class HttpError(Exception):
    def __init__(self, status):
        self.status_code = status


@pytest.mark.parametrize(
    ("declare", "errors", "attempts", "outcome"),
    [
        (tool.read, [ConnectionResetError(), HttpError(503)], 3, "ok"),
        (tool.read, [TimeoutError()] * 9, 3, "error"),
        (tool.read, [ToolError("later", transient=True)], 2, "ok"),
        (tool.read, [HttpError(404)], 1, "error"),
        (tool.read, [ValueError()], 1, "error"),
        (tool.write(idempotent=True), [TimeoutError()], 2, "ok"),
        (tool.write(idempotent=True), [TimeoutError(), ValueError()], 2, "unknown"),
        (tool.write, [ConnectionRefusedError()], 1, "error"),
        (tool.write, [ConnectionResetError()], 1, "unknown"),
    ],
)
def test_only_idempotent_calls_are_retried(monkeypatch, declare, errors, attempts, outcome):
    monkeypatch.setattr(execution, "RETRY_WAITS", (0, 0))
    keys, f = flaky(declare, errors)
    (record,) = run_turn([f], call("f", items=[1, 2, 3]))
    assert (len(keys), len(set(keys)), record.outcome) == (attempts, 1, outcome)
    assert outcome != "ok" or record.result == "2"


def test_idempotency_keys_differ_between_conversations_with_the_same_call_id():
    keys, f = flaky(tool.read, [])
    for _ in range(2):
        run_turn([f], Call("call_0", "f", '{"items": [1]}'))
    assert len(set(keys)) == 2


def test_a_timed_out_write_keeps_its_lock_and_its_tool_is_held():
    release, started, contexts = threading.Event(), [], []

    @tool.write(locks=["slow:{n}"], timeout=0.1)
    def send(ctx: Context, n: int):
        started.append(n)
        contexts.append(ctx)
        release.wait(20)

    run = scripted([send], call("send", n=1), call("send", n=2)).run_sync("go")
    assert (run.status, outcomes(run.calls)) == ("paused", ["unknown", None])
    assert run.calls[0].id in run.pending[0].reason and contexts[0].cancelled
    (other,) = run_turn([send], call("send", n=1))
    assert other.result.startswith("Not run: busy") and started == [1]
    release.set()
    assert outcomes(run_turn([send.replace(timeout=20)], call("send", n=1))) == ["ok"]


async def test_an_async_tool_that_ignores_its_cancel_does_not_hold_up_the_run():
    release = asyncio.Event()

    @tool.write(timeout=0.05, locks=["stubborn"])
    async def stubborn():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await release.wait()

    runs = [await scripted([stubborn], call("stubborn")).run("go") for _ in range(2)]
    release.set()
    await asyncio.sleep(0)
    assert [outcomes(run.calls) for run in runs] == [["unknown"], ["not_run"]]


async def test_s15_a_cancel_propagates_and_closes_every_call():
    shipping = asyncio.Event()

    @tool.write
    async def ship():
        shipping.set()
        await asyncio.Event().wait()

    model = ScriptedModel([[call("charge"), call("ship"), call("charge")], "ok"])
    chat = Agent(model, [tool.write(lambda: "paid", name="charge"), ship]).conversation()
    task = asyncio.create_task(chat.run("go"))
    await shipping.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await chat.run("and?")).output == "ok"
    paid, shipped, unstarted = (result.text for result in model.requests[1].messages[2].results)
    assert paid == "paid" and shipped.startswith("Outcome unknown") and unstarted.startswith("Not run")


async def test_finished_runs_leave_nothing_behind(tmp_path):
    balances, deposit = bank(locks=["account:{account}"])
    turns = {1: call("deposit", account="a", cents=1), 3: "done"}
    agent = Agent(
        ScriptedModel(lambda request: turns[len(request.messages)]), [deposit], journal=tmp_path / "j"
    )
    runs = await asyncio.gather(*(agent.run("go") for _ in range(100)))
    transcripts = [weakref.ref(run.conversation._log.transcript) for run in runs]
    del runs
    await asyncio.sleep(0.05)
    gc.collect()
    assert balances["a"] == 200 and not any(transcript() for transcript in transcripts)
