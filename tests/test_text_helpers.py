"""The helpers that the guard, tool search, lint and the local model share."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule.identifiers import split_words, with_spaces
from ferrule.json_values import leaves, nesting_depth, scalars
from ferrule.quality.words import as_verb, stem


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("getHTTPStatus", "get http status"),
        ("list_userIDs", "list user ids"),
        ("imageURLs", "image urls"),
        ("URLsToFetch", "urls to fetch"),
        ("PDFToText", "pdf to text"),
        ("IPv4-address", "ipv 4 address"),
        ("s3.put", "s 3 put"),
        ("__", ""),
    ],
)
def test_an_identifier_is_split_into_its_words(name, words):
    assert split_words(name) == words.split()


@given(st.lists(st.text("abs", min_size=2, max_size=5), min_size=1, max_size=5))
def test_every_style_of_identifier_gives_the_same_words(words):
    pascal_case = "".join(word.capitalize() for word in words)
    for name in ("_".join(words), "-".join(words), "_".join(words).upper(), pascal_case):
        assert split_words(name) == words


@given(st.text())
def test_spacing_loses_only_underscores(text):
    assert with_spaces(text).replace(" ", "") == text.replace("_", "").replace(" ", "")


def test_leaves_come_with_their_keys():
    value = {"to": ["ana", {"cc": None}], "count": 0, "empty": {}}
    assert list(leaves(value, skip_keys={"to", "ana"})) == [
        (("to",), "ana"),
        (("to",), "cc"),
        (("to", "cc"), None),
        ((), "count"),
        (("count",), 0),
        ((), "empty"),
    ]
    assert list(scalars(value)) == ["ana", None, 0]
    assert [nesting_depth(each) for each in (0, [], value)] == [0, 1, 3]


word = st.text("abc", min_size=1)
json_value = st.recursive(word | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(word, inner))


@given(json_value)
def test_leaves_come_in_the_order_of_the_text(value):
    tokens = json.dumps(value).translate(str.maketrans('[]{}:,"', " " * 7)).split()
    assert [str(leaf) for _, leaf in leaves(value)] == tokens


def test_a_value_may_nest_deeper_than_the_stack():
    value = "x"
    for _ in range(5000):
        value = [value]
    assert list(scalars(value)) == ["x"]
    assert nesting_depth(value) == 5000


@pytest.mark.parametrize(
    "words", ["create creates creating added", "repo repos repositories", "docs document documentation"]
)
def test_lint_gives_forms_and_synonyms_one_stem(words):
    assert len({stem(word) for word in words.split()}) == 1


def test_lint_keeps_a_noun_apart_from_its_verb():
    assert stem("locations") == stem("location") != stem("locate") == stem("finds")


@pytest.mark.parametrize(
    ("word", "verb"),
    [
        ("copies", "copy"),
        ("fetches", "fetch"),
        ("plays", "play"),
        ("initializes", "initialize"),
        ("initiating", "initiate"),
        ("dropped", "drop"),
        ("creating", "create"),
        ("calculator", None),
        ("connections", None),
    ],
)
def test_lint_tells_a_form_of_a_verb_from_a_noun_of_the_same_stem(word, verb):
    assert as_verb(word) == verb
