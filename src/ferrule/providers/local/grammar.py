"""GBNF grammars that hold a small model to the tools' schemas, and still let it decline.

Written here because the binding's converter gives a whole grammar in another language, which cannot be
joined to others. Whatever is not understood allows any JSON, so no schema can break a grammar.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ferrule.core.records import Definition, JsonObject
from ferrule.providers import schemas

_DIALECT = replace(schemas.LLAMACPP, refs="none")
# That the model declines is all that its text is needed for, so the text is kept short.
_DECLINE = r'"<tool_call>[]</tool_call>" | [^<{] [^\n]{0,15}'
_JSON = r"""
value ::= object | array | string | number | boolean | null
object ::= "{" gap (string ": " value ("," gap string ": " value)*)? gap "}"
array ::= "[" gap (value ("," gap value)*)? gap "]"
string ::= "\"" ([^"\\\x00-\x1f] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4}))* "\""
number ::= integer ("." [0-9]{1,20})? ([eE] [-+]? [0-9]{1,3})?
integer ::= "-"? ("0" | [1-9] [0-9]{0,29})
boolean ::= "true" | "false"
null ::= "null"
gap ::= (" " | "\n" " "{0,12})?
"""
_MOST_ADDED = 4  # calls to a begun list in one step: a model that is urged on tends to repeat itself
_SCALARS = ("string", "number", "integer", "boolean", "null")


def plain(schema: JsonObject) -> JsonObject:
    """The schema with no references, and with what a grammar does not say moved into descriptions."""
    return schemas.adapt(schema, _DIALECT) or {"type": "object"}


def for_calls(tools: Sequence[Definition], rest: str | None, optional: bool) -> str:
    """A list of calls to tools with `plain` schemas. If the list is begun, `rest` ends its last call."""
    rules = _Rules()
    heads = (_text(f'{{"name": {json.dumps(tool.name)}, "arguments": ') for tool in tools)
    call = rules.add(
        " | ".join(f'{head} {rules.value(tool.schema)} "}}"' for head, tool in zip(heads, tools, strict=True))
    )
    more = f'("," gap {call})'
    if rest is not None:
        return rules.grammar(
            f'{_text(rest)} {more}{{{0 if optional else 1},{_MOST_ADDED}}} gap "]</tool_call>"'
        )
    calls = f'"<tool_call>[" gap {call} {more}* gap "]</tool_call>"'
    return rules.grammar(f"{calls} | {_DECLINE}" if optional else calls)


def for_answer(schema: JsonObject) -> str:
    rules = _Rules()
    return rules.grammar(rules.value(schema))


def _text(text: str) -> str:
    return '"' + "".join(c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text) + '"'


def _constant(value: Any) -> str:
    return _text(json.dumps(value, ensure_ascii=False))


class _Rules:
    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def grammar(self, root: str) -> str:
        return "\n".join([f"root ::= {root}", *(f"{n} ::= {body}" for body, n in self._names.items()), _JSON])

    def add(self, body: str) -> str:
        return self._names.setdefault(body, f"r{len(self._names)}")

    def value(self, schema: Any) -> str:
        """The name of the rule for a schema."""
        if not isinstance(schema, dict):
            return "value"
        if constants := [schema["const"]] if "const" in schema else schema.get("enum"):
            return self.add(" | ".join(map(_constant, constants)))
        kinds = schema.get("type") or []
        options = [self._typed(kind, schema) for kind in (kinds if isinstance(kinds, list) else [kinds])]
        return self.add(" | ".join(options or map(self.value, schema.get("anyOf") or [None])))

    def _typed(self, kind: str, schema: JsonObject) -> str:
        if kind == "object":
            return self._object(schema)
        if kind == "array":
            item = "value" if "prefixItems" in schema else self.value(schema.get("items"))
            return f'"[" gap ({item} ("," gap {item})*)? gap "]"'
        return kind if kind in _SCALARS else "value"

    def _object(self, schema: JsonObject) -> str:
        """The required members first, and then the others, each at most once."""
        properties, extra = schema.get("properties", {}), schema.get("additionalProperties")
        members = {key: f'{_constant(key)} ": " {self.value(inner)}' for key, inner in properties.items()}
        required = [
            members.pop(key, f'{_constant(key)} ": " value')
            for key in dict.fromkeys(schema.get("required", ()))
        ]
        others = list(members.values())
        if extra or (extra is not False and not properties):
            member = f'string ": " {self.value(extra)}'
            others.append(f'{member} ("," gap {member})*')
        first = rest = '""'  # the optional members, as the object's first and as its later ones
        for member in reversed(others):
            first, rest = self.add(f"{member} {rest} | {first}"), self.add(f'("," gap {member})? {rest}')
        inside = ' "," gap '.join(required) + f" {rest}" if required else first
        return f'"{{" gap {inside} gap "}}"'
