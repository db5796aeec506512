"""Predicts, from declarations alone, which calls will be held for a person."""

import dataclasses
import datetime
import decimal
import enum
import typing
import uuid
from typing import Annotated, Any, Literal, get_args, get_origin

from typing_extensions import is_typeddict

from ferrule.core.guard.targets import is_link_name
from ferrule.quality.linter.findings import Approval
from ferrule.quality.linter.subjects import Subject, types_of
from ferrule.tools.results import Fields, field_tree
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
    if tool.trusted:
        return False
    returns = tool.signature.returns if tool.signature else Any
    return _can_contain_text(returns, tool.fields, field_tree(tool.trusted_fields), ())


def _can_contain_text(hint: Any, kept: Fields | None, trusted: Fields, ancestors: tuple[type, ...]) -> bool:
    """Decide by type what a run decides by value. A dict's keys are text; a class's field names are not."""
    origin = get_origin(hint)
    members = [member for member in get_args(hint) if member is not ...]
    if origin is Literal:
        return not all(isinstance(member, _NOT_TEXT) for member in members)
    if origin is Annotated:
        return _can_contain_text(members[0], kept, trusted, ancestors)
    if is_typeddict(hint) or dict in (hint, origin):
        keys = kept or getattr(hint, "__annotations__", None)
        return not keys or not all(_is_trusted_whole(key, trusted) for key in keys)
    if origin is not None:
        return not members or any(_can_contain_text(member, kept, trusted, ancestors) for member in members)
    if not isinstance(hint, type):
        return hint is not None
    if issubclass(hint, _NOT_TEXT) or (hint in ancestors and not trusted):
        return False
    fields = _field_types(hint)
    if fields is None:
        return True
    for name, field in fields.items():
        if (kept is not None and name not in kept) or _is_trusted_whole(name, trusted):
            continue
        # A class that holds itself is looked at once more, since its fields are not trusted at every depth.
        seen = ancestors if trusted else (*ancestors, hint)
        if _can_contain_text(field, kept[name] if kept else None, trusted.get(name) or {}, seen):
            return True
    return False


def _is_trusted_whole(name: str, trusted: Fields) -> bool:
    return name in trusted and trusted[name] is None


def _field_types(hint: type) -> dict[str, Any] | None:
    """The types of a dataclass's or a pydantic model's fields. None if not all of them can be known."""
    if dataclasses.is_dataclass(hint):
        try:
            return typing.get_type_hints(hint)
        except NameError:
            return None
    if hasattr(hint, "__pydantic_fields__") and not getattr(hint, "model_computed_fields", None):
        fields = hint.__pydantic_fields__
        return {field.serialization_alias or name: field.annotation for name, field in fields.items()}
    return None


def approval_of(subject: Subject, tool: Tool) -> Approval | None:
    """When the tool's calls will be held under default settings, or None if they will not be."""
    if tool.deny.constant:
        return None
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
        return Approval(subject.name, "rule", when, _advice(subject, tool))
    if by_guard:
        return Approval(subject.name, "outside", by_guard, _advice(subject, tool))
    return None


def _when_guard_holds(subject: Subject, tool: Tool) -> str | None:
    pinned = _pinned_parameters(subject, tool)
    if tool.allow.constant or (tool.effect == "read" and not pinned):
        return None
    when = "after outside text, unless "
    if tool.allow.constant is None:
        when += "its allow rule passes the call, or "
    when += "the user asked for it"
    if pinned:
        when += f" and the plan fixes {', '.join(pinned)}"
    if not subject.effect:
        when += " (it declares no effect, so it counts as a write)"
    return when


def _pinned_parameters(subject: Subject, tool: Tool) -> list[str]:
    """The parameters that a plan cannot call free."""
    if tool.effect != "read" and not tool.targets:
        return [name for name in tool.parameters if not tool.declaration.is_content((name,))]
    targets = [".".join(target) for target in tool.targets]
    if tool.effect == "read":
        for parameter in subject.parameters:
            name = parameter.path.rpartition(".")[2]
            is_text = not types_of(parameter.forms) & {"integer", "number", "boolean"}
            if is_text and (name in tool.link_parameters or is_link_name(name)):
                targets.append(parameter.path)
    return list(dict.fromkeys(targets))


def _advice(subject: Subject, tool: Tool) -> str:
    """With nothing declared, a plan must foresee every argument, and no plan can foresee prose."""
    is_undeclared = not (tool.effect == "read" or tool.targets or tool.content or tool.allow.constant)
    takes_text = any(
        "string" in types_of(parameter.forms) and not parameter.has("enum", "const")
        for parameter in subject.parameters
    )
    if not (is_undeclared and takes_text):
        return ""
    return (
        "Nothing is free. Name any prose that the model writes in content=, or what it acts on in targets=."
    )
