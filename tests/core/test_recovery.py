"""Whether a run is paused, what a crash means, and the results of calls that are cut off."""

import pytest

from ferrule.core.aborted_results import abort_open_calls, aborted_result, not_run_result
from ferrule.core.records import Approved, Ended, Interrupted, Nested, Reply, Result, Started
from ferrule.core.recovery import after_crash, held_calls, status_of
from tests.core.support import begun, calling, held, inside, read, write

AGENT = [calling("a"), write("a"), Started("a")]
CRASHED = [write("a"), Started("a"), Interrupted("a", hold="Find out.")]


@pytest.mark.parametrize(
    ("records", "status"),
    [
        ([], "running"),
        ([Reply("No."), Ended("refused", answered=False)], "refused"),
        ([calling("a"), held("a")], "paused"),
        ([calling("a"), *CRASHED], "paused"),
        ([calling("a"), held("a"), Approved("a")], "running"),
        ([calling("ab"), held("a")], "running"),
        ([calling("ab"), held("a"), read("b")], "paused"),
        ([calling("ab"), held("a", "x"), read("b", "y")], "running"),
        ([calling("ab"), held("a", "x"), read("b", "y"), Started("b")], "running"),
        ([calling("ab"), write("a"), held("b"), Result("a", "", "error")], "running"),
        ([*AGENT, *inside("a", calling("b"), held("b"))], "running"),
        ([*AGENT, *inside("a", calling("b"), held("b")), Interrupted("a")], "paused"),
        ([*AGENT, *inside("a", calling("b"), write("b")), Interrupted("a")], "running"),
    ],
)
def test_a_run_is_paused_only_if_nothing_but_a_person_can_move_it(records, status):
    assert status_of(begun(*records)) == status


def test_held_calls_go_by_their_paths():
    deepest = inside("b", calling("cd"), held("c"), Approved("c"), held("c"), held("d"))
    transcript = begun(*AGENT, *inside("a", calling("b"), write("b"), Started("b"), *deepest))
    assert [each.id for each in held_calls(transcript)] == ["a/b/c#2", "a/b/d"]


@pytest.mark.parametrize(
    ("checked", "is_idempotent_now", "is_held"),
    [
        (read("a"), False, False),
        (write("a", idempotent=False), False, True),
        (write("a", idempotent=False), True, True),
        (write("a", idempotent=True), False, True),
        (write("a", idempotent=True), True, False),
        (write("a"), False, True),  # format 1 does not say
        (write("a"), True, False),
    ],
)
def test_a_write_runs_again_after_a_crash_only_if_it_was_and_is_idempotent(
    checked, is_idempotent_now, is_held
):
    transcript = begun(calling("a"), checked, Started("a"))
    transcript.append(after_crash(transcript.calls["a"], is_idempotent_now))
    assert transcript.calls["a"].is_held == is_held


def test_a_call_to_an_agent_goes_on_after_a_crash():
    assert after_crash(begun(*AGENT, *inside("a")).calls["a"], is_idempotent=False) == Interrupted("a")


@pytest.mark.parametrize(
    ("records", "outcome", "text"),
    [
        ([], "not_run", "Not run: REASON"),
        ([held("a")], "not_run", "Not run: REASON"),
        ([read("a"), Started("a")], "error", "No result: CAUSE."),
        ([read("a"), Started("a"), Interrupted("a")], "not_run", "Not run: REASON"),
        ([write("a"), Started("a")], "unknown", "Outcome unknown: CAUSE."),
        ([write("a"), Started("a"), Interrupted("a")], "unknown", "Not run again: REASON"),
        (CRASHED, "unknown", "Not run again: REASON"),
        ([*AGENT[1:], *inside("a")], "error", "Stopped: CAUSE."),
        ([*AGENT[1:], *inside("a"), Interrupted("a")], "error", "Not finished: REASON"),
        ([*AGENT[1:], *inside("a", calling("b"), write("b"), Started("b"))], "unknown", "b tool_b {} unfin"),
    ],
)
def test_an_aborted_result_says_how_far_the_call_got(records, outcome, text):
    transcript = begun(calling("a"), *records)
    result = aborted_result(transcript, transcript.calls["a"], "CAUSE", "REASON")
    assert result.outcome == outcome and text in result.text


def test_a_no_cannot_hide_that_a_write_may_have_run():
    transcript = begun(calling("a"), *CRASHED)
    assert not_run_result(transcript, transcript.calls["a"], "No.", "denied").outcome == "unknown"


def test_aborting_gives_every_call_one_result_from_the_inside_out():
    deepest = inside("b", calling("cde"), write("c"), write("d"), write("e"))
    deepest += [Nested("b", record) for record in (Started("c"), Result("c", ""), Started("d"))]
    transcript = begun(calling("az"), write("a"), read("z"), Started("a"))
    for record in inside("a", calling("b"), write("b"), Started("b"), *deepest):
        transcript.append(record)
    found = []
    for record in abort_open_calls(transcript, "CAUSE", "REASON"):
        transcript.append(record)
        while isinstance(record, Nested):
            record = record.record
        found.append(f"{record.call_id} {record.outcome}")
    assert found == ["d unknown", "e not_run", "b unknown", "a unknown", "z not_run"]
    assert transcript.turn is None
    assert "c tool_c {} ok\nd tool_d {} unknown" in transcript.inner["a"].calls["b"].result.text
