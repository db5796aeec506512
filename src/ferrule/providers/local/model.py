"""The embedded model's settings, and the choice between its chat template and guidance."""

import os
from dataclasses import replace

from pydantic_core import from_json

from ferrule.core.records import Reply
from ferrule.core.request import Message, Request, ToolResults, UserMessage
from ferrule.errors import ModelError, needs_extra
from ferrule.providers.chat import ChatCodec
from ferrule.providers.encoding import ModelOptions
from ferrule.providers.failures import RequestError
from ferrule.providers.formats.markers import map_request
from ferrule.providers.formats.table import look_up
from ferrule.providers.formats.text_tools import OnText, respond_in
from ferrule.providers.local.engine import Engine, import_binding, shared_engine
from ferrule.providers.local.files import locate
from ferrule.providers.local.guided import GuidedStep
from ferrule.providers.local.planner import GuidedPlan
from ferrule.providers.rendering import image_placeholder
from ferrule.providers.services import SERVICES
from ferrule.threads import in_thread

_GUIDED_OUTPUT_TOKENS = 1024  # a small model that is still writing by then is going round in circles


class LocalModel:
    """A model that runs in this process. Nothing is fetched or loaded before the first request.

    Args:
        source: A GGUF file's path, or a hub name: "owner/repo", "owner/repo:Q8_0" or
            "owner/repo/file.gguf". The default is SmolLM2-1.7B-Instruct.
        context_window: Tokens of prompt and reply together. Memory grows with it. Once the model is
            loaded, the attribute is lowered to what the model was trained for.
        max_output_tokens: The max_tokens that one reply may take.
        threads: For the engine. The default suits the number of cores.
        tool_format: A text format to use in place of the chat template's own tool handling.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | None = None,
        *,
        context_window: int = 8192,
        max_output_tokens: int | None = None,
        threads: int | None = None,
        tool_format: str | None = None,
    ) -> None:
        sizes = (context_window, max_output_tokens, threads)
        if any(size is not None and size < 1 for size in sizes):
            raise ValueError("context_window, max_output_tokens and threads must each be at least 1")
        self._source = os.fspath(source) if source else None
        self.name = f"local:{self._source}" if source else "local"
        self.context_window = self._window = context_window
        self._max_output_tokens = max_output_tokens
        self._threads = threads
        self._format = None if tool_format is None else look_up(tool_format)
        options = ModelOptions(
            SERVICES["llamacpp"], "local", name=self.name, max_output_tokens=max_output_tokens
        )
        self._codec = ChatCodec(options)
        self._engine: Engine | None = None

    def __repr__(self) -> str:
        return f"LocalModel({self._source!r})"

    async def respond(self, request: Request, on_text: OnText = None) -> Reply:
        """Return one whole reply, or raise ModelError."""
        engine = self._engine
        if not (engine and engine.is_open):
            engine = self._engine = await in_thread(self._load)
        self.context_window = engine.window

        async def through_template(request: Request, on_text: OnText) -> Reply:
            body = from_json(bytes(self._codec.encode(request, stream=True)))
            return await engine.complete(body, self.name, on_text)

        async def guided(request: Request, on_text: OnText) -> Reply:
            if request.planning:
                return await GuidedPlan(engine, request.planning, self.name).reply()
            max_tokens = self._max_output_tokens or _GUIDED_OUTPUT_TOKENS
            return await GuidedStep(engine, request, self.name, max_tokens).reply(on_text)

        respond = through_template if self._format or engine.takes_tools else guided
        try:
            return await respond_in(
                self._format, respond, _without_images(request), on_text, engine.special_tokens
            )
        except RequestError as error:
            raise ModelError(f"{self.name}: {error}", overflow=error.overflow) from None

    def _load(self) -> Engine:
        try:
            import_binding()  # before any download
            return shared_engine(locate(self._source), self._window, self._threads)
        except ImportError as error:
            raise ModelError(f"the local model {needs_extra('local')} ({error})") from error


def _without_images(request: Request) -> Request:
    """The request with a note in place of each image: the engine is loaded for text only."""

    def message(old: Message) -> Message:
        if isinstance(old, UserMessage):
            parts = [part if isinstance(part, str) else image_placeholder(part) for part in old.parts]
            return replace(old, parts=tuple(parts))
        if isinstance(old, Reply):
            return old
        results = []
        for result in old.results:
            text = "\n".join([result.text, *map(image_placeholder, result.images)])
            results.append(replace(result, text=text, images=()))
        return ToolResults(tuple(results))

    return map_request(request, _without_images, lambda setup: setup, message)
