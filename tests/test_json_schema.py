import pytest

from ferrule.json_schema import children, resolve, subschemas

A, B, C, D = ({"title": title} for title in "abcd")
SCHEMA = {
    "properties": {"items": A, "anything": True},
    "anyOf": [{"not": B}],
    "default": {"properties": {"data": C}},
    "$defs": {"a/b ~": D},
}


def test_a_walk_finds_schemas_in_order_and_no_data():
    assert list(subschemas(SCHEMA)) == [SCHEMA, A, {"not": B}, B, D]
    assert children(SCHEMA, ["anyOf"]) == [{"not": B}]


def test_a_walk_follows_an_edit_to_the_schema_that_it_has_just_given():
    seen = []
    for node in subschemas({"items": A}):
        seen.append(node)
        if "items" in node:
            node["items"] = B
    assert seen[1:] == [B]


@pytest.mark.parametrize(
    ("reference", "target"),
    [
        ("#", SCHEMA),
        ("#/anyOf/0/not", B),
        ("#/$defs/a~1b%20~0", D),
        ("#/anyOf/1", True),
        ("#/anyOf/first", True),
        ("#/properties/anything/more", True),
        ("other.json#/anyOf/0", True),
    ],
)
def test_a_reference_is_resolved_or_allows_anything(reference, target):
    assert resolve(SCHEMA, reference) == target
