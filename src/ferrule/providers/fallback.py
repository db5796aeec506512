"""Goes on with another model while one is down."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

from ferrule.core.records import Reply
from ferrule.core.request import Model, Request
from ferrule.errors import ModelError

log = logging.getLogger("ferrule.providers")


class FallbackModel:
    """Asks the first of its models that is not down. One that has failed is left alone for `rest` seconds.

    Only an outage counts: a wrong key or a refused request would be hidden by falling back.
    """

    def __init__(self, *models: Model, rest: float = 60) -> None:
        self._models = models
        self._rest = rest
        self._down_until = [0.0] * len(models)
        self.name = models[0].name
        # Any of them may have to take the conversation over.
        self.context_window = min(model.context_window for model in models)
        limits = [getattr(model, "max_tools", None) for model in models]
        self.max_tools = min((limit for limit in limits if limit), default=None)
        self.declares_deferred_tools = any(getattr(m, "declares_deferred_tools", False) for m in models)

    async def respond(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        """Return the first reply, with the name of the model that gave it, or raise ModelError."""
        has_streamed = False

        def show(text: str) -> None:
            nonlocal has_streamed
            has_streamed = True
            if on_text:
                on_text(text)

        failures: list[ModelError] = []
        for index in self._order():
            model = self._models[index]
            try:
                reply = await model.respond(request, show if on_text else None)
            except ModelError as error:
                if error.outage:
                    self._down_until[index] = time.monotonic() + self._rest
                if has_streamed or not error.outage:  # streamed text cannot be taken back
                    raise
                log.warning("%s is down: %s", model.name, error)
                failures.append(error)
            else:
                return replace(reply, model=model.name)
        raise ModelError("; ".join(map(str, failures)), status=failures[-1].status, outage=True)

    def _order(self) -> list[int]:
        """The indexes of the models to ask. Those that failed lately come last."""
        now = time.monotonic()
        up = [index for index, until in enumerate(self._down_until) if until <= now]
        down = [index for index in range(len(self._models)) if index not in up]
        return up + down
