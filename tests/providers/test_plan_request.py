"""Each protocol accepts the guard's plan request, which opens as the conversation's own requests did."""

import json
from dataclasses import dataclass

import pytest

from ferrule import Agent, Outside
from tests.helpers import outcomes
from tests.mocks import PROTOCOLS, Fail, Turn, Use
from tests.runtime.guarded import ANA, EVIL, MAIL, TO_ANA, giving, send

pytestmark = pytest.mark.parametrize("provider", PROTOCOLS)
PLAN = json.dumps({"plan": [TO_ANA]})
TOOLS = [MAIL, send, giving("noon", "clock", trusted=True)]
SEND = Use("send", {"to": ANA})


@dataclass
class Receipt:
    sent: bool


def test_it_extends_the_last_request_before_the_mark_byte_for_byte(serve, provider):
    mock = serve(provider, [Use("clock"), [Use("read_mail"), Use("clock")], SEND, PLAN, "done"])
    run = Agent(mock.model(), TOOLS, system="Be brief.").run_sync(f"Mail {ANA}")
    assert outcomes(run.calls) == ["ok"] * 4 and run.usage.requests == 5
    _, before_mark, after_mark, planning, last = mock.bodies
    assert planning.startswith(before_mark.rpartition(b'],"tool')[0] or before_mark[:-2])
    first_result_after_mark = after_mark.index(b"<data-", len(before_mark) - 100)
    assert planning.startswith(after_mark[: after_mark.rindex(b"read_mail", 0, first_result_after_mark)])
    assert EVIL.encode() not in planning and b"different job" not in last


@pytest.mark.parametrize("tool_search", [False, True])
def test_with_outside_text_in_the_first_prompt(serve, provider, tool_search):
    mock = serve(provider, [SEND, PLAN, "done"])
    agent = Agent(mock.model(), TOOLS, tool_search=tool_search, embeddings=False)
    assert agent.run_sync([f"Send mail to {ANA}", Outside(EVIL)]).calls[0].outcome == "ok"


def test_with_a_typed_answer(serve, provider):
    def plan(seen):
        return PLAN if seen.output_schema is None and seen.choice == "none" else "wrong"

    mock = serve(provider, [Use("read_mail"), SEND, plan, '{"sent": true}'])
    assert Agent(mock.model(), TOOLS, output_type=Receipt).run_sync(f"Mail {ANA}").output == Receipt(True)


def test_in_a_later_message_after_the_system_text_has_changed(serve, provider):
    mock = serve(provider, [Use("clock"), Use("read_mail"), "Read.", SEND, PLAN, "done"])
    first = Agent(mock.model(), TOOLS, system="It is Monday.").run_sync("Read my mail")
    chat = Agent(mock.model(), TOOLS, system="It is Tuesday.").load(first.conversation.dump())
    assert chat.run_sync(f"Mail {ANA}").status == "done"


def test_a_planner_on_another_protocol(serve, provider):
    planner = serve(PROTOCOLS[PROTOCOLS.index(provider) - 1], [PLAN])
    mock = serve(provider, [Use("clock"), Use("read_mail"), SEND, "done"])
    assert Agent(mock.model(), TOOLS, planner=planner.model()).run_sync(f"Mail {ANA}").status == "done"


@pytest.mark.parametrize("reply", [Fail(400), Turn(PLAN, stop="refused")])
def test_a_failed_request_holds_the_call(serve, provider, reply):
    mock = serve(provider, [Use("read_mail"), SEND, reply])
    assert Agent(mock.model(), TOOLS).run_sync(f"Mail {ANA}").pending[0].holds == ("guard",)
