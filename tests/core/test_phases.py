"""Every record about a call, in every phase."""

import pytest

from ferrule.core.calls import TRANSITIONS, Phase, Transition
from ferrule.core.records import Approved, Interrupted, Result, Started
from tests.core.support import begun, calling, held, write

WAYS_TO = {
    "new": [],
    "held": [held("a")],
    "cleared": [write("a")],
    "running": [write("a"), Started("a")],
    "finished": [Result("a", "")],
}
RECORDS = [
    write("a"),
    held("a"),
    Approved("a"),
    Started("a"),
    Interrupted("a"),
    Interrupted("a", hold="Find out."),
    Result("a", ""),
]
# The phase after each of those records, or "-" if it is refused.
EXPECTED = {
    "new": "      cleared  held  -        -        -        -     finished",
    "held": "     cleared  held  cleared  -        -        -     finished",
    "cleared": "  cleared  held  cleared  running  -        -     finished",
    "running": "  -        -     -        -        cleared  held  finished",
    "finished": " -        -     -        -        -        -     -",
}


def test_the_cases_cover_the_table():
    assert set(EXPECTED) == set(Phase) == set(TRANSITIONS) and len(RECORDS) == len(Transition)


@pytest.mark.parametrize("column", range(len(RECORDS)), ids=[str(each) for each in Transition])
@pytest.mark.parametrize("phase", EXPECTED)
def test_a_record_leads_to_its_phase_or_is_refused_and_changes_nothing(phase, column):
    transcript = begun(calling("a"), *WAYS_TO[phase])
    state, expected = transcript.calls["a"], EXPECTED[phase].split()[column]
    assert state.phase == phase
    before = repr(state), len(transcript.records)
    if expected == "-":
        with pytest.raises(ValueError, match="'a'"):
            transcript.append(RECORDS[column])
        assert (repr(state), len(transcript.records)) == before
    else:
        transcript.append(RECORDS[column])
        assert state.phase == expected


@pytest.mark.parametrize("again", [[held("a")], [Started("a"), Interrupted("a", hold="Find out.")]])
def test_a_call_that_is_held_again_needs_a_new_yes_under_a_new_id(again):
    state = begun(calling("a"), held("a"), Approved("a"), *again).calls["a"]
    assert (state.is_held, state.approved, state.decision_id) == (True, False, "a#2")


def test_a_check_that_finds_the_same_values_keeps_the_yes():
    same = write("a", holds={"approval": "Ask."}, keeps_approval=True)
    state = begun(calling("a"), held("a"), Approved("a"), same).calls["a"]
    assert (state.phase, state.approved) == (Phase.CLEARED, True)
