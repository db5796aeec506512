"""A model behind an HTTP API: its settings, and the requests that it takes to get one reply."""

import asyncio
import logging
import os
import random
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ferrule.core.records import Reply, Usage
from ferrule.core.request import Request
from ferrule.errors import ModelError
from ferrule.providers.codec import Settings
from ferrule.providers.decoder import Decoder, Reader
from ferrule.providers.failures import RequestError
from ferrule.providers.link import Link, is_http_url
from ferrule.providers.services import look_up, window_of
from ferrule.secrets import mask

if TYPE_CHECKING:
    from ferrule.providers.formats.hosting import Hosting

log = logging.getLogger("ferrule.providers")

MAX_CONTINUATIONS = 8
MAX_WAIT_SECONDS = 120
_FIRST_WAIT_SECONDS = 0.5
_SHOWN = 1500  # characters of a service's message


class HttpModel:
    """A "provider:name" model with finer settings. The environment is read at the first request.

    Args:
        max_output_tokens: The most that one reply may hold, reasoning included.
        reasoning_effort: In the provider's own words, such as "low" or "high".
        headers: Sent with each request, in place of any of the same name.
        extra_body: Merged into each request. A None removes a field.
        timeout: Seconds for one whole request, streamed or not.
        retries: Further tries after a failure that may pass.
        context_window: Input tokens that the model takes, where its name does not tell.
        tool_format: A text format such as "hermes", for a server with no tool parser, or "native".
    """

    def __init__(
        self,
        model: str,
        *,
        max_output_tokens: int | None = None,
        reasoning_effort: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        timeout: float | None = 600,
        retries: int = 2,
        context_window: int | None = None,
        tool_format: str | None = None,
    ) -> None:
        service, name = look_up(model)
        sizes = {"max_output_tokens": max_output_tokens, "timeout": timeout, "context_window": context_window}
        for setting, value in sizes.items():
            if value is not None and not value > 0:
                raise ValueError(f"{setting} must be above 0, not {value!r}")
        if retries < 0:
            raise ValueError(f"retries must be 0 or more, not {retries!r}")
        if base_url is not None and not is_http_url(base_url):
            raise ValueError("base_url must be a URL that begins with http:// or https://")
        self.name = model
        self.context_window = context_window or window_of(service, name)
        self.declares_deferred_tools = service.declares_deferred_tools and service.loads(name)
        self._settings = Settings(
            service, name, model, max_output_tokens, reasoning_effort, dict(extra_body or {})
        )
        self._base_url = base_url
        self._api_key = api_key
        self._headers = {header.lower(): value for header, value in (headers or {}).items()}
        self._timeout = timeout
        self._retries = retries
        self._link: Link | None = None
        self._hosting: Hosting | None = None
        if tool_format is not None or service.needs_key == "never":  # a self-hosted server
            from ferrule.providers.formats import hosting

            self._hosting = hosting.Hosting(model, tool_format)

    def __repr__(self) -> str:
        return f"HttpModel({self.name!r})"

    @property
    def max_tools(self) -> int | None:
        """The most tools in one request. The service's cap says nothing of a server at another address."""
        service, base = self._settings.service, self._base()
        return None if is_http_url(base) and service.is_elsewhere(base) else service.max_tools

    def respond(
        self, request: Request, on_text: Callable[[str], None] | None = None
    ) -> Coroutine[Any, Any, Reply]:
        """Return one whole reply, or raise ModelError."""
        return self._host(self._hosting, request, on_text) if self._hosting else self._send(request, on_text)

    async def _host(
        self, hosting: "Hosting", request: Request, on_text: Callable[[str], None] | None
    ) -> Reply:
        if hosting.must_probe and request.setup.tools:
            await self._probe(hosting)
        return await hosting.respond(self._send, request, on_text)

    async def _probe(self, hosting: "Hosting") -> None:
        try:
            return await hosting.probe(self._linked().template, self._settings.model)
        except RequestError as failure:
            said, status, outage = self._describe(failure), failure.status, failure.retry
        raise ModelError(said, status=status, outage=outage)

    async def _send(self, request: Request, on_text: Callable[[str], None] | None) -> Reply:
        exchange = _Exchange(request, on_text)
        failures = 0
        while True:
            try:
                return await exchange.attempt(self._linked())
            except RequestError as raised:
                failure = raised  # dealt with outside this block, so that no error has it as its context
            said = self._describe(failure)
            if self._link and not exchange.shown and self._link.codec.concede(request, failure):
                log.warning("%s; sending a plainer request", said)
                continue
            wait = _backoff(failures) if failure.wait is None else failure.wait
            if wait > MAX_WAIT_SECONDS:
                said += f" (it asks for a wait of {wait:.0f} s)"
            if not failure.retry or exchange.shown or failures >= self._retries or wait > MAX_WAIT_SECONDS:
                said += f" (tried {failures + 1} times)" if failures else ""
                if self._link:
                    self._link.codec.retract(request)
                outage = failure.retry or failure.status == 429
                raise ModelError(said, status=failure.status, overflow=failure.overflow, outage=outage)
            failures += 1
            log.info("%s; trying again in %.1f s", said, wait)
            await asyncio.sleep(wait)

    def _describe(self, failure: RequestError) -> str:
        """One printable line with no key in it."""
        text = " ".join(mask(str(failure), self._link.secrets if self._link else ()).split())[:_SHOWN]
        return f"{self.name}: " + "".join(char if char.isprintable() else "?" for char in text)

    def _base(self) -> str:
        service = self._settings.service
        return self._base_url or os.environ.get(service.url_variable, "").strip() or service.url

    def _linked(self) -> Link:
        if self._link is None:
            self._link = Link(self._settings, self._base(), self._api_key, self._headers, self._timeout)
        return self._link


class _Exchange:
    """The requests behind one reply."""

    def __init__(self, request: Request, on_text: Callable[[str], None] | None) -> None:
        self.request = request
        self.on_text = on_text
        self.shown = 0  # pieces of text passed on; after the first there is no starting again
        self.spent: Usage | None = None  # by responses before the last

    async def attempt(self, link: Link) -> Reply:
        self._codec = codec = link.codec
        self._stream = stream = self.on_text is not None or codec.always_streams
        self._reader: Reader | None = None  # made with the first bytes, so a request that waits holds little
        body = codec.encode(self.request, stream)
        for remaining in range(MAX_CONTINUATIONS, -1, -1):
            await (link.streamed if stream else link.plain).post(body, self._take)
            reader = self._reader or self._begin(codec.decoder())
            reader.close()
            decoder = self._show(reader.decoder)
            reaction = decoder.reaction()
            if reaction in ("continue", "retry"):
                self.spent = decoder.usage() + (self.spent or Usage())
            if reaction != "continue" or not remaining:
                break
            body = codec.encode(self.request, stream, *decoder.continuation())
            decoder.restart()
            self._begin(decoder)
        reply = codec.seal(self.request, decoder.reply())
        return replace(reply, usage=reply.usage + self.spent) if self.spent else reply

    def _begin(self, decoder: Decoder) -> Reader:
        self._reader = Reader(decoder, self._stream)
        return self._reader

    def _take(self, chunk: bytes) -> bool:
        reader = self._reader or self._begin(self._codec.decoder())
        reader.feed(chunk)
        return self._show(reader.decoder).done

    def _show(self, decoder: Decoder) -> Decoder:
        if self.on_text is not None:
            for piece in decoder.pieces[self.shown :]:
                self.on_text(piece)
            self.shown = len(decoder.pieces)
        return decoder


def _backoff(failures: int) -> float:
    return _FIRST_WAIT_SECONDS * (1 << min(failures, 4)) * random.uniform(0.75, 1)
