"""The frozen decisions are the release's own, on a sample of random conversations."""

from types import SimpleNamespace

from ferrule import Agent
from ferrule.temporal.first_decisions import FirstDecisions
from ferrule.testing import ScriptedModel
from tests.released.decisions import answers_to
from tests.released.support import in_shape_of, stored


def test_each_decision_is_the_one_that_the_release_made():
    agent = Agent(ScriptedModel([]))
    for case in stored("decisions"):
        records, limits = agent.load(case["dump"]).history, SimpleNamespace(**case["limits"])
        answers = answers_to(FirstDecisions(), records, limits, case["questions"])
        assert in_shape_of(case["answers"], answers) == case["answers"]
