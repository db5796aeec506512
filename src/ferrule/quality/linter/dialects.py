"""Asks the providers' dialects what becomes of a schema on its way to them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ferrule.core.records import JsonObject
from ferrule.json_schema import subschemas
from ferrule.providers import schemas
from ferrule.providers.services import SERVICES
from ferrule.quality.linter.findings import Finding
from ferrule.quality.linter.parameters import what_is_untyped
from ferrule.quality.linter.subjects import Subject
from ferrule.quality.words import word_set
from ferrule.tools.definitions import closed

_DEFAULT_PROVIDERS = ("anthropic", "openai", "gemini")
_LOGIC = word_set(
    """not if dependentRequired dependentSchemas dependencies unevaluatedProperties patternProperties
    propertyNames"""
)
_LIMITS = word_set(
    """minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern minItems
    maxItems uniqueItems contains prefixItems minProperties maxProperties"""
)


class _Loss(NamedTuple):
    """Something that a schema says, and that does not reach a provider."""

    reason: str
    fix: str


def check_dialects(subject: Subject, providers: Sequence[str]) -> Iterator[Finding]:
    """Find what providers lose of a schema, with one finding for all that lose the same thing.

    Nearly every limit reaches some provider only as prose. So limits count only if the user has named
    `providers`.
    """
    if subject.tool is None:
        return
    schema = closed(subject.schema)
    watched = _LOGIC | _LIMITS if providers else _LOGIC
    used = _keywords(schema) & watched
    providers_by_loss: dict[_Loss, list[str]] = {}
    for name in providers or _DEFAULT_PROVIDERS:
        service = SERVICES[name]
        sent, is_strict = schemas.strictest(schema, service.loose, service.strict)
        losses = list(_losses(schema, sent, used))
        # An untyped or open parameter also ends strict mode, but it has a finding of its own.
        if service.strict and not is_strict and not losses and not _has_untyped_parameter(subject):
            # OpenAI cannot tell a null key from one left out, which is too common to report unasked.
            dialect = service.strict if providers else replace(service.strict, all_required=False)
            losses = list(_strict_mode_losses(schema, dialect))
        for loss in losses:
            providers_by_loss.setdefault(loss, []).append(name)
    for loss, names in providers_by_loss.items():
        yield Finding("provider-schema", f"On {', '.join(names)}: {loss.reason}.", loss.fix)
    if subject.given.get("strict") is True and "input_schema" not in subject.given:
        yield from _check_strict_flag(subject.schema)


def _has_untyped_parameter(subject: Subject) -> bool:
    return any(what_is_untyped(parameter.forms, subject.schema) for parameter in subject.parameters)


def _keywords(schema: JsonObject) -> set[str]:
    return {keyword for node in subschemas(schema) for keyword in node}


def _losses(schema: JsonObject, sent: JsonObject, used: set[str]) -> Iterator[_Loss]:
    if unions := [key for key in ("anyOf", "oneOf") if key in schema and key not in sent]:
        yield _Loss(
            f"{unions[0]} cannot be sent at the root, so its branches are merged",
            "Make one tool for each branch, or move the union into a parameter.",
        )
    if refused_names := [name for name in schema.get("properties", ()) if name not in sent["properties"]]:
        yield _Loss(
            f"the parameter name {refused_names[0]!r} is refused, so it is sent only as prose",
            "Use at most 64 ASCII letters, digits, _ and -.",
        )
    if not used:
        return
    if lost := sorted(used - _keywords(sent)):
        yield _Loss(
            f"{', '.join(lost)} cannot be sent, except as prose, so a call may break it and be refused",
            "Say the same with types, enum and required, or state the rule plainly in the description.",
        )


def _strict_mode_losses(schema: JsonObject, dialect: schemas.Dialect) -> Iterator[_Loss]:
    """Name the first parameter that the dialect cannot express even on its own."""
    base: JsonObject = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    base |= {"type": "object", "additionalProperties": False}
    for name, value in schema.get("properties", {}).items():
        if schemas.adapt(base | {"properties": {name: value}, "required": [name]}, dialect) is None:
            yield _Loss(
                f"strict mode cannot express {name!r}, so no argument of this tool is constrained",
                "Avoid free keys (use a list of pairs), tuples, recursion and optional nullable keys.",
            )
            return


def _check_strict_flag(schema: JsonObject) -> Iterator[Finding]:
    """Check a definition in OpenAI's form that says `"strict": true`."""
    sent = schemas.adapt(schema, schemas.OPENAI_STRICT)
    if sent is None or _required_count(sent) > _required_count(schema):
        yield Finding(
            "provider-schema",
            "It is marked strict, and OpenAI's strict mode refuses the schema as it is written.",
            "Set additionalProperties to false, require every key, and let optional ones be null.",
        )


def _required_count(schema: JsonObject) -> int:
    return len({name for node in subschemas(schema) for name in node.get("required") or ()})
