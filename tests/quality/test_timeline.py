"""The rows and statuses behind a conversation's page."""

import pytest

from ferrule import Agent, tool
from ferrule.core.records import Approved, Call, Checked, Interrupted, Prompt, Reply, Started
from ferrule.quality.reports.timeline import Timeline
from ferrule.testing import ScriptedModel, call

ASKS = {"approval": "It asks."}
OPENING = [Prompt(("go",)), Reply(calls=(Call("a", "pay", "{}"),))]
TWO_CALLS = [
    Prompt(("go",)),
    Reply(calls=(Call("a", "pay", "{}"), Call("b", "pay", "{}"))),
    Checked("a", {}, "write", ("one",), holds=ASKS),
    Checked("b", {}, "write", ("other",)),
    Started("b"),
]


def timeline(*records):
    """One record a second."""
    return Timeline((float(at), record) for at, record in enumerate(records))


@tool.irreversible
def pay(cents: int, currency: str = "usd") -> None:
    """Pay."""


@pytest.mark.parametrize(
    ("records", "status"),
    [(TWO_CALLS, "unfinished"), ([*TWO_CALLS, Interrupted("b", hold="Unknown.")], "paused")],
)
def test_a_run_is_paused_only_once_nothing_but_a_person_can_move_it(records, status):
    assert timeline(*records).runs[0].status == status


def test_a_check_that_keeps_the_approval_does_not_hold_the_call_again():
    held = Checked("a", {}, "write", holds=ASKS)
    again = Checked("a", {}, "write", ("new lock",), holds=ASKS, keeps_approval=True)
    laid_out = timeline(*OPENING, held, Approved("a"), again)
    (row,) = laid_out.calls
    assert (laid_out.runs[0].status, row.state, row.waited) == ("unfinished", "waiting", 1)


def test_a_call_that_a_remembered_yes_frees_stops_waiting_for_a_person():
    (row,) = timeline(*OPENING, Checked("a", {}, "write", holds=ASKS), Checked("a", {}, "write")).calls
    assert (row.state, row.waited, row.holds) == ("waiting", 1, ["It asks."])


def test_new_settings_belong_to_the_run_that_they_were_made_for(tmp_path):
    model = ScriptedModel([call("pay", cents=5), "Second.", "Third."])
    agent = Agent(model, [pay], journal=tmp_path / "runs.db")
    agent.conversation("one").run_sync("first")
    agent.conversation("one", system="Be brief.").run_sync("second")
    agent.conversation("one").run_sync("third", deps=1)
    records = agent.journal.read("one")
    first, second, third = Timeline(records).runs
    assert [row.kind for row in first.rows] == ["Setup", "Prompt", "Reply", "Call"]
    assert [row.kind for row in second.rows] == ["Setup", "Prompt", "Reply", "Ended"]
    assert [row.kind for row in third.rows] == ["Prompt", "Reply", "Ended"]
    assert first.rows[-1].arguments == {"cents": 5, "currency": "usd"}
