"""A conversation in which the release read outside text gets a blind plan, as a new one does."""

import pytest

from ferrule import Agent
from ferrule.testing import ScriptedModel, call
from tests.helpers import outcomes
from tests.released.agents import read_mail
from tests.released.support import stored
from tests.runtime.guarded import ANA, BO, TO_ANA, send


@pytest.mark.parametrize("name", ["marked", "remembered"])
def test_the_next_message_is_planned_without_the_old_outside_text(name):
    model = ScriptedModel([call("send", to=ANA), call("send", to=BO)], plan=[TO_ANA])
    chat = Agent(model, [read_mail, send]).load(stored("journal")["dumps"][name])
    assert outcomes(chat.run_sync(f"Mail {ANA}, and not {BO}").calls) == ["ok", None]
    (request,) = model.plan_requests
    assert read_mail() not in repr(request) and "eve@" not in repr(request)
