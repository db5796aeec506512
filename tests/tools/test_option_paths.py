from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, TypedDict

import pytest
from pydantic import BaseModel, ConfigDict, Field, computed_field

from ferrule import Tool, tool


@dataclass
class Card:
    number: str


class Transfer(BaseModel):
    iban: str
    bank_code: str = Field("", alias="bankCode")
    parent: "Transfer | None" = None

    @computed_field
    @property
    def country(self) -> str:
        return self.iban[:2]


class Batch(TypedDict):
    items: list[Transfer | Card]


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    id: int


def pay(
    payment: Transfer, batch: Batch | None, by_name: dict[str, Card], meta: dict, loose: Loose, n: int
): ...


@pytest.mark.parametrize("option", ["targets", "locks"])
class TestArguments:
    def declare(self, option, path, make=lambda **options: tool.write(pay, **options)):
        return make(**{option: [path if option == "targets" else f"x:{{{path}}}"]})

    @pytest.mark.parametrize(
        "path",
        [
            *("payment.iban", "payment.bankCode", "payment.parent.parent.iban", "batch.items.number"),
            *("batch.items.iban", "by_name.ana.number", "meta.any.thing", "loose.other"),
        ],
    )
    def test_a_real_path_is_accepted(self, option, path):
        self.declare(option, path)

    @pytest.mark.parametrize(
        ("path", "message"),
        [
            ("paymnet.iban", "did you mean 'payment'"),
            ("payment.ibna", "'payment' has no field 'ibna'; did you mean 'iban'"),
            ("payment.parent.parent.ibna", "did you mean 'iban'"),
            ("batch.items.numbr", "did you mean 'number'"),
            ("by_name.ana.numbr", "did you mean 'number'"),
            ("batch.items.0", "no field '0'"),
            ("payment.iban.upper", "no field 'upper'"),
            ("n.value", "no field 'value'"),
            ("meta.", "no field ''"),
        ],
    )
    def test_a_slip_is_refused(self, option, path, message):
        with pytest.raises(ValueError, match=f"pay: .*{message}"):
            self.declare(option, path)

    @pytest.mark.parametrize(
        ("schema", "free"),
        [
            ({"$ref": "#/definitions/payee"}, False),
            ({"type": "array", "items": {"$ref": "#/definitions/payee"}}, False),
            ({"allOf": [{"$ref": "#/definitions/payee"}, {"required": ["iban"]}]}, False),
            ({"oneOf": [{"$ref": "#/definitions/payee"}, {"type": "null"}, {"enum": ["me"]}]}, False),
            ({"properties": {"iban": {}}, "anyOf": [{"required": ["iban"]}]}, False),
            ({"properties": {"iban": {}}, "additionalProperties": True}, True),
            ({"anyOf": [{"$ref": "#/definitions/payee"}, {"type": "object"}]}, True),
            ({"type": "object", "properties": {}}, True),
            ({"type": "array"}, True),
            ({}, True),
        ],
    )
    def test_a_json_definition_is_checked(self, option, schema, free):
        payee = {"type": "object", "properties": {"iban": {"type": "string"}}}
        root = {"properties": {"to": schema}, "definitions": {"payee": payee}}
        made = Tool.from_json({"name": "pay", "parameters": root}, print, effect="write")
        self.declare(option, "to.iban", made.replace)
        if free:
            self.declare(option, "to.ibna", made.replace)
        else:
            with pytest.raises(ValueError, match="did you mean 'iban'"):
                self.declare(option, "to.ibna", made.replace)


def test_a_target_goes_by_the_alias_that_the_guard_sees():
    with pytest.raises(ValueError, match="did you mean 'bankCode'"):
        tool.write(pay, targets=["payment.bank_code"])


def test_the_paths_that_a_rule_lists_are_checked():
    def rule(values):
        return True

    rule.parameter_paths = ("payment.iban", "of_another_tool")
    tool.write(pay, allow=rule)
    rule.parameter_paths = ("payment.ibna",)
    with pytest.raises(ValueError, match="did you mean 'iban'"):
        tool.write(pay, allow=rule)


def test_a_lock_reads_aliases_properties_and_unions():
    locks = ["a:{to.bankCode}", "b:{to.bank_code}", "c:{to.country}", "d:{day.year}", "e:{file.stem}"]

    @tool.write(locks=[*locks, "f:{either.number}"])
    def send(to: Transfer, day: date, file: Path, either: Transfer | Card): ...

    to = {"iban": "no1", "bankCode": "x"}
    values = send.convert({"to": to, "day": "2027-01-02", "file": "r.md", "either": to})
    assert send.lock_names(values) == ("a:x", "b:x", "c:no", "d:2027", "e:r", "f:none")


def returning(hint, path):
    def fetch() -> hint: ...

    return tool.read(fetch, fields=[path])


@pytest.mark.parametrize(
    "hint", [Transfer, list[Transfer], Iterator[Transfer], AsyncIterator[Transfer], Transfer | str | None]
)
def test_fields_are_checked_against_a_closed_return_type(hint):
    for path in ("iban", "bankCode", "country", "parent.iban"):
        returning(hint, path)
    for path, meant in (("ibna", "iban"), ("bank_code", "bankCode"), ("parent.contry", "country")):
        with pytest.raises(ValueError, match=f"did you mean '{meant}'"):
            returning(hint, path)


@pytest.mark.parametrize("hint", [Any, dict, dict[str, Any], list[dict], str, Loose, Card | dict, "Missing"])
def test_fields_of_an_open_return_type_are_allowed(hint):
    returning(hint, "any.thing")
