"""The scheduler against its rules, applied to every pair of calls."""

import random

import pytest

from ferrule.core import messages
from ferrule.core.calls import Phase
from ferrule.core.records import Approved, Call, Checked, Interrupted, Opened, Result, Started
from tests.core.support import begun, calling, read, write


def clash(one, other):
    share_a_name = not one.locks or not other.locks or bool(set(one.locks) & set(other.locks))
    return (one.writes or other.writes) and share_a_name


def by_the_rules(calls, ended_before):
    """The ids of the ready calls and of the blocked ones. A late call knows what `ended_before` it."""
    ready, blocked = set(), set()
    for position, state in enumerate(calls):
        if state.result or state.is_running:
            continue
        earlier = [other for other in calls[:position] if clash(state, other)]
        unseen = [other for other in earlier if other not in ended_before.get(state.call.id, ())]
        has_failed = any(other.writes and other.result and other.result.outcome != "ok" for other in unseen)
        if state.writes and has_failed:
            blocked.add(state.call.id)
        elif all(other.result for other in earlier):
            ready.add(state.call.id)
    return ready, blocked


def random_check(chance, call_id):
    locks = tuple(chance.sample("wxyz", chance.choice([0, 1, 1, 1, 2])))
    holds = {"approval": "Ask."} if chance.random() < 0.2 else None
    return Checked(call_id, {}, chance.choice(["read", "write", "irreversible"]), locks, holds=holds)


def random_record(chance, turn):
    """One that the runtime could append now, or None."""
    state = chance.choice(list(turn.open.values()))
    call_id, roll = state.call.id, chance.random()
    if state.phase is Phase.NEW:
        is_invalid = roll < 0.1
        return (
            Result(call_id, "", "error", blocks_writes=roll < 0.05)
            if is_invalid
            else random_check(chance, call_id)
        )
    if state.is_running:
        return Interrupted(call_id) if roll < 0.1 else Result(call_id, "", "error" if roll < 0.2 else "ok")
    if call_id in turn.blocked or roll < 0.03:
        return Result(call_id, "", "not_run")
    if state.is_held:
        return Approved(call_id)
    return Started(call_id) if call_id in turn.ready else None


@pytest.mark.parametrize("late_calls", [0, 8])
def test_it_agrees_with_the_rules_after_every_record(late_calls):
    for seed in range(400):
        chance = random.Random(seed)
        transcript = begun(calling([f"c{number}" for number in range(chance.randint(1, 10))]))
        late = [Opened(Call(f"late{number}", "tool", "{}")) for number in range(late_calls)]
        ended_before = {}
        for _ in range(10_000):
            turn = transcript.turn
            if turn is None:
                break
            if not turn.unchecked:
                ready, blocked = by_the_rules(turn.calls, ended_before)
                assert set(turn.ready) == ready, seed
                # A blocked call may be found only when the call that it waits for has ended.
                assert set(turn.blocked) <= blocked, seed
                assert ready or turn.blocked or any(state.is_running for state in turn.open.values()), seed
            record = late.pop() if late and chance.random() < 0.1 else random_record(chance, turn)
            if isinstance(record, Opened):
                ended_before[record.call.id] = [state for state in turn.calls if state.result]
            if record:
                transcript.append(record)
        assert transcript.turn is None, seed


def test_a_call_that_is_not_ready_cannot_start():
    transcript = begun(calling("ab"), write("a"), read("b"))
    with pytest.raises(ValueError, match="not free to start"):
        transcript.append(Started("b"))


def test_new_locks_put_a_call_in_its_new_place():
    transcript = begun(calling("ab"), write("a", "x"), write("b", "y"))
    assert list(transcript.turn.ready) == ["a", "b"]
    transcript.append(write("b", "x"))
    assert list(transcript.turn.ready) == ["a"]


def test_a_hook_cannot_move_a_call_onto_what_a_later_one_has_used():
    transcript = begun(calling("ab"), write("a", "x"), write("b", "y"), Started("b"))
    transcript.append(write("a", "y", proposed={}))
    assert (transcript.turn.ready, transcript.turn.blocked) == ({}, {"a": messages.OVERTAKEN})
