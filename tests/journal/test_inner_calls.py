"""A process dies in an inner agent's write. That call still gets a result, and is not repeated."""

import pytest

DESK = """
    import asyncio

    @tool.write(trusted=True)
    def charge():
        effect("charge")
        if os.path.exists("die"):
            os.remove("die")
            os._exit(0)

    def clerk(name, depth):
        inner = Agent(ScriptedModel([call("charge"), "ok"]), [charge], name=name)
        for _ in range(depth - 1):
            turns = [call(name, request="Bill"), "ok"]
            inner = Agent(ScriptedModel(turns), [inner.as_tool(description="Bills.")], name=name)
        return inner.as_tool(description="Bills.")

    def open_calls(transcript):
        return len(transcript.open_calls) + sum(map(open_calls, transcript.inner.values()))

    def crash(id, depth):
        Path("die").touch()
        first = agent(call("billing", request="Bill"), tools=[clerk("billing", depth)])
        join([fork(lambda: first.conversation(id).run_sync("go"))])

    def check(id, run):
        assert [held.holds for held in run.pending] == [("unknown",)], run
        run.conversation.resume_sync(deny=[run.pending[0].id])
        assert open_calls(Journal("runs.db").transcript(id)) == 0
        assert Path("effects").read_text() == "charge\\n"
        os.remove("effects")
"""
pytestmark = pytest.mark.parametrize("depth", [1, 2])


def test_the_resume_is_cancelled_at_any_moment(run, depth):
    run(
        DESK
        + f"""
    async def cancel(chat, ticks):
        task = asyncio.create_task(chat.resume())
        for _ in range(ticks):
            await asyncio.sleep(0.0002 * (ticks % 2))
        task.cancel()
        await asyncio.wait([task])

    for ticks in range(24):
        crash(str(ticks), {depth})
        chat = agent(call("charge"), tools=[clerk("billing", {depth}), charge]).conversation(str(ticks))
        asyncio.run(cancel(chat, ticks))
        check(str(ticks), chat.run_sync("Try again"))
    """
    )


@pytest.mark.parametrize(
    "tools",
    [
        "[clerk('payments', depth), charge]",
        "[charge]",
        "[tool.write(lambda request: 'ok', name='billing'), charge]",
    ],
    ids=["renamed", "removed", "now a function"],
)
def test_a_deploy_has_changed_the_agent(run, depth, tools):
    run(
        DESK
        + f"""
    depth = {depth}
    crash("c", depth)
    check("c", agent(call("charge"), tools={tools}).conversation("c").resume_sync())
    """
    )


def test_a_new_message_comes_in_place_of_a_resume(run, depth):
    run(
        DESK
        + f"""
    crash("c", {depth})
    chat = agent(call("billing", request="Again"), tools=[clerk("billing", {depth})]).conversation("c")
    check("c", chat.run_sync("Try again"))
    """
    )


def test_the_hook_answers_in_the_agents_place(run, depth):
    run(
        DESK
        + f"""
    async def hook(call, proceed):
        return "cached" if call.name == "billing" else await proceed()

    crash("c", {depth})
    tools = [clerk("billing", {depth}), charge]
    desk = Agent(ScriptedModel([call("charge"), "ok"]), tools, journal="runs.db", hook=hook)
    check("c", desk.conversation("c").resume_sync())
    """
    )
