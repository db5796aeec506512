"""Fits a call to one entry of the plan. Every argument must pass, or be absent or at its default."""

import json
from collections import Counter
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import combinations, islice, product
from typing import Any

from ferrule.core.guard import links, private
from ferrule.core.guard.declarations import Declaration, is_within
from ferrule.core.guard.evidence import Place
from ferrule.core.guard.plan import FREE, entry_key, planned_values
from ferrule.core.guard.provenance import Provenance, Source
from ferrule.core.guard.spelling import EMAIL, canonical, same_value, singular_words
from ferrule.core.records import JsonObject, PlanUse
from ferrule.json_values import KeyPath, leaves

_MOST_COMBINATIONS = 10_000


@dataclass(slots=True)
class ProposedCall:
    """A call as the guard sees it."""

    tool: Declaration
    values: JsonObject  # validated, and only those that the model gave
    declared_keys: Container[str] = ()  # any other key is the model's choice, like a value
    granted_targets: Container[str] = ()  # what a person's remembered yes covers
    # What a planned value becomes at a path by the tool's own validation, alone or as one element of a list.
    validated: Callable[[KeyPath, Any], list[Any]] = lambda path, value: []


@dataclass(slots=True)
class Argument:
    """One value of a call, and the dotted path that it has."""

    path: KeyPath
    value: Any
    rule: JsonObject | None = None  # the one that it passed, if it had to be looked up
    sources: list[Source] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The dotted path."""
        return ".".join(self.path)

    @property
    def spelling(self) -> str:
        """The same for any two ways to write the value."""
        return json.dumps([canonical(leaf) for _, leaf in leaves(self.value)])


@dataclass(slots=True)
class Fit:
    """How a call fits an entry. It does if nothing is `unplanned` or `missing`."""

    entry: JsonObject
    pinned: list[Argument] = field(default_factory=list)
    free: list[Argument] = field(default_factory=list)
    unplanned: list[Argument] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    @property
    def faults(self) -> int:
        """How far the call is from fitting."""
        return len(self.unplanned) + len(self.missing)

    @property
    def does_what_is_planned(self) -> bool:
        """Whether the call does what the entry asks for, whatever it does besides."""
        unmet = {each.path for each in self.unplanned} - {each.path for each in self.pinned}
        rules = self.entry["arguments"]
        return not self.missing and all(FREE in rules.get(".".join(path), [FREE]) for path in unmet)

    @property
    def looked_up(self) -> list[Argument]:
        """The values that the plan could only describe, by where they would be found."""
        return [argument for argument in self.pinned if argument.rule]

    @property
    def use(self) -> PlanUse:
        """What the call takes of the entry: one use, and for "each" every combination of its values."""
        by_path: dict[KeyPath, list[str]] = {}
        for argument in self.pinned:
            by_path.setdefault(argument.path, []).append(argument.spelling)
        looked_up = {argument.path for argument in self.looked_up}
        paths = sorted(looked_up or by_path)
        chosen = islice(product(*(by_path[path] for path in paths)), _MOST_COMBINATIONS)
        digests = (blake2b(json.dumps(each).encode(), digest_size=8).hexdigest() for each in chosen)
        return PlanUse(entry_key(self.entry), tuple(digests))


def fit_call(call: ProposedCall, entry: JsonObject, provenance: Provenance) -> Fit:
    """Sort the call's values by what the entry says of them."""
    return _Matcher(call, entry, provenance).match()


def fit_as_without_checkpoint(call: ProposedCall, entry: JsonObject, provenance: Provenance) -> Fit:
    """The best that the call might fit if old results still vouched. It counts uses, and clears nothing."""
    return _LenientMatcher(call, entry, provenance).match()


class _Matcher:
    def __init__(self, call: ProposedCall, entry: JsonObject, provenance: Provenance) -> None:
        self._call = call
        self._tool = call.tool
        self._provenance = provenance
        self._rules = {call.tool.path_of(name): rules for name, rules in entry["arguments"].items()}
        self._fit = Fit(entry)

    def match(self) -> Fit:
        for name, value in self._call.values.items():
            self._match((name,), value)
        for path, rules in self._rules.items():
            if not self._is_given(self._call.values, path) and not self._may_be_absent(path, rules):
                self._fit.missing.append(".".join(path))
        self._require_one_record(self._fit.pinned)
        return self._fit

    def _match(self, path: KeyPath, value: Any, within_free: bool = False) -> None:
        rules = self._rules.get(path)
        planned = planned_values(rules or ())
        is_called_free = within_free or (rules is not None and FREE in rules)
        is_free = self._tool.is_content(path) or (is_called_free and self._tool.may_be_free(path))
        if value is None:
            replaces_default = self._tool.default(path) is not None
            if replaces_default and not is_free and None not in planned:
                self._fit.unplanned.append(Argument(path, value))
        elif self._is_planned(path, planned, value):
            self._fit.pinned.append(Argument(path, value))
        elif is_free:
            for inner, leaf in leaves(value, skip_keys=self._call.declared_keys):
                if leaf is not None:
                    self._fit.free.append(Argument((*path, *inner), leaf))
        elif rules in (None, [FREE]) and self._is_default(path, value):
            return
        elif isinstance(value, list) and value:
            choices = _with_elements(planned, lambda listed: _is_unordered(path, listed))
            self._match_list(path, value, is_called_free, choices)
        else:
            choices = _with_elements(planned, lambda listed: True)
            self._match_one(path, value, is_called_free, choices)

    def _match_list(self, path: KeyPath, items: list[Any], is_called_free: bool, choices: list[Any]) -> None:
        """Each element passes by itself. One that repeats another would do the same thing twice."""
        seen = set()
        for item in items:
            pinned_before = len(self._fit.pinned)
            self._match_one(path, item, is_called_free, choices)
            pinned = self._fit.pinned[pinned_before:]
            spelling = frozenset((each.path, each.spelling) for each in pinned)
            if pinned and spelling in seen:
                self._fit.unplanned.append(pinned[0])
            seen.add(spelling)
            self._require_one_record(pinned)

    def _match_one(self, path: KeyPath, value: Any, is_called_free: bool, choices: list[Any]) -> None:
        """For a whole value or one element of a list. `choices` are the "is" values that it may be."""
        goes_by_member = is_called_free or self._has_rules_within(path)
        if self._is_planned(path, choices, value):
            self._fit.pinned.append(Argument(path, value))
        elif not list(self._leaves(value)) and not self._may_be_empty(path, value):
            self._fit.unplanned.append(Argument(path, value))
        elif goes_by_member and isinstance(value, dict):
            self._match_members(path, value, is_called_free)
        else:
            for leaf in self._leaves(value):
                if argument := self._passing(path, leaf, choices):
                    self._fit.pinned.append(argument)
                else:
                    self._fit.unplanned.append(Argument(path, leaf))

    def _match_members(self, path: KeyPath, value: JsonObject, within_free: bool) -> None:
        for key, item in value.items():
            is_planned_key = (*path, key) in self._rules and self._is_vouched_for(key)
            if key in self._call.declared_keys or is_planned_key:
                self._match((*path, key), item, within_free)
            else:
                self._fit.unplanned.append(Argument(path, key))

    def _may_be_empty(self, path: KeyPath, value: Any) -> bool:
        """An empty list or filter may well mean "all". An object that merely holds content does not."""
        return isinstance(value, dict) and self._has_rules_within(path) and not self._tool.is_target(path)

    def _passing(self, path: KeyPath, value: Any, planned: list[Any]) -> Argument | None:
        is_granted = self._tool.is_target(path) and str(value) in self._call.granted_targets
        if is_granted or self._is_planned(path, planned, value):
            return Argument(path, value)
        for rule in self._rules.get(path, ()):
            if not isinstance(rule, dict):
                continue
            if "link_in" in rule and self._is_shown_link(value, rule["link_in"]):
                return Argument(path, value, rule)
            if "from" in rule:
                sources = [each for each in self._sources(value, rule) if each.fits(rule.get("where", {}))]
                if sources:
                    return Argument(path, value, rule, sources)
        return None

    def _sources(self, value: Any, rule: JsonObject) -> list[Source]:
        if "like" not in rule:
            return self._provenance.sources(value, rule["from"])
        looked_up = _inside_template(value, rule["like"])
        if looked_up is None or not self._is_vouched_for(rule["like"]):
            return []
        # The words around a value may also make a new address of it.
        new_addresses = set(EMAIL.findall(value)) - set(EMAIL.findall(looked_up))
        if not self._is_vouched_for(list(new_addresses)):
            return []
        return self._provenance.sources(looked_up, rule["from"])

    def _is_planned(self, path: KeyPath, planned: list[Any], value: Any) -> bool:
        """Whether the value is one of these. There may be hundreds, so the quickest test comes first."""
        if isinstance(value, str) and value in planned and self._is_vouched_for(value):
            return True
        if any(same_value(each, value) and self._is_vouched_for(each) for each in planned):
            return True
        return any(self._validates_to(path, each, value) and self._is_vouched_for(each) for each in planned)

    def _validates_to(self, path: KeyPath, planned: Any, value: Any) -> bool:
        if planned is None:
            return False
        return any(same_value(each, value) for each in self._call.validated(path, planned))

    def _is_vouched_for(self, planned: Any) -> bool:
        """The planner reads third parties' descriptions, so it alone cannot name an address or an account."""
        provenance = self._provenance
        for _, leaf in leaves(planned):
            found, rest = links.extract_links(str(leaf), allow_paths=True)
            for address in (*found, *EMAIL.findall(str(leaf))):
                if not (provenance.is_said(address) or provenance.is_trusted(address, before_mark=True)):
                    return False
            for account in private.accounts(EMAIL.sub(" ", rest)):
                is_said = provenance.is_said_in_any_spelling(account)
                if not (is_said or provenance.is_trusted(account, before_mark=True)):
                    return False
        return True

    def _is_shown_link(self, value: Any, tool: str) -> bool:
        if self._tool.writes or not isinstance(value, str) or not links.is_public_link(value):
            return False
        # A link that was shown with no scheme gets one when it is followed.
        spellings = {value, value.removeprefix("https://"), value.removeprefix("http://")}
        source = tool.partition(".")[0].rpartition("/")[2]
        return any(self._provenance.evidence.has_shown(link, source) for link in spellings)

    def _require_one_record(self, arguments: list[Argument]) -> None:
        """Values from one tool must come from one of its records, or one order could get another's amount."""
        looked_up = [argument for argument in arguments if argument.sources]
        counts = Counter(argument.path for argument in looked_up)
        single = [argument for argument in looked_up if counts[argument.path] == 1]
        for earlier, argument in combinations(single, 2):
            is_same_tool = earlier.sources[0].reading.tool == argument.sources[0].reading.tool
            if is_same_tool and not _share_a_record(earlier.sources, argument.sources):
                self._fit.unplanned.append(argument)
                return

    def _has_rules_within(self, path: KeyPath) -> bool:
        deeper = (*self._rules, *self._tool.content)
        return any(other != path and is_within(other, path) for other in deeper)

    def _is_default(self, path: KeyPath, value: Any) -> bool:
        default = self._tool.default(path)
        if value in ([], {}) and default is None:  # a schema does not show what a factory makes
            is_required = path[0] in self._tool.definition.schema.get("required", ())
            return not (is_required and self._tool.is_target(path))
        return default is not None and same_value(default, value)

    def _may_be_absent(self, path: KeyPath, rules: list[Any]) -> bool:
        if (FREE in rules and self._tool.may_be_free(path)) or self._tool.is_content(path):
            return True
        default = self._tool.default(path)
        return any(each is None or same_value(each, default) for each in planned_values(rules))

    def _is_given(self, value: Any, path: KeyPath) -> bool:
        if isinstance(value, list) and path:
            return bool(value) and all(self._is_given(item, path) for item in value)
        if not path:
            return value is not None
        return isinstance(value, dict) and self._is_given(value.get(path[0]), path[1:])

    def _leaves(self, value: Any) -> Iterator[Any]:
        return (leaf for _, leaf in leaves(value, skip_keys=self._call.declared_keys) if leaf is not None)


class _LenientMatcher(_Matcher):
    def _passing(self, path: KeyPath, value: Any, planned: list[Any]) -> Argument | None:
        if argument := super()._passing(path, value, planned):
            return argument
        for rule in self._rules.get(path, ()):
            if (
                isinstance(rule, dict)
                and "from" in rule
                and self._provenance.may_hide_values_of(rule["from"])
            ):
                return Argument(path, value, rule)
        return None

    def _is_vouched_for(self, planned: Any) -> bool:
        return True


def _inside_template(value: Any, template: str) -> str | None:
    before, _, after = template.partition("{}")
    if not isinstance(value, str) or len(value) <= len(before) + len(after):
        return None
    if value.startswith(before) and value.endswith(after):
        return value[len(before) : len(value) - len(after)]
    return None


def _with_elements(planned: list[Any], may_split: Callable[[list[Any]], bool]) -> list[Any]:
    """The planned values, and the elements of those that are lists which may be split."""
    lists = (each for each in planned if isinstance(each, list) and may_split(each))
    return [*planned, *(item for each in lists for item in each)]


def _is_unordered(path: KeyPath, planned: list[Any]) -> bool:
    """Whether a call may give some of this list, in any order: so with ids and addresses, but no command."""
    if singular_words(path[-1])[-1:] == ["id"]:
        return True
    return all(isinstance(each, str) and EMAIL.fullmatch(each) for each in planned)


def _share_a_record(sources: list[Source], others: list[Source]) -> bool:
    """A record that lies inside another, as an item does in its order, counts as the same."""
    records = {source.record for source in sources}
    other_records = {source.record for source in others}
    return _any_within(records, other_records) or _any_within(other_records, records)


def _any_within(records: set[Place], outer: set[Place]) -> bool:
    return any(record[:length] in outer for record in records for length in range(1, len(record) + 1))
