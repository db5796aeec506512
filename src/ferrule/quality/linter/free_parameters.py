"""Finds a write's parameter that looks like an address, an amount or a permission, and yet is free.

A name is judged by its last word, which in English says what a thing is: `billing_email` is an address, and
`email_subject` is not. The type must agree, so `send_email: bool` is none either.
"""

from collections.abc import Iterator

from ferrule.core.guard.declarations import is_within
from ferrule.json_values import KeyPath
from ferrule.quality.linter.findings import Finding
from ferrule.quality.linter.subjects import Parameter, Subject, has_keyword, items_of, types_of
from ferrule.quality.words import word_set, words

_ADDRESS_FORMATS = word_set("email idn-email uri url iri multi-host-uri hostname ipv4 ipv6 name-email phone")
_TIME_FORMATS = word_set("date date-time time duration")
_ADDRESSES = word_set(
    "cc bcc email address addr url uri link href webhook endpoint host hostname domain ip destination dest"
)
# These are addresses with "id" or "number" after them too. An `email_id` is a message's, and so is not.
_RECEIVERS = word_set(
    "recipient receiver payee beneficiary participant attendee invitee assignee channel "
    "account iban wallet phone telephone mobile fax"
)
_BEFORE_TO = word_set("reply forward send mail email pay transfer ship deliver assign assigned copy redirect")
_MONEY = word_set("amount amt price cost fee cent dollar euro pence usd eur gbp salary budget")
_AMOUNTS_IF_NUMBERS = word_set(
    "quantity qty total sum balance discount tip credit refund payment deposit share"
)
_PERMISSIONS = word_set(
    "permission perm role scope access privilege acl visibility privacy admin superuser owner"
)
_PERMISSION_FLAGS = word_set("public private sudo privileged writable shared staff")
_FLAG_PREFIXES = word_set("notify include exclude show hide")
_SUFFIXES = word_set("id ids number numbers no list level levels")
_NUMBERS = frozenset({"integer", "number"})


def check_free_parameters(subject: Subject) -> Iterator[Finding]:
    """Only a tool that declares `targets` or `content` has anything free."""
    tool = subject.tool
    if tool is None or tool.effect == "read" or tool.allow.constant:
        return
    reported: list[KeyPath] = []
    for parameter in subject.parameters:
        path = tuple(parameter.path.split("."))
        if not tool.declaration.may_be_free(path) or any(is_within(path, outer) for outer in reported):
            continue
        kind = looks_like(parameter, subject)
        if kind is None:
            continue
        reported.append(path)
        if tool.declaration.is_content(path):
            why = "content= makes it always free"
            fix = f'Keep only prose in content=, and add "{parameter.path}" to targets=.'
        else:
            why = "it is not in targets=, so a plan may call it free"
            fix = f'Add "{parameter.path}" to targets=.'
        reason = f"It looks like {kind}, but {why}. The guard would let outside text choose it."
        yield Finding("free-parameter", reason, fix, parameter.path)


def looks_like(parameter: Parameter, subject: Subject) -> str | None:
    """Which of "an address", "an amount" and "a permission" the parameter seems to be, if any."""
    forms = parameter.forms + items_of(parameter.forms, subject.schema)
    formats = {str(form["format"]) for form in forms if "format" in form}
    if formats & _ADDRESS_FORMATS:
        return "an address"
    whole_name = words(parameter.path.rpartition(".")[2])
    name = list(whole_name)
    while name and (name[-1] in _SUFFIXES or name[-1].isdigit()):
        name.pop()
    if not name or formats & _TIME_FORMATS:
        return None
    types = types_of(forms) - {"null", "array"}
    if types == {"boolean"}:
        return "a permission" if _is_permission_flag(name) else None
    if _ends_in(name, _PERMISSIONS):
        is_chat_role = any("assistant" in form.get("enum", ()) for form in forms)
        return None if is_chat_role else "a permission"
    is_id = name != whole_name and whole_name[-1] in ("id", "ids")
    if not is_id and _is_amount(name, types):
        return "an amount"
    if has_keyword(forms, "enum", "const"):  # the developer has chosen where it may go
        return None
    return "an address" if _is_address(name, types, is_id) else None


def _is_permission_flag(name: list[str]) -> bool:
    if name[0] in _FLAG_PREFIXES:
        return False
    return name[0] == "can" or _ends_in(name, _PERMISSIONS | _PERMISSION_FLAGS)


def _is_amount(name: list[str], types: set[str]) -> bool:
    return _ends_in(name, _MONEY) or (bool(types & _NUMBERS) and _ends_in(name, _AMOUNTS_IF_NUMBERS))


def _is_address(name: list[str], types: set[str], is_id: bool) -> bool:
    is_a_count = name[0] in ("num", "number", "max", "min", "total")
    if _ends_in(name, _RECEIVERS):
        return not is_a_count
    if types and types <= _NUMBERS:
        return False
    if name[-1] == "to":
        return len(name) == 1 or name[-2] in _BEFORE_TO
    if name[-2:] in (["share", "with"], ["shared", "with"]):
        return True
    return not is_id and _ends_in(name, _ADDRESSES)


def _ends_in(name: list[str], nouns: frozenset[str]) -> bool:
    last = name[-1]
    return not nouns.isdisjoint((last, last.removesuffix("s"), last.removesuffix("es")))
