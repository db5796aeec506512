"""Tells whether tools are good: `lint` reads their definitions, and `evaluate` tries them on a model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ferrule.quality.evals import compare as compare
    from ferrule.quality.evals import evaluate as evaluate
    from ferrule.quality.evals import evaluate_sync as evaluate_sync
    from ferrule.quality.linter import lint as lint

# Each name is imported on first use, so that lint does not load what only eval needs.
_HOMES = {"compare": "evals", "evaluate": "evals", "evaluate_sync": "evals", "lint": "linter"}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'ferrule.quality' has no attribute {name!r}")
        return getattr(import_module(f"ferrule.quality.{_HOMES[name]}"), name)
