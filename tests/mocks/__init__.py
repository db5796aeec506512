"""Strict stand-ins for the four provider protocols, on loopback.

    with MockProvider("anthropic", [Use("add", {"a": 1, "b": 2}), "It is 3."]) as mock:
        Agent(mock.model(), [add]).run_sync("1 + 2?")
        mock.seen.results[0].text  # "3"

A mock answers 400 to what the real service refuses, and lists those in `refusals`.
"""

from tests.mocks.script import Fail, Raw, Seen, Turn, Use
from tests.mocks.server import KEY, PROTOCOLS, MockProvider

__all__ = ["KEY", "PROTOCOLS", "Fail", "MockProvider", "Raw", "Seen", "Turn", "Use"]
