"""The tool `run_code` as the model sees it, and the limits on a program. `runtime/programs` runs it."""

from dataclasses import dataclass, fields, replace

from ferrule.core.records import Definition

RUN_CODE = "run_code"

_DESCRIPTION = """\
Run a Python program that calls your tools. Use it for loops and for many calls, or to pass a large result \
from one tool to another; for a call or two, call the tools directly. You see only what it prints and its \
last expression, so keep those short. When a task covers many records, fetch them inside the program too, \
and do all of it there: the types below tell you what they hold.

- Tools are the async functions below, with keyword arguments. Use `await` at the top level, and \
`asyncio.gather` for calls that do not depend on each other. Results are plain JSON values.
- A call that fails or is declined raises RuntimeError. Within one gather, writes that come after a failed \
write may then be refused too. To go on after errors, catch them in a function of your own.
- A call that needs a person's approval just waits for it. Calls in one gather are put to them together.
- The program is type-checked first. Each starts afresh, but `await earlier_result(call_id="...")` gives the \
whole result of one of your earlier calls, however long.
- It is a subset of Python, with no `yield`, `del`, inheritance or exception classes of your own. `asyncio` \
has only `gather`, without `return_exceptions`. The other modules are base64, bisect, collections, copy, \
csv, dataclasses, datetime, decimal, functools, hashlib, itertools, json, math, random, re, statistics and \
typing, so time zones are fixed offsets.
- There are no files and no network. The clock stands still, in UTC. At most {calls:,} calls and \
{seconds:g} s of computing."""

_FOUND_LATER = "A tool that you find with search_tools is a function here too."


@dataclass(frozen=True, slots=True)
class ProgramLimits:
    """The bounds on one program. Pass it as `programs=` in place of True.

    Args:
        seconds: Of computing. Time spent waiting for calls does not count.
        memory: Bytes in the sandbox. The arguments of all its calls together may take a quarter of that.
        calls: To tools.
        output: Characters that it prints, and as many again that it returns.
    """

    seconds: float = 10
    memory: int = 256 * 1024 * 1024
    calls: int = 5_000
    output: int = 1_000_000

    def __post_init__(self) -> None:
        for each in fields(self):
            value, kinds = getattr(self, each.name), (int, float) if each.name == "seconds" else (int,)
            if type(value) not in kinds or not 0 < value < 2**48:
                raise ValueError(f"a program's {each.name} must be a positive number, not {value!r}")


def description(limits: ProgramLimits, stubs: str, searching: bool) -> str:
    """With the `stubs` of the tools that the model is shown."""
    text = _DESCRIPTION.format(calls=limits.calls, seconds=limits.seconds)
    return "\n\n".join(filter(None, (text, stubs, _FOUND_LATER if searching else "")))


def with_stub(definition: Definition, stub: str) -> Definition:
    """The definition of a tool whose stub is not in the description of `run_code`."""
    return replace(definition, description=f"{definition.description}\n\nIn {RUN_CODE}:\n{stub}".strip())
