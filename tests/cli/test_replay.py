from ferrule import tool
from ferrule.cli.replay import print_transcript
from ferrule.core.transcript import Transcript
from ferrule.testing import Call
from tests.helpers import scripted


def test_an_inner_agents_held_call_is_shown_and_is_no_crash(capsys):
    inner = scripted([tool.irreversible(lambda cents: 1, name="pay")], Call("p", "pay", '{"cents": 5}'))
    run = scripted([inner.as_tool(description="Pays.")], Call("ask", "agent", '{"request": "Pay"}')).run_sync(
        "go"
    )
    print_transcript(Transcript(run.conversation.history))
    shown = capsys.readouterr().out
    assert "pay is held (ask/p)" in shown and "cents = 5" in shown and "crash" not in shown
