"""Where a model's requests go, and with which key: the settings and the environment, put together once."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from urllib.parse import parse_qsl, urlsplit

from ferrule.providers.codec import Codec, Settings
from ferrule.providers.failures import RequestError
from ferrule.providers.services import BEARER, Service
from ferrule.secrets import is_secret_name

_SHORTEST_SECRET = 6  # local servers are given stand-ins such as "x"; masking those would destroy a message


class Link:
    def __init__(
        self,
        settings: Settings,
        base: str,
        api_key: str | None,
        own: Mapping[str, str],
        timeout: float | None,
    ) -> None:
        from ferrule.providers.transport import Route

        service = settings.service
        if not is_http_url(base):
            raise RequestError(f"set {service.url_variable}, or base_url=, to an http:// or https:// URL")
        url, elsewhere = urlsplit(base), service.is_elsewhere(base)
        protocol = import_module(f"ferrule.providers.{service.protocol}")
        self.codec: Codec = protocol.CODEC(replace(settings, elsewhere=elsewhere))
        headers = {"content-type": "application/json", "user-agent": "ferrule", **self.codec.HEADERS}
        headers |= _headers(service, api_key, own, elsewhere)
        if url.username is not None and BEARER in headers:
            raise RequestError("the base URL holds a user name, which cannot be sent together with a key")
        private = [value for name, value in headers.items() if name == BEARER or is_secret_name(name)]
        private += [url.password or "", *(value for _, value in parse_qsl(url.query))]
        self.secrets = [s for value in private for s in value.split()[-1:] if len(s) >= _SHORTEST_SECRET]

        def route(target: str) -> Route:
            path, _, query = target.partition("?")
            whole = url._replace(path=path, query="&".join(filter(None, (url.query, query))))
            return Route(whole.geturl(), headers, timeout)

        root = url.path.rstrip("/")
        root += "" if re.search(r"/v1(alpha|beta)?$", root) else service.root
        self.plain = route(root + self.codec.path(False))
        self.streamed = route(root + self.codec.path(True))
        self.template = route(root.removesuffix("/v1") + "/apply-template")  # llama.cpp's


def _headers(
    service: Service, api_key: str | None, own: Mapping[str, str], elsewhere: bool
) -> dict[str, str]:
    headers = {name: os.environ[var] for var, name in service.header_variables if os.environ.get(var)}
    given = [(api_key, service.keys[0][1])] if api_key is not None else []
    found = given or [(os.environ.get(variable, ""), header) for variable, header in service.keys]
    key, header = next(((key.strip(), header) for key, header in found if key.strip()), ("", ""))
    needed = service.needs_key == "always" or (service.needs_key == "at its own url" and not elsewhere)
    if key:
        headers[header] = f"Bearer {key}" if header == BEARER else key
    elif needed and not own.keys() & {BEARER, *(header for _, header in service.keys)}:
        variables = " or ".join(variable for variable, _ in service.keys)
        raise RequestError(f"no API key; set {variables}, or pass api_key= to HttpModel")
    headers |= own
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch(r"[ -~]*", value):
            raise RequestError(f"the header {name!r} holds a line break or a character outside ASCII")
    return headers


def is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
