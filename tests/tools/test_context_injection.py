"""Tools, JSON handlers and rules find their Context parameter in the same way."""

from typing import Annotated

import pytest

from ferrule import Context, Tool, tool
from ferrule.testing import call
from tests.helpers import run_turn, scripted

Ours = Context[str]
DEFINITION = {"name": "f", "parameters": {"properties": {"n": {}}, "additionalProperties": True}}


@pytest.mark.parametrize(
    "hint", [Context, Ours, "Ours", Context | None, Annotated[Context, "x"], "Context[OnlyForTypeCheckers]"]
)
def test_every_spelling_and_position_works_everywhere(hint):
    def first(given: hint, n):
        return given.deps == "deps"

    def second(n, given: hint = None):
        return given.deps == "deps"

    def keyword(n, *, given: hint):
        return given.deps == "deps"

    for function in (first, second, keyword):
        for made in (tool.read(function, name="f"), Tool.from_json(DEFINITION, function, effect="read")):
            assert run_turn([made], call("f", n=1), deps="deps")[0].result == "true"
        ruled = tool.write(lambda n: n, name="f", approval=function)
        assert scripted([ruled], call("f", n=1)).run_sync("go", deps="other").status == "done"


def test_a_lambda_rule_needs_no_hint():
    for rule in (lambda values, c: c.deps, lambda ctx, values: ctx.deps, lambda values, held=False: held):
        ruled = tool.write(lambda: 1, name="f", approval=rule)
        assert scripted([ruled], call("f")).run_sync("go", deps=False).status == "done"


def test_the_model_cannot_supply_a_handlers_context():
    def handler(ctx: Context, **arguments): ...

    made = Tool.from_json(DEFINITION, handler, effect="read")
    assert "`ctx` is not a known key" in run_turn([made], call("f", ctx=1))[0].result
    with pytest.raises(TypeError, match="both an argument and the Context"):
        Tool.from_json({"name": "f", "parameters": {"properties": {"ctx": {}}}}, handler, effect="read")
