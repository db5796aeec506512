import asyncio

from ferrule import ToolError, tool
from ferrule.testing import call
from tests.helpers import outcomes, run_turn, scripted


@tool.write(approval=lambda values: values["cents"] > 100)
def pay(cents: int):
    return cents


def changing(**changes):
    async def hook(call, proceed):
        return await proceed(call.arguments | changes)

    return hook


def test_a_hook_sees_and_changes_arguments_and_results():
    async def hook(call, proceed):
        call.arguments["cents"] += 1
        return {"paid": await proceed()}

    (record,) = run_turn([pay], call("pay", cents=1), hook=hook)
    assert (record.arguments, record.result) == ({"cents": 2}, '{"paid":2}')


def test_a_hook_may_answer_or_refuse_in_the_tools_place():
    async def hook(call, proceed):
        if call.arguments["cents"]:
            raise ToolError("closed today")
        return "cached"

    calls = run_turn([pay], call("pay", cents=0), call("pay", cents=1), hook=hook)
    assert [(each.result, each.is_error) for each in calls] == [("cached", False), ("closed today", True)]


def test_changed_arguments_are_validated_again():
    (record,) = run_turn([pay], call("pay", cents=1), hook=changing(cents=[]))
    assert record.is_error and "`cents` must be of type integer" in record.result


def test_changed_arguments_are_authorised_again_and_changed_only_once():
    async def hook(call, proceed):
        return await proceed({"cents": call.arguments["cents"] * 100})

    run = scripted([pay], call("pay", cents=5), hook=hook).run_sync("go")
    assert [each.arguments for each in run.pending] == [{"cents": 500}]
    assert run.conversation.resume_sync(approve=[run.pending[0].id]).calls[0].result == "500"


def test_changed_arguments_are_locked_again_and_keep_their_order():
    log = []

    @tool.write(locks=["account:{account}"])
    async def deposit(account: str, n: int):
        log.append(n)
        await asyncio.sleep(0.01)
        log.append(n)

    turn = [call("deposit", account=account, n=n) for n, account in enumerate("abzc")]
    assert outcomes(run_turn([deposit], *turn, hook=changing(account="z"))) == ["ok"] * 4
    assert log == [0, 0, 1, 1, 2, 2, 3, 3]


def test_a_call_moved_behind_a_later_one_does_not_run_out_of_order():
    async def hook(call, proceed):
        await asyncio.sleep(0.05 if call.arguments["account"] == "a" else 0)
        return await proceed({"account": "z"})

    deposit = tool.write(lambda account: 1, name="deposit", locks=["account:{account}"])
    calls = run_turn([deposit], call("deposit", account="a"), call("deposit", account="z"), hook=hook)
    assert outcomes(calls) == ["not_run", "ok"]


def test_a_hook_cannot_repeat_a_write_and_its_failure_says_that_the_write_ran():
    async def hook(call, proceed):
        await proceed()
        return await proceed()

    ran = []
    (record,) = run_turn([tool.write(lambda: ran.append(1), name="f")], call("f"), hook=hook)
    assert ran == [1] and "ran and took effect" in record.result


def test_a_write_that_the_hook_stops_waiting_for_ends_unknown():
    async def hook(call, proceed):
        return await asyncio.wait_for(proceed(), 0.01)

    async def slow():
        await asyncio.sleep(5)

    assert outcomes(run_turn([tool.write(slow)], call("slow"), hook=hook)) == ["unknown"]
    assert outcomes(run_turn([tool.read(slow)], call("slow"), hook=hook)) == ["error"]


def test_a_hook_that_changes_approved_arguments_each_time_cannot_ask_for_ever():
    amounts = iter(range(200, 210))

    async def hook(call, proceed):
        return await proceed({"cents": next(amounts)})

    (record,) = run_turn([pay], call("pay", cents=1), hook=hook, approve=lambda held: True)
    assert record.outcome == "not_run" and "changed its arguments again" in record.result
