"""What the loop is told to do next."""

import pytest

from ferrule.core import messages
from ferrule.core.records import Approved, Ended, Interrupted, LimitReached, Reply, Result, Started
from ferrule.core.steps import Ask, Check, Launch, Refuse, Wait, next_step
from ferrule.core.transcript import Transcript
from tests.core.support import begun, calling, held, ids_of, read, write


def step(transcript, launched="", out_of_time=False):
    return next_step(transcript, set(launched), out_of_time)


def test_there_is_no_step_before_a_prompt_or_after_the_end():
    assert step(Transcript()) is None
    assert step(begun(Reply("Done."), Ended("done", answered=True))) is None


@pytest.mark.parametrize("out_of_time", [False, True])
@pytest.mark.parametrize("records", [[], [Reply("Done.")], [calling("a"), Result("a", "", "error")]])
def test_with_no_open_call_it_is_the_models_turn(records, out_of_time):
    assert isinstance(step(begun(*records), out_of_time=out_of_time), Ask)


def test_every_call_is_checked_before_any_is_launched():
    found = step(begun(calling("abc"), read("a")))
    assert isinstance(found, Check) and ids_of(found.calls) == "bc"


def test_calls_are_launched_once_and_in_order():
    transcript = begun(calling("abcd"), read("a"), read("b"), write("c"), read("d"))
    assert isinstance(step(transcript), Launch) and ids_of(step(transcript).calls) == "ab"
    assert ids_of(step(transcript, launched="a").calls) == "b"
    assert isinstance(step(transcript, launched="ab"), Wait)
    for finished, expected in (("ab", "c"), ("c", "d")):
        for call_id in finished:
            transcript.append(Result(call_id, ""))
        assert ids_of(step(transcript).calls) == expected


def test_a_held_call_is_handed_out_and_keeps_later_ones_waiting():
    transcript = begun(calling("ab"), held("a"), read("b"))
    assert ids_of(step(transcript).calls) == "a"
    assert isinstance(step(transcript, launched="a"), Wait)
    transcript.append(Approved("a"))
    assert ids_of(step(transcript).calls) == "a"


def test_a_running_call_is_offered_again_only_after_an_interruption():
    transcript = begun(calling("a"), read("a"), Started("a"))
    assert isinstance(step(transcript), Wait)
    transcript.append(Interrupted("a"))
    assert ids_of(step(transcript).calls) == "a"


def test_a_write_after_a_failed_one_is_refused_and_a_read_is_not():
    transcript = begun(calling("abc"), write("a"), write("b"), read("c"), Result("a", "", "error"))
    (refusal,) = step(transcript).results
    assert (refusal.call_id, refusal.outcome) == ("b", "not_run") and "tool_a (a)" in refusal.text
    transcript.append(refusal)
    assert ids_of(step(transcript).calls) == "c"


@pytest.mark.parametrize(
    ("transcript", "reason"),
    [
        (begun(calling("ab", stop="truncated")), messages.CUT_OFF),
        (begun(calling("ab", stop="refused")), messages.REFUSED),
        (begun(calling("ab"), tool_choice="none"), messages.TOOLS_OFF),
        (begun(LimitReached("enough"), calling("ab")), messages.TOOLS_OFF),
    ],
)
def test_some_replies_may_start_no_call_and_are_not_even_checked(transcript, reason):
    found = step(transcript)
    assert isinstance(found, Refuse)
    assert [(each.call_id, each.text) for each in found.results] == [
        (id, f"Not run: {reason}") for id in "ab"
    ]


def test_out_of_time_a_running_call_is_awaited_and_the_others_are_refused():
    transcript = begun(calling("abc"), write("a"), held("b"), read("c"), Started("a"))
    results = step(transcript, out_of_time=True).results
    assert [result.call_id for result in results] == ["b", "c"]
    for result in results:
        transcript.append(result)
    assert isinstance(step(transcript, out_of_time=True), Wait)
