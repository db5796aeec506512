"""Foretells, from declarations alone, which calls the gate will hold for a person."""

import dataclasses
import datetime
import decimal
import enum
import typing
import uuid
from typing import Annotated, Any, Literal, get_args, get_origin

from ferrule.core.guard.verdict import is_link_name
from ferrule.quality.linter.findings import Approval
from ferrule.quality.linter.subjects import Subject, types_of
from ferrule.tools.results import Fields
from ferrule.tools.tool import Tool

_NOT_TEXT = (
    *(int, float, decimal.Decimal, type(None), enum.Enum, uuid.UUID),
    *(datetime.date, datetime.time, datetime.timedelta),
)


def brings_outside_text(tool: Tool) -> bool:
    returns = tool.signature.returns if tool.signature else Any
    return not tool.trusted and _can_hold_text(returns, tool.fields, ())


def _can_hold_text(hint: Any, kept: Fields | None, above: tuple[type, ...]) -> bool:
    """By type, what `holds_free_text` decides by value: a dict's keys are text, a class's fields are not."""
    origin, members = get_origin(hint), [member for member in get_args(hint) if member is not ...]
    if origin is Literal:
        return not all(isinstance(member, _NOT_TEXT) for member in members)
    if origin is not None:
        members = members[:1] if origin is Annotated else members
        return not members or any(_can_hold_text(member, kept, above) for member in members)
    if not isinstance(hint, type):
        return hint is not None
    if issubclass(hint, _NOT_TEXT) or hint in above:
        return False
    if dataclasses.is_dataclass(hint):
        try:
            fields = typing.get_type_hints(hint)
        except NameError:
            return True
    elif hasattr(hint, "__pydantic_fields__") and not getattr(hint, "model_computed_fields", None):
        fields = {name: field.annotation for name, field in hint.__pydantic_fields__.items()}
    else:
        return True
    shown = (name for name in fields if kept is None or name in kept)
    return any(_can_hold_text(fields[name], kept and kept[name], (*above, hint)) for name in shown)


def approval_of(subject: Subject, tool: Tool) -> Approval | None:
    if tool.approval.constant:
        why = "it cannot be undone" if tool.effect == "irreversible" else "it has approval=True"
        return Approval(
            subject.name, "always", f"always: {why if subject.effect else 'it declares no effect'}"
        )
    guarded = _guarded(subject, tool)
    if tool.approval.constant is None:
        when = "when its approval rule says so"
        return Approval(subject.name, "rule", f"{when}, and {guarded}" if guarded else when)
    return Approval(subject.name, "outside", guarded) if guarded else None


def _guarded(subject: Subject, tool: Tool) -> str | None:
    targets = [".".join(target) for target in tool.targets]
    if tool.effect == "read":
        for parameter in subject.parameters:
            name = parameter.path.rpartition(".")[2]
            is_text = not types_of(parameter.forms) & {"integer", "number", "boolean"}
            if is_text and (name in tool.link_parameters or is_link_name(name)):
                targets.append(parameter.path)
    if tool.allow.constant or (tool.effect == "read" and not targets):
        return None
    ways = ["its allow rule passes the call"] if tool.allow.constant is None else []
    if targets:
        ways.append(f"the user or a trusted tool gave {' and '.join(dict.fromkeys(targets))}")
    when = f"after outside text, unless {', or '.join(ways)}" if ways else "after outside text"
    return when if subject.effect else f"{when} (it declares no effect, so it counts as a write)"
