"""Most of these run a real ONNX model of a few words, which is written here."""

import json
import os
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ferrule import ModelError, Tool, ToolIndex

pytest.importorskip("onnxruntime")
pytest.importorskip("tokenizers")

from ferrule.tools.search.encoder import Encoder

WORDS = {"?": (0, 0, 0), "weather": (1, 0, 0), "rain": (1, 0, 0), "mail": (0, 1, 0), "letter": (0, 1, 0)}
SCRIPT = """
import sys
from ferrule import Tool, ToolIndex
tools = [Tool.from_json({"name": name}, dict, effect="read") for name in ("get_weather", "send_mail")]
for _ in range(2):
    index = ToolIndex(tools, embeddings=sys.argv[2] if sys.argv[2:] else None)
    print(*(each.name for each in index.search(sys.argv[1])))
"""


def protobuf(*fields):
    """Enough of the format for numbers under 128 and messages under 16 KB."""
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += bytes([number << 3, value])
        else:
            encoded += bytes([number << 3 | 2, len(value) & 127 | 128, len(value) >> 7]) + value
    return encoded


def write_model(folder, words):
    def port(name, element):
        return protobuf((1, name), (2, protobuf((1, protobuf((1, element))))))

    rows = b"".join(struct.pack("<3f", *row) for row in words.values())
    table = protobuf((1, len(words)), (1, 3), (2, 1), (8, b"table"), (9, rows))
    node = protobuf((1, b"table"), (1, b"input_ids"), (2, b"out"), (4, b"Gather"))
    graph = protobuf((1, node), (2, b"g"), (5, table), (11, port(b"input_ids", 7)), (12, port(b"out", 1)))
    vocabulary = {"type": "WordLevel", "unk_token": "?", "vocab": {word: n for n, word in enumerate(words)}}
    tokenizer = {"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": vocabulary}
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(protobuf((1, 8), (7, graph), (8, protobuf((2, 13)))))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def find(model, query, **descriptions):
    descriptions = {"get_weather": "", "send_mail": "", "open_door": ""} | descriptions
    definitions = [{"name": name, "description": text} for name, text in descriptions.items()]
    tools = [Tool.from_json(each, dict, effect="read") for each in definitions]
    return [each.name for each in ToolIndex(tools, embeddings=model).search(query)]


def start(*arguments, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", SCRIPT, *arguments], env=os.environ | environment, **pipes)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model", WORDS)


@pytest.fixture
def embedded(monkeypatch):
    """The names of the tools that the model is run on."""
    names, encode = set(), Encoder.encode

    def spy(self, text):
        if ":" in text:
            names.add(text.partition(":")[0])
        return encode(self, text)

    monkeypatch.setattr(Encoder, "encode", spy)
    return names


@pytest.fixture
def empty_hub(tmp_path):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_error(404)

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield asked, {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path / "hub"), "NO_PROXY": "127.0.0.1"}
        server.shutdown()


def test_meaning_and_words_both_find_tools(model):
    assert find(model, "will it rain \ud800") == ["get_weather"]
    assert find(model, "door") == ["open_door"]
    assert set(find(model, "a letter at the door")) == {"send_mail", "open_door"}
    assert find(model, "zebra") == find(model, "") == []
    assert find(model, "rain", get_rain="") == ["get_rain", "get_weather"]


def test_a_model_may_ask_to_be_pooled_by_its_first_token(model):
    (model / "1_Pooling").mkdir()
    (model / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    assert find(model, "rain letter letter", weather="", mail="") == ["weather"]


def test_only_a_changed_tool_is_embedded_again(model, embedded):
    find(model, "rain")
    assert len(embedded) == 3
    embedded.clear()
    assert find(model, "letter", open_door="for mail") == ["send_mail", "open_door"]
    assert embedded == {"open door"}


def test_models_do_not_share_vectors(model, tmp_path):
    other = write_model(tmp_path / "other", {word: row[::-1] for word, row in WORDS.items()})
    assert find(model, "rain") == find(other, "rain") == ["get_weather"]


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:7], lambda b: b + b"x", lambda b: b"\xff" * 12 + b[12:]]
)
def test_a_damaged_cache_is_mended(model, cache, damage):
    find(model, "rain")
    files = {path: path.read_bytes() for path in cache.glob("*/*/*")}
    assert len(files) == 3
    for path, content in files.items():
        path.write_bytes(damage(content))
    assert find(model, "rain") == ["get_weather"]
    assert {path: path.read_bytes() for path in files} == files


def test_a_cache_that_cannot_be_written_costs_one_warning(model, cache, caplog):
    cache.write_text("a file is in the way")
    assert find(model, "rain") == ["get_weather"]
    assert caplog.text.count("cannot be cached") == 1


def test_two_processes_fill_one_cache(model, embedded):
    for process in [start("rain", str(model)) for _ in range(2)]:
        assert process.communicate() == ("get_weather\n" * 2, "")
    find(model, "rain")
    assert embedded == {"open door"}


def test_a_chosen_model_that_cannot_be_loaded_is_an_error(model, tmp_path):
    with pytest.raises(ModelError, match="it has none of"):
        find(tmp_path, "rain")
    with pytest.raises(ModelError, match="no folder here"):
        find(tmp_path / "missing", "rain")
    (model / "model.onnx").write_text("not a model")
    with pytest.raises(ModelError, match="could not be loaded"):
        find(model, "rain")


def test_without_the_default_model_search_warns_once_and_goes_on(empty_hub):
    asked, environment = empty_hub
    out, err = start("the weather", **environment).communicate()
    assert out == "get_weather\n" * 2
    assert err.count("searched by their words alone") == 1
    assert len([path for path in asked if "MiniLM" in path]) == 1


def test_a_downloaded_model_needs_no_network(empty_hub, tmp_path):
    asked, environment = empty_hub
    repo = tmp_path / "hub/models--owner--tiny"
    write_model(repo / "snapshots" / ("0" * 40), WORDS)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text("0" * 40)
    assert start("rain", "owner/tiny", **environment).communicate() == ("get_weather\n" * 2, "")
    assert asked == []


@pytest.mark.model
@pytest.mark.parametrize("setting", [None, True])
def test_the_default_model(setting):
    more = {"delete_file": "Remove a file from disk.", "tianqi": "查询天气预报", "youjian": "发送电子邮件"}
    assert find(setting, "erase report.txt", **more)[0] == "delete_file"
    assert find(setting, "is it going to snow", **more)[0] == "get_weather"
    assert find(setting, "北京明天天气怎么样", **more) == ["tianqi"]
    assert find(setting, "привет", **more) == []
