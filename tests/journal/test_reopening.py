"""What a conversation keeps when it is opened again: its tools, its system text, and its need for deps."""

import subprocess
import sys

import pytest

from ferrule import Agent, Context, ModelError, tool
from ferrule.testing import ScriptedModel, call
from tests.helpers import scripted
from tests.mocks import MockProvider, Use


class Office:
    def __init__(self):
        self.done = []

    @tool.write
    def mail(self) -> None:
        """Send a mail."""
        self.done.append("mail")

    @tool.write
    def wipe(self) -> None:
        """Wipe the disk."""
        self.done.append("wipe")

    @tool.irreversible
    def pay(self, ctx: Context) -> None:
        """Pay a bill."""
        self.done.append(ctx.deps)


@pytest.fixture
def office():
    return Office()


@pytest.fixture
def deploy(tmp_path, office):
    def deploy(*turns, journal=tmp_path / "runs.db", **options):
        return scripted([office.mail, office.wipe, office.pay], *turns, journal=journal, **options)

    return deploy


def offered(agent):
    return [each.name for each in agent.model.requests[-1].setup.tools if not each.builtin]


def system_of(agent):
    return agent.model.requests[-1].setup.system


@pytest.mark.parametrize("tool_search", [False, True])
@pytest.mark.parametrize("through", ["journal", "dump"])
def test_a_restriction_outlasts_the_object(deploy, office, through, tool_search):
    first = deploy(tool_search=tool_search).conversation("c", tools=[office.mail])
    first.run_sync("Send a mail")
    turns = [
        call("wipe"),
        call("call_tool", name="wipe", arguments={}),
        call("search_tools", query="wipe disk"),
    ]
    if through == "dump":
        agent = deploy(*turns, call("mail"), tool_search=tool_search, journal=None)
        chat = agent.load(first.dump())
    else:
        agent = deploy(*turns, call("mail"), tool_search=tool_search)
        chat = agent.conversation("c")
    run = chat.run_sync("Wipe the disk")
    assert (office.done, offered(agent)) == (["mail"], ["mail"]) and "Wipe the" not in run.calls[2].result
    with pytest.raises(ValueError, match="tool_choice"):
        chat.run_sync("Wipe it", tool_choice="wipe")


def test_a_restriction_lasts_until_it_is_replaced(deploy, office):
    for given, expected in [
        ({"tools": []}, []),
        ({}, []),
        ({"system": "Be brief."}, []),
        ({"tools": [office.wipe]}, ["wipe"]),
        ({}, ["wipe"]),
    ]:
        agent = deploy()
        agent.conversation("c", **given).run_sync("Hi")
        assert offered(agent) == expected


def test_an_older_object_follows_a_restriction_made_since(deploy, office):
    agent = deploy("Hello", call("wipe"))
    older = agent.conversation("c")
    older.run_sync("Hi")
    deploy().conversation("c", tools=[office.mail]).run_sync("Hi")
    older.run_sync("Wipe it")
    assert office.done == []


def test_a_restriction_holds_for_the_rest_of_a_paused_run(deploy, office):
    run = deploy(call("pay")).conversation("c", tools=[office.pay]).run_sync("Pay")
    deploy(call("wipe")).conversation("c").resume_sync(approve=[run.pending[0].id])
    assert office.done == [None]


def test_a_stricter_copy_of_a_tool_is_not_replaced_by_the_agents(deploy, office):
    strict = office.wipe.replace(approval=True)
    (held,) = deploy(call("wipe")).conversation("c", tools=[strict]).run_sync("Wipe").pending
    with pytest.raises(ValueError, match="reopen it with tools="):
        deploy().conversation("c").resume_sync(approve=[held.id])
    deploy(call("wipe")).conversation("c").run_sync("Wipe")
    assert office.done == []


def test_the_command_line_keeps_a_programs_restriction_and_text(deploy, office, tmp_path, monkeypatch):
    deploy().conversation("c", tools=[office.mail], system="Speak Norse.").run_sync("Hi")
    source = "from ferrule import tool\ntools = [tool.write(lambda: 1, name=n) for n in ('mail', 'wipe')]"
    (tmp_path / "tools.py").write_text(source)
    with MockProvider("openai-chat", [Use("wipe"), "done"]) as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
        line = ["run", "Wipe", "--id", "c", "-t", "tools.py", "--journal", "runs.db", "-m", mock.name]
        subprocess.run([sys.executable, "-m", "ferrule", *line], cwd=tmp_path, check=True)
    assert "wipe" not in mock.seen.tools and "no tool named" in mock.seen.results[0].text
    assert mock.seen.system.endswith("Speak Norse.")


@pytest.mark.parametrize("restricted", [False, True])
def test_the_agents_new_text_is_taken_from_the_next_message(deploy, office, restricted):
    tools = [office.pay] if restricted else None
    run = deploy(call("pay"), system="Old.").conversation("c", tools=tools).run_sync("Pay")
    agent = deploy("Paid.", system="New.")
    chat = agent.conversation("c")
    chat.resume_sync(approve=[run.pending[0].id])
    assert system_of(agent).endswith("Old.")
    chat.run_sync("Thanks")
    assert system_of(agent).endswith("New.")
    bare = deploy(instructions="Only this.", journal=None)
    bare.load(chat.dump()).run_sync("Bye")
    assert system_of(bare) == "Only this."


@pytest.mark.parametrize("own", ["Mine.", "Old.", ""])
def test_a_conversations_own_text_stays(deploy, own):
    deploy(system="Old.").conversation("c", system=own).run_sync("Hi")
    agent = deploy(system="New.", instructions="Rules.")
    agent.conversation("c").run_sync("Hi")
    assert system_of(agent) == f"Rules.\n\n{own}".strip()


@pytest.mark.parametrize("deps", ["db", 0, {}])
@pytest.mark.parametrize("streamed", [False, True])
async def test_the_object_keeps_its_deps(deploy, office, deps, streamed):
    chat = deploy(call("pay")).conversation()
    if streamed:
        *_, run = [event async for event in chat.stream("Pay", deps=deps)]
        [event async for event in chat.resume_stream(approve=[run.pending[0].id])]
    else:
        run = await chat.run("Pay", deps=deps)
        await chat.resume(approve=[run.pending[0].id])
    assert office.done == [deps]


def test_deps_outlast_a_model_error_and_reach_an_inner_agent(office):
    clerk = Agent(ScriptedModel([call("pay"), "ok"]), [office.pay], name="clerk").as_tool(description="Pays.")
    with pytest.raises(ModelError) as raised:
        scripted([clerk], ModelError("down"), call("clerk", request="Pay")).run_sync("Pay", deps="db")
    run = raised.value.conversation.resume_sync()
    run.conversation.resume_sync(approve=[run.pending[0].id])
    assert office.done == ["db"]


@pytest.mark.parametrize("through", ["journal", "dump"])
async def test_elsewhere_a_run_that_had_deps_does_not_go_on_without(deploy, office, through):
    run = await deploy(call("pay")).conversation("c").run("Pay", deps="db")
    agent, yes = deploy(), [run.pending[0].id]
    chat = agent.conversation("c") if through == "journal" else agent.load(run.conversation.dump())
    with pytest.raises(ValueError, match="deps"):
        await chat.resume(approve=yes)
    with pytest.raises(ValueError, match="deps"):
        await chat.resume_stream(approve=yes).start()
    assert office.done == [] and chat.pending == run.pending
    await chat.resume(approve=yes, deps="other")
    assert office.done == ["other"]


def test_a_later_run_without_deps_needs_none(deploy, office):
    deploy().conversation("c").run_sync("Hi", deps="db")
    run = deploy(call("pay")).conversation("c").run_sync("Pay")
    assert deploy().conversation("c").resume_sync(approve=[run.pending[0].id]).status == "done"
