"""The URL of a journal: what it means, and that its password never shows. Nothing here connects."""

import string
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule.journal.postgres.address import parse


def test_ferrules_own_parameters_do_not_reach_the_server():
    address = parse(
        "postgres://app:pw@a:1,[::1]:2/shop?sslmode=require&schema=Agents&lease=2.5&connections=3"
    )
    assert address.url == "postgresql://app@a:1,[::1]:2/shop?sslmode=require"
    assert address.shown == f"{address.url}&schema=Agents&lease=2.5&connections=3"
    assert (address.schema, address.lease, address.connections) == ("Agents", 2.5, 3)


@pytest.mark.parametrize("scheme", ["postgresql", "POSTGRES", "postgresql+asyncpg", " postgresql"])
def test_the_usual_spellings_and_the_defaults(scheme):
    address = parse(f"{scheme}://db/shop\n")
    assert (address.url, address.schema, address.lease) == ("postgresql://db/shop", "ferrule", 15)


@pytest.mark.parametrize(
    "parameter",
    [
        'schema=a"b',
        "schema=a$$b",
        "schema=",
        "schema=pg_x",
        "lease=0",
        "lease=nan",
        "lease=soon",
        "connections=1",
    ],
)
def test_a_bad_parameter_is_named(parameter):
    with pytest.raises(ValueError, match=f"journal's {parameter.partition('=')[0]}="):
        parse(f"postgresql://db/shop?{parameter}")


PASSWORDS = st.text(string.printable + "é", max_size=6).map(lambda middle: f"hunter{middle}zebra")


@given(PASSWORDS, st.sampled_from(["app:{}@db/shop", "app@db/shop?password={}", "db?sslpassword={}"]))
def test_an_encoded_password_is_passed_on_and_not_shown(password, form):
    address = parse("postgresql://" + form.format(quote(password, safe="")))
    assert [value for _, value in address.secrets] == [password]
    assert "hunter" not in repr(address) and "zebra" not in repr(address)


@given(PASSWORDS)
def test_no_part_of_a_raw_password_is_shown_or_taken_for_a_host(password):
    try:
        shown = repr(parse(f"postgresql://app:{password}@db/shop"))
    except ValueError as error:
        shown = f"{error} {error.__cause__}"
    assert "hunter" not in shown and "zebra" not in shown
