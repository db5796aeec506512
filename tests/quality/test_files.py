import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule import ToolError
from ferrule.quality import files
from ferrule.quality.definitions import RawDefinition, read_tools
from ferrule.quality.files import line_of, read_documents
from ferrule.quality.similar import near_misses


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def save(name, content):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return save


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('ab "\\{}[]:#\né'),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text('ab"{]', max_size=3), inner, max_size=3)
    ),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(VALUES, min_size=1, max_size=3))
def test_values_come_back_as_they_were_saved(save, values):
    lines = save("a.json", "\n".join(map(json.dumps, values)))
    assert read_documents(lines) == list(enumerate(values, 1))
    assert read_documents(save("a.yaml", yaml.safe_dump(values))) == [(1, values)]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.text('a1 \n\t"\\{}[]:,-&*!<?|', max_size=20), st.sampled_from(["a.json", "a.yaml"]))
def test_any_text_is_read_or_refused_with_its_place(save, text, name):
    try:
        json.dumps(read_documents(save(name, text)), allow_nan=False)
    except ValueError as error:
        assert f"{name}, line " in str(error)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["a.json", "a.yml"])
def test_a_file_saved_on_windows_keeps_its_values_and_lines(save, name, encoding):
    [(line, found)] = read_documents(save(name, '\r\n[{"a": "é"},\r\n {"b": {}}]'.encode(encoding)))
    assert (line, found) == (2, [{"a": "é"}, {"b": {}}])
    assert [line_of(item, 0) for item in found] == [2, 3]


def test_yaml_keeps_text_as_text(save):
    words = ["no", "on", "12:30", "007", "2027-01-02", "1_000", "+4915112345", "0x1F"]
    text = f"a: [{', '.join(words)}]\non: [true, 1.5, -2, null, '3', !!str 4]\n"
    text += "7: &x {k: 1, j: 1}\nb: {<<: *x, j: 2}"
    [(_, found)] = read_documents(save("a.yaml", text))
    assert found == {
        "a": words,
        "on": [True, 1.5, -2, None, "3", "4"],
        "7": {"k": 1, "j": 1},
        "b": {"k": 1, "j": 2},
    }


BOMB = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
CHAIN = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", '[\n{"a": 1, "a": 2}]', "line 2: .* 'a' twice"),
        ("a.json", '{}\n{"a": 1,}', "line 2, column .*comma"),
        ("a.json", "// note\n{}", "no comments"),
        ("a.json", '{"a": [1', "cut off"),
        ("a.json", '{"a": NaN}', "not a finite number"),
        ("a.json", "[" * 100_000, "nested more than"),
        ("a.json", b'{}\n"caf\xe9"', "line 2: .*UTF-8"),
        ("a.yaml", "a: 1\nb: 2\na: 3", "line 3: .*'a' appears twice"),
        ("a.yaml", "a:\n\tb: 1", "line 2: .*tabs"),
        ("a.yaml", "a: Use for: this", "line 1: .*quotes"),
        ("a.yaml", "a: !!python/name:os.getcwd", "tag"),
        ("a.yaml", "a:\xa0b\nc: d", "no-break"),
        ("a.json", "```json\n{}\n```", "Markdown fence"),
        ("a.yaml", "a: &x [*x]", "no complete value"),
        ("a.yaml", "a: 1\nb: \x00", "line 2: .*U\\+0000"),
        ("a.yaml", "- " * 100_000, "nested more than"),
        ("a.yaml", BOMB, "aliases repeat"),
        ("a.yaml", CHAIN, "nested more than"),
    ],
    ids=lambda value: repr(value[:16]),
)
def test_a_wrong_file_is_refused_with_its_cause(save, name, content, cause):
    with pytest.raises(ValueError, match=f"{name}, .*{cause}"):
        read_documents(save(name, content))


def test_a_huge_file_is_refused(save, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="larger than"):
        read_documents(save("a.json", " " * 11))


SCHEMA = {"type": "object", "properties": {"n": {"type": "number"}}}
PLAIN = {"name": "get_n", "description": "Gets n.", "parameters": SCHEMA}
NAMED = {"name": "get_n", "description": "Gets n."}


@pytest.mark.parametrize(
    "documents",
    [
        [PLAIN],
        [[{"type": "function", "function": PLAIN}, {"type": "web_search"}]],
        [{"model": "m", "tools": [NAMED | {"input_schema": SCHEMA}]}],
        [{"tools": [{"functionDeclarations": [PLAIN]}, {"googleSearch": {}}]}],
        [{"jsonrpc": "2.0", "result": {"tools": [NAMED | {"inputSchema": SCHEMA}]}}],
        [{"function": [NAMED | {"parameters": {"type": "dict", "properties": {"n": {"type": "float"}}}}]}]
        * 2,
    ],
)
def test_every_form_gives_the_same_tool(save, documents):
    [tool] = read_tools(save("a.json", "\n".join(map(json.dumps, documents))))
    assert (tool.name, tool.description, tool.schema) == ("get_n", "Gets n.", SCHEMA)
    with pytest.raises(ToolError, match="no code to run"):
        tool(n=1)


@pytest.mark.parametrize(
    ("hints", "effect"),
    [({"readOnlyHint": True}, "read"), ({"destructiveHint": False}, "write"), ({}, "irreversible")],
)
def test_mcp_hints_give_the_effect(hints, effect):
    assert RawDefinition(NAMED | {"inputSchema": SCHEMA, "annotations": hints}).tool().effect == effect


def test_a_wrong_definition_is_refused_with_its_line(save):
    with pytest.raises(ValueError, match=r"a\.yaml:2: b: .*type 'object'"):
        read_tools(save("a.yaml", "- name: a\n- name: b\n  parameters: {type: string}"))
    with pytest.raises(ValueError, match="under 'input-schema'"):
        read_tools(save("a.yaml", "name: a\ninput-schema: {properties: {}}"))
    with pytest.raises(ValueError, match="no tool definition"):
        read_tools(save("a.yaml", "mcpServers: {a: {command: b}}"))


def test_near_misses_are_found_among_many_other_tools():
    described = {
        "get_current_weather": "Get the weather now in a city.",
        "get_weather_forecast": "Get the weather in a city for the coming days.",
        "delete_weather_alert": "Delete an alert on the weather in a city.",
        **{f"get_part{n}": f"Get part{n} of kit {n + 5000}, shelf {n + 9000}." for n in range(300)},
    }
    tools = [RawDefinition({"name": name, "description": text}).tool() for name, text in described.items()]
    pairs = [(a.name, b.name) for a, b in near_misses(tools)]
    assert [pair for pair in pairs if "weather" in "".join(pair)] == [tuple(described)[:2]]
    assert len(pairs) < 30 * len(tools)
