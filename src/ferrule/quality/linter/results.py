"""Rules on a result's type: whether it is known, and how wide it is."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from ferrule.core.records import JsonObject
from ferrule.quality.linter.findings import Finding
from ferrule.quality.linter.parameters import looseness
from ferrule.quality.linter.subjects import Subject, forms_of, items_of
from ferrule.tools.results import Fields

WIDE = 20  # fields
_MOST_COUNTED = 500


def check_result(subject: Subject) -> Iterator[Finding]:
    root, kept = subject.result, subject.tool.fields if subject.tool else None
    if root is None:
        return
    if not kept and looseness(forms_of(root, root), root):
        yield Finding(
            "untyped-result",
            "The result's type does not say what it holds, so whatever comes back goes to the model.",
            "Declare it as a TypedDict, dataclass, model or plain type, or choose its keys with fields=.",
        )
    elif (width := _width(root, kept)) > WIDE:
        yield Finding(
            "wide-result",
            f"The result has {width}{' or more' if width == _MOST_COUNTED else ''} fields, and each is "
            "sent again with every later request.",
            "Keep the few that answer a question, with fields=[...] or a smaller type.",
        )


def _width(root: JsonObject, kept: Fields | None) -> int:
    def walk(schema: Any, kept: Fields | None, above: frozenset[int]) -> Iterator[int]:
        forms = forms_of(schema, root)
        forms += items_of(forms, root)
        owners = [form for form in forms if isinstance(form.get("properties"), dict)]
        if not owners or len(above) > 32 or above.intersection(map(id, owners)):
            yield 1
            return
        fields = {name: value for owner in owners for name, value in owner["properties"].items()}
        for name, value in fields.items():
            if kept is None or name in kept:
                yield from walk(value, kept and kept[name], above.union(map(id, owners)))

    return sum(islice(walk(root, kept, frozenset()), _MOST_COUNTED))
