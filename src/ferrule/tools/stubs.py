"""Tools as typed Python functions: for the model to read, and for the type checker to hold a program to.

Names and values from a schema may be a third party's, so each is made an identifier or written with `repr`.
"""

import keyword
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import Any

from ferrule.core.records import JsonObject
from ferrule.json_schema import declared_types, resolve, subschemas
from ferrule.tools.result_types import result_schema
from ferrule.tools.tool import Tool

EARLIER_RESULT = "earlier_result"
IMPORTS = "from typing import Any, Literal, NotRequired, TypedDict"

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_IN_HINTS = {*_SCALARS.values(), "list", "dict", "Any", "Literal", "NotRequired", "TypedDict"}
# What a program may need under its usual name. The list is fixed, as a replay must find the same functions.
_IN_PROGRAMS = """abs all any asyncio bytes chr divmod enumerate filter frozenset getattr hasattr isinstance
iter len map max min next ord pow print range repr reversed round set sorted sum tuple type zip json math re
datetime Exception IndexError KeyError RuntimeError TypeError ValueError"""
_RESERVED = {*_IN_HINTS, *_IN_PROGRAMS.split(), EARLIER_RESULT}
_MOST_DEPTH = 12
_MOST_HINTS = 2_000  # for one schema, whose references may multiply
_COMMENT_CHARS = 120


@dataclass(slots=True)
class Stub:
    """One tool as a function. `parameters` maps those of its keywords that differ to the schema's names."""

    tool: str
    name: str
    signature: str = ""
    parameters: dict[str, str] = field(default_factory=dict)
    classes: dict[str, str] = field(default_factory=dict)  # the source of each that it needs, by name


class Stubs:
    """Those of one toolbox. A name means the same in any part of them that is shown."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        tools = sorted(tools, key=lambda tool: not _keeps_its_name(tool.name, _RESERVED))
        self.by_name: dict[str, Stub] = {}
        for tool in tools:
            name = function_name(tool.name, self.by_name)
            self.by_name[name] = Stub(tool.name, name)
        self.by_tool = {stub.tool: stub for stub in self.by_name.values()}
        self._classes: dict[str, Any] = {}  # by name, the schemas that each was made from
        for tool in tools:
            self._fill_in(self.by_tool[tool.name], tool)

    def source(self, tools: Iterable[str]) -> str:
        """The functions of these tools, after the classes that they need."""
        stubs = [self.by_tool[name] for name in dict.fromkeys(tools) if name in self.by_tool]
        classes = {name: source for stub in stubs for name, source in stub.classes.items()}
        return "\n".join([*classes.values(), *(stub.signature for stub in stubs)])

    def class_name(self, wanted: str, identity: Any) -> str:
        """A name for the class of this schema, which is shared only with equal ones."""
        name = _identifier(wanted[:1].upper() + wanted[1:], _RESERVED, self.by_name)
        while self._classes.setdefault(name, identity) != identity:
            name = _identifier(f"{name}_", _RESERVED, self.by_name)
        return name

    def _fill_in(self, stub: Stub, tool: Tool) -> None:
        schema, hints = tool.schema, _Hints(self, stub, tool.schema)
        names: dict[str, None] = {}
        parameters = []
        for given in sorted(tool.parameters, key=lambda each: not _keeps_its_name(each)):
            name = _identifier(given, (), names)
            names[name] = None
            if name != given:
                stub.parameters[name] = given
            default = "" if given in _required(schema) else " = ..."
            parameters.append(f"{name}: {hints.of(tool.parameters[given], _capitalised(given))}{default}")
        listed = ["*", *parameters] if parameters else []
        if _takes_other_keys(schema) or "properties" not in schema:
            listed.append(f"**{_identifier('others', (), names)}: Any")
        returned = result_schema(tool)
        returns = _Hints(self, stub, returned).of(returned, f"{_capitalised(stub.name)}Result")
        stub.signature = f"async def {stub.name}({', '.join(listed)}) -> {returns}: ..."


class _Hints:
    """Writes the parts of one schema as type hints, and adds the classes that those need to the stub."""

    def __init__(self, stubs: Stubs, stub: Stub, root: JsonObject) -> None:
        self._stubs = stubs
        self._stub = stub
        self._root = root
        self._hints_left = _MOST_HINTS

    def of(self, schema: Any, name: str, depth: int = 0) -> str:
        """`name` is for the schema's class, if it needs one and has no name of its own."""
        self._hints_left -= 1
        if not isinstance(schema, dict) or depth > _MOST_DEPTH or self._hints_left < 0:
            return "Any"
        if isinstance(reference := schema.get("$ref"), str):
            return self.of(resolve(self._root, reference), reference.rpartition("/")[2], depth + 1)
        values = [schema["const"]] if "const" in schema else schema.get("enum")
        if values and isinstance(values, list) and all(isinstance(each, str | int | None) for each in values):
            return f"Literal[{', '.join(map(repr, values))}]"
        options = schema.get("anyOf") or schema.get("oneOf")
        if isinstance(options, list) and "properties" not in schema:
            return _union(self.of(option, name, depth + 1) for option in options)
        return _union(self._of_type(str(kind), schema, name, depth + 1) for kind in declared_types(schema))

    def _of_type(self, kind: str, schema: JsonObject, name: str, depth: int) -> str:
        if kind == "array":
            items = None if "prefixItems" in schema else schema.get("items")
            return f"list[{self.of(items, name, depth)}]"
        if kind != "object":
            return _SCALARS.get(kind, "Any")
        if not (schema.get("properties") and isinstance(schema["properties"], dict)):
            values = None if "patternProperties" in schema else schema.get("additionalProperties")
            return f"dict[str, {self.of(values, name, depth)}]"
        if _takes_other_keys(schema):
            return "dict[str, Any]"
        return self._class_for(schema, name, depth)

    def _class_for(self, schema: JsonObject, wanted: str, depth: int) -> str:
        name = self._stubs.class_name(wanted, self._identity_of(schema))
        classes = self._stub.classes
        if name in classes:
            return name
        classes[name] = ""  # it may refer to itself
        hints = {}
        for key, inner in schema["properties"].items():
            hint = self.of(inner, _capitalised(key), depth)
            hints[key] = hint if key in _required(schema) else f"NotRequired[{hint}]"
        # In a class, a field would hide a type of the same name from the other fields.
        types = set(re.findall(r"\w+", " ".join(hints.values())))
        if all(_keeps_its_name(key, types & {*_IN_HINTS, *classes}) for key in hints):
            lines = (f"    {key}: {hint}{_comment(schema['properties'][key])}" for key, hint in hints.items())
            classes[name] = "\n".join([f"class {name}(TypedDict):", *lines])
        else:
            pairs = ", ".join(f"{key!r}: {hint!r}" for key, hint in hints.items())
            classes[name] = f"{name} = TypedDict({name!r}, {{{pairs}}})"
        return name

    def _identity_of(self, schema: JsonObject) -> Any:
        """Two schemas that read alike may refer to different things."""
        reached: dict[str, Any] = {}
        waiting = [schema]
        while waiting:
            for node in subschemas(waiting.pop()):
                if isinstance(reference := node.get("$ref"), str) and reference not in reached:
                    reached[reference] = resolve(self._root, reference)
                    waiting.append(reached[reference])
        return schema["properties"], _required(schema), reached


def function_name(tool: str, taken: Container[str] = ()) -> str:
    """The name of a tool's function in a program."""
    return _identifier(tool, _RESERVED, taken)


def _required(schema: JsonObject) -> list[str]:
    given = schema.get("required")
    return [name for name in given if isinstance(name, str)] if isinstance(given, list) else []


def _takes_other_keys(schema: JsonObject) -> bool:
    if schema.get("additionalProperties", False) is not False:
        return True
    if not set(_required(schema)).issubset(schema.get("properties", ())):
        return True
    return any(keyword in schema for keyword in ("patternProperties", "allOf", "anyOf", "oneOf", "$ref"))


def _union(hints: Iterable[str]) -> str:
    distinct = dict.fromkeys(hints)
    return "Any" if "Any" in distinct or not distinct else " | ".join(distinct)


def _comment(schema: Any) -> str:
    """A field's unit or format, which its type does not give."""
    said = schema.get("description") or schema.get("format") if isinstance(schema, dict) else None
    if not isinstance(said, str):
        return ""
    return "  # " + "".join(filter(str.isprintable, " ".join(said.split())[:_COMMENT_CHARS]))


def _capitalised(name: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in re.split(r"[\W_]+", name))


def _keeps_its_name(name: str, reserved: Container[str] = ()) -> bool:
    return name == _identifier(name, reserved, ())


def _identifier(name: str, reserved: Container[str], taken: Container[str]) -> str:
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    if not name or name[0].isdigit():
        name = f"_{name}"
    if name.startswith("__"):  # such names are Python's own, and the sandbox's
        name = f"x{name}"
    while keyword.iskeyword(name) or name in reserved or name in taken:
        name += "_"
    return name
