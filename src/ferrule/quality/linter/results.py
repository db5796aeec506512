"""Rules on a result's type: whether it is known, and how wide it is."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from ferrule.core.records import JsonObject
from ferrule.quality.linter.findings import Finding
from ferrule.quality.linter.parameters import what_is_untyped
from ferrule.quality.linter.subjects import MAX_NESTING, Subject, forms_of, items_of
from ferrule.tools.results import Fields

_MAX_FIELDS = 20
_MAX_COUNTED = 500


def check_result(subject: Subject) -> Iterator[Finding]:
    """Find a result with no useful type, or with too many fields."""
    root = subject.result
    if root is None:
        return
    kept = subject.tool.fields if subject.tool else None
    if not kept and what_is_untyped(forms_of(root, root), root):
        yield Finding(
            "untyped-result",
            "The result's type does not say what it holds, so whatever comes back goes to the model.",
            "Declare it as a TypedDict, dataclass, model or plain type, or choose its keys with fields=.",
        )
        return
    width = _count_fields(root, kept)
    if width > _MAX_FIELDS:
        amount = f"{width} or more" if width == _MAX_COUNTED else str(width)
        yield Finding(
            "wide-result",
            f"The result has {amount} fields, and each is sent again with every later request.",
            "Keep the few that answer a question, with fields=[...] or a smaller type.",
        )


def _count_fields(root: JsonObject, kept: Fields | None) -> int:
    """The fields that are left after `fields=`, at any depth. Counting stops at `_MAX_COUNTED`."""

    def leaves(schema: Any, kept: Fields | None, ancestors: frozenset[int]) -> Iterator[Any]:
        forms = forms_of(schema, root)
        forms += items_of(forms, root)
        objects = [form for form in forms if isinstance(form.get("properties"), dict)]
        object_ids = {id(form) for form in objects}
        is_recursive = not ancestors.isdisjoint(object_ids)
        if not objects or is_recursive or len(ancestors) > MAX_NESTING:
            yield schema
            return
        fields = {name: value for form in objects for name, value in form["properties"].items()}
        for name, value in fields.items():
            if kept is None:
                yield from leaves(value, None, ancestors | object_ids)
            elif name in kept:
                yield from leaves(value, kept[name], ancestors | object_ids)

    return len(list(islice(leaves(root, kept, frozenset()), _MAX_COUNTED)))
