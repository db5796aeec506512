"""A conversation that is copied, or whose id is used again, neither pays twice nor shares a key."""

import pytest

from ferrule import Context, Journal, JournalError, tool
from ferrule.testing import Call, call
from tests.helpers import scripted


@pytest.fixture
def keys():
    return []


@pytest.fixture
def desk(tmp_path, keys):
    @tool.irreversible
    def pay(ctx: Context) -> None:
        keys.append(ctx.idempotency_key)

    def desk(journal, *turns, **options):
        clerk = scripted([pay], *([Call("1", "pay", "")] if turns else [])).as_tool(description="Pays.")
        return scripted([pay, clerk], *turns, journal=journal and tmp_path / journal, **options)

    return desk


@pytest.fixture(params=[Call("1", "pay", ""), Call("1", "agent", '{"request": "Pay"}')], ids=["own", "inner"])
def turn(request):
    return request.param


@pytest.fixture
def paid_dump(desk, turn):
    """The dump of a paused run that has since been approved in the journal "a.db", and its held call's id."""
    run = desk("a.db", turn).conversation("c").run_sync("Pay")
    dump, held = run.conversation.dump(), run.pending[0].id
    run.conversation.resume_sync(approve=[held])
    return dump, held


def test_an_id_that_is_used_again_gives_new_keys(desk, turn, keys, tmp_path):
    for journal in ("a.db", "a.db", "b.db"):
        desk(journal, turn, approve=lambda held: True).conversation("c").run_sync("Pay")
        Journal(tmp_path / journal).delete("c")
    assert len(set(keys)) == 3


def test_two_copies_of_a_dump_give_new_keys(desk, turn, keys):
    dump = desk(None).run_sync("Hi").conversation.dump()
    for _ in range(2):
        desk(None, turn, approve=lambda held: True).load(dump).run_sync("Pay")
    assert len(set(keys)) == 2


@pytest.mark.parametrize(
    "decide", [lambda held: {"approve": [held]}, lambda held: {"edit": {held: {}}}, lambda held: {}]
)
def test_another_journal_refuses_and_takes_nothing_in(desk, paid_dump, keys, decide):
    dump, held = paid_dump
    agent = desk("b.db", approve=lambda held: True)
    for _ in range(2):
        chat = agent.load(dump)
        with pytest.raises(ValueError, match=r"another journal.*send a new message"):
            chat.resume_sync(**decide(held))
        dump = chat.dump()
    assert len(keys) == 1 and agent.conversation("c").pending == []


def test_passing_through_memory_does_not_make_a_dump_new(desk, paid_dump, keys):
    dump, held = paid_dump
    with pytest.raises(ValueError, match="another journal"):
        desk("b.db").load(desk(None).load(dump).dump()).resume_sync(approve=[held])
    assert len(keys) == 1


@pytest.mark.parametrize("began_in", ["a.db", None])
def test_a_deleted_conversation_is_refused(desk, turn, keys, tmp_path, began_in):
    run = desk(began_in, turn).run_sync("Pay")
    dump, yes = run.conversation.dump(), [run.pending[0].id]
    loaded_before = desk("a.db").load(dump)
    desk("a.db").load(dump).resume_sync(approve=yes)
    Journal(tmp_path / "a.db").delete(run.conversation.id)
    for chat in (desk("a.db").load(dump), loaded_before):
        with pytest.raises((ValueError, JournalError), match="deleted"):
            chat.resume_sync(approve=yes)
    assert len(keys) == 1


def test_two_objects_that_loaded_one_dump_pay_once(desk, turn, keys):
    run = desk(None, turn).run_sync("Pay")
    for chat in [desk("a.db").load(run.conversation.dump()) for _ in range(2)]:
        assert chat.resume_sync(approve=[run.pending[0].id]).status == "done"
    assert len(keys) == 1


@pytest.mark.parametrize("way", ["deny", "new message"])
def test_the_ways_to_go_on_work(desk, paid_dump, keys, way):
    dump, held = paid_dump
    chat = desk("b.db", call("pay")).load(dump)
    run = chat.resume_sync(deny=[held]) if way == "deny" else chat.run_sync("Pay after all")
    assert len(keys) == 1
    desk("b.db").conversation("c").resume_sync(approve=[run.pending[0].id])
    assert len(set(keys)) == 2
