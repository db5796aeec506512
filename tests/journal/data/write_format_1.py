"""Wrote format_1.db, in the current folder, when it was run with ferrule at commit eb58457."""

from ferrule import Agent, tool
from ferrule.testing import Call, ScriptedModel

pay = tool.irreversible(lambda: "paid", name="pay")
agent = Agent(ScriptedModel(["hello", Call("p", "pay", "{}")]), [pay], journal="format_1.db")
agent.conversation("done").run_sync("first words")
agent.conversation("paused").run_sync("pay up")
agent.journal.set_notes("paused", {"model": "local"})
