"""A conversation shows and changes nothing for anyone but its owner."""

import asyncio

import pytest

from ferrule import Agent, BusyError, Journal, JournalError, ModelError, OwnerError, tool
from ferrule.testing import ScriptedModel, call

STRANGERS = [("ana", "bob"), ("ana", None), (None, "bob"), ("ana", "Ana")]


@tool.irreversible
def pay(account: str) -> None: ...


def agent_on(journal, *turns):
    return Agent(ScriptedModel([*turns, "Done.", "Done."]), [pay], journal=journal)


def rows(journal):
    return journal.store.read("chat").result()


async def drain(stream):
    return [event async for event in stream]


def ways_in(held):
    """Each takes a conversation, and gives something to await."""

    async def blocking(function):
        function()

    return [
        lambda chat: chat.run("Hello."),
        lambda chat: drain(chat.stream("Hello.")),
        lambda chat: chat.resume(),
        lambda chat: chat.resume(approve=[held]),
        lambda chat: chat.resume(approve=["absent"]),
        lambda chat: drain(chat.resume_stream(deny=[held])),
        lambda chat: chat.read_history(),
        lambda chat: chat.read_pending(),
        lambda chat: blocking(lambda: chat.history),
        lambda chat: blocking(lambda: chat.pending),
        lambda chat: blocking(chat.dump),
        lambda chat: blocking(lambda: chat.run_sync("Hello.")),
    ]


@pytest.mark.parametrize(("owner", "stranger"), STRANGERS)
async def test_on_an_event_loop_every_use_is_refused(journal_at, owner, stranger):
    chat = agent_on(journal_at, call("pay", account="secret")).conversation("chat", owner=owner)
    [held] = (await chat.run("Pay.")).pending
    journal, agent = Journal(journal_at), agent_on(journal_at)
    before, insistent = rows(journal), agent.conversation("chat", owner=stranger)
    for way in ways_in(held.id):
        for each in (agent.conversation("chat", owner=stranger), insistent):
            with pytest.raises(OwnerError) as refused:
                await way(each)
            assert "ana" not in str(refused.value) and held.id not in str(refused.value)
    assert rows(journal) == before and not agent.model.requests
    assert (await agent.conversation("chat", owner=owner).resume(approve=[held.id])).status == "done"


@pytest.mark.parametrize(("owner", "stranger"), STRANGERS)
def test_sync_code_is_refused_at_once(tmp_path, owner, stranger):
    agent = agent_on(tmp_path / "runs.db")
    agent.conversation("chat", owner=owner).run_sync("Hello.")
    with pytest.raises(OwnerError):
        agent.conversation("chat", owner=stranger)
    assert agent.conversation("chat", owner=owner).owner == owner


async def test_a_stranger_does_not_learn_that_it_is_running_however_often_they_try(journal_at):
    is_asked, may_answer = asyncio.Event(), asyncio.Event()

    async def slowly(request):
        is_asked.set()
        await may_answer.wait()
        return "Done."

    agent = agent_on(journal_at, slowly)
    early = agent.conversation("chat", owner="bob")
    assert await early.read_history() == []
    running = asyncio.create_task(agent.conversation("chat", owner="ana").run("Hello."))
    await is_asked.wait()
    late = agent.conversation("chat", owner="bob")
    try:
        for stranger in (early, early, late, late):
            with pytest.raises(OwnerError):
                await stranger.run("Hello.")
    finally:
        may_answer.set()
    assert (await running).status == "done"


async def test_of_two_first_messages_only_one_begins_the_conversation(journal_at):
    agent, journal = Agent(ScriptedModel(lambda request: "Done."), journal=journal_at), Journal(journal_at)
    for name in "abcde":
        chats = {owner: agent.conversation(name, owner=owner) for owner in ("ana", "bob")}
        runs = (chat.run(f"I am {owner}.") for owner, chat in chats.items())
        outcomes = dict(zip(chats, await asyncio.gather(*runs, return_exceptions=True), strict=True))
        winner = journal.summary(name).owner
        assert outcomes.pop(winner).status == "done"
        [(loser, error)] = outcomes.items()
        assert isinstance(error, OwnerError | BusyError)
        assert [prompt.parts for prompt in journal.transcript(name).view.prompts] == [(f"I am {winner}.",)]
        with pytest.raises(OwnerError):
            await chats[loser].run("Again.")


@pytest.mark.parametrize(("owner", "stranger"), STRANGERS)
@pytest.mark.parametrize("has_journal", [True, False])
def test_a_dump_loads_only_for_its_owner(tmp_path, owner, stranger, has_journal):
    dump = agent_on(None).conversation(owner=owner).run_sync("Hello.").conversation.dump()
    agent = agent_on(tmp_path / "runs.db" if has_journal else None)
    with pytest.raises(OwnerError):
        agent.load(dump, owner=stranger)
    chat = agent.load(dump, owner=owner)
    assert chat.run_sync("Again.").status == "done"
    if has_journal:
        assert [each.owner for each in agent.journal.conversations()] == [owner]


def test_a_dump_of_ones_own_is_no_way_into_anothers_conversation_of_that_id(journal_at, tmp_path):
    own = agent_on(tmp_path / "own.db").conversation("chat", owner="bob")
    dumps = [own.dump(), own.run_sync("Hello.").conversation.dump()]
    agent = agent_on(journal_at)
    loaded_early = [agent.load(dump, owner="bob") for dump in dumps]
    agent.conversation("chat", owner="ana").run_sync("Hello.")
    before = rows(agent.journal)
    for dump, chat in zip(dumps, loaded_early, strict=True):
        with pytest.raises(OwnerError):
            agent.load(dump, owner="bob")
        with pytest.raises(OwnerError):
            chat.run_sync("Again.")
    assert rows(agent.journal) == before


def test_the_conversation_of_an_error_keeps_its_owner(tmp_path):
    agent = agent_on(tmp_path / "runs.db", ModelError("Down."))
    with pytest.raises(ModelError) as failed:
        agent.conversation("chat", owner="ana").run_sync("Hello.")
    with pytest.raises(OwnerError):
        agent.conversation("chat")
    assert failed.value.conversation.owner == "ana"
    assert failed.value.conversation.resume_sync().status == "done"


def test_after_deletion_the_id_is_free_and_the_old_owner_is_a_stranger(journal_at):
    agent = agent_on(journal_at)
    old = agent.conversation("chat", owner="ana")
    dump = old.run_sync("Hello.").conversation.dump()
    agent.journal.delete("chat")
    agent.conversation("chat", owner="bob").run_sync("A secret.")
    before = rows(agent.journal)
    with pytest.raises(JournalError, match="deleted") as refused:
        old.run_sync("Again.")
    with pytest.raises(JournalError, match="deleted"):
        refused.value.conversation.dump()
    with pytest.raises(OwnerError):
        agent.load(dump, owner="ana")
    assert rows(agent.journal) == before
    assert agent.journal.conversations(owner="ana") == [] and agent.journal.summary("chat").owner == "bob"


@pytest.mark.parametrize("owner", ["", 7, "a\nb", "a\0b", "x" * 201])
def test_an_owner_is_a_printable_name(owner):
    with pytest.raises(ValueError, match="owner is a string"):
        agent_on(None).conversation(owner=owner)
