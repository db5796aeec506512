"""The embedded model: any GGUF file, run by llama.cpp in this process."""

import os
from dataclasses import replace

from pydantic_core import from_json

from ferrule.core.records import Reply
from ferrule.core.request import Message, Request, ToolResults, UserMessage
from ferrule.errors import ModelError, needs_extra
from ferrule.providers.chat import ChatCodec
from ferrule.providers.codec import Settings, unreadable
from ferrule.providers.failures import RequestError
from ferrule.providers.formats.markers import rewritten
from ferrule.providers.formats.model import OnText, respond_in
from ferrule.providers.formats.table import look_up
from ferrule.providers.local.engine import Engine, binding, shared_engine
from ferrule.providers.local.files import locate
from ferrule.providers.local.guided import Step
from ferrule.providers.services import SERVICES
from ferrule.threads import in_thread

__all__ = ["LocalModel"]

_GUIDED_OUTPUT_TOKENS = 1024  # a small model that is still writing by then is going round in circles


class LocalModel:
    """A model that runs in this process. Nothing is fetched or loaded before the first request.

    Args:
        source: A GGUF file's path, or a hub name: "owner/repo", "owner/repo:Q8_0" or
            "owner/repo/file.gguf". The default is SmolLM2-1.7B-Instruct.
        context_window: Tokens of prompt and reply together. Memory grows with it. Once the model is
            loaded, the attribute is lowered to what the model was trained for.
        max_output_tokens: The most that one reply may hold.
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
        self._codec = ChatCodec(Settings(SERVICES["llamacpp"], "local", self.name, max_output_tokens))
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
            body = from_json(bytes(self._codec.encode(request, True)))
            return await engine.complete(body, self.name, on_text)

        async def guided(request: Request, on_text: OnText) -> Reply:
            most = self._max_output_tokens or _GUIDED_OUTPUT_TOKENS
            return await Step(engine, request, self.name, most).reply(on_text)

        respond = through_template if self._format or engine.takes_tools else guided
        try:
            return await respond_in(self._format, respond, _blind(request), on_text, engine.special)
        except RequestError as error:
            raise ModelError(f"{self.name}: {error}", overflow=error.overflow) from None

    def _load(self) -> Engine:
        try:
            binding()  # before any download
            return shared_engine(locate(self._source), self._window, self._threads)
        except ImportError as error:
            raise ModelError(f"the local model {needs_extra('local')} ({error})") from error


def _blind(request: Request) -> Request:
    """The request with a note in place of each image: the engine is loaded for text only."""

    def message(old: Message) -> Message:
        if isinstance(old, UserMessage):
            return replace(old, parts=tuple(p if isinstance(p, str) else unreadable(p) for p in old.parts))
        if isinstance(old, Reply):
            return old
        notes = ("\n".join([r.text, *map(unreadable, r.images)]) for r in old.results)
        pairs = zip(old.results, notes, strict=True)
        return ToolResults(tuple(replace(result, text=text, images=()) for result, text in pairs))

    return rewritten(request, _blind, lambda setup: setup, message)
