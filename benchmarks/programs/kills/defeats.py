"""Each of these takes one protection out of ferrule, to show that the oracle notices."""

import os
import signal
from dataclasses import replace

from benchmarks.crashes import defeats
from benchmarks.programs.cpu.clock import children
from benchmarks.programs.kills.places import Killer
from ferrule.runtime.programs import steps
from ferrule.runtime.programs.sandbox import Sandbox


def seed() -> None:
    """A replay draws other random numbers."""
    make = Sandbox.__init__

    def make_with_another_seed(sandbox, code, program, *others):
        make(sandbox, code, replace(program, seed=os.getpid()), *others)

    Sandbox.__init__ = make_with_another_seed


def answers() -> None:
    """A call that had no effect raises no error, so the program does not try it again."""
    answer = steps._answer

    def answer_or_pretend(tool, result):
        return answer(tool, replace(result, outcome="ok") if result.had_no_effect else result)

    steps._answer = answer_or_pretend


def workers() -> None:
    """A worker does not notice that its host has gone."""
    die = Killer._die

    def stop_workers_and_die(killer, place):
        for worker in children():
            os.kill(worker, signal.SIGSTOP)
        die(killer, place)

    Killer._die = stop_workers_and_die


DEFEATS = {name: defeats.DEFEATS[name] for name in ("intent", "hold", "key")}
DEFEATS |= {"seed": seed, "answers": answers, "workers": workers}
