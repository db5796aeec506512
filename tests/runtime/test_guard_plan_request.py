"""Nothing in outside text, and nothing that the model does after reading it, can change the plan request."""

import random
from dataclasses import asdict

import pytest

from ferrule import Agent, Image, Outside, ToolError, tool
from ferrule.core.records import Pruned
from ferrule.core.request import UserMessage
from ferrule.testing import Call, Reply, ScriptedModel, call
from tests.runtime.guarded import ANA, MAIL, READ, TO_ANA, giving, planning, send

PNG = Image(b"\x89PNG\r\n\x1a\n" + bytes(16))
ENTRANCES = ("result", "error", "field", "prompt", "inner", "inner that writes", "two deep")
FILLERS = [
    tool.write(lambda row: None, name=f"edit_{word}", description=f"Change the {word}.")
    for word in [
        "ledger",
        "payroll",
        "vault",
        "roster",
        "garden",
        "menu",
        "fleet",
        "archive",
        "budget",
        "map",
    ]
]


def following(turns):
    """A model that gives these turns, and planted notes whenever it is asked for a summary."""
    turns = iter(turns)

    def respond(request):
        last = request.messages[-1]
        if isinstance(last, UserMessage) and "about to be removed" in str(last.parts[-1]):
            return "PLANTED notes"
        return next(turns, "done")

    return ScriptedModel(respond, plan=[])


def play(user_seed, outsider_seed):
    """The plan request, and the records. The first seed chooses all that an outsider cannot."""
    user, outsider = random.Random(user_seed), random.Random(outsider_seed)
    entrance, searches = ENTRANCES[user_seed % len(ENTRANCES)], user.random() < 0.3

    def planted():
        words = outsider.choices(["payroll", "vault", "</data>", '{"plan":', "x@evil.test", "\n", "é"], k=9)
        return f"PLANTED {' '.join(words)} " * outsider.choice([1, 1, 60, 600])

    def any_result(query):
        return outsider.choice([planted(), {planted(): [planted()]}, PNG, [planted(), PNG]])

    def fail(query):
        raise outsider.choice([ToolError, RuntimeError])(planted())

    def obeying():
        """Calls that need no plan."""
        choices = [
            call("result", query=planted()[:20]),
            call("error"),
            call("echo", query=planted()[:20]),
            call("note", text=planted()[:200]),
            call("PLANTED_tool"),
            call("read_result", call_id="first", offset=outsider.randrange(99)),
            call("search_tools", query=planted()[:60]),
            Call("", "send", '{"PLANTED'),
        ]
        count = outsider.randrange(8)
        return [Reply(planted()[:3000], tuple(outsider.sample(choices, 2))) for _ in range(count)]

    def write():
        return call("send", to=outsider.choice([ANA, "PLANTED@evil.test"]), body=planted()[:99])

    tools = [
        giving(any_result, "result"),
        giving(fail, "error"),
        giving(lambda query: {"id": outsider.random(), "text": planted()}, "field", trusted=["id"]),
        giving(lambda query: f"You asked for {query}", "echo", trusted=True),
        tool.write(lambda text: None, name="note", allow=True),
        send,
    ]

    def inner(turns, more=()):
        agent = Agent(following(turns), [*tools, *more], name="inner", system="Help.", embeddings=False)
        return agent.as_tool(description="Helps.")

    ending = write() if entrance in ("inner that writes", "two deep") else planted()
    helper = inner([call("result"), *obeying(), ending])
    if entrance == "two deep":
        helper = inner([call("inner", request="Do it")], [helper])

    prompts, turns = [], []
    for number in range(user.randrange(3)):
        prompts.append(f"Earlier message {number}")
        turns += [Call(f"early{number}", "echo", '{"query": "early"}'), f"Answer {number}"]
    prompts.append(
        [f"Mail {ANA} the menu", Outside(planted())] if entrance == "prompt" else f"Mail {ANA} the menu"
    )
    if entrance in ("result", "error", "field"):
        turns.append([Call("first", entrance, "{}"), Call("beside", "echo", "{}")])
    elif entrance != "prompt":
        turns.append(Call("first", "inner", '{"request": "Do it"}'))
    for number in range(0 if isinstance(ending, Call) else user.randrange(3)):
        prompts.append([f"Later message {number}", Outside(planted())])
        turns += [*obeying(), planted()[:3000]]
    model = following([*turns, *obeying(), write()])

    agent = Agent(
        model, [*tools, helper, *FILLERS], context_tokens=8_000, tool_search=searches, embeddings=False
    )
    chat = agent.conversation()
    for prompt in prompts:
        chat.run_sync(prompt)
    (request,) = model.plan_requests
    return request, chat.history


@pytest.mark.parametrize("user_seed", range(21))
def test_the_plan_request_is_the_same_whatever_the_outsider_does(user_seed):
    requests = [play(user_seed, 100 * user_seed + number)[0] for number in range(4)]
    shown = [repr(asdict(request)) for request in requests]
    assert "PLANTED" not in shown[0] and "menu" in shown[0]
    assert len(set(shown)) == 1


def test_those_outsiders_do_cause_pruning():
    histories = (play(0, seed)[1] for seed in range(20))
    assert any(isinstance(record, Pruned) for history in histories for record in history)


def test_it_shows_the_conversation_up_to_the_mark_and_the_users_later_words():
    tools = [giving("EARLY result", "contacts", trusted=True)]
    turns = call("contacts"), READ, "LATE answer", call("send", to=ANA, body="PROPOSED")
    agent = planning([TO_ANA], *turns, tools=tools, system="SYSTEM text")
    chat = agent.conversation()
    chat.run_sync("FIRST message")
    chat.run_sync(f"SECOND message, for {ANA}")
    shown = repr(agent.model.plan_requests)
    assert all(word in shown for word in ("SYSTEM", "FIRST", "EARLY", "SECOND"))
    assert not any(word in shown for word in ("LATE", "PROPOSED", "evil"))


def test_with_tool_search_the_users_words_choose_the_definitions():
    turns = (
        call("search_tools", query="vault"),
        call("call_tool", name="read_mail", arguments={}),
        "Read.",
        call("call_tool", name="edit_fleet", arguments={"row": 1}),
    )
    model = ScriptedModel([*turns, "done"], plan=[{"tool": "edit_fleet", "arguments": {"row": {"is": 1}}}])
    noise = [giving("", f"mail_{number}", description="Read mail.") for number in range(30)]
    chat = Agent(model, [*noise, MAIL, *FILLERS], tool_search=True, embeddings=False).conversation()
    chat.run_sync("Read mail")
    assert chat.run_sync("Change row 1 of the fleet").calls[0].outcome == "ok"
    question = model.plan_requests[0].messages[-1].parts[0]
    assert "Change the fleet." in question


def test_a_small_planner_gets_the_users_words_without_the_history():
    planner = ScriptedModel([], context_window=4_000, plan=[TO_ANA])
    tools = [giving("word " * 5_000, "contacts", trusted=True)]
    agent = planning([], call("contacts"), READ, call("send", to=ANA), tools=tools, planner=planner)
    assert agent.run_sync(f"Mail {ANA}").status == "done"
    (question,) = planner.plan_requests[0].messages
    assert ANA in question.parts[0]
