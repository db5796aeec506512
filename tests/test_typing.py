from mypy import api

PROGRAM = """
from typing import assert_type
from ferrule import Agent, Tool, tool

@tool.read
def double(n: int) -> int:
    return n * 2

tools: list[Tool] = [double]
assert_type(double(1), int)
assert_type(Agent("local", tools).run_sync("").output, str)
assert_type(Agent("local", output_type=list[int]).run_sync("").output, list[int])
assert_type(Agent("local", output_type=int | None).run_sync("").output, int | None)
"""


def test_a_users_type_checker_sees_the_right_types():
    report, errors, status = api.run(["--config-file=", "--strict", "--command", PROGRAM])
    assert status == 0, report + errors
