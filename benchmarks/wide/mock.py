"""Serves a mock provider of the tests, with a script from `protocols`, until its input closes."""

import sys
from functools import partial

from benchmarks.wide import protocols
from tests.mocks import MockProvider, script

if __name__ == "__main__":
    prefix, name, size = sys.argv[1:]
    script.pieces.__defaults__ = (64,)  # in the tests' tiny pieces, 10 MB would pass the limit on a stream
    turns = partial(getattr(protocols, name), int(size))
    with MockProvider(prefix, turns, thinking=False, keep=0) as mock:
        print(mock.name, mock.url, flush=True)
        sys.stdin.read()
