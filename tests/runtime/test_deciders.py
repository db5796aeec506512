"""Who decided on a call and when, and what the hook and the `approve` function are told."""

from datetime import UTC, datetime
from functools import partial, wraps

import pytest

from ferrule import Agent, Approve, Context, Deny, tool
from ferrule.extend import CallRunner
from ferrule.testing import Call, ScriptedModel, call
from tests.helpers import run_turn, scripted


@tool.irreversible(trusted=True)
def pay(cents: int) -> int:
    return cents


def clerk_with(tools, *turns, **options):
    return scripted(tools, *turns, name="clerk", **options).as_tool(description="Does errands.")


@pytest.mark.parametrize(
    ("decisions", "outcome"),
    [
        ({"approve": ["a"]}, "ok"),
        ({"edit": {"a": {"cents": 1}}}, "ok"),
        ({"remember": {"a": "tool"}}, "ok"),
        ({"deny": {"a": "Too much."}}, "denied"),
    ],
)
def test_a_decision_keeps_its_name_and_time(journal_at, decisions, outcome):
    agent = scripted([pay], Call("a", "pay", '{"cents": 5}'), journal=journal_at)
    [held] = agent.conversation("chat").run_sync("Pay.").pending
    assert (held.decided_by, held.decided_at) == (None, None)
    began = datetime.now(UTC)
    [made] = agent.conversation("chat").resume_sync(**decisions, by="Zoë").calls
    assert (made.outcome, made.decided_by) == (outcome, "Zoë")
    assert began <= made.decided_at <= datetime.now(UTC)
    assert "Zoë" not in repr(agent.model.requests)
    from_dump = scripted([pay]).load(agent.conversation("chat").dump())
    for chat in (agent.conversation("chat"), from_dump):
        [again] = chat.resume_sync(**decisions, by="bob").calls  # a late copy changes nothing
        assert (again.decided_by, again.decided_at) == ("Zoë", made.decided_at)


@pytest.mark.parametrize(
    ("decision", "name"), [(Approve(by="ana"), "ana"), (Deny(by="ana"), "ana"), (True, None), (False, None)]
)
def test_the_approve_function_may_say_who_decided(decision, name):
    [made] = run_turn([pay], call("pay", cents=5), approve=lambda held: decision)
    assert made.decided_by == name and made.decided_at is not None


@pytest.mark.parametrize("verdict", ["approve", "deny"])
def test_a_decision_reaches_an_inner_agents_call(journal_at, verdict):
    agent = scripted(
        [clerk_with([pay], call("pay", cents=5))], call("clerk", request="Pay."), journal=journal_at
    )
    [held] = agent.conversation("chat").run_sync("Pay.").pending
    [outer] = agent.conversation("chat").resume_sync(**{verdict: [held.id]}, by="ana").calls
    [write] = agent.journal.audit()
    assert (write.call_id, write.decided_by, outer.decided_by) == (held.id, "ana", None)


@pytest.mark.parametrize("name", ["", 7, "a\nb"])
def test_a_bad_name_is_refused_before_anything_runs(name):
    run = scripted([pay], call("pay", cents=5)).run_sync("Pay.")
    for verdict in ("approve", "deny"):
        with pytest.raises(ValueError, match="by is a string"):
            run.conversation.resume_sync(**{verdict: [run.pending[0].id]}, by=name)
    assert run.conversation.pending == run.pending


class Watcher:
    """A hook and an `approve` function that note their Context."""

    def __init__(self):
        self.seen = []

    async def hook(self, call, proceed, ctx: Context):
        self.seen.append(("hook", call.name, ctx.deps, ctx.conversation_id))
        return await proceed(call.arguments)

    def approve(self, call, ctx: Context):
        self.seen.append(("approve", call.name, ctx.deps, ctx.conversation_id))
        return Approve(by=ctx.deps)


def test_they_get_deps_and_the_whole_conversations_id_at_any_depth():
    watcher = Watcher()
    junior = clerk_with([pay], call("pay", cents=5), hook=watcher.hook)
    clerk = clerk_with([junior], call("clerk", request="Pay."))
    agent = scripted([clerk], call("clerk", request="Pay."), approve=watcher.approve, hook=watcher.hook)
    chat = agent.run_sync("Pay.", deps="ana").conversation
    steps = [("hook", "clerk"), ("approve", "pay"), ("hook", "pay")]
    assert watcher.seen == [(*step, "ana", chat.id) for step in steps]


def test_an_inner_hook_sees_the_tools_own_idempotency_key():
    keys = []

    async def hook(call, proceed, ctx):
        keys.append(ctx.idempotency_key)
        return await proceed(call.arguments)

    @tool.write
    def store(ctx: Context) -> None:
        keys.append(ctx.idempotency_key)

    run_turn([clerk_with([store], call("store"), hook=hook)], call("clerk", request="Store."))
    assert len(keys) == 2 and keys[0] == keys[1]


async def test_a_runner_with_no_model_gives_them_the_context():
    watcher = Watcher()
    runner = CallRunner.for_tools([pay], deps="ana", approve=watcher.approve, hook=watcher.hook)
    assert (await runner.call("pay", {"cents": 5})).decided_by == "ana"
    assert [each[:3] for each in watcher.seen] == [("approve", "pay", "ana"), ("hook", "pay", "ana")]


def supplying(value, function):
    @wraps(function)
    def wrapper(call):
        return function(call, value)

    return wrapper


def passing_on(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


async def approve_later(call):
    return True


async def approve_by_keyword(call, *, info: "Context[str]"):
    return info.deps == "ana"


def approve_context_first(info: Context, call):
    return (info.deps, call.name) == ("ana", "pay")


class Approver:
    async def __call__(self, call, ctx):
        return ctx.deps == "ana"


@pytest.mark.parametrize(
    "approve",
    [
        bool,
        lambda call: True,
        lambda call, limit=9: limit == 9,
        lambda *given: len(given) == 1,
        partial(lambda limit, call: limit == 9, 9),
        partial(lambda call, limit: limit == 9, limit=9),
        supplying(9, lambda call, limit: limit == 9),
        approve_later,
        lambda call, ctx: ctx.deps == "ana",
        partial(lambda limit, call, ctx: ctx.deps == "ana", 9),
        passing_on(lambda call, ctx: ctx.deps == "ana"),
        approve_by_keyword,
        partial(approve_by_keyword),
        approve_context_first,
        Approver(),
    ],
)
def test_every_form_of_approve_function(approve):
    [made] = run_turn([pay], call("pay", cents=5), approve=approve, deps="ana")
    assert (made.outcome, made.exception) == ("ok", None)


async def plain_hook(call, proceed):
    return await proceed({"cents": 7})


async def hook_with_default(call, proceed, cents=7):
    return await proceed({"cents": cents})


async def hook_with_context(call, proceed, ctx):
    return await proceed({"cents": ctx.deps})


class Hook:
    async def __call__(self, call, proceed, *, info: Context[int]):
        return await proceed({"cents": info.deps})


@pytest.mark.parametrize(
    "hook",
    [
        plain_hook,
        hook_with_default,
        partial(hook_with_default, cents=7),
        lambda *given: plain_hook(*given),
        hook_with_context,
        passing_on(hook_with_context),
        Hook(),
    ],
)
def test_every_form_of_hook(hook):
    agent = Agent(ScriptedModel([call("pay", cents=5), "Done."]), [pay.replace(approval=False)], hook=hook)
    assert agent.run_sync("Pay.", deps=7).calls[0].result == "7"
