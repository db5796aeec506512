"""GBNF grammars that keep a small model to the tools' schemas, and still let it decline.

Written here because the binding's converter gives a whole grammar in another language, which cannot be
joined to others. Whatever is not understood allows any JSON, so no schema can break a grammar.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ferrule.core.records import Definition, JsonObject
from ferrule.json_schema import declared_types
from ferrule.providers.schemas import LLAMACPP, adapt

_DIALECT = replace(LLAMACPP, refs="none")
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
_MAX_ADDED = 4  # calls to a begun list in one step: a model that is urged on tends to repeat itself
_SCALARS = ("string", "number", "integer", "boolean", "null")


def plain_schema(schema: JsonObject) -> JsonObject:
    """The schema with no references, and with what a grammar does not say moved into descriptions."""
    return adapt(schema, _DIALECT) or {"type": "object"}


def calls_grammar(tools: Sequence[Definition], rest: str | None, optional: bool) -> str:
    """A list of calls to tools with plain schemas. If the list is begun, `rest` ends its last call."""
    rules = _Rules()
    alternatives = []
    for tool in tools:
        head = _literal(f'{{"name": {json.dumps(tool.name)}, "arguments": ')
        alternatives.append(f'{head} {rules.value(tool.schema)} "}}"')
    call = rules.add(" | ".join(alternatives))
    more = f'("," gap {call})'
    if rest is not None:
        fewest = 0 if optional else 1
        return rules.grammar(f'{_literal(rest)} {more}{{{fewest},{_MAX_ADDED}}} gap "]</tool_call>"')
    calls = f'"<tool_call>[" gap {call} {more}* gap "]</tool_call>"'
    return rules.grammar(f"{calls} | {_DECLINE}" if optional else calls)


def answer_grammar(schema: JsonObject) -> str:
    """One JSON value that fits a `plain_schema`."""
    rules = _Rules()
    return rules.grammar(rules.value(schema))


def choice_grammar(choices: Sequence[str]) -> str:
    """Exactly one of these texts."""
    return "root ::= " + " | ".join(map(_literal, choices))


def _literal(text: str) -> str:
    return '"' + "".join(c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text) + '"'


def _constant(value: Any) -> str:
    return _literal(json.dumps(value, ensure_ascii=False))


class _Rules:
    """The named rules of one grammar. Equal rules share a name."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def grammar(self, root: str) -> str:
        """The whole grammar, with this body for its root."""
        named = [f"{name} ::= {body}" for body, name in self._names.items()]
        return "\n".join([f"root ::= {root}", *named, _JSON])

    def add(self, body: str) -> str:
        """The name of the rule with this body."""
        return self._names.setdefault(body, f"r{len(self._names)}")

    def value(self, schema: Any) -> str:
        """The name of the rule for a schema."""
        if not isinstance(schema, dict):
            return "value"
        constants = [schema["const"]] if "const" in schema else schema.get("enum")
        if constants:
            alternatives = [_constant(constant) for constant in constants]
        elif schema.get("type"):
            alternatives = [self._typed(kind, schema) for kind in declared_types(schema)]
        elif schema.get("anyOf"):
            alternatives = [self.value(branch) for branch in schema["anyOf"]]
        else:
            alternatives = ["value"]
        return self.add(" | ".join(alternatives))

    def _typed(self, kind: str, schema: JsonObject) -> str:
        if kind == "object":
            return self._object(schema)
        if kind == "array":
            item = "value" if "prefixItems" in schema else self.value(schema.get("items"))
            return f'"[" gap ({item} ("," gap {item})*)? gap "]"'
        return kind if kind in _SCALARS else "value"

    def _object(self, schema: JsonObject) -> str:
        """The required members first, and then the others, each at most once."""
        properties = schema.get("properties", {})
        extra = schema.get("additionalProperties")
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
            first = self.add(f"{member} {rest} | {first}")
            rest = self.add(f'("," gap {member})? {rest}')
        inside = ' "," gap '.join(required) + f" {rest}" if required else first
        return f'"{{" gap {inside} gap "}}"'
