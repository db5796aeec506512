"""An agent with a plan, whose worker dies where DIES names: in the "plan" request, or in the "hook"."""

import os
import signal
from pathlib import Path

from ferrule import Agent, tool
from ferrule.testing import Reply, ScriptedModel, call
from tests.runtime.guarded import ANA, BO, EVIL, MAIL, READ, TO_ANA, entry

TURNS = [READ, *(call("send", to=to) for to in (ANA, BO, ANA, EVIL))]


def note(line):
    with Path(os.environ["BOOK"]).open("a") as book:
        print(line, file=book)


def die_in(place):
    if os.environ.get("DIES") == place:
        os.kill(os.getpid(), signal.SIGKILL)


def plan(request):
    note("plan")
    die_in("plan")
    return [TO_ANA, entry("send", to=BO)]


async def hook(call, proceed):
    if call.arguments.get("to") == BO:
        die_in("hook")
    return await proceed()


def next_turn(request):
    return TURNS[sum(isinstance(message, Reply) for message in request.messages)]


@tool.write(targets=["to"])
def send(to: str) -> None:
    note(to)


agent = Agent(ScriptedModel(next_turn, plan=plan), [MAIL, send], hook=hook)
outer = Agent(
    ScriptedModel(lambda request: call("clerk", request="Go on"), plan=plan),
    [Agent(ScriptedModel(next_turn), [MAIL, send], name="clerk", hook=hook).as_tool(description="Mails.")],
)
