"""Reads the `mcpServers` form.

Other programs share the file, so unknown keys pass. ferrule's own settings stand apart, under "ferrule",
where a misspelt key can be refused and where `timeout` is surely in seconds.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Self

from pydantic import AfterValidator, AliasChoices, BaseModel, Field, ValidationError, model_validator

from ferrule.quality.files import read_documents
from ferrule.secrets import is_secret_name
from ferrule.tools.tool import check_options

Config = str | os.PathLike[str] | Mapping[str, Any]

_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}|\$\{input:[^}]*\}")
_MIN_SECRET_CHARS = 6  # to mask a shorter value would garble ordinary text
_FERRULE_KEYS = (
    "effect",
    "approval",
    "trusted",
    "choices",
    "private",
    "targets",
    "content",
    "locks",
    "idempotent",
    "fields",
    "concurrency",
    "connect_timeout",
)


def _expand_variables(text: str) -> str:
    def value(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name is None:
            raise ValueError(f"ferrule cannot prompt for {match[0]!r}; use a variable, as in ${{NAME}}")
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise ValueError(f"the variable {name} is not set; set it, or write ${{{name}:-default}}")
        return os.environ[name]

    return _VARIABLE.sub(value, text)


def _check_header(value: str) -> str:
    if not (value.isascii() and value.strip().isprintable()):
        raise ValueError("a header must be one line of ASCII")
    return value.strip()


def _check_tool_options(options: dict[str, Any]) -> dict[str, Any]:
    others = dict(options)
    effect = others.pop("effect", "read")
    try:
        check_options(effect, others)
    except TypeError as error:
        raise ValueError(str(error)) from None
    return options


_Text = Annotated[str, AfterValidator(_expand_variables)]


class FerruleSection(BaseModel, extra="allow"):
    """What stands under "ferrule". Any other key there is a tool option, for all of the server's tools."""

    prefix: str | None = None
    connect_timeout: float = Field(default=30, gt=0)
    tools: dict[str, Annotated[dict[str, Any], AfterValidator(_check_tool_options)]] = {}

    @property
    def options(self) -> dict[str, Any]:
        """The tool options that apply to all of the server's tools."""
        return self.model_extra or {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_tool_options(self.options)
        if "name" in self.options:
            raise ValueError("a name is for one tool: put it under `tools`, or set `prefix`")
        return self


class ServerConfig(BaseModel, coerce_numbers_to_str=True):
    """One server's entry, with its variables expanded. It has either a `command` or a `url`."""

    name: str
    place: str  # where it stands, for messages
    command: _Text | None = None
    args: list[_Text] = []
    env: dict[str, _Text] = {}
    cwd: _Text | None = None
    url: _Text | None = Field(None, validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, Annotated[_Text, AfterValidator(_check_header)]] = {}
    type: Any = Field(None, validation_alias=AliasChoices("type", "transport"))
    include: list[str] | None = Field(None, validation_alias="includeTools")
    excluded_tools: list[str] = Field([], validation_alias="excludeTools")
    disabled_tools: list[str] = Field([], validation_alias="disabledTools")
    ferrule: FerruleSection = FerruleSection()

    @property
    def exclude(self) -> list[str]:
        """The server's names of the tools to drop."""
        return self.excluded_tools + self.disabled_tools

    @property
    def secrets(self) -> list[str]:
        """The credentials among its variables and headers, to be masked in whatever it says."""
        named_values = self.env | self.headers
        found = [
            value.removeprefix("Bearer ") for name, value in named_values.items() if _is_credential(name)
        ]
        return [secret for secret in found if len(secret) >= _MIN_SECRET_CHARS]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("a server needs either a `command` or a `url`")
        if self.url and not re.match(r"(?i)https?://[^/\s]", self.url):
            raise ValueError("the `url` must begin with http:// or https:// and a host")
        return self


def read_config(config: Config) -> list[ServerConfig]:
    """The servers that are switched on. Raises ValueError, which names the file, the place and the cause."""
    if isinstance(config, Mapping):
        source = "the MCP config"
        documents = [config]
    else:
        source = os.fspath(config)
        documents = [document for _, document in read_documents(os.path.expanduser(config))]
    key = _servers_key(documents)
    if key is None:
        raise ValueError(source + ': expected one object of servers by name: {"mcpServers": {"name": {...}}}')
    entries = documents[0][key]
    servers = [_read_server(name, entry, f"{source}: {key}.{name}") for name, entry in entries.items()]
    return [server for server in servers if server]


def _servers_key(documents: list[Any]) -> str | None:
    """The key of the servers. None unless there is one document, with exactly one object of servers."""
    if len(documents) != 1 or not isinstance(documents[0], Mapping):
        return None
    keys = [key for key in ("mcpServers", "servers") if key in documents[0]]
    if len(keys) == 1 and isinstance(documents[0][keys[0]], Mapping):
        return keys[0]
    return None


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    """Raise any validation error in the block as a ValueError that begins with this place."""
    try:
        yield
    except ValidationError as error:  # its own text would quote the values, keys among them
        first = error.errors()[0]
        place = ".".join([place, *map(str, first["loc"])])
        raise ValueError(f"{place}: {first['msg'].removeprefix('Value error, ')}") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{place}: {error}") from None


class _OnOff(BaseModel):
    disabled: bool | None = None
    enabled: bool | None = None


def _read_server(name: str, entry: Any, place: str) -> ServerConfig | None:
    """None for a server that is switched off, whose entry is not checked further."""
    with errors_at(place):
        if not isinstance(entry, Mapping):
            raise ValueError("a server is an object, with a `command` or a `url`")
        switch = _OnOff.model_validate(entry)
        if switch.disabled or switch.enabled is False:
            return None
        if misplaced := [key for key in _FERRULE_KEYS if key in entry]:
            raise ValueError(f'`{misplaced[0]}` belongs in the server\'s "ferrule" object')
        given = {key: value for key, value in entry.items() if value is not None}
        return ServerConfig.model_validate(given | {"name": name, "place": place})


def _is_credential(name: str) -> bool:
    return is_secret_name(name) or name.lower() in ("authorization", "cookie")
