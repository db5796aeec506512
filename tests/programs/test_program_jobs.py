"""The benchmark of jobs with model-written programs: its checks, its tries, and its result."""

import json

import pytest

from benchmarks.programs.jobs import first, recordings, second
from benchmarks.programs.jobs.answers import Figures, Names
from benchmarks.programs.jobs.playing import play

pytest.importorskip("pydantic_monty")

JOBS = {job.name: job for job in (*first.JOBS, *second.JOBS)}
UPLOAD = 'await upload(bucket="offsite", key="nightly/db.sql", body=await {})'


async def play_with(job, *texts):
    """Give these replies in turn, each recorded under the request that was missing."""
    replies = {}
    for text in texts:
        [key] = (await play(job, replies)).missing
        replies[key] = text
    return await play(job, replies)


async def test_the_model_gets_18_of_the_held_out_jobs_right_within_two_tries():
    replies = recordings.load()
    outcomes = [await play(job, replies) for job in second.JOBS]
    assert not [each.job for each in outcomes if each.missing], "the requests changed: record them again"
    assert sum(each.right_at is not None for each in outcomes) >= 18


def test_there_are_two_disjoint_sets_of_twenty():
    assert len(first.JOBS) == len(second.JOBS) == 20
    assert len({job.prompt for job in JOBS.values()}) == 40


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_a_check_passes_only_when_the_job_is_done_right(job):
    expected, world = job.expected(), job.world()
    assert expected.faults(world, "")
    output = expected.carry_out(world)
    assert not expected.faults(world, output)
    if expected.answer:
        assert expected.faults(world, "")
        assert expected.faults(world, expected.answer.wrong())
    right = world.writes
    wrongs = [[*right, ("another", "write")]]
    if right:
        wrongs += [right[1:], [*right, right[0]], [(*right[0][:-1], "other"), *right[1:]]]
    for world.writes in wrongs:
        assert expected.faults(world, output)


@pytest.mark.parametrize(
    ("text", "is_right"),
    [
        ('{"ada":"1234.50","ben":7}', True),
        ("1. ada  $1,234.50\n2. ben  $7.00", True),
        ("[(1234.5, 'ada'), (7, 'ben')]", True),
        ("ben 7\nada 1234.5", False),
        ("ada 1234.5\nben 17", False),
        ("ada 1234.5", False),
    ],
)
def test_figures_are_read_in_any_format(text, is_right):
    assert Figures({"ada": 1234.5, "ben": 7}, ranked=True).is_in(text) == is_right


@pytest.mark.parametrize(
    ("text", "is_right"),
    [
        ('{"done":["A-3"],"failed":["A-2","A-1"]}', True),
        ("Done:\nA-3\nLeft:\nA-1 locked\nA-2 locked", True),
        ("A-1\nA-2\nA-3", False),
        ("A-1, A-22", False),
    ],
)
def test_names_are_read_in_any_format(text, is_right):
    assert Names(r"A-\d+", ["A-1", "A-2"]).is_in(text) == is_right


async def test_a_right_first_reply_needs_no_second():
    outcome = await play_with(JOBS["upload_a_backup"], UPLOAD.format('read_file(path="/backups/db.sql")'))
    assert (outcome.right_at, outcome.failures, outcome.missing) == (1, [], {})


async def test_a_look_at_the_data_uses_up_a_try():
    look = json.dumps([{"name": "read_file", "arguments": {"path": "/backups/db.sql"}}])
    outcome = await play_with(
        JOBS["upload_a_backup"], look, UPLOAD.format('earlier_result(call_id="call_1_1")')
    )
    assert (outcome.right_at, len(outcome.failures)) == (2, 1)


async def test_there_is_no_third_try():
    outcome = await play_with(JOBS["upload_a_backup"], "1", "2")
    assert (outcome.right_at, len(outcome.failures), outcome.missing) == (None, 2, {})


async def test_the_request_after_a_failed_program_is_the_same_each_time():
    refunds = '[refund(order_id=f"ORD-{n}", amount=1) for n in range(1001, 1060)]'
    code = f"import asyncio\nawait asyncio.gather(*{refunds})"
    one, other = [await play_with(JOBS["refund_late_orders"], code) for _ in range(2)]
    assert "took effect" in one.failures[0]
    assert one.missing == other.missing != {}


def test_replies_are_imported_unedited_and_never_replaced(tmp_path):
    path = tmp_path / "recordings.json"
    for text in (b"print(1) \r\n", b"print(2)"):
        (tmp_path / "abc.reply").write_bytes(text)
        recordings.import_replies(tmp_path, path)
    assert recordings.load(path) == {"abc": "print(1) \r\n"}
