"""Makes tools of what servers list: their names, their effects and the user's options."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from hashlib import blake2b
from typing import Any

import mcp_types as types

from ferrule.core.records import Effect
from ferrule.errors import ToolError
from ferrule.mcp.client import Server, leave_out
from ferrule.mcp.config import ServerConfig, blaming
from ferrule.mcp.results import OUTCOME, error_text, value_of
from ferrule.mcp.transports import log
from ferrule.secrets import mask
from ferrule.tools.builtins import builtins
from ferrule.tools.context import Context
from ferrule.tools.failures import Severed
from ferrule.tools.tool import Options, Tool, legal_name
from ferrule.tools.validation import nearest

Submit = Callable[[Coroutine[Any, Any, Any]], Awaitable[Any]]  # runs a call on the servers' own loop

_NAMED_PARAMETERS = {"targets": re.compile(r"^[^.]+"), "locks": re.compile(r"(?<!\{)\{([^{}.\[:!]+)")}


def make_tools(listings: Iterable[tuple[Server, list[types.Tool] | None]], submit: Submit) -> list[Tool]:
    """Raises ValueError for options that do not fit the tools."""
    made = [
        pair for server, listed in listings if listed is not None for pair in _tools(server, listed, submit)
    ]
    uses = Counter([*builtins(searching=True), *(tool.name for _, tool in made)])
    # All that clash are renamed, so that no name depends on the order of the servers or of their lists.
    return [
        tool if uses[tool.name] == 1 else tool.replace(name=f"{tool.name[:55]}_{_digest(origin)}")
        for origin, tool in made
    ]


def _digest(origin: str) -> str:
    return blake2b(origin.encode(errors="replace"), digest_size=4).hexdigest()


def _tools(server: Server, listed: list[types.Tool], submit: Submit) -> Iterator[tuple[str, Tool]]:
    config, settings = server.config, server.config.ferrule
    _check_names(config, listed)
    for each in listed:
        if each.name in config.exclude or (config.include is not None and each.name not in config.include):
            continue
        if each.execution and each.execution.task_support == "required":
            log.info("MCP server %r: left out %r, which runs only as a task", config.name, each.name)
            continue
        try:
            tool = _tool(server, each, submit)
        except Exception as error:  # a server's schema can be wrong in any way
            leave_out(config, each.name, str(error))
            continue
        if options := _fitting(settings.options, each) | settings.tools.get(each.name, {}):
            with blaming(f"{config.place}.ferrule"):
                tool = tool.replace(**options)
        yield f"{config.name}\0{each.name}", tool


def _tool(server: Server, listed: types.Tool, submit: Submit) -> Tool:
    config = server.config

    async def call(ctx: Context | None = None, /, **arguments: Any) -> Any:
        result = await submit(server.call(listed.name, arguments, (ctx or Context(None)).progress))
        if result.is_error and (result.meta or {}).get(OUTCOME) == "unknown":
            raise Severed(f"the MCP server {config.name!r} could not see the call to its end")
        if result.is_error:
            raise ToolError(mask(error_text(result), config.secrets))
        return value_of(result)

    # Always prefixed: a name that changed when another server is down could send a held call astray.
    prefix = f"{config.name}__" if config.ferrule.prefix is None else config.ferrule.prefix
    definition = {
        "name": legal_name(prefix + listed.name),
        "description": listed.description or listed.title,
        "inputSchema": listed.input_schema,
    }
    hints = listed.annotations or types.ToolAnnotations()
    if hints.read_only_hint:
        return Tool.from_json(definition, call, effect="read")
    effect: Effect = "write" if hints.destructive_hint is False else "irreversible"
    options: Options = {"idempotent": True} if hints.idempotent_hint else {}
    return Tool.from_json(definition, call, effect=effect, **options)


def _fitting(options: dict[str, Any], listed: types.Tool) -> dict[str, Any]:
    """A server's options, less the targets and locks that name a parameter which this tool lacks."""
    parameters = set(listed.input_schema.get("properties") or ())
    return options | {
        key: [item for item in options[key] if parameters.issuperset(pattern.findall(item))]
        for key, pattern in _NAMED_PARAMETERS.items()
        if key in options
    }


def _check_names(config: ServerConfig, listed: list[types.Tool]) -> None:
    """A misspelt name would silently drop what was meant as a safeguard."""
    names = {each.name for each in listed}
    for name in config.ferrule.tools.keys() - names:
        hint = "".join(f"; did you mean {near!r}?" for near in nearest(name, names, 1))
        raise ValueError(f"{config.place}.ferrule.tools: the server has no tool {name!r}{hint}")
    options = config.ferrule.options
    for key in _NAMED_PARAMETERS.keys() & options.keys():
        for item in set(options[key]).difference(*(_fitting(options, each)[key] for each in listed)):
            raise ValueError(f"{config.place}.ferrule.{key}: no tool has the parameter that {item!r} names")
    for name in {*config.exclude, *(config.include or ())} - names:
        log.warning("MCP server %r has no tool %r to include or exclude", config.name, name)
