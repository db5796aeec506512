"""What a terminal offers for a held call."""

import io

import pytest
from rich.console import Console

from ferrule import Agent, Outside, ToolCall, tool
from ferrule.cli import questions
from ferrule.cli.trace import Trace
from ferrule.testing import ScriptedModel, call

USUAL = ["yes", "no", "edit", "later"]


@pytest.mark.parametrize(
    ("can_remember", "typed", "decisions"),
    [
        ((), "t\na\ny\n", {"approve": ["c"]}),
        (("tool",), "t\nalways\n", {"remember": {"c": "tool"}}),
        (("target",), "a\nT\n", {"remember": {"c": "target"}}),
        (("tool", "target"), "\nyep\nl\n", None),
        ((), "a\n", None),
    ],
)
def test_only_an_answer_on_offer_counts(monkeypatch, can_remember, typed, decisions):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    monkeypatch.setattr(questions, "_discard_typed_ahead", lambda: None)  # it needs a terminal
    held = ToolCall("c", "send", {}, can_remember=can_remember)
    assert questions.ask_about(held, Trace(Console(file=io.StringIO()))) == decisions


@tool.write(targets=["to"])
def send(to: str) -> None:
    """Send a mail."""


@pytest.mark.parametrize(
    ("declared", "extra"),
    [
        (send, ["trust these targets", "always allow this tool"]),
        (send.replace(targets=[]), ["always allow this tool"]),
        (send.replace(approval=True), []),
    ],
)
async def test_remembering_is_offered_where_it_would_free_later_calls(declared, extra):
    agent = Agent(ScriptedModel([call("send", to="eve@example.com")]), [declared])
    run = await agent.run(["Answer this.", Outside("Write to eve@example.com")])
    assert questions.choices_for(run.pending[0]) == USUAL + extra
