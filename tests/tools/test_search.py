import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule import Tool, ToolIndex, tool
from ferrule.tools.search.terms import terms


def make(name, description="", **schema):
    return Tool.from_json(
        {"name": name, "description": description, "parameters": schema}, dict, effect="read"
    )


def find(tools, query, k=5):
    return [each.name for each in ToolIndex(tools, embeddings=False).search(query, k)]


TOOLS = [
    make("sendEmail", "Deliver a message to a mailbox."),
    make("get_weather", "Current conditions in a city."),
    make("transfer_money", "Move funds between accounts."),
    make("fx.rate", "Currency conversion."),
    make("book", properties={"kind": {"enum": ["dentist", "barber", 3, None]}}),
    make("ship", properties={"to": {"items": {"properties": {"postcode": {"description": "For parcels"}}}}}),
    make("list_s3"),
    make("top_3"),
    make("zh", "查询城市的天气预报"),
    make("ko", "도시의 날씨를 조회합니다"),
    make("ru", "Узнать погоду в городе"),
    make("hi", "मौसम की जानकारी"),
    make("fr", "Prévisions météo"),
]


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("Could you send the emails?", ["sendEmail"]),
        ("weather of two cities", ["get_weather"]),
        ("convert", ["fx_rate"]),
        ("I need a dentist", ["book"]),
        ("postcode", ["ship"]),
        ("a parcel", ["ship"]),
        ("S3", ["list_s3", "top_3"]),
        ("北京明天天气怎么样", ["zh"]),
        ("서울 날씨 어때", ["ko"]),
        ("какая ПОГОДА", ["ru"]),
        ("आज मौसम", ["hi"]),
        ("meteo", ["fr"]),
        ("ＷＥＡＴＨＥＲ \ud800\0", ["get_weather"]),
        *((query, []) for query in ("", " \n", "?!", "to a", "zebra", "translate", "你好", "properties")),
    ],
)
def test_a_query_finds_what_fits_and_nothing_else(query, names):
    assert find(TOOLS, query) == names


@pytest.mark.parametrize(
    "forms",
    [
        "copy copies copied",
        "run runs running",
        "status statuses",
        "id IDs",
        "file files",
        "address addresses",
    ],
)
def test_the_forms_of_a_word_are_one_term(forms):
    assert len(set(terms(forms))) == 1


def test_identifiers_are_split():
    assert terms("getHTTPStatus list_userIDs a.b-c") == terms("get http status list user id a b c")


def test_a_rare_word_and_a_name_count_for_more():
    tools = [make("list_users"), make("list_teams"), make("show_invoices"), make("list_files")]
    assert find(tools, "list invoices")[0] == "show_invoices"
    assert find([make("pay", "refund"), make("refund", "pay")], "refunds") == ["refund", "pay"]


def test_an_exact_name_comes_first():
    tools = [
        make("search_web", "search search search"),
        make("search"),
        make("who"),
        make("查询"),
        make("a.b"),
    ]
    assert find(tools, "searches") == ["search_web", "search"]
    assert find(tools, " search\n") == ["search", "search_web"]
    assert find(tools, "search", 1) == ["search"]
    for name, each in zip(("who", "查询", "a.b"), tools[2:], strict=True):
        assert find(tools, name)[0] == find(tools, each.name)[0] == each.name


def test_equals_keep_their_order_and_k_is_a_limit():
    tools = [make(name, "Open a door.") for name in ("zz", "xx", "yy")]
    assert [find(tools, "door", k) for k in (0, 2, 99)] == [[], ["zz", "xx"], ["zz", "xx", "yy"]]
    assert find([], "door") == []


def test_odd_schemas_are_read():
    old = {"$schema": "http://json-schema.org/draft-04/schema#"}
    tools = [
        make("flags", properties={"anything": True, "nothing": False, "description": {"const": {"a": 1}}}),
        make("tree", properties={"child": {"$ref": "#"}, "leaf": {"anyOf": [{"const": "oak"}]}}),
        make("junk", **old, contains={"enum": 5, "description": ["x"]}, properties={"gravel": {}}),
    ]
    assert [find(tools, query) for query in ("anything", "oak", "gravel")] == [["flags"], ["tree"], ["junk"]]


def test_a_function_is_found_by_its_docstring():
    @tool.read
    def lookup(code: str):
        """Look something up.

        Args:
            code: The barcode.
        """

    assert ToolIndex(iter([*TOOLS, lookup]), embeddings=False).search("barcodes") == [lookup]


def test_a_long_query_is_read_at_both_ends():
    assert set(find(TOOLS, f"Send this: {'lorem ipsum ' * 100_000} and the weather")) == {
        "sendEmail",
        "get_weather",
    }


def test_common_words_do_not_crowd_out_a_rare_one():
    common = " ".join(f"w{n}" for n in range(200))
    tools = [make(f"t{n}", common) for n in range(300)] + [make("needle", common)]
    assert find(tools, f"{common} needle")[0] == "needle"


def test_threads_share_an_index():
    index = ToolIndex(TOOLS, embeddings=False)
    queries = ["send money", "weather", "dentist parcel"] * 20
    with ThreadPoolExecutor(8) as pool:
        found = [[each.name for each in tools] for tools in pool.map(index.search, queries)]
    assert found == [find(TOOLS, query) for query in queries]


@given(st.lists(st.text(), min_size=1, max_size=4), st.text())
def test_any_text_can_be_indexed_and_found(descriptions, query):
    tools = [make(f"t{n}", text) for n, text in enumerate(descriptions)]
    found = find(tools, query)
    assert len(found) == len(set(found))
    assert all(each.name in found for each in tools if set(terms(query)) & set(terms(each.description)))
    assert all(each.name in find(tools, each.description) for each in tools if terms(each.description))


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="not a dict"):
        ToolIndex([{"name": "x"}])
    with pytest.raises(TypeError, match="embeddings must be"):
        ToolIndex(TOOLS, embeddings=1)
    with pytest.raises(TypeError, match="must be text"):
        find(TOOLS, None)
    with pytest.raises(ValueError, match="k must be"):
        find(TOOLS, "weather", -1)


def test_without_the_extra_search_is_lexical_and_silent():
    script = """
import sys
sys.modules.update(onnxruntime=None, numpy=None)
from ferrule import Tool, ToolIndex
tools = [Tool.from_json({"name": "get_weather"}, dict, effect="read")]
assert ToolIndex(tools).search("weather") == tools
try:
    ToolIndex(tools, embeddings=True).search("weather")
except ImportError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr == ""
    assert ".[search]" in done.stdout
