"""A user's own journal, observer and `CallRunner`, where they meet ferrule's other features.

The journal is the one that docs/extending.md shows, so the page's example is held to the promises.
"""

import asyncio
import logging
import runpy
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from ferrule import Agent, BusyError, CallEnd, CallStart, JournalError, ModelError, ToolError, tool
from ferrule.extend import (
    CallRunner,
    Nested,
    Recorded,
    RequestEnded,
    Result,
    RunStarted,
    RunStopped,
    Started,
    ToolResults,
    decode_record,
)
from ferrule.testing import ScriptedModel, call
from tests.test_docs import ROOT, blocks

PAGE = ROOT / "docs" / "extending.md"
(JOURNAL_SOURCE,) = [block for block in blocks(PAGE) if "class FileJournal" in block]

CRASHING_PROGRAM = """
import sys
from ferrule import Agent, tool
from ferrule.testing import ScriptedModel, call

@tool.irreversible(trusted=True)
def pay(cents: int) -> str:
    "Pay."
    print(cents, flush=True)
    os._exit(9)

agent = Agent(ScriptedModel([call("pay", cents=5)]), [pay], journal=FileJournal(sys.argv[1]))
if sys.argv[2] == "inner":
    clerk = agent.as_tool(name="clerk", description="Pays.")
    agent = Agent(ScriptedModel([call("clerk", request="Pay.")]), [clerk], journal=agent.journal)
chat = agent.conversation("one")
chat.resume_sync(approve=[chat.run_sync("Pay").pending[0].id])
"""


@pytest.fixture
def journal_class(tmp_path):
    source = tmp_path / "file_journal.py"
    source.write_text(JOURNAL_SOURCE)
    return runpy.run_path(source)["FileJournal"]


@pytest.fixture
def journal(journal_class, tmp_path):
    return journal_class(tmp_path / "conversations")


@pytest.fixture
def payments():
    return []


@pytest.fixture
def pay(payments):
    @tool.irreversible(trusted=True)
    def pay(cents: int) -> str:
        """Pay."""
        payments.append(cents)
        return "Paid."

    return pay


def calling(name, **arguments):
    """A model that answers each prompt with this call, and its result with "Done."."""

    def respond(request):
        if isinstance(request.messages[-1], ToolResults):
            return "Done."
        return call(name, **arguments)

    return ScriptedModel(respond)


def payer(pay, depth="own", **options):
    """An agent that pays 5 cents, by itself or through an inner agent."""
    if depth == "own":
        return Agent(calling("pay", cents=5), [pay], **options)
    clerk = payer(pay).as_tool(name="clerk", description="Pays.")
    return Agent(calling("clerk", request="Pay."), [clerk], **options)


class Listener:
    def __init__(self):
        self.events = []

    def notify(self, event):
        self.events.append(event)

    @property
    def records(self):
        return [event.record for event in self.events if isinstance(event, Recorded)]


at_both_depths = pytest.mark.parametrize("depth", ["own", "inner"])


def test_the_page_imports_only_from_the_two_public_modules():
    imports = [line.split()[1] for block in blocks(PAGE) for line in block.splitlines() if "import " in line]
    assert {name for name in imports if name.startswith("ferrule")} == {"ferrule", "ferrule.extend"}


@at_both_depths
async def test_a_yes_that_reaches_two_agents_runs_once(journal, pay, payments, depth):
    run = await payer(pay, depth, journal=journal).conversation("a/../b").run("Pay")
    chats = [payer(pay, depth, journal=journal).conversation("a/../b") for _ in range(2)]
    for chat in chats:
        assert (await chat.resume(approve=[run.pending[0].id])).output == "Done."
    assert payments == [5]


@at_both_depths
@pytest.mark.parametrize("says_yes", [True, False])
async def test_a_write_that_a_crash_cut_off_needs_a_new_yes(journal, pay, payments, depth, says_yes):
    command = [sys.executable, "-c", JOURNAL_SOURCE + CRASHING_PROGRAM, journal.folder, depth]
    crashed = subprocess.run(command, capture_output=True, text=True)
    assert (crashed.returncode, crashed.stdout) == (9, "5\n"), crashed.stderr
    chat = payer(pay, depth, journal=journal).conversation("one")
    if depth == "own":
        with pytest.raises(ValueError, match="is not a held call"):  # nobody has been asked that yet
            await chat.resume(approve=[f"{chat.history[-1].call_id}#2"])
    (held,) = (await chat.resume()).pending
    assert held.holds == ("unknown",)
    first_id = held.id.removesuffix("#2")
    assert (await chat.resume(approve=[first_id])).status == "paused"
    assert payments == []
    if says_yes:
        run = await chat.resume(approve=[held.id])
    else:
        run = await chat.resume(deny={held.id: "It went through."})
    assert run.status == "done"
    assert payments == ([5] if says_yes else [])


@at_both_depths
async def test_a_stale_dump_gives_way_to_the_journal(journal, pay, payments, depth):
    agent = payer(pay, depth, journal=journal)
    run = await agent.run("Pay")
    dump, yes = run.conversation.dump(), [run.pending[0].id]
    await agent.load(dump).resume(approve=yes)
    assert (await agent.load(dump).resume(approve=yes)).status == "done"
    assert payments == [5]


async def test_a_dump_cannot_be_approved_under_a_second_journal(journal, pay, payments, tmp_path):
    run = await payer(pay, journal=journal).run("Pay")
    copy = payer(pay, journal=tmp_path / "runs.db").load(run.conversation.dump())
    with pytest.raises(ValueError, match="another journal"):
        await copy.resume(approve=[run.pending[0].id])
    assert payments == []


async def test_a_dump_that_had_no_journal_is_taken_in(journal, pay, payments):
    run = await payer(pay).run("Pay")
    agent, dump = payer(pay, journal=journal), run.conversation.dump()
    for _ in range(2):
        await agent.load(dump).resume(approve=[run.pending[0].id])
    assert payments == [5]


async def test_the_lease_keeps_a_second_run_out_until_the_first_ends(journal):
    entered, may_answer = asyncio.Event(), asyncio.Event()

    async def answer(request):
        entered.set()
        await may_answer.wait()
        return "Hello."

    agent = Agent(ScriptedModel(answer), journal=journal)
    first = asyncio.create_task(agent.conversation("one").run("Hi"))
    await entered.wait()
    with pytest.raises(BusyError):
        await agent.conversation("one").run("Hi")
    may_answer.set()
    await first
    assert (await agent.conversation("one").run("Hi")).output == "Hello."


@at_both_depths
async def test_no_write_runs_while_the_journal_cannot_save(journal, pay, payments, depth):
    chat = payer(pay, depth, journal=journal).conversation("one")
    run = await chat.run("Pay")
    (stored,) = journal.folder.glob("*.json")
    obstacle = stored.with_suffix(".draft")
    obstacle.mkdir()
    with pytest.raises(JournalError, match="cannot write") as raised:
        await chat.resume(approve=[run.pending[0].id])
    obstacle.rmdir()
    assert payments == []
    assert (await raised.value.conversation.resume()).status == "done"
    assert payments == [5]  # the yes was not lost
    assert len(journal.read("one")) == len(chat.history)


async def test_any_error_of_a_journal_is_a_journal_error(journal, pay, payments, monkeypatch):
    def append(*_):
        raise OSError("no space left")

    agent = Agent(ScriptedModel([call("pay", cents=5)]), [pay], journal=journal, approve=lambda held: True)
    monkeypatch.setattr(journal, "append", append)
    with pytest.raises(JournalError, match="no space left"):
        await agent.run("Pay")
    assert not payments


def test_a_journal_that_cannot_work_is_refused_at_once(journal_class, tmp_path):
    class AsyncJournal(journal_class):
        async def append(self, *arguments):
            super().append(*arguments)

    with pytest.raises(TypeError, match="append must not be async"):
        Agent(ScriptedModel([]), journal=AsyncJournal(tmp_path))
    del journal_class.was_deleted
    with pytest.raises(TypeError, match="it lacks was_deleted"):
        Agent(ScriptedModel([]), journal=journal_class(tmp_path))


async def test_a_record_that_cannot_be_read_is_a_journal_error(journal, pay):
    await payer(pay, journal=journal).conversation("one").run("Pay")
    (stored,) = journal.folder.glob("*.json")
    stored.write_text('[[1, "{"]]')
    with pytest.raises(JournalError, match=r"'one' in .* is corrupt"):
        await payer(pay, journal=journal).conversation("one").read_pending()


async def test_a_cancel_does_not_reach_a_commit_that_is_under_way(journal_class, tmp_path):
    commit, has_begun = Future(), asyncio.Event()

    class SlowJournal(journal_class):
        def append(self, *arguments):
            super().append(*arguments)
            has_begun.set()
            return commit

    chat = Agent(ScriptedModel(["Hello."]), journal=SlowJournal(tmp_path)).conversation("one")
    task = asyncio.create_task(chat.run("Hi"))
    await has_begun.wait()
    task.cancel()
    await asyncio.sleep(0.01)
    assert not commit.cancelled()
    commit.set_result(None)
    await asyncio.wait([task])
    assert task.cancelled()


async def test_a_write_waits_for_an_append_that_returns_a_future(journal_class, tmp_path):
    class ThreadedJournal(journal_class):
        def append(self, *arguments):
            return pool.submit(super().append, *arguments)

    @tool.write
    def look() -> str:
        """Name the latest stored record."""
        _, text = journal.read("one")[-1]
        return type(decode_record(text)).__name__

    journal = ThreadedJournal(tmp_path / "conversations")
    with ThreadPoolExecutor(1) as pool:
        run = await Agent(calling("look"), [look], journal=journal).conversation("one").run("Go")
    assert run.calls[0].result == "Started"


@at_both_depths
async def test_an_observer_that_raises_costs_nothing(pay, payments, caplog, depth):
    class Broken:
        def notify(self, event):
            raise RuntimeError("the dashboard is down")

    listener = Listener()
    agent = payer(pay, depth, approve=lambda held: True, observers=[Broken(), listener])
    with caplog.at_level(logging.WARNING, "ferrule"):
        run = await agent.run("Pay")
    assert (run.output, payments) == ("Done.", [5])
    assert listener.records == run.conversation.history
    assert "Broken raised RuntimeError: the dashboard is down" in caplog.text


async def test_observers_hear_a_streamed_run_and_its_inner_agent_across_a_pause(pay, journal):
    outer, inner = Listener(), Listener()
    clerk = payer(pay, observers=[inner]).as_tool(name="clerk", description="Pays.")
    agent = Agent(calling("clerk", request="Pay."), [clerk], journal=journal, observers=[outer])
    chat = agent.conversation("one")
    *_, paused = [event async for event in chat.stream("Pay")]
    *events, run = [event async for event in chat.resume_stream(approve=[paused.pending[0].id])]

    assert [type(event) for event in events if isinstance(event, CallStart | CallEnd)] == [CallStart, CallEnd]
    assert outer.records == chat.history
    for listener in (outer, inner):
        runs = [type(event) for event in listener.events if isinstance(event, RunStarted | RunStopped)]
        assert runs == [RunStarted, RunStopped] * 2
    nested = [record.record for record in outer.records if isinstance(record, Nested)]
    assert [record for record in inner.records if isinstance(record, Started | Result)] == [
        record for record in nested if isinstance(record, Started | Result)
    ]
    assert {event.conversation_id for event in inner.events} == {f"one/{run.calls[0].id}"}


async def test_an_observer_hears_why_a_run_failed():
    listener, error = Listener(), ModelError("down")
    with pytest.raises(ModelError):
        await Agent(ScriptedModel([error]), observers=[listener]).run("Hi")
    ended, stopped = listener.events[-2:]
    assert (type(ended), ended.error) == (RequestEnded, error)
    assert (type(stopped), stopped.error) == (RunStopped, error)


async def test_a_runner_does_not_repeat_a_write_of_unknown_outcome(payments):
    @tool.write
    def charge(cents: int) -> None:
        """Charge the card."""
        payments.append(cents)
        raise ToolError("No answer.", unknown=True)

    runner = CallRunner.for_tools([charge])
    calls = [await runner.call("charge", {"cents": 5}) for _ in range(2)]
    assert [each.outcome for each in calls] == ["unknown", "denied"]
    assert payments == [5]


async def test_a_runners_concurrent_writes_keep_their_order(payments):
    @tool.write
    async def note(number: int) -> None:
        """Note a number. The first is the slowest."""
        await asyncio.sleep(0.03 / number)
        payments.append(number)

    runner = CallRunner.for_tools([note])
    await asyncio.gather(*(runner.call("note", {"number": number}) for number in (1, 2, 3)))
    assert payments == [1, 2, 3]
