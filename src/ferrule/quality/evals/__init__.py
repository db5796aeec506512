"""Measures whether a model picks the right tools, with the right arguments. No tool is ever run."""

from ferrule.quality.evals.comparison import Comparison, compare
from ferrule.quality.evals.results import Evaluation
from ferrule.quality.evals.running import evaluate, evaluate_sync

__all__ = ["Comparison", "Evaluation", "compare", "evaluate", "evaluate_sync"]
