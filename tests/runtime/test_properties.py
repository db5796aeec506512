"""Random turns through the real driver, against what running them one by one would give."""

import asyncio
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule import Agent, ModelError, ToolError, tool
from ferrule.core.records import Reply, Result
from ferrule.core.transcript import Transcript
from ferrule.testing import ScriptedModel, call

CELLS = "abc"
calls = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(["read", "write"]),
        "locked": st.booleans(),
        "cells": st.lists(st.sampled_from(CELLS), min_size=1, max_size=2, unique=True),
        "delay": st.integers(0, 6),
        "fails": st.sampled_from([False] * 5 + [True]),
    }
)


def world():
    cells, entered = dict.fromkeys(CELLS, 1), Counter()

    async def act(n, kind, names, delay, fails):
        entered[n] += 1
        before = [cells[name] for name in names]
        for _ in range(delay):
            await asyncio.sleep(0)
        if fails:
            raise ToolError("failed")
        if kind == "write":
            cells.update({name: sum(before) * 7 + n for name in names})
        return before + [cells[name] for name in names]

    async def touch(n: int, kind: str, cells: list[str], delay: int, fails: bool):
        return await act(n, kind, cells, delay, fails)

    tools = [
        getattr(tool, kind)(touch, name=f"{kind}_{locked}", locks=["cell:{cells}"] if locked else [])
        for kind in ("read", "write")
        for locked in (False, True)
    ]
    return cells, entered, act, tools


def as_calls(specs, start=0):
    return [
        call(f"{spec['kind']}_{spec['locked']}", n=n, **{k: v for k, v in spec.items() if k != "locked"})
        for n, spec in enumerate(specs, start)
    ]


async def one_by_one(specs):
    cells, _, act, _ = world()
    results, failed = [], []
    for n, spec in enumerate(specs):
        disjoint = (s["locked"] and spec["locked"] and not {*s["cells"]} & {*spec["cells"]} for s in failed)
        if spec["kind"] == "write" and not all(disjoint):
            results.append("not_run")
        elif spec["fails"]:
            results.append("error")
        else:
            results.append(str(await act(n, spec["kind"], spec["cells"], 0, False)).replace(" ", ""))
            continue
        failed += [spec] * (spec["kind"] == "write")
    return results, cells


@settings(max_examples=200)
@given(st.lists(calls, min_size=1, max_size=10), st.booleans())
async def test_any_mix_of_calls_gives_the_outcome_of_running_them_in_order(specs, ask):
    cells, _, _, tools = world()
    tools = [each.replace(approval=lambda values: values["n"] % 3 == 0) for each in tools] if ask else tools
    run = await Agent(ScriptedModel([as_calls(specs), "done"]), tools).run("go")
    while run.pending:
        run = await run.conversation.resume(approve=[run.pending[-1].id])
    results = [each.outcome if each.is_error else each.result for each in run.calls]
    assert (results, cells) == await one_by_one(specs)


class Crash(BaseException):
    pass


@settings(max_examples=200)
@given(
    st.lists(st.lists(calls, min_size=1, max_size=4), min_size=1, max_size=3),
    st.sampled_from(["cancel", "cancel twice", "close", "model", "hook", "crash"]),
    st.integers(0, 40),
)
async def test_wherever_a_run_stops_each_call_has_exactly_one_result(turns, how, when):
    _, entered, _, tools = world()
    script = [as_calls(specs, 10 * n) for n, specs in enumerate(turns)]
    if how == "model":
        script.insert(when % len(script), ModelError("down"))

    async def hook(call, proceed):
        value = await proceed()
        if how in ("hook", "crash") and call.arguments["n"] % 4 == when % 4:
            raise RuntimeError if how == "hook" else Crash
        return value

    def respond(request):
        return script.pop(0) if script else "done"

    chat = Agent(ScriptedModel(respond), tools, hook=hook, guard=False).conversation()

    async def read_some():
        async with chat.stream("go") as events:
            for _ in range(when // 3):
                await anext(events, None)

    task = asyncio.create_task(read_some() if how == "close" else chat.run("go"))
    if how.startswith("cancel"):
        for _ in range(when):
            await asyncio.sleep(0)
        for _ in how.split():
            task.cancel()
            await asyncio.sleep(0)
    await asyncio.gather(task, return_exceptions=True)

    asked = [each for record in chat.history if isinstance(record, Reply) for each in record.calls]
    results = [record for record in chat.history if isinstance(record, Result)]
    assert Counter(result.call_id for result in results) == Counter(each.id for each in asked)
    for state in Transcript(chat.history).calls.values():
        times = entered[state.checked.arguments["n"]] if state.checked else 0
        assert times == (state.result.outcome != "not_run")
        assert how != "close" or state.result.outcome != "unknown"
    script.clear()
    assert (await chat.run("again")).output == "done"  # the scripted model checks the pairing
