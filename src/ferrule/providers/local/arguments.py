"""Undoes a small model's habits: it fills in every argument, copies from examples and misscales shares."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ferrule.core.records import Call, Definition
from ferrule.providers.codec import object_text
from ferrule.providers.local.confidence import Confidence
from ferrule.providers.local.evidence import CODE, NUMBER, PERCENTAGE, Source, mentions, name_words, spellings

_AS_FRACTION = re.compile(r"(?i)decimal(?! place)|fraction|\b0\.\d|\b0 ?(?:and|to|-) ?1\b")
_AS_PERCENT = re.compile(r"(?i)percent|%")


def tidied(
    call: Call, tool: Definition, known: Source, confidence: Confidence, beside: Sequence[Call]
) -> Call:
    """The call without the optional arguments that the model made up, and with miscopied values put right."""
    written, required = json.loads(call.arguments), tool.schema.get("required", ())
    properties = tool.schema.get("properties", {})
    optional = properties.keys() - required

    def is_made_up(key: str, value: Any) -> bool:
        # An argument that was spoken of stays even if it is a guess, since its default may do more harm.
        spoken_of = mentions(known.text, name_words(key) - name_words(tool.name))
        given = any(map(known.holds, spellings(value))) and value not in map(written.get, required)
        return not (spoken_of or given or confidence.is_sure_of_argument(key, value))

    copied = {
        key: _rescaled(_recopied(value, tool, known, beside), f"{key} {properties.get(key)}", known)
        for key, value in written.items()
    }
    kept = {key: value for key, value in copied.items() if not (key in optional and is_made_up(key, value))}
    return call if kept == written else replace(call, arguments=json.dumps(kept, ensure_ascii=False))


def with_defaults(call: Call, tool: Definition | None) -> Call:
    """A past call as it is shown to the model, which goes astray after one that looks unfinished."""
    properties = tool.schema.get("properties", {}) if tool else {}
    given = json.loads(object_text(call.arguments))
    defaults = {key: each.get("default") for key, each in properties.items() if isinstance(each, dict)}
    missing = {key: value for key, value in defaults.items() if key not in given and value is not None}
    return replace(call, arguments=json.dumps(given | missing, ensure_ascii=False)) if missing else call


def _recopied(value: Any, tool: Definition, known: Source, beside: Sequence[Call]) -> Any:
    """Q840 for a K840 that has its letters from an example in the tool, and its digits from that code."""
    code = CODE.fullmatch(value) if isinstance(value, str) else None
    if not code or known.holds(value):
        return value
    examples = {match["letters"] for match in CODE.finditer(f"{tool.description} {tool.schema}")}
    used = Source(*(call.arguments for call in beside))
    meant = {
        m[0] for m in CODE.finditer(known.text) if m["digits"] == code["digits"] and not used.holds(m[0])
    }
    return meant.pop() if len(meant) == 1 and code["letters"] in examples else value


def _rescaled(value: Any, parameter: str, known: Source) -> Any:
    """A given 5% as 5 or as 0.05, if the parameter's text leaves no doubt which it takes."""
    fraction, percent = bool(_AS_FRACTION.search(parameter)), bool(_AS_PERCENT.search(parameter))
    if type(value) not in (int, float) or fraction == percent:
        return value
    right_for = known.fractions if fraction else {share: whole for whole, share in known.fractions.items()}
    if value not in right_for or value in right_for.values():
        return value
    if value in map(float, re.findall(NUMBER, PERCENTAGE.sub("", known.text))):  # it may be that number
        return value
    right = right_for[value]
    return int(right) if right.is_integer() else right
