"""Short ways to write records, for tests that need no runtime."""

from ferrule.core.records import Call, Checked, Nested, Prompt, Reply, Setup
from ferrule.core.transcript import Transcript


def begun(*records, tool_choice="auto", only_tool=None):
    return Transcript([Setup("Be brief."), Prompt(("Go.",), tool_choice, only_tool), *records])


def calling(ids, **fields):
    """A reply with one call for each id."""
    return Reply(calls=tuple(Call(each, f"tool_{each}", "{}") for each in ids), **fields)


def read(call_id, *locks):
    return Checked(call_id, {}, "read", locks)


def write(call_id, *locks, **fields):
    return Checked(call_id, {}, "write", locks, **{"key": f"key-{call_id}", **fields})


def held(call_id, *locks):
    return write(call_id, *locks, holds={"approval": "It needs a yes."}, shown={})


def inside(call_id, *records):
    """The records of an agent that this call runs, from its start."""
    return [Nested(call_id, record) for record in (Setup(""), Prompt(("Do it.",)), *records)]


def ids_of(states):
    return "".join(state.call.id for state in states)
