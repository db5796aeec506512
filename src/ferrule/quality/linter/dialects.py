"""Asks the providers' dialects what becomes of a schema on its way to them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ferrule.core.records import JsonObject
from ferrule.json_schema import subschemas
from ferrule.providers import schemas
from ferrule.providers.services import SERVICES
from ferrule.quality.linter.findings import Finding
from ferrule.quality.linter.parameters import looseness
from ferrule.quality.linter.subjects import Subject
from ferrule.quality.words import word_set
from ferrule.tools.definitions import closed

USUAL = ("anthropic", "openai", "gemini")
_LOGIC = word_set(
    """not if dependentRequired dependentSchemas dependencies unevaluatedProperties patternProperties
    propertyNames"""
)
_LIMITS = word_set(
    """minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern minItems
    maxItems uniqueItems contains prefixItems minProperties maxProperties"""
)


def check_dialects(subject: Subject, providers: Sequence[str]) -> Iterator[Finding]:
    """Most limits are prose to some provider, so those count only for providers that the user names."""
    if subject.tool is None:
        return
    schema = closed(subject.schema)
    used = _keywords(schema) & (_LOGIC | _LIMITS if providers else _LOGIC)
    losses: dict[tuple[str, str], list[str]] = {}
    for name in providers or USUAL:
        service = SERVICES[name]
        sent, is_strict = schemas.strictest(schema, service.loose, service.strict)
        found = list(_losses(schema, sent, used))
        # An untyped or open parameter also ends strict mode, and has a finding of its own.
        loose = (looseness(parameter.forms, subject.schema) for parameter in subject.parameters)
        if service.strict and not (is_strict or found or any(loose)):
            # OpenAI cannot tell a null key from one left out, which is too common to report unasked.
            dialect = service.strict if providers else replace(service.strict, all_required=False)
            found = list(_not_strict(schema, dialect))
        for loss in found:
            losses.setdefault(loss, []).append(name)
    for (reason, fix), names in losses.items():
        yield Finding("provider-schema", f"On {', '.join(names)}: {reason}.", fix)
    if subject.given.get("strict") is True and "input_schema" not in subject.given:
        yield from _false_strict(subject.schema)


def _keywords(schema: JsonObject) -> set[str]:
    return {keyword for node in subschemas(schema) for keyword in node}


def _losses(schema: JsonObject, sent: JsonObject, used: set[str]) -> Iterator[tuple[str, str]]:
    if unions := [key for key in ("anyOf", "oneOf") if key in schema and key not in sent]:
        yield (
            f"{unions[0]} cannot be sent at the root, so its branches are merged",
            "Make one tool for each branch, or move the union into a parameter.",
        )
    if odd := [name for name in schema.get("properties", ()) if name not in sent["properties"]]:
        yield (
            f"the parameter name {odd[0]!r} is refused, so it is sent only as prose",
            "Use at most 64 ASCII letters, digits, _ and -.",
        )
    if lost := used and sorted(used - _keywords(sent)):
        yield (
            f"{', '.join(lost)} cannot be sent, except as prose, so a call may break it and be refused",
            "Say the same with types, enum and required, or state the rule plainly in the description.",
        )


def _not_strict(schema: JsonObject, dialect: schemas.Dialect) -> Iterator[tuple[str, str]]:
    """Blames the first parameter that the dialect cannot say on its own."""
    base: JsonObject = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    base |= {"type": "object", "additionalProperties": False}
    for name, value in schema.get("properties", {}).items():
        if schemas.adapt(base | {"properties": {name: value}, "required": [name]}, dialect) is None:
            yield (
                f"strict mode cannot express {name!r}, so no argument of this tool is constrained",
                "Avoid free keys (use a list of pairs), tuples, recursion and optional nullable keys.",
            )
            return


def _false_strict(schema: JsonObject) -> Iterator[Finding]:
    sent = schemas.adapt(schema, schemas.OPENAI_STRICT)
    if sent is None or _required_count(sent) > _required_count(schema):
        yield Finding(
            "provider-schema",
            "It is marked strict, and OpenAI's strict mode refuses the schema as it is written.",
            "Set additionalProperties to false, require every key, and let optional ones be null.",
        )


def _required_count(schema: JsonObject) -> int:
    return len({name for node in subschemas(schema) for name in node.get("required") or ()})
