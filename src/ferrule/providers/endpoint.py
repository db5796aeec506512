"""Where a model's requests go, with which headers, and how its streams are framed."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, parse_qsl, urlsplit

from ferrule.providers.body import Body
from ferrule.providers.encoding import Codec, ModelOptions
from ferrule.providers.failures import RequestError
from ferrule.providers.framing import Framing, ServerSentEvents
from ferrule.providers.services import BEARER, Service
from ferrule.secrets import is_secret_name

if TYPE_CHECKING:
    from ferrule.providers.transport import Route

_SHORTEST_SECRET = 6  # local servers are given stand-ins such as "x"; masking those would destroy a message
_HEADER_NAME = r"[\w!#$%&'*+.^`|~-]+"
_HEADER_VALUE = r"[ -~]*"


class Endpoint:
    """A service at one base URL, with its credentials. The environment is read once, when it is made.

    This one sends the same key with every request, and reads server-sent events. For a service that signs
    its requests or frames its streams in another way, override `headers` or `framing`.

    Attributes:
        codec: Writes and reads the service's protocol.
        secrets: The values to mask in errors and logs.
    """

    def __init__(
        self,
        options: ModelOptions,
        base_url: str,
        *,
        api_key: str | None,
        extra_headers: Mapping[str, str],
        timeout: float | None,
    ) -> None:
        service = options.service
        if not is_http_url(base_url):
            raise RequestError(f"set {service.url_variable}, or base_url=, to an http:// or https:// URL")
        self._base_url = urlsplit(base_url)
        self._timeout = timeout
        elsewhere = service.is_elsewhere(base_url)
        protocol = import_module(f"ferrule.providers.{service.protocol}")
        self.codec: Codec = protocol.CODEC(replace(options, elsewhere=elsewhere))

        self._headers = {"content-type": "application/json", "user-agent": "ferrule", **self.codec.HEADERS}
        self._headers |= _account_headers(service, api_key, extra_headers, elsewhere)
        if self._base_url.username is not None and BEARER in self._headers:
            raise RequestError("the base URL has a user name, which cannot be sent together with a key")
        self.secrets = _secrets_in(self._headers, self._base_url)

        root = self._base_url.path.rstrip("/")
        if not re.search(r"/v1(alpha|beta)?$", root):
            root += service.root
        self.plain = self._route(root + self.codec.path(stream=False))
        self.streamed = self._route(root + self.codec.path(stream=True))
        self.apply_template = self._route(root.removesuffix("/v1") + "/apply-template")  # llama.cpp's

    async def headers(self, url: str, body: Body) -> Mapping[str, str]:
        """The headers for one POST of exactly `bytes(body)` to `url`. Called again for each retry."""
        return self._headers

    def framing(self) -> Framing:
        """A new reader of the events in one streamed response."""
        return ServerSentEvents()

    async def post(self, route: "Route", body: Body, on_chunk: Callable[[bytes], bool]) -> None:
        """Send `body`, and give the response's bytes to `on_chunk` until they end or it returns True."""
        headers = await self.headers(route.url, body)
        await route.post(body, headers, on_chunk)

    def _route(self, target: str) -> "Route":
        from ferrule.providers.transport import Route  # aiohttp is slow to import

        path, _, own_query = target.partition("?")
        query = "&".join(part for part in (self._base_url.query, own_query) if part)
        return Route(self._base_url._replace(path=path, query=query).geturl(), self._timeout)


def is_http_url(text: str) -> bool:
    """Whether the text is an http or https URL with a host."""
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def _account_headers(
    service: Service, api_key: str | None, extra_headers: Mapping[str, str], elsewhere: bool
) -> dict[str, str]:
    """The headers that come from the user or the environment."""
    headers = {}
    for variable, name in service.header_variables:
        if value := os.environ.get(variable):
            headers[name] = value
    key_header = _key_header(service, api_key)
    headers |= key_header
    headers |= extra_headers

    needs_key = service.needs_key == "always" or (service.needs_key == "at its own url" and not elsewhere)
    key_names = {BEARER, *(name for _, name in service.keys)}
    if needs_key and not key_header and key_names.isdisjoint(extra_headers):
        variables = " or ".join(variable for variable, _ in service.keys)
        raise RequestError(f"no API key; set {variables}, or pass api_key= to HttpModel")
    for name, value in headers.items():
        if not re.fullmatch(_HEADER_NAME, name, re.ASCII) or not re.fullmatch(_HEADER_VALUE, value):
            raise RequestError(f"the header {name!r} has a line break or a character outside ASCII")
    return headers


def _key_header(service: Service, api_key: str | None) -> dict[str, str]:
    """The header for the given key, else for the first one in the environment. Empty if there is none."""
    for variable, name in service.keys:
        key = os.environ.get(variable, "") if api_key is None else api_key
        key = key.strip()
        if key:
            return {name: f"Bearer {key}" if name == BEARER else key}
    return {}


def _secrets_in(headers: Mapping[str, str], url: SplitResult) -> list[str]:
    values = [value for name, value in headers.items() if name == BEARER or is_secret_name(name)]
    values.append(url.password or "")
    values += [value for _, value in parse_qsl(url.query)]
    last_words = [value.split()[-1] for value in values if value.strip()]  # without a scheme such as Bearer
    return [word for word in last_words if len(word) >= _SHORTEST_SECRET]
