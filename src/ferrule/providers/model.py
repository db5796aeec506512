"""A model behind an HTTP API: its settings, and the requests that it takes to get one reply.

One reply usually takes one request. It takes more in three cases:

    continuation  the model paused in mid-reply, so the reply so far is sent back for it to go on
    downgrade     the service refused a feature, so a plainer request is sent at once
    retry         the failure may pass, so the same request is sent after a wait

Once any text has reached the caller there is no downgrade or retry, since text cannot be taken back.
"""

import asyncio
import logging
import os
import random
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from ferrule.core.records import Reply, Usage
from ferrule.core.request import Request
from ferrule.errors import ModelError
from ferrule.providers.body import Body
from ferrule.providers.decoder import ResponseReader
from ferrule.providers.encoding import ModelOptions
from ferrule.providers.endpoint import Endpoint, is_http_url
from ferrule.providers.failures import RequestError
from ferrule.providers.services import look_up, window_of
from ferrule.secrets import mask

if TYPE_CHECKING:
    from ferrule.providers.formats.self_hosted import SelfHostedTools

log = logging.getLogger("ferrule.providers")

MAX_CONTINUATIONS = 8
MAX_WAIT_SECONDS = 120
_FIRST_WAIT_SECONDS = 0.5
_MAX_DOUBLINGS = 4
_MAX_MESSAGE_CHARS = 1500


class HttpModel:
    """A "provider:name" model with finer settings. The environment is read at the first request.

    Args:
        max_output_tokens: The most that one reply may take, reasoning included.
        reasoning_effort: In the provider's own words, such as "low" or "high".
        headers: Sent with each request, in place of any of the same name.
        extra_body: Merged into each request. A None removes a field.
        timeout: Seconds for one whole request, streamed or not.
        retries: Further tries after a failure that may pass.
        context_window: Input tokens that the model takes, where its name does not tell.
        tool_format: A text format such as "hermes", for a server with no tool parser, or "native".
    """

    endpoint_type: ClassVar[type[Endpoint]] = Endpoint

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
        self._options = ModelOptions(
            service=service,
            model=name,
            name=model,
            max_output_tokens=max_output_tokens,
            reasoning_effort=reasoning_effort,
            extra_body=dict(extra_body or {}),
        )
        self._base_url = base_url
        self._api_key = api_key
        self._headers = {header.lower(): value for header, value in (headers or {}).items()}
        self._timeout = timeout
        self._retries = retries
        self._endpoint: Endpoint | None = None
        self._self_hosted: SelfHostedTools | None = None
        if tool_format is not None or service.needs_key == "never":
            from ferrule.providers.formats import self_hosted  # hosted models need not import the formats

            self._self_hosted = self_hosted.SelfHostedTools(model, tool_format)

    def __repr__(self) -> str:
        return f"HttpModel({self.name!r})"

    @property
    def max_tools(self) -> int | None:
        """The most tools in one request. The service's cap says nothing of a server at another address."""
        service = self._options.service
        base_url = self._find_base_url()
        if is_http_url(base_url) and service.is_elsewhere(base_url):
            return None
        return service.max_tools

    async def respond(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        """Return one whole reply, or raise ModelError."""
        if self._self_hosted is None:
            return await self._send(request, on_text)
        if self._self_hosted.must_probe and request.setup.tools:
            await self._probe(self._self_hosted)
        return await self._self_hosted.respond(self._send, request, on_text)

    async def _probe(self, self_hosted: "SelfHostedTools") -> None:
        try:
            await self_hosted.probe(self._get_endpoint(), self._options.model)
            return
        except RequestError as failure:
            error = ModelError(self._describe(failure), status=failure.status, outage=failure.retry)
        raise error  # outside the block, so that the unmasked failure is not its context

    async def _send(self, request: Request, on_text: Callable[[str], None] | None) -> Reply:
        exchange = _Exchange(request, on_text)
        retries = 0
        while True:
            try:
                return await exchange.attempt(self._get_endpoint())
            except RequestError as raised:
                failure = raised  # handled outside the block, so that no error has it as its context
            message = self._describe(failure)
            codec = self._endpoint.codec if self._endpoint else None
            if codec and not exchange.has_streamed and codec.downgrade(request, failure):
                log.warning("%s; sending a plainer request", message)
                continue

            wait = _backoff(retries) if failure.wait is None else failure.wait
            may_retry = failure.retry and not exchange.has_streamed and retries < self._retries
            if may_retry and wait <= MAX_WAIT_SECONDS:
                retries += 1
                log.info("%s; trying again in %.1f s", message, wait)
                await asyncio.sleep(wait)
                continue

            if codec:
                codec.forget_downgrades(request)
            if wait > MAX_WAIT_SECONDS:
                message += f" (it asks for a wait of {wait:g} s)"
            if retries:
                message += f" (tried {retries + 1} times)"
            outage = failure.retry or failure.status == 429
            raise ModelError(message, status=failure.status, overflow=failure.overflow, outage=outage)

    def _describe(self, failure: RequestError) -> str:
        """One printable line with no key in it."""
        secrets = self._endpoint.secrets if self._endpoint else []
        words = mask(str(failure), secrets).split()
        line = " ".join(words)[:_MAX_MESSAGE_CHARS]
        printable = "".join(char if char.isprintable() else "?" for char in line)
        return f"{self.name}: {printable}"

    def _find_base_url(self) -> str:
        service = self._options.service
        return self._base_url or os.environ.get(service.url_variable, "").strip() or service.url

    def _get_endpoint(self) -> Endpoint:
        if self._endpoint is None:
            self._endpoint = self.endpoint_type(
                self._options,
                self._find_base_url(),
                api_key=self._api_key,
                extra_headers=self._headers,
                timeout=self._timeout,
            )
        return self._endpoint


class _Exchange:
    """The requests behind one reply."""

    def __init__(self, request: Request, on_text: Callable[[str], None] | None) -> None:
        self._request = request
        self._on_text = on_text
        self._pieces_shown = 0
        self._earlier_usage: Usage | None = None  # of responses that were continued or discarded

    @property
    def has_streamed(self) -> bool:
        """Whether any text has reached the caller."""
        return self._pieces_shown > 0

    async def attempt(self, endpoint: Endpoint) -> Reply:
        """Ask from the start, and continue for as long as the model pauses. Raises RequestError."""
        codec = endpoint.codec
        stream = self._on_text is not None or codec.always_streams
        decoder = codec.decoder()
        body = codec.encode(self._request, stream)
        continuations = 0
        while True:
            reader = ResponseReader(decoder, endpoint.framing() if stream else None)
            await self._receive(endpoint, body, stream, reader)
            reaction = decoder.reaction()
            if reaction in ("continue", "retry"):
                self._earlier_usage = decoder.usage() + (self._earlier_usage or Usage())
            if reaction != "continue" or continuations == MAX_CONTINUATIONS:
                break
            continuations += 1
            extra_messages, extra_fields = decoder.continuation()
            body = codec.encode(self._request, stream, extra_messages, extra_fields)
            decoder.restart()
        reply = codec.annotate(self._request, decoder.reply())
        if self._earlier_usage:
            reply = replace(reply, usage=reply.usage + self._earlier_usage)
        return reply

    async def _receive(self, endpoint: Endpoint, body: Body, stream: bool, reader: ResponseReader) -> None:
        decoder = reader.decoder

        def on_chunk(chunk: bytes) -> bool:
            reader.feed(chunk)
            self._show_new(decoder.pieces)
            return decoder.done

        await endpoint.post(endpoint.streamed if stream else endpoint.plain, body, on_chunk)
        reader.close()
        self._show_new(decoder.pieces)

    def _show_new(self, pieces: list[str]) -> None:
        if self._on_text is not None:
            for piece in pieces[self._pieces_shown :]:
                self._on_text(piece)
            self._pieces_shown = len(pieces)


def _backoff(retries: int) -> float:
    longest = _FIRST_WAIT_SECONDS * 2.0 ** min(retries, _MAX_DOUBLINGS)
    return longest * random.uniform(0.75, 1)
