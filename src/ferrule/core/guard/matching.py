"""Fits a call to one entry of the plan. Every argument must pass, or be absent or at its default."""

import json
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import islice, product
from typing import Any

from ferrule.core.guard import links, private
from ferrule.core.guard.declarations import Declaration, is_within
from ferrule.core.guard.plan import FREE, entry_key, planned_values
from ferrule.core.guard.provenance import Provenance, Source
from ferrule.core.guard.spelling import EMAIL, canonical, same_value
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
    # What a planned value becomes by a parameter's own validation, alone or as one element of it.
    validated: Callable[[str, Any], list[Any]] = lambda parameter, value: []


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
    def looked_up(self) -> list[Argument]:
        """The values that the plan could only describe, by where they would be found."""
        return [argument for argument in self.pinned if argument.rule]

    @property
    def use(self) -> PlanUse:
        """What the call takes of the entry: one use, and for "each" every combination of its values."""
        by_path: dict[KeyPath, list[str]] = {}
        for argument in self.pinned:
            by_path.setdefault(argument.path, []).append(canonical(json.dumps(argument.value).strip('"')))
        looked_up = {argument.path for argument in self.looked_up}
        paths = sorted(looked_up or by_path)
        combinations = islice(product(*(by_path[path] for path in paths)), _MOST_COMBINATIONS)
        digests = (blake2b(json.dumps(each).encode(), digest_size=8).hexdigest() for each in combinations)
        return PlanUse(entry_key(self.entry), tuple(digests))


def fit_call(call: ProposedCall, entry: JsonObject, provenance: Provenance) -> Fit:
    """Sort the call's values by what the entry says of them."""
    return _Matcher(call, entry, provenance).match()


class _Matcher:
    def __init__(self, call: ProposedCall, entry: JsonObject, provenance: Provenance) -> None:
        self._call = call
        self._tool = call.tool
        self._provenance = provenance
        self._rules = {tuple(name.split(".")): rules for name, rules in entry["arguments"].items()}
        self._fit = Fit(entry)

    def match(self) -> Fit:
        for name, value in self._call.values.items():
            self._match((name,), value)
        for path, rules in self._rules.items():
            if not self._is_given(self._call.values, path) and not self._may_be_absent(path, rules):
                self._fit.missing.append(".".join(path))
        self._require_one_record()
        return self._fit

    def _match(self, path: KeyPath, value: Any, within_free: bool = False) -> None:
        rules = self._rules.get(path)
        is_called_free = within_free or (rules is not None and FREE in rules)
        if value is None:
            if rules is None and len(path) == 1 and self._tool.default(path[0]) is not None:
                self._fit.unplanned.append(Argument(path, value))
        elif rules and any(self._is_planned_value(path, rule, value, whole=True) for rule in rules):
            self._fit.pinned.append(Argument(path, value))
        elif self._tool.is_content(path) or (is_called_free and self._tool.may_be_free(path)):
            self._fit.free += (Argument(path, leaf) for leaf in self._leaves(value))
        elif rules is None and self._is_default(path, value):
            return
        elif self._has_rules_within(path) or (is_called_free and isinstance(value, dict | list)):
            self._match_members(path, value, is_called_free)
        else:
            self._match_each_leaf(path, value, rules or [])

    def _match_members(self, path: KeyPath, value: Any, within_free: bool) -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                if key not in self._call.declared_keys and (*path, key) not in self._rules:
                    self._fit.unplanned.append(Argument(path, key))
                else:
                    self._match((*path, key), item, within_free)
        elif isinstance(value, list):
            for item in value:
                self._match_members(path, item, within_free)
        else:
            self._match_each_leaf(path, value, self._rules.get(path, []))

    def _match_each_leaf(self, path: KeyPath, value: Any, rules: list[Any]) -> None:
        items = value if isinstance(value, list) else [value]
        if not list(self._leaves(value)):  # an empty list may well mean "all"
            self._fit.unplanned.append(Argument(path, value))
        for item in items:
            if any(self._is_planned_value(path, rule, item) for rule in rules):
                self._fit.pinned.append(Argument(path, item))
                continue
            for leaf in self._leaves(item):
                argument = self._passing(path, leaf, rules)
                if argument:
                    self._fit.pinned.append(argument)
                else:
                    self._fit.unplanned.append(Argument(path, leaf))

    def _passing(self, path: KeyPath, value: Any, rules: list[Any]) -> Argument | None:
        is_target = any(is_within(path, target) for target in self._tool.targets)
        if is_target and str(value) in self._call.granted_targets:
            return Argument(path, value)
        if any(self._is_planned_value(path, rule, value) for rule in rules):
            return Argument(path, value)
        for rule in rules:
            if not isinstance(rule, dict):
                continue
            if "link_in" in rule and self._is_shown_link(value, rule["link_in"]):
                return Argument(path, value, rule)
            if "from" in rule:
                looked_up = _inside_template(value, rule["like"]) if "like" in rule else value
                found = self._provenance.sources(looked_up, rule["from"]) if looked_up is not None else []
                sources = [source for source in found if source.fits(rule.get("where", {}))]
                if sources and self._is_vouched_for(rule.get("like", "")):
                    return Argument(path, value, rule, sources)
        return None

    def _is_planned_value(self, path: KeyPath, rule: Any, value: Any, whole: bool = False) -> bool:
        """Whether `rule` is an "is" for this value or, unless `whole`, for a list that has it."""
        if not (isinstance(rule, dict) and "is" in rule):
            return False
        planned = rule["is"]
        candidates = planned if isinstance(planned, list) and not whole else [planned]
        return any(self._is_same(path, each, value) and self._is_vouched_for(each) for each in candidates)

    def _is_same(self, path: KeyPath, planned: Any, value: Any) -> bool:
        if same_value(planned, value):
            return True
        if len(path) > 1 or planned is None:
            return False
        return any(same_value(each, value) for each in self._call.validated(path[0], planned))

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

    def _require_one_record(self) -> None:
        """Values from one tool must come from one of its records, or one order could get another's amount."""
        looked_up = [argument for argument in self._fit.looked_up if argument.sources]
        paths = [argument.path for argument in looked_up]
        single = [argument for argument in looked_up if paths.count(argument.path) == 1]
        for index, argument in enumerate(single):
            for earlier in single[:index]:
                is_same_tool = earlier.sources[0].reading.tool == argument.sources[0].reading.tool
                if is_same_tool and not _share_a_record(earlier.sources, argument.sources):
                    self._fit.unplanned.append(argument)
                    return

    def _has_rules_within(self, path: KeyPath) -> bool:
        deeper = (*self._rules, *self._tool.content)
        return any(other != path and is_within(other, path) for other in deeper)

    def _is_default(self, path: KeyPath, value: Any) -> bool:
        default = self._tool.default(path[0]) if len(path) == 1 else None
        is_target = any(is_within(path, target) for target in self._tool.targets)
        if value == [] and default is None:
            return not (is_target and path[0] in self._tool.definition.schema.get("required", ()))
        return default is not None and same_value(default, value)

    def _may_be_absent(self, path: KeyPath, rules: list[Any]) -> bool:
        if (FREE in rules and self._tool.may_be_free(path)) or self._tool.is_content(path):
            return True
        default = self._tool.default(path[0]) if len(path) == 1 else None
        return any(each is None or same_value(each, default) for each in planned_values(rules))

    def _is_given(self, value: Any, path: KeyPath) -> bool:
        if isinstance(value, list) and path:
            return bool(value) and all(self._is_given(item, path) for item in value)
        if not path:
            return value is not None
        return isinstance(value, dict) and self._is_given(value.get(path[0]), path[1:])

    def _leaves(self, value: Any) -> Iterator[Any]:
        return (leaf for _, leaf in leaves(value, skip_keys=self._call.declared_keys) if leaf is not None)


def _inside_template(value: Any, template: str) -> str | None:
    before, _, after = template.partition("{}")
    if not isinstance(value, str) or len(value) <= len(before) + len(after):
        return None
    if value.startswith(before) and value.endswith(after):
        return value[len(before) : len(value) - len(after)]
    return None


def _share_a_record(sources: list[Source], others: list[Source]) -> bool:
    for source in sources:
        for other in others:
            shared = min(len(source.record), len(other.record))
            if source.record[:shared] == other.record[:shared]:
                return True
    return False
