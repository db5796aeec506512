"""Model back ends. `HttpModel` reaches a service over HTTP, and `local.LocalModel` runs in this process.

A reply over HTTP passes through these modules:

    services    which protocol, URL and key a prefix such as "openai:" stands for
    model       retries, downgrades and continuations, until there is one whole reply
    encoding    a Request becomes bytes; anthropic, chat, gemini and responses each fill in one protocol
    endpoint    the URL and headers of each request, and how its stream is framed
    transport   the HTTP exchange itself
    decoder     the response's bytes become a Reply

Only the transport does I/O, so each protocol can be tested without a socket.
"""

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
