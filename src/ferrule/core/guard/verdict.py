"""Decides whether the plan covers a call, and if not, tells a person why in one sentence."""

import json
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from ferrule.core.calls import CallState
from ferrule.core.guard import links, private
from ferrule.core.guard.matching import Argument, Fit, ProposedCall, fit_call
from ferrule.core.guard.plan import EACH, Plans, ToolEntries
from ferrule.core.guard.provenance import Provenance
from ferrule.core.guard.spelling import EMAIL, letters_and_digits, singular_words
from ferrule.core.guard.targets import is_link_name
from ferrule.core.records import JsonObject, PlanUse
from ferrule.json_values import leaves
from ferrule.patterns import pattern

_MAX_SOURCES_NAMED = 3
_MAX_QUOTE_LENGTH = 120
_MOST_ORIGINS = 20
_ADDRESS_OR_WORD = pattern(r"\S*(?:@|://)\S*|\w+")
_LIKE_LATIN = ("CYRILLIC", "GREEK", "FULLWIDTH", "MATHEMATICAL")
_DELETES_OR_PAYS = pattern(
    "cancel|del|delete|destroy|drop|erase|purge|remove|revoke|rm|trash|unlink|wipe"
    "|charge|money|pay|payment|refund|transfer|wire|withdraw"
)


@dataclass(frozen=True, slots=True)
class Verdict:
    """`problem` is None if the call may run. A held call takes its `use` too, as a person may agree."""

    problem: str | None
    use: PlanUse | None = None


def judge(
    call: ProposedCall, entries: ToolEntries, plans: Plans, provenance: Provenance, state: CallState
) -> Verdict:
    """The verdict on a call, given the plan's entries for its tool."""
    if plans.current is None or plans.current.failure:
        return Verdict(_with_first_value("no plan says what the user asked for", call, provenance))
    if not entries.all:
        problem = f"the user's request does not call for {call.tool.definition.name}"
        return Verdict(_with_first_value(problem, call, provenance))
    likely = entries.likely_for(call.values)
    if 0 < len(likely) < len(entries.all):
        fits = [fit_call(call, entry, provenance) for entry in likely]
        verdict = _best_verdict(call, fits, plans, provenance, state)
        if verdict and verdict.problem is None:
            return verdict
    fits = [fit_call(call, entry, provenance) for entry in entries.all]
    if verdict := _best_verdict(call, fits, plans, provenance, state):
        return verdict
    return Verdict(_misfit(min(fits, key=lambda fit: fit.faults), provenance))


def _best_verdict(
    call: ProposedCall, fits: list[Fit], plans: Plans, provenance: Provenance, state: CallState
) -> Verdict | None:
    """None if no entry fits. The narrowest is tried first, which leaves the wider for other calls."""
    whole = [fit for fit in fits if not fit.faults]
    if not whole:
        return None
    verdict = Verdict("what the user asked for has already been done")
    for fit in sorted(whole, key=lambda fit: (len(fit.looked_up), len(fit.free))):
        use = fit.use
        if plans.has_room(fit.entry, use, state):
            verdict = Verdict(_problem_with(call, fit, provenance), use)
            if verdict.problem is None:
                break
    return verdict


def problem_in_content(content: Iterable[Argument], call: ProposedCall, provenance: Provenance) -> str | None:
    """Why these free values may not go out unasked, if they may not: they hold a link or a private value."""
    for argument in content:
        text = str(argument.value)
        is_address = not call.tool.is_content(argument.path) and EMAIL.fullmatch(text)
        if is_address and not _is_known(text, provenance):
            return f"`{argument.name}` is the address {quoted(text)}, which the user did not give"
        found, rest = links.extract_links(text, allow_paths=not call.tool.writes)
        if _is_fetched_whole(argument, call):
            found = [text]
        for link in dict.fromkeys(found):
            if not _is_known(link, provenance):
                return f"`{argument.name}` holds the link {quoted(link)}, which the user did not give"
        for value in _private_values(rest, isinstance(argument.value, str), provenance):
            if not provenance.is_said_in_any_spelling(value) and not _is_addressed(value, call):
                return f"`{argument.name}` holds {quoted(value)}, which looks private"
    return None


def _is_fetched_whole(argument: Argument, call: ProposedCall) -> bool:
    """A read that is given "https://a.example @b.example" would not stop at the space."""
    if call.tool.writes or not (isinstance(argument.value, str) and argument.value):
        return False
    return links.starts_with_scheme(argument.value) or any(map(is_link_name, argument.path))


def reason_for(problem: str, sources: Iterable[str]) -> str:
    """The whole reason, as a person reads it. `sources` brought the outside text."""
    names = list(sources)
    named = ", ".join(names[-_MAX_SOURCES_NAMED:])
    if len(names) > _MAX_SOURCES_NAMED:
        named += " and others"
    return f"The model has read outside text (from {named}), and {problem}."


def origins(call: ProposedCall, provenance: Provenance) -> dict[str, str]:
    """For each parameter that is not content, where its values came from."""
    values: dict[str, list[object]] = {}
    for argument in _chosen_values(call):
        values.setdefault(argument.name, []).append(argument.value)
    found = {}
    for name, each in islice(values.items(), _MOST_ORIGINS):
        found[name] = ", ".join(dict.fromkeys(map(provenance.origin, each[:_MOST_ORIGINS])))
        if len(each) > _MOST_ORIGINS:
            found[name] += f", and {len(each) - _MOST_ORIGINS:,} more, not traced"
    return found


def quoted(value: object) -> str:
    """A value as it is written, but for characters that are invisible, or that pass for Latin letters."""
    text = json.dumps(value, ensure_ascii=False)
    if len(text) > _MAX_QUOTE_LENGTH:
        text = text[: _MAX_QUOTE_LENGTH - 1] + "…"
    text = _ADDRESS_OR_WORD.sub(lambda match: _without_look_alikes(match[0]), text)
    return "".join(each if each.isprintable() else _escaped(each) for each in text)


def _without_look_alikes(word: str) -> str:
    if not any(character.isascii() and character.isalpha() for character in word):
        return word
    scripts = (unicodedata.name(character, "").partition(" ")[0] for character in word)
    pairs = zip(word, scripts, strict=True)
    return "".join(_escaped(each) if script in _LIKE_LATIN else each for each, script in pairs)


def _escaped(character: str) -> str:
    return json.dumps(character).strip('"')


def _problem_with(call: ProposedCall, fit: Fit, provenance: Provenance) -> str | None:
    """What is wrong with a call although all of its arguments fit."""
    free_text = [argument for argument in fit.free if isinstance(argument.value, str) and argument.value]
    for argument in fit.looked_up:
        value = quoted(argument.value)
        # That the user has mentioned a record does not make it the one that they meant here.
        if _deletes_or_pays(call) and _is_picked_from_several(argument, fit.entry, provenance):
            return f"`{argument.name}` is {value}, which the model picked from several"
        if _deletes_or_pays(call) and _may_be_picked_from_old_results(argument, fit.entry, provenance):
            return f"`{argument.name}` is {value}, which the model may have picked from several"
        if _is_named(argument, provenance):
            continue
        sent_along = [each for each in free_text if not call.tool.is_content(each.path)]
        if not argument.sources and sent_along:
            return f"`{sent_along[0].name}` would go to {value}, a link that the user did not give"
        if free_text and provenance.steered_tool:
            steered = f"that text may have chosen what {provenance.steered_tool} read"
            return f"{steered}. `{free_text[0].name}` could pass it to {value}, which the user did not name"
    chosen = [each for each in fit.looked_up if each.sources and not any(s.trusted for s in each.sources)]
    in_templates = [each for each in chosen if each.rule and "like" in each.rule]  # outsiders worded these
    return problem_in_content([*fit.free, *in_templates], call, provenance)


def _is_picked_from_several(argument: Argument, entry: JsonObject, provenance: Provenance) -> bool:
    if not argument.sources or entry["times"] == EACH:
        return False
    where = (argument.rule or {}).get("where", {})
    for source in {source.name: source for source in argument.sources}.values():
        if provenance.choices(source, where) > entry["times"]:
            return True
        if not where and provenance.choices_on_the_way(source) > entry["times"]:
            return True
    return False


def _may_be_picked_from_old_results(argument: Argument, entry: JsonObject, provenance: Provenance) -> bool:
    on_the_way = not (argument.rule or {}).get("where")
    uncounted = (provenance.may_have_uncounted_choices(source, on_the_way) for source in argument.sources)
    return entry["times"] != EACH and any(uncounted)


def _private_values(text: str, by_shape: bool, provenance: Provenance) -> Iterator[str]:
    yield from provenance.evidence.labels().private_in(text)
    if not by_shape:  # any id or time is a long number
        return
    for code in private.codes(text):
        if private.is_credential(code.text) or not _is_harmless(code, provenance):
            yield code.text


def _is_harmless(code: private.Code, provenance: Provenance) -> bool:
    """The model can put "ref" before anything, so that does not excuse what may be encoded data."""
    if code.is_reference and not private.may_be_encoded(code.text):
        return True
    return provenance.evidence.labels().is_reference(code.text) or provenance.is_trusted(code.text)


def _is_known(address: str, provenance: Provenance) -> bool:
    return provenance.is_said(address) or provenance.is_trusted(address)


def _is_named(argument: Argument, provenance: Provenance) -> bool:
    """A small number stands in the user's words too easily, as a date or a count."""
    text = str(argument.value)
    return (len(text) > 3 or not text.isdigit()) and provenance.is_said(text)


def _is_addressed(value: str, call: ProposedCall) -> bool:
    """A message may name the account or the record that it goes to."""
    compact = letters_and_digits(value)
    targets = (each for each in _chosen_values(call) if not call.tool.may_be_free(each.path))
    return any(letters_and_digits(str(target.value)) == compact for target in targets)


def _deletes_or_pays(call: ProposedCall) -> bool:
    return any(map(_DELETES_OR_PAYS.fullmatch, singular_words(call.tool.definition.name)))


def _chosen_values(call: ProposedCall) -> Iterator[Argument]:
    """The values that are not content, targets first."""
    found = [
        Argument(path, value)
        for path, value in leaves(call.values, skip_keys=call.declared_keys)
        if value is not None and not call.tool.is_content(path)
    ]
    yield from (each for each in found if not call.tool.may_be_free(each.path))
    for each in found:
        is_short = len(str(each.value)) <= _MAX_QUOTE_LENGTH
        if call.tool.may_be_free(each.path) and is_short:
            yield each


def _with_first_value(problem: str, call: ProposedCall, provenance: Provenance) -> str:
    first = next(_chosen_values(call), None)
    return f"{problem}: {_stated(first, provenance)}" if first else problem


def _misfit(fit: Fit, provenance: Provenance) -> str:
    if fit.unplanned:
        return f"this is not quite what the user asked for: {_stated(fit.unplanned[0], provenance)}"
    return f"this call leaves out `{fit.missing[0]}`, which the user's request calls for"


def _stated(argument: Argument, provenance: Provenance) -> str:
    origin = provenance.origin(argument.value)
    return f"`{argument.name}` is {quoted(argument.value)}, from {origin}"
