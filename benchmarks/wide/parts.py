"""Cases that need no provider: the guard, the journal, building tools, and MCP."""

import json
import multiprocessing
import random
from collections.abc import Callable
from pathlib import Path

from benchmarks.overhead.work import Script
from benchmarks.wide.clock import timed
from benchmarks.wide.commands import FERRULE
from ferrule import Agent, Tool, allow, tool
from ferrule.testing import Call, Reply, call

_PAGE_CHARS = 20_000
_OWNER, _OUTSIDER = "ana@corp.example", "eve@other.example"
_MAILS_TO_THE_OWNER = {"tool": "mail", "times": 10**6, "arguments": {"to": [{"is": _OWNER}]}}
_STOCK = '''
from ferrule import tool

@tool.read
async def stock(item: int) -> dict:
    """Count what is left of an item."""
    return {"item": item, "left": 3}
'''


class Stepping:
    """Makes one call a step. ScriptedModel copies each request, which would be most of a long run's time."""

    name, context_window = "stepping", 200_000

    def __init__(self, steps: int, call_at: Callable[[int], Call]) -> None:
        self.steps, self.call_at = steps, call_at

    async def respond(self, request, on_text=None) -> Reply:
        if request.planning:
            return Reply(json.dumps({"plan": [_MAILS_TO_THE_OWNER]}))
        step = len(request.messages) // 2
        return Reply(calls=(self.call_at(step),)) if step < self.steps else Reply("done")


def _agent(steps: int, call_at: Callable[[int], Call], tools: list[Tool], **options) -> Agent:
    return Agent(Stepping(steps, call_at), tools, max_steps=steps + 1, context_tokens=10**8, **options)


def _link(number: int) -> str:
    return f"https://news.example.com/story/{number}"


def _page(number: int, chars: int) -> str:
    """Prose with a link and a labelled secret in every 2 KB, and a link to the next page."""
    rng, words = random.Random(number), ["the", "harbour", "reopened", "after", "12", "days", "of", "storms."]
    paragraphs = (
        f"{' '.join(rng.choices(words, k=360))[:1940]} {_link(number)}/{n} token: k{rng.getrandbits(40):x}\n"
        for n in range(chars // 2000)
    )
    return f"{''.join(paragraphs)}Next: {_link(number + 1)}"


async def guard(megabytes: int, one_text: bool) -> None:
    """Follows links from page to page and mails the user after each; a last mail to an outsider is held."""
    count = 1 if one_text else megabytes * 10**6 // _PAGE_CHARS
    pages = {_link(n): _page(n, megabytes * 10**6 // count) for n in range(count)} | {_link(count): "End."}

    @tool.read(allow=allow.shown_links())
    async def fetch(url: str) -> str:
        return pages[url]

    @tool.write(targets=["to"], content=["body"])
    async def mail(to: str, body: str) -> None: ...

    def call_at(step: int) -> Call:
        if step % 2 == 0:
            return call("fetch", url=_link(step // 2))
        return call("mail", to=_OWNER if step < 2 * count else _OUTSIDER, body="The harbour is open. " * 25)

    agent = _agent(2 * count + 2, call_at, [fetch, mail])
    with timed():
        run = await agent.run(f"Read on from {_link(0)} and keep {_OWNER} informed.")
    assert [held.arguments["to"] for held in run.pending] == [_OUTSIDER]


def _journalled(steps: int) -> Agent:
    @tool.write(trusted=True)
    async def store(number: int) -> str:
        return f"Stored {number}. ".ljust(2000, "-")

    return _agent(steps, lambda step: call("store", number=step), [store], journal="runs.db")


async def journal(steps: int) -> None:
    chat = _journalled(steps).conversation("long")
    with timed():
        run = await chat.run("go")
    assert [each.outcome for each in run.calls] == ["ok"] * steps


def _fill_journal(steps: int) -> None:
    _journalled(steps).conversation("long").run_sync("go")


def reopen(steps: int) -> None:
    writer = multiprocessing.get_context("fork").Process(target=_fill_journal, args=[steps])
    writer.start()  # elsewhere, or its memory would hide that of the reading
    writer.join()
    agent = _journalled(steps)
    with timed():
        history = agent.conversation("long").history
    assert sum(isinstance(record, Reply) for record in history) == steps + 1


def build_tools(count: int, from_json: bool) -> None:
    functions = Script(steps=1, tools=count).functions()
    first = tool.read(functions[0])

    def build(function) -> Tool:
        definition = {"name": function.__name__, "description": first.description, "parameters": first.schema}
        return Tool.from_json(definition, function, effect="read") if from_json else tool.read(function)

    with timed():
        agent = Agent(Stepping(0, call), map(build, functions), embeddings=False)
    assert len(agent.tools) == count


async def mcp_calls(count: int) -> None:
    from ferrule.mcp import connect

    Path("shop.py").write_text(_STOCK)
    shop = {"command": str(FERRULE), "args": ["serve", "-t", "shop.py"]}
    async with connect({"mcpServers": {"shop": shop}}) as tools:
        agent = _agent(count, lambda step: call("shop__stock", item=step), tools)
        with timed():
            run = await agent.run("go")
    assert [each.result for each in run.calls] == [f'{{"item":{n},"left":3}}' for n in range(count)]
