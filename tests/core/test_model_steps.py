"""Requests, limits and endings."""

import pytest

from ferrule.core import messages
from ferrule.core.model_steps import Judge, Limits, conclude, next_model_step
from ferrule.core.records import Call, Correction, Ended, LimitReached, Pruned, Reply, Result, Usage
from ferrule.core.request import Request
from tests.core.support import begun, calling, read, write

LIMIT = LimitReached("enough")


def step(transcript, out_of_time=False, **limits):
    return next_model_step(transcript, Limits(**limits), out_of_time)


def turn(call_id, text="", **fields):
    return [calling([call_id], **fields), read(call_id), Result(call_id, text)]


def failing(times, first=0):
    ids = [f"f{number}" for number in range(first, first + times)]
    return [r for id in ids for r in (Reply(calls=(Call(id, "jam", "{}"),)), Result(id, "No.", "error"))]


def test_a_forced_choice_lasts_one_turn_and_none_lasts_the_run():
    first = step(begun(tool_choice="required", only_tool="pay"))
    assert (first.tool_choice, first.only_tool) == ("required", "pay")
    later = step(begun(*turn("a"), tool_choice="required", only_tool="pay"))
    assert (later.tool_choice, later.only_tool) == ("auto", None)
    assert step(begun(*turn("a"), tool_choice="none")).tool_choice == "none"


def test_each_limit_is_reached_at_its_number_and_not_before():
    transcript = begun(*turn("a"), *turn("b", usage=Usage(input_tokens=7, output_tokens=3)))
    assert isinstance(step(transcript, steps=3, tokens=11), Request)
    assert step(transcript, steps=2) == LimitReached("the limit of 2 steps was reached")
    assert step(transcript, tokens=10) == LimitReached("the limit of 10 tokens was reached")
    assert step(transcript, out_of_time=True) == LimitReached(messages.OUT_OF_TIME)


def test_five_failures_of_one_call_are_a_limit_unless_a_write_came_between():
    assert isinstance(step(begun(*failing(4))), Request)
    assert step(begun(*failing(5))) == LimitReached("the same call failed 5 times")
    change = [calling("w"), write("w"), Result("w", "")]
    assert isinstance(step(begun(*failing(4), *change, *failing(4, first=4))), Request)


def test_after_a_limit_comes_one_request_without_tools():
    request = step(begun(*turn("a"), LIMIT), out_of_time=True, steps=1)
    assert request.tool_choice == "none" and "enough" in request.messages[-1].parts[0]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([Reply("Yes.")], Judge("Yes.")),
        ([LIMIT, Reply("Partly.")], Judge("Partly.")),
        ([Reply("No.", stop="refused")], Ended("refused", False, "No.")),
        (turn("a", stop="refused", detail="policy"), Ended("refused", False, "policy")),
        ([Reply("Ha", stop="truncated", detail="length")], Ended("truncated", False, "length")),
        ([LIMIT, Reply("Ha", stop="truncated")], Ended("limit", False, "enough")),
        ([LIMIT, Reply(" ")], Ended("limit", False, "enough")),
        ([LIMIT, *turn("a")], Ended("limit", False, "enough")),
    ],
)
def test_a_last_reply_is_judged_or_ends_the_run_whatever_the_limits(records, expected):
    assert step(begun(*records), out_of_time=True, steps=1) == expected


def test_a_pruning_comes_before_a_request_that_would_not_fit():
    transcript = begun(*(record for call_id in "abcde" for record in turn(call_id, "word " * 1000)))
    assert isinstance(step(transcript), Request)
    pruned = step(transcript, context=5000)
    assert isinstance(pruned, Pruned)
    transcript.append(pruned)
    assert isinstance(step(transcript, context=5000), Request)


def test_an_answer_that_fits_ends_the_run():
    assert conclude(begun().run, "Yes.", None) == Ended("done", True)
    assert conclude(begun(LIMIT).run, "Yes.", None) == Ended("limit", True, "enough")


@pytest.mark.parametrize(("answer", "problem", "retries"), [("Five.", "not JSON", 2), (" ", None, 1)])
def test_a_bad_answer_is_asked_for_again_only_so_often(answer, problem, retries):
    transcript = begun()
    for _ in range(retries):
        transcript.append(Reply(answer))
        correction = conclude(transcript.run, answer, problem)
        assert isinstance(correction, Correction)
        transcript.append(correction)
        assert isinstance(step(transcript), Request)
    ended = conclude(transcript.run, answer, problem)
    assert (ended.status, ended.answered) == ("limit", False)


def test_there_is_no_correction_after_a_limit():
    assert isinstance(conclude(begun(LIMIT).run, "Five.", "not JSON"), Ended)
