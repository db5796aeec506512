"""Rules on parameters: what the schema leaves open, and where it disagrees with itself or the prose."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, Literal

import jsonschema_rs

from ferrule.core.records import JsonObject
from ferrule.json_schema import subschemas
from ferrule.quality.linter.findings import Finding, quoted
from ferrule.quality.linter.subjects import (
    Parameter,
    Subject,
    forms_of,
    has_keyword,
    items_of,
    required_names,
    sentences,
    types_of,
)
from ferrule.quality.words import word_set, words
from ferrule.tools.validation import nearest

_EXAMPLE = re.compile(
    r"(?i)\b(?:e\.?g\b|for (?:example|instance)|such as|like|examples?|etc|includ\w+)\b|\.\.\."
)
_ITEM = r"""(?:'[^'\n]{1,30}'|"[^"\n]{1,30}"|`[^`\n]{1,30}`)"""
_GLOSS = r"(?: \([^()]{1,40}\)| for [\w ]{1,30}?)?"
_WORD = r"[\w-]{1,30}"
_TERM = rf"(?!(?:an?|the|or|and) ){_WORD}(?: (?!or\b){_WORD})?"
_LEAD = (
    r"\b(?:one of(?: the following| these)?|either|must be|choose (?:from|between)"
    r"|(?:options|choices)(?: are|:)"
    r"|(?:allowed|valid|possible|supported|accepted|available) \w+(?: are|:)|can be)[:\s]*[(\[]?"
)
_END = r"(?=\s*(?:[.;)\]]|\(default|$))"
# The alternatives, in order, match:
#   led      one of 'a', 'b'       quoted   'a' or 'b'            bare     must be a or b
#   plain    (a, b or c)           listed   : a, b c, d           slashed  asc/desc
_CHOICES = re.compile(
    rf"{_LEAD}(?P<led>{_ITEM}{_GLOSS}(?:(?:,| or| and|, or|, and) {_ITEM}{_GLOSS}){{1,40}})"
    rf"|(?P<quoted>{_ITEM}{_GLOSS}(?:, {_ITEM}{_GLOSS}){{0,40}},? or {_ITEM})"
    rf"|{_LEAD}(?P<bare>{_WORD}(?:(?:,| or| and|, or|, and) {_WORD}){{1,40}}){_END}"
    rf"|(?:^|[:(,] ?)(?P<plain>{_WORD}(?:(?:, {_WORD}){{0,40}},? or {_WORD}|(?: ?\| ?{_WORD}){{1,40}})){_END}"
    rf"|: (?P<listed>{_TERM}(?:, {_TERM}){{1,40}}(?:, |,? or ){_TERM}){_END}"
    rf"|(?:^|: |\()(?P<slashed>asc/desc|yes/no|on/off|[a-z]{{3,30}}(?:/[a-z]{{3,30}}){{2,40}}){_END}",
    re.IGNORECASE,
)
_FORMAT = re.compile(r"(?i)\bformat(?:ted)? (?:of|as)\b|\bin the format\b|\bbe \w+ed,")
# "A name or ID" lists kinds of value, not values.
_KINDS_OF_VALUE = word_set(
    """absolute address city code country date directory domain email empty file folder hostname id ids
    integer ip ipv keyword keywords link list more name names negative none null number omitted path phrase
    positive relative slug state string title uri url username uuid word zip"""
)
_NUMBER = r"-?\d[\d,]{0,20}(?:\.\d{1,20})?(?![\d/:]|-\d\d-)"
_NOTE = r"(?: \([^()]{1,30}\))?"
_BOTH = re.compile(
    rf"\b[Bb]etween ({_NUMBER}){_NOTE} and ({_NUMBER})"
    rf"|(?<![\w.-])({_NUMBER}){_NOTE} ?(?:to|through|-|–|\.\.) ?({_NUMBER})"
)
_UPPER = re.compile(
    rf"(?i)(?:\b(?:at most|up to|no more than|not exceed|cannot exceed|capped at|max(?:imum)?"
    rf"(?: (?:allowed|value|length))*(?: of| is|:)?)|<=) ?({_NUMBER})"
)
_LOWER = re.compile(
    rf"(?i)(?:\b(?:at least|no less than"
    rf"|min(?:imum)?(?: (?:allowed|value|length))*(?: of| is|:)?)|>=) ?({_NUMBER})"
)
_SIGN = re.compile(r"(?i)\bmust be (?:an? )?(?:(non-negative)|positive|greater than (?:0(?!\.?\d)|zero))")
_MAY_LIMIT = re.compile(r"[0-9]|(?i:must be)")
_ADVICE = re.compile(r"(?i)\b(?:typical|usual|recommend|default\w* (?:to|is) the)")
_SAME_BOUND = {"minimum": "exclusiveMinimum", "exclusiveMinimum": "minimum", "maximum": "exclusiveMaximum"}
_BOUNDS = {  # the keywords, and what the prose must speak of
    "integer": ("minimum", "maximum", ""),
    "number": ("minimum", "maximum", ""),
    "string": ("minLength", "maxLength", " char"),
    "array": ("minItems", "maxItems", ""),
}
_STATED_DEFAULT = re.compile(
    rf"(?i)\bdefault(?:s to| is| value is|:) ({_ITEM}|-?\d+(?:\.\d+)?|true|false){_END}"
)
_JSON_IN_TEXT = re.compile(
    r"(?i)^(?:an? |the )?(?:\w+ )?(?:json[- ](?:string|encoded|blob|object)|arbitrary)\b"
)
_EXPLAINED = re.compile(r"""(?m)[`'"]([\w-]+)[`'"]|^[ *-]{0,12}(\w+)(?: \(.{1,60}\))?(?::| -)""")
_TYPE_KEYWORDS = ("type", "enum", "const", "properties", "items")


def check_parameters(subject: Subject) -> Iterator[Finding]:
    """Find what is wrong with the parameters as a whole, and then with each."""
    root = subject.schema
    takes_any_argument = root.get("additionalProperties") in (True, {})
    if takes_any_argument and (subject.result is not None or not subject.parameters):
        yield Finding(
            "open-parameter", "It takes any other argument too.", "List each, in place of **kwargs."
        )
    yield from _check_required_names(root)
    from_description = _sentences_by_parameter(subject)
    explained = {match[1] or match[2] for match in _EXPLAINED.finditer(subject.description)}
    for parameter in subject.parameters:
        prose = _without_examples(sentences(parameter.description) + from_description.get(parameter.path, []))
        for finding in (
            None if parameter.path in explained else _check_described(parameter, subject),
            _check_type(parameter, root),
            _check_choices(parameter, prose, root),
            _check_range(parameter, prose),
            _check_default(parameter, root),
            _check_required(parameter),
        ):
            if finding:
                yield replace(finding, parameter=parameter.path)


def _without_examples(prose: list[str]) -> list[str]:
    """Each sentence up to its examples, since those are neither all the choices nor a limit."""
    complete = [sentence for sentence in prose if not re.search(r"\betc\b", sentence)]
    return [_EXAMPLE.split(sentence, maxsplit=1)[0] for sentence in complete]


def _sentences_by_parameter(subject: Subject) -> dict[str, list[str]]:
    """The sentences of the tool's own description that speak of exactly one parameter."""
    names = {parameter.path for parameter in subject.parameters}
    by_parameter: dict[str, list[str]] = {}
    for sentence in sentences(subject.description):
        named = names.intersection(re.findall(r"\w+", sentence))
        if len(named) == 1 and not re.match(r"(?i)returns?\b", sentence):
            name = named.pop()
            if found := re.search(rf"\b{name}`?(?::| (?:is|must|can|should)\b).*", sentence):
                by_parameter.setdefault(name, []).append(found[0])
    return by_parameter


def _check_described(parameter: Parameter, subject: Subject) -> Finding | None:
    if parameter.nested or parameter.description.strip() or parameter.has("const"):
        return None
    inner = items_of(parameter.forms, subject.schema)
    fields = [field for form in parameter.forms + inner for field in form.get("properties", {}).values()]
    if any(isinstance(each, dict) and each.get("description") for each in fields + inner):
        return None
    fix = "Say what it means, with its unit, form or an example."
    return Finding("undescribed-parameter", "It has no description.", fix)


def what_is_untyped(forms: list[JsonObject], root: JsonObject) -> Literal["value", "items", "keys"] | None:
    """What these forms leave without a type: the value itself, its list's items, or its object's keys."""
    if not has_keyword(forms, *_TYPE_KEYWORDS) or {} in forms:
        return "value"
    if "array" in types_of(forms) and not any(_is_tuple(form) for form in forms):
        forms = items_of(forms, root)
        if not has_keyword(forms, *_TYPE_KEYWORDS):
            return "items"
    if "object" in types_of(forms) and not any(_describes_keys(form) for form in forms):
        return "keys"
    return None


def _is_tuple(form: JsonObject) -> bool:
    return "prefixItems" in form or type(form.get("items")) is list


def _describes_keys(form: JsonObject) -> bool:
    keywords = ("properties", "patternProperties", "additionalProperties")
    return any(form.get(keyword) not in (None, True, {}) for keyword in keywords)


def _check_type(parameter: Parameter, root: JsonObject) -> Finding | None:
    match what_is_untyped(parameter.forms, root):
        case "value":
            return Finding("untyped-parameter", "It has no type, so any value passes.", "Give it a type.")
        case "items":
            return Finding("untyped-parameter", "Its items have no type.", "Type the items, as in list[str].")
        case "keys":
            reason = "It is an object with no listed keys, so the model must guess them."
        case _ if types_of(parameter.forms) == {"string"} and _JSON_IN_TEXT.match(parameter.description):
            reason = "It packs free-form data into a string, which no schema checks."
        case _:
            return None
    return Finding("open-parameter", reason, "List its keys and their types, as a TypedDict or `properties`.")


def _check_choices(parameter: Parameter, prose: list[str], root: JsonObject) -> Finding | None:
    forms = parameter.forms + items_of(parameter.forms, root)
    types = types_of(forms)
    if has_keyword(forms, "enum", "const", "pattern", "format") or not types & {"string", "integer"}:
        return None
    for sentence in prose:
        match = _CHOICES.search(sentence)
        if match is None or _FORMAT.search(sentence):
            continue
        listed = match[match.lastgroup or 0]
        if match.lastgroup in ("led", "quoted"):
            choices = [item[1:-1] for item in re.findall(_ITEM, listed)]
        elif _KINDS_OF_VALUE.intersection(words(listed.lower())):
            continue
        else:
            choices = re.split(r",? (?:or|and) |, | ?[|/] ?", listed)
        if any(re.search(r"YY|HH|,|<", choice) for choice in choices):
            continue  # these are patterns, such as 'YYYY-MM-DD' or 'City, State'
        if "string" in types or all(choice.isdigit() for choice in choices):
            return Finding(
                "choices-in-prose",
                f"The text lists its choices ({quoted(listed)}), but the schema takes any value.",
                f"Make it a Literal, or an enum: {json.dumps(choices, ensure_ascii=False)}.",
            )
    return None


def _check_range(parameter: Parameter, prose: list[str]) -> Finding | None:
    kinds = types_of(parameter.forms) - {"null"}
    if len(kinds) != 1 or not kinds <= _BOUNDS.keys() or parameter.has("enum", "const", "pattern"):
        return None
    [kind] = kinds
    for sentence in prose:
        if not _MAY_LIMIT.search(sentence) or _ADVICE.search(sentence):
            continue
        missing = [
            f"{keyword}: {number}"
            for keyword, number in _stated_limits(sentence, kind).items()
            if not parameter.has(keyword, _SAME_BOUND.get(keyword, keyword))
        ]
        if missing:
            return Finding(
                "range-in-prose",
                f"The text gives a limit that the schema lacks: {quoted(sentence, 90)}.",
                f"Add {' and '.join(missing)} to the schema; in Python, with Annotated and Field.",
            )
    return None


def _stated_limits(sentence: str, kind: str) -> dict[str, str]:
    """The limits that a sentence sets on a value of this JSON type, by their schema keywords."""
    low, high, unit = _BOUNDS[kind]
    limits: dict[str, str] = {}
    for pattern, keywords in ((_BOTH, (low, high)), (_LOWER, (low,)), (_UPPER, (high,))):
        if kind == "array" and pattern is _BOTH:
            continue  # "from 1 to 5" is more likely about the items than about their number
        found = pattern.search(sentence)
        if found and sentence.startswith(unit, found.end()):
            numbers = [number.replace(",", "") for number in found.groups() if number]
            limits.update(zip(keywords, numbers, strict=True))
    if low == "minimum" and (sign := _SIGN.search(sentence)):
        allows_zero = bool(sign[1])
        limits["minimum" if allows_zero else "exclusiveMinimum"] = "0"
    return limits


def _check_default(parameter: Parameter, root: JsonObject) -> Finding | None:
    if "default" not in parameter.schema:
        return None
    default = parameter.schema["default"]
    shown = json.dumps(default, ensure_ascii=False)[:60]
    if error := _validation_error(default, parameter.schema, root):
        if default is None:
            fix = "Allow null, or drop the default."
        else:
            fix = "Change the default, or widen the schema."
        return Finding("bad-default", f"Its own schema refuses the default, {shown}: {error[:120]}.", fix)
    stated = _STATED_DEFAULT.search(parameter.description)
    if stated and default not in (None, "") and not _states_default(stated[1].strip("'\"`"), default):
        reason = f"The text gives the default as {stated[1]}, and the schema as {shown}."
        return Finding("bad-default", reason, "Make them agree, or leave the default out of the text.")
    return None


def _validation_error(value: Any, schema: JsonObject, root: JsonObject) -> str | None:
    whole = {key: root[key] for key in ("$schema", "$defs", "definitions") if key in root} | schema
    try:
        error = next(jsonschema_rs.validator_for(whole, offline=True).iter_errors(value), None)
    except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError):
        return None  # it refers to another part of the tool's schema
    return error.message if error else None


def _states_default(stated: str, default: Any) -> bool:
    """Whether the default in the text agrees with the schema's. Lists and objects are not compared."""
    if isinstance(default, int | float) and re.fullmatch(r"-?\d+(?:\.\d+)?", stated):
        return float(stated) == default
    return isinstance(default, list | dict) or stated.casefold() == str(default).casefold()


def _check_required(parameter: Parameter) -> Finding | None:
    # OpenAI's strict form requires every key, and marks the optional ones as nullable.
    if not parameter.required or "null" in types_of(parameter.forms):
        return None
    fix = "Take it out of `required`, or do not offer it as optional."
    if "default" in parameter.schema and not parameter.has("const"):
        return Finding("bad-required", "It is required, so its default can never apply.", fix)
    if re.search(r"(?i)^(?:an? )?optional\b|\(optional\)|\boptional\.$", parameter.description):
        return Finding("bad-required", "It is required, but its text calls it optional.", fix)
    return None


def _check_required_names(root: JsonObject) -> Iterator[Finding]:
    """Find each required name that is no property."""
    nodes = list(subschemas(root))
    # A union's member with no type of its own may require the properties of the schema around it.
    members = {id(form) for node in nodes for form in forms_of(node, root)[1:] if "type" not in form}
    for node in nodes:
        lists_its_keys = (node is root or "properties" in node) and "patternProperties" not in node
        if id(node) in members or not lists_its_keys:
            continue
        known = dict.fromkeys(name for form in forms_of(node, root) for name in form.get("properties", ()))
        for name in required_names(node):
            if name not in known:
                near = nearest(name, islice(known, 100), 1)
                fix = f"Did you mean {near[0]}?" if near else "Add it there, or take it out of `required`."
                yield Finding("bad-required", "It is required, but is not among the properties.", fix, name)
