"""Measures whether a model picks the right tools, with the right arguments. No tool is ever run.

`reading` and `bfcl` turn files into cases, and `matching` turns a case's expected arguments into a check.
`offering` chooses each case's tools. `running` asks the model, or finds its reply in the `cache`, and
`judging` gives that reply a verdict. The verdicts make up the `results`, two of which make a `comparison`.
"""

from ferrule.quality.evals.comparison import Comparison, compare
from ferrule.quality.evals.results import Evaluation
from ferrule.quality.evals.running import evaluate, evaluate_sync

__all__ = ["Comparison", "Evaluation", "compare", "evaluate", "evaluate_sync"]
