"""Makes tools of what servers list: their names, their effects and the user's options."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from hashlib import blake2b
from typing import Any

import mcp_types as types

from ferrule.core.records import Effect
from ferrule.errors import ToolError
from ferrule.mcp.client import ServerClient, warn_left_out
from ferrule.mcp.config import ServerConfig, errors_at
from ferrule.mcp.results import OUTCOME, error_text, schema_of_structure, structure_of, value_of
from ferrule.mcp.transports import log
from ferrule.secrets import mask
from ferrule.tools.builtins import builtins
from ferrule.tools.context import Context
from ferrule.tools.failures import Severed
from ferrule.tools.paths import check_schema_path
from ferrule.tools.tool import Options, Tool, legal_name
from ferrule.tools.validation import nearest

Submit = Callable[[Coroutine[Any, Any, Any]], Awaitable[Any]]  # runs a call on the servers' own loop

# For each option whose items name parameters, the pattern that finds those names.
_NAMED_PARAMETERS = {
    "targets": re.compile(r"^.+"),
    "content": re.compile(r"^.+"),
    "locks": re.compile(r"(?<!\{)\{([^{}\[:!]+)"),
}


def make_tools(
    listings: Iterable[tuple[ServerClient, list[types.Tool] | None]], submit: Submit
) -> list[Tool]:
    """The tools of all servers, each with a name of its own. A dead server has None for its listing.

    Raises ValueError for options that do not fit the tools.
    """
    made: list[tuple[str, Tool]] = []
    for server, listed in listings:
        if listed is not None:
            made += _tools_of(server, listed, submit)
    uses = Counter([*builtins(searching=True), *(tool.name for _, tool in made)])
    tools = []
    for origin, tool in made:
        # All that clash are renamed, so that no name depends on the order of the servers or of their lists.
        if uses[tool.name] > 1:
            tool = tool.replace(name=f"{tool.name[:55]}_{_short_hash(origin)}")
        tools.append(tool)
    return tools


def _short_hash(origin: str) -> str:
    return blake2b(origin.encode(errors="replace"), digest_size=4).hexdigest()


def _tools_of(server: ServerClient, listed: list[types.Tool], submit: Submit) -> Iterator[tuple[str, Tool]]:
    """Each tool that the config keeps, after its origin: the server's name and the server's name for it."""
    config = server.config
    _check_names(config, listed)
    for each in listed:
        is_included = config.include is None or each.name in config.include
        if not is_included or each.name in config.exclude:
            continue
        if each.execution and each.execution.task_support == "required":
            log.info("MCP server %r: left out %r, which runs only as a task", config.name, each.name)
            continue
        options = _applicable_options(config.ferrule.options, each) | config.ferrule.tools.get(each.name, {})
        try:
            tool = _make_tool(server, each, submit, _declared_fields(options))
        except Exception as error:  # a server's schema can be wrong in any way
            warn_left_out(config, each.name, str(error))
            continue
        if options:
            with errors_at(f"{config.place}.ferrule"):
                tool = tool.replace(**options)
        yield f"{config.name}\0{each.name}", tool


def _make_tool(server: ServerClient, listed: types.Tool, submit: Submit, declared_fields: list[str]) -> Tool:
    config = server.config

    async def call(ctx: Context | None = None, /, **arguments: Any) -> Any:
        context = ctx or Context(None)
        result = await submit(server.call(listed.name, arguments, context.progress))
        if result.is_error and (result.meta or {}).get(OUTCOME) == "unknown":
            raise Severed(f"the MCP server {config.name!r} could not see the call to its end")
        if result.is_error:
            raise ToolError(mask(error_text(result), config.secrets))
        if context.in_program and listed.output_schema and result.structured_content is not None:
            return structure_of(result, listed.output_schema)  # as its stub says, whatever the text is
        value = value_of(result)
        if isinstance(value, str) and _has_any_field(result.structured_content, declared_fields):
            return result.structured_content  # it has one field, which the text repeats without its name
        return value

    # Always prefixed: a name that changed when another server is down could send a held call astray.
    prefix = f"{config.name}__" if config.ferrule.prefix is None else config.ferrule.prefix
    definition = {
        "name": legal_name(prefix + listed.name),
        "description": listed.description or listed.title,
        "inputSchema": listed.input_schema,
        "outputSchema": schema_of_structure(listed.output_schema) if listed.output_schema else None,
    }
    hints = listed.annotations or types.ToolAnnotations()
    if hints.read_only_hint:
        return Tool.from_json(definition, call, effect="read")
    effect: Effect = "write" if hints.destructive_hint is False else "irreversible"
    options: Options = {"idempotent": True} if hints.idempotent_hint else {}
    return Tool.from_json(definition, call, effect=effect, **options)


def _declared_fields(options: dict[str, Any]) -> list[str]:
    """The fields of a result that these options call trusted or private."""
    trusted = options.get("trusted", False)
    return [*(() if isinstance(trusted, bool) else trusted), *options.get("private", ())]


def _has_any_field(structure: Any, paths: list[str]) -> bool:
    return isinstance(structure, dict) and any(path in structure for path in paths)


def _applicable_options(options: dict[str, Any], listed: types.Tool) -> dict[str, Any]:
    """A server's options, less the targets, content and locks that name a parameter which this tool lacks."""
    applicable = dict(options)
    for key, pattern in _NAMED_PARAMETERS.items():
        if key in options:
            applicable[key] = [
                item
                for item in options[key]
                if all(_has_path(listed, path) for path in pattern.findall(item))
            ]
    return applicable


def _has_path(listed: types.Tool, path: str) -> bool:
    steps = path.split(".")
    try:
        check_schema_path(path, steps, listed.input_schema)
    except ValueError:
        return False
    return steps[0] in (listed.input_schema.get("properties") or ())


def _check_names(config: ServerConfig, listed: list[types.Tool]) -> None:
    """Refuse options for an unknown tool or parameter, since a typo would silently drop a safeguard."""
    names = {each.name for each in listed}
    for name in config.ferrule.tools:
        if name not in names:
            near = nearest(name, names, 1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            raise ValueError(f"{config.place}.ferrule.tools: the server has no tool {name!r}{hint}")
    options = config.ferrule.options
    for key in _NAMED_PARAMETERS.keys() & options.keys():
        used = {item for each in listed for item in _applicable_options(options, each)[key]}
        for item in options[key]:
            if item not in used:
                raise ValueError(
                    f"{config.place}.ferrule.{key}: no tool has the parameter that {item!r} names"
                )
    for name in {*config.exclude, *(config.include or ())} - names:
        log.warning("MCP server %r has no tool %r to include or exclude", config.name, name)
