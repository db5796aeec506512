"""Short ways to put a scripted turn through the whole loop."""

from ferrule import Agent
from ferrule.testing import Call, ScriptedModel


def scripted(tools, *turns, **options):
    """An agent whose model gives these turns and then answers "done"."""
    return Agent(ScriptedModel([*turns, "done"]), tools, embeddings=False, **options)


def run_turn(tools, *calls, deps=None, **options):
    """The records of one turn's calls."""
    return scripted(tools, list(calls), **options).run_sync("go", deps=deps).calls


def run_raw(tool, text, **options):
    """The record of one call with this exact argument text."""
    return run_turn([tool], Call("a", tool.name, text), **options)[0]


def outcomes(calls):
    return [call.outcome for call in calls]
