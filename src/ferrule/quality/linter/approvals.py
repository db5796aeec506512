"""Predicts, from declarations alone, which calls will be held for a person."""

import dataclasses
import datetime
import decimal
import enum
import typing
import uuid
from typing import Annotated, Any, Literal, get_args, get_origin

from ferrule.core.guard.targets import is_link_name
from ferrule.quality.linter.findings import Approval
from ferrule.quality.linter.subjects import Subject, types_of
from ferrule.tools.results import Fields
from ferrule.tools.tool import Tool

_NOT_TEXT = (
    int,
    float,
    decimal.Decimal,
    type(None),
    enum.Enum,
    uuid.UUID,
    datetime.date,
    datetime.time,
    datetime.timedelta,
)


def brings_outside_text(tool: Tool) -> bool:
    """Whether a result of this tool can bring outside text, going by its return type."""
    returns = tool.signature.returns if tool.signature else Any
    return not tool.trusted and _can_contain_text(returns, tool.fields, ())


def _can_contain_text(hint: Any, kept: Fields | None, ancestors: tuple[type, ...]) -> bool:
    """Decide by type what a run decides by value. A dict's keys are text; a class's field names are not."""
    origin = get_origin(hint)
    members = [member for member in get_args(hint) if member is not ...]
    if origin is Literal:
        return not all(isinstance(member, _NOT_TEXT) for member in members)
    if origin is Annotated:
        return _can_contain_text(members[0], kept, ancestors)
    if origin is not None:
        return not members or any(_can_contain_text(member, kept, ancestors) for member in members)
    if not isinstance(hint, type):
        return hint is not None
    if issubclass(hint, _NOT_TEXT) or hint in ancestors:
        return False
    fields = _field_types(hint)
    if fields is None:
        return True
    ancestors = (*ancestors, hint)
    if kept is None:
        return any(_can_contain_text(field, None, ancestors) for field in fields.values())
    return any(_can_contain_text(fields[name], kept[name], ancestors) for name in fields if name in kept)


def _field_types(hint: type) -> dict[str, Any] | None:
    """The types of a dataclass's or a pydantic model's fields. None if not all of them can be known."""
    if dataclasses.is_dataclass(hint):
        try:
            return typing.get_type_hints(hint)
        except NameError:
            return None
    if hasattr(hint, "__pydantic_fields__") and not getattr(hint, "model_computed_fields", None):
        return {name: field.annotation for name, field in hint.__pydantic_fields__.items()}
    return None


def approval_of(subject: Subject, tool: Tool) -> Approval | None:
    """When the tool's calls will be held under default settings, or None if they will not be."""
    if tool.approval.constant:
        if not subject.effect:
            why = "it declares no effect"
        elif tool.effect == "irreversible":
            why = "it cannot be undone"
        else:
            why = "it has approval=True"
        return Approval(subject.name, "always", f"always: {why}")
    by_guard = _when_guard_holds(subject, tool)
    if tool.approval.constant is None:
        when = "when its approval rule says so"
        if by_guard:
            when += f", and {by_guard}"
        return Approval(subject.name, "rule", when)
    if by_guard:
        return Approval(subject.name, "outside", by_guard)
    return None


def _when_guard_holds(subject: Subject, tool: Tool) -> str | None:
    targets = [".".join(target) for target in tool.targets]
    if tool.effect == "read":
        for parameter in subject.parameters:
            name = parameter.path.rpartition(".")[2]
            is_text = not types_of(parameter.forms) & {"integer", "number", "boolean"}
            if is_text and (name in tool.link_parameters or is_link_name(name)):
                targets.append(parameter.path)
    if tool.allow.constant or (tool.effect == "read" and not targets):
        return None
    exceptions = []
    if tool.allow.constant is None:
        exceptions.append("its allow rule passes the call")
    if targets:
        exceptions.append(f"the user or a trusted tool gave {' and '.join(dict.fromkeys(targets))}")
    when = "after outside text"
    if exceptions:
        when += f", unless {', or '.join(exceptions)}"
    if not subject.effect:
        when += " (it declares no effect, so it counts as a write)"
    return when
