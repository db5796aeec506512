"""Model back ends: one file per protocol, services as rows of data, and one HTTP transport."""

from ferrule.core.request import Model
from ferrule.providers.model import HttpModel

__all__ = ["HttpModel", "resolve"]


def resolve(model: str | Model) -> Model:
    """Turn a "provider:name" string into a model. Nothing is loaded or contacted yet."""
    if not isinstance(model, str):
        if isinstance(model, type) or not callable(getattr(model, "respond", None)):
            raise TypeError(f"model must be a 'provider:name' string or a Model, not {type(model).__name__}")
        return model
    prefix, _, name = model.partition(":")
    if prefix == "local":
        from ferrule.providers.local import LocalModel

        return LocalModel(name or None)
    return HttpModel(model)
