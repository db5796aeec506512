"""A program goes on after a pause or a crash by being run again, and must then do just what it did."""

import json
import os
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule import Agent, Journal, JournalError, ProgramLimits, ToolError, tool
from ferrule.core.records import Nested, Opened, Program, Result, Started
from ferrule.journal import codec
from ferrule.runtime.programs.function import RunCode
from ferrule.testing import Call, ScriptedModel, call
from tests.helpers import outcomes
from tests.programs.support import CATCHING, obedient, program, python, run_code

CHANCE = """
import asyncio, datetime, random, time
names = {f"name{n}" for n in range(20)}
drawn: list = [random.random(), time.time(), str(datetime.datetime.now()), list(names), hash("a"), id(names)]
drawn += [list(await tags()), random.sample(sorted(names), 3), names]
await note(text=str(drawn))
await asyncio.gather(*[ask(n=n) for n in range(2)])
await note(text=str(drawn))
"""
PROCESS = """
import sys
from ferrule import tool
from tests.programs.support import obedient

journal, book, code = sys.argv[1:]

def note(text: str) -> None:
    with open(book, "a") as file:
        print(text, file=file)

def tags() -> set[str]:
    return set("abcdefgh")

def ask(n: int) -> None: ...

tools = [tool.write(note, trusted=True), tool.read(tags, trusted=True), tool.irreversible(ask)]
chat = obedient(tools, journal=journal).conversation("c")
run = chat.run_sync(code) if code else chat.resume_sync(approve=[each.id for each in chat.pending])
print(run.status, len(run.pending), run.calls[0].outcome)
"""


def test_a_paused_program_goes_on_in_another_process(journal_at, tmp_path):
    book = tmp_path / "book"
    assert python(PROCESS, journal_at, book, CHANCE, PYTHONHASHSEED="1") == "paused 2 None"
    assert python(PROCESS, journal_at, book, "", PYTHONHASHSEED="2", TZ="Asia/Tokyo") == "done 0 ok"
    before, after = book.read_text().splitlines()
    assert before == after


def ledger(**options):
    made = []

    @tool.write(trusted=True, locks=["{n}"], **options)
    async def step(n: int) -> int:
        made.append(n)
        if n % 5 == 0:
            raise ToolError("Refused.")
        return n * 3 + 1

    return step, made


def expressions(inner):
    several = st.lists(inner, min_size=1, max_size=3).map(", ".join)
    return st.one_of(
        several.map("total(asyncio.gather({}))".format),
        inner.map("caught({})".format),
        inner.map("then({})".format),
        inner.map("then(caught({}))".format),
    )


LEAVES = st.sampled_from(["step(n=next_number())", "step(n=random.randrange(99))", "step(n=len(log))"])
HELPERS = """
import asyncio, random
log = []
def next_number():
    log.append(len(log))
    return len(log)
async def total(gathered):
    return sum(await gathered)
async def caught(awaitable):
    try:
        return await awaitable
    except RuntimeError:
        log.append(-1)
        return 2
async def then(awaitable):
    log.append(await awaitable)
    return await step(n=log[-1] % 99)
"""


@settings(max_examples=40)
@given(st.lists(st.recursive(LEAVES, expressions, max_leaves=6), min_size=1, max_size=3))
async def test_a_program_that_pauses_at_every_turn_does_what_it_would_have_done(parts):
    code = HELPERS + "".join(f"print(await caught({each}))\n" for each in parts) + "log"
    seen = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RunCode, "opening", lambda _: Program(0, 7))
        for approval in (False, True):
            step, made = ledger(approval=approval)
            run = await obedient([step]).run(code)
            while run.pending:
                run = await run.conversation.resume(approve=[each.id for each in run.pending])
            (done,) = run.calls
            seen.append((done.result, [(each.arguments, each.result) for each in done.calls], sorted(made)))
            assert done.outcome == "ok", done.result
    assert seen[0] == seen[1]


async def test_a_crash_after_any_record_repeats_no_write(tmp_path):
    step, made = ledger()
    code = CATCHING + "await step(n=1)\nawait asyncio.gather(step(n=2), attempt(step(n=5)))\nawait step(n=3)"
    whole = await obedient([step]).run(code)
    records = whole.conversation.history
    first = next(n for n, each in enumerate(records) if isinstance(each, Nested))
    for length in range(first + 1, len(records) - 2):
        made.clear()
        chat = obedient([step], journal=tmp_path / f"{length}.db").load(
            codec.dump("c", records[:length], False)
        )
        run = await chat.resume()
        kept = [each.record for each in records[:length] if isinstance(each, Nested)]
        started = {each.call_id for each in kept if isinstance(each, Started)}
        begun = {each.arguments["n"] for each in whole.calls[0].calls if each.id.split("/")[1] in started}
        assert len(made) == len(set(made)) and begun.isdisjoint(made)
        assert {each.holds for each in run.pending} == {("unknown",)} or run.calls[0].result == "10"


async def test_a_crash_while_it_computes_asks_nobody(tmp_path):
    path, stored = tmp_path / "runs.db", []

    class Watcher:
        def notify(self, event):
            if isinstance(record := getattr(event, "record", None), Nested) and isinstance(
                record.record, Opened
            ):
                stored.append([record for _, record in Journal(path).read("c")])

    step, made = ledger()
    await obedient([step], journal=path, observers=[Watcher()]).conversation("c").run("await step(n=1)")
    chat = obedient([step], journal=tmp_path / "other.db").load(codec.dump("c", stored[0], False))
    assert outcomes((await chat.resume()).calls) == ["ok"] and made == [1, 1]


async def test_a_divergence_stops_it_and_lists_its_writes(tmp_path):
    step, made = ledger(approval=lambda values: values["n"] > 3)
    run = await obedient([step]).run("await step(n=await step(n=1))\nawait step(n=2)")
    records = [
        replace(each, record=replace(each.record, text="6"))
        if isinstance(each, Nested) and isinstance(each.record, Result)
        else each
        for each in run.conversation.history
    ]
    chat = obedient([step], journal=tmp_path / "runs.db").load(codec.dump("c", records, False))
    (stopped,) = (await chat.resume(approve=[run.pending[0].id])).calls
    assert made == [1, 4] and "did not make the same calls" in stopped.result
    assert 'must not be made again (2): {"n":1} {"n":4}' in stopped.result


@pytest.mark.parametrize("name", ["step", "a-step", "list", "import"])
@pytest.mark.parametrize("change", ["none", "tool removed", "programs off", "fewer calls"])
async def test_after_a_deploy_it_goes_on_or_says_what_it_has_done(tmp_path, name, change):
    step, made = ledger()
    first, ask = step.replace(name=name), step.replace(name="ask", approval=True)
    function = {"a-step": "a_step", "list": "list_", "import": "import_"}.get(name, name)
    code = f"import json\nfor n in list(range(1, 3)): await {function}(n=n)\n"
    code += "await ask(n=3)\nawait ask(n=4) and 0"
    run = await obedient([first, ask], journal=tmp_path / "runs.db").conversation("c").run(code)
    programs = {"programs off": False, "fewer calls": ProgramLimits(calls=1)}.get(change, True)
    tools = [ask] if change == "tool removed" else [first, ask]
    chat = obedient(tools, journal=tmp_path / "runs.db", programs=programs).conversation("c")
    while run.pending:
        run = await chat.resume(approve=[run.pending[0].id])
    if programs is True:
        assert run.calls[0].result == "0" and made == [1, 2, 3, 4]
    else:
        assert 'made again (2): {"n":1} {"n":2}' in run.calls[0].result and 4 not in made


def test_a_failure_tells_apart_the_writes_by_their_effect():
    step, _ = ledger()

    @tool.write(trusted=True)
    def lose() -> None:
        raise ToolError("No answer.", unknown=True)

    failed = run_code(CATCHING + "await step(n=1)\nawait attempt(step(n=5))\nawait lose()", step, lose)
    assert failed.outcome == "unknown" and "At line 9: await lose()" in failed.result
    assert failed.result.splitlines()[-3:] == [
        'Calls to step that took effect, and must not be made again (1): {"n":1}',
        "Calls to lose that may have taken effect, so check before making them again (1): {}",
        'Calls to step that had no effect (1): {"n":5}',
    ]


def test_a_failure_of_the_runtime_lists_the_writes_too(monkeypatch):
    def refuse(answer):
        raise MemoryError

    monkeypatch.setattr("ferrule.runtime.programs.sandbox._as_result", refuse)
    failed = run_code("await step(n=1)", ledger()[0])
    assert "MemoryError" in failed.result and 'made again (1): {"n":1}' in failed.result


async def test_when_the_journal_fails_it_can_be_resumed(tmp_path, monkeypatch):
    step, made = ledger()
    agent = obedient([step], journal=tmp_path / "runs.db")
    store = agent.journal.store
    append = store.append

    def failing(*arguments):
        if len(made) == 2:
            raise JournalError("The disk is full.")
        return append(*arguments)

    with monkeypatch.context() as patch, pytest.raises(JournalError):
        patch.setattr(store, "append", failing)
        await agent.conversation("c").run("[await step(n=n) for n in range(1, 5)]")
    run = await agent.conversation("c").resume()
    assert made == [1, 2] and [each.holds for each in run.pending] == [("unknown",)]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_to_the_whole_group_lets_a_write_finish_and_the_program_goes_on_later(tmp_path, name):
    code = """
    import os, signal, sys, time
    from ferrule import tool
    from tests.programs.support import obedient

    @tool.write(trusted=True)
    def note(n: int) -> None:
        if n == 2:
            os.killpg(0, getattr(signal, sys.argv[2]))
            time.sleep(0.2)
        print(n, flush=True)

    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    chat = obedient([note], journal=sys.argv[1]).conversation("c")
    chat.run_sync("for n in range(1, 4): await note(n=n)")
    """
    path = tmp_path / "runs.db"
    assert python(code, path, name, succeeds=False).split() == ["1", "2"]
    made = []
    note = tool.write(lambda n: made.append(n), name="note")
    run = obedient([note], journal=path).conversation("c").resume_sync()
    assert outcomes(run.calls[0].calls)[:2] == ["ok", "ok"] and not run.pending
    assert made == [3] or '(2): {"n":1} {"n":2}' in run.calls[0].result


def test_after_a_checkpoint_old_results_and_unknown_writes_still_count(tmp_path):
    path, script = str(tmp_path / "runs.db"), []
    fetch = tool.read(lambda size: "a line of text. " * size, name="fetch", trusted=True)

    @tool.write(trusted=True)
    def lose() -> None:
        raise ToolError("No answer.", unknown=True)

    def run(*turns):
        script[:] = turns
        model = ScriptedModel(
            lambda request: script.pop(0) if script and request.tool_choice != "none" else "Ok."
        )
        agent = Agent(model, [fetch, lose], journal=path, programs=True, context_tokens=6_000)
        return agent.conversation("c").run_sync("Go on. " + os.urandom(100).hex())

    run(Call("old", "fetch", json.dumps({"size": 3})), program("await lose()"))
    for _ in range(200):
        run(call("fetch", size=100))
        if Journal(path).store.read_from_checkpoint("c").result()[0]:
            break
    else:
        pytest.fail("no checkpoint was made")
    last = run(program("len(await earlier_result(call_id='old'))"), program("await lose()"))
    assert last.calls[0].result == "48" and last.pending[0].holds == ("unknown",)


@pytest.mark.parametrize("kind", ["program", "agent"])
async def test_a_passing_failure_of_the_journal_leaves_the_call_open(tmp_path, monkeypatch, kind):
    step, made = ledger()
    if kind == "program":
        tools, first = [step], call("run_code", code="await step(n=1)\nawait step(n=2)")
    else:
        clerk = Agent(ScriptedModel([call("step", n=1), call("step", n=2), "Both."]), [step], name="clerk")
        tools, first = [clerk.as_tool(description="Steps.")], call("clerk", request="Two steps.")
    model = ScriptedModel([first, "Done."])
    agent = Agent(model, tools, programs=True, guard=False, journal=tmp_path / "runs.db")
    append, failures = agent.journal.store.append, [JournalError("The disk is full.")]

    def failing_once(*arguments):
        if made and failures:
            raise failures.pop()
        return append(*arguments)

    monkeypatch.setattr(agent.journal.store, "append", failing_once)
    with pytest.raises(JournalError):
        await agent.conversation("c").run("Go")
    run = await agent.conversation("c").resume()
    assert (made, [each.outcome for each in run.calls]) == ([1, 2], ["ok"])
