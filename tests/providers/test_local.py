"""The embedded engine. Plumbing runs on SmolLM2-135M, and answers on the default model."""

import asyncio
import json
import os
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from pydantic import BaseModel

from ferrule import Agent, Image, ModelError, TextDelta, Tool, ToolError, tool
from ferrule.core.records import Definition, Setup
from ferrule.core.request import Request, UserMessage
from ferrule.providers.local import LocalModel, files, grammar

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
needs_model = pytest.mark.model
slow = pytest.mark.timeout(1200)  # the first of these to run may have to fetch its model
ADD = Definition(
    "add",
    "Add two numbers.",
    {"properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}, "required": ["a", "b"]},
)
ESSAY = "Write a very long essay on the history of Rome."


def asking(text, *tools, **choice):
    return Request(Setup("", tools), [UserMessage((text,))], **choice)


def python(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.Popen(command, env=os.environ | variables, stdout=-1, stderr=-1, text=True)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "there is no file"),
        (b"<html>Sign in</html>", "is not a GGUF file"),
        (b"GGUF" + struct.pack("<IQQQ", 3, 0, 9, 2**60), "damaged or cut short"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 0), "could not be loaded"),
    ],
)
async def test_a_bad_file_gets_an_error_that_names_it(tmp_path, capfd, content, said):
    path = tmp_path / "model.gguf"
    if content:
        path.write_bytes(content)
    with pytest.raises(ModelError, match=said) as raised:
        await LocalModel(path).respond(asking("Hi"))
    assert str(path) in str(raised.value) and capfd.readouterr() == ("", "")


async def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ModelError, match=r"extra \[local\]"):
        await LocalModel().respond(asking("Hi"))


def test_a_hub_name_picks_one_file_or_all_of_its_shards():
    shards = ["f16/m-F16-00001-of-00002.gguf", "f16/m-F16-00002-of-00002.gguf"]
    names = [
        "m-BF16.gguf",
        "m-IQ4_0.gguf",
        "m-Q4_0.gguf",
        "m-Q4_K_M.gguf",
        "m-Q8_0.gguf",
        "mmproj-F16.gguf",
        *shards,
    ]
    assert files.choose(names, "") == ["m-Q4_K_M.gguf"]
    assert files.choose(names, "q4_0") == files.choose(names, "m-Q4_0.gguf") == ["m-Q4_0.gguf"]
    assert files.choose(names, "F16") == shards
    assert files.choose(names, "Q2_K") == []


def test_the_makers_file_is_fetched_once_and_then_found_without_the_network(tmp_path, monkeypatch):
    def download(repo, name):
        fetched.append(tmp_path / f"models--{repo.replace('/', '--')}" / "snapshots" / "0a1b" / name)
        fetched[-1].parent.mkdir(parents=True)
        fetched[-1].touch()
        return str(fetched[-1])

    fetched = []
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("huggingface_hub.list_repo_files", None)
    sources = (None, None, f"{files.DEFAULT}-GGUF", f"{files.DEFAULT}-GGUF:Q4_K_M")
    assert [files.locate(source) for source in sources] == fetched * 4


@needs_model
@slow
def test_conversion_survives_a_kill_and_two_processes_at_once(tmp_path):
    code = f"from ferrule.providers.local.files import locate; print(locate({SMALL!r}))"
    with python(code, FERRULE_CACHE_DIR=str(tmp_path)) as first:
        while first.poll() is None and not list(tmp_path.glob("*.partial")):
            time.sleep(0.005)
        first.kill()
    assert list(tmp_path.glob("*.partial")) and not list(tmp_path.glob("*.gguf"))
    both = [python(code, FERRULE_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    said = [process.communicate() for process in both]
    [made] = tmp_path.glob("*.gguf")
    assert [out.strip() for out, _ in said] == [str(made.resolve())] * 2
    assert sorted("Converting" in err for _, err in said) == [False, True]
    assert made.read_bytes() == files.locate(SMALL).read_bytes()


@needs_model
@slow
async def test_text_streams_and_the_prefix_is_reused():
    model, pieces = LocalModel(SMALL), []
    first = await model.respond(asking("What is the capital of France?"), pieces.append)
    assert "Paris" in first.text and len(pieces) > 1 and "".join(pieces) == first.text
    second = await LocalModel(SMALL).respond(asking("What is the capital of Spain?"))
    assert second.usage.input_tokens - 10 < second.usage.cache_read_tokens < second.usage.input_tokens


@needs_model
@slow
async def test_the_port_is_on_loopback_and_wants_the_key():
    model = LocalModel(SMALL, max_output_tokens=1)
    await model.respond(asking("Hi"))
    address = urlsplit(model._engine.address)
    assert address.hostname == "127.0.0.1"
    for method, path in (("POST", "/v1/chat/completions"), ("POST", "/completion"), ("GET", "/props")):
        for headers in ({}, {"authorization": "Bearer wrong"}):
            connection = HTTPConnection(address.netloc)
            connection.request(method, path, headers=headers)
            assert connection.getresponse().status == 401
            connection.close()


@needs_model
@slow
async def test_the_window_is_the_models_own_and_a_longer_prompt_is_an_overflow():
    model = LocalModel(SMALL, context_window=10_000)
    with pytest.raises(ModelError, match="8192") as raised:
        await model.respond(asking("word " * 9000))
    assert raised.value.overflow and model.context_window == 8192


@needs_model
@slow
async def test_cancelling_stops_the_engine():
    model, begun = LocalModel(SMALL, max_output_tokens=1), asyncio.Event()
    await model.respond(asking("Hi"))
    endless = {"messages": [{"role": "user", "content": ESSAY}], "ignore_eos": True}
    task = asyncio.create_task(model._engine.complete(endless, "", lambda _: begun.set()))
    await begun.wait()
    task.cancel()
    assert (await asyncio.wait_for(model.respond(asking("Hi")), 30)).stop == "truncated"


@needs_model
@slow
def test_threads_share_one_engine():
    models = [LocalModel(SMALL, max_output_tokens=12) for _ in range(3)]

    def capital(model, country):
        return Agent(model).run_sync(f"What is the capital of {country}?").text

    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(capital, models, ["France", "Spain", "Italy"]))
    assert all(city in text for city, text in zip(["Paris", "Madrid", "Rome"], answers, strict=True))
    assert len({id(model._engine) for model in models}) == 1


@needs_model
@slow
@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("agent.run_sync('Hi')", 0),
        (
            f"_thread.start_new_thread(agent.run_sync, ({ESSAY!r},)); time.sleep(0.3)",
            0,
        ),
        ("if not os.fork(): agent.run_sync('Hi'); sys.exit(3)\nsys.exit(os.wait()[1] >> 8)", 3),
    ],
    ids=["idle", "busy", "forked"],
)
def test_the_process_ends_cleanly_and_quietly(ending, status):
    start = f"import _thread, ferrule, os, sys, time\nagent = ferrule.Agent('local:{files.locate(SMALL)}')\n"
    process = python(f"{start}agent.run_sync('Hi')\n{ending}", PYTHONWARNINGS="ignore::DeprecationWarning")
    try:
        assert (process.communicate(timeout=90), process.returncode) == (("", ""), status)
    finally:
        process.kill()


@needs_model
@slow
@pytest.mark.parametrize("marker", ["<|im_end|>", "<jupyter_start>"])
async def test_r23_a_special_token_in_a_message_stays_text(marker):
    model = LocalModel(SMALL, max_output_tokens=1)
    bare, marked = [(await model.respond(asking(text))).usage.input_tokens for text in ("a", "a" + marker)]
    assert marked > bare + 3


@needs_model
@slow
async def test_tool_choice_is_enforced_beside_odd_schemas():
    odd = [
        {"anyOf": [{"required": ["x"]}, {"required": ["y"]}]},
        {"properties": {'q"\\\n é': {"enum": ['"', None, 1.5, "\u2028"]}, "p": {"pattern": "(?=x"}}},
        {"properties": {"next": {"$ref": "#"}, "no": False, "e": {"enum": []}}, "required": ["absent"]},
        {"properties": {f"p{n}": {"type": ["string", "odd"], "maxLength": 65536} for n in range(30)}},
    ]
    tools = [ADD, *(Definition(f"odd{n}", "", schema) for n, schema in enumerate(odd))]
    model = LocalModel(SMALL, max_output_tokens=60)
    assert (await model.respond(asking("Hi", *tools, tool_choice="required"))).calls
    assert not (await model.respond(asking("Add 2 and 3.", *tools, tool_choice="none"))).calls
    reply = await model.respond(asking("Hi", *tools, tool_choice="required", only_tool="add"))
    assert reply.calls[0].name == "add"


@needs_model
@slow
async def test_the_grammar_gives_values_that_fit_the_schema():
    inner = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    properties = {"n": {"type": "integer"}, "k": {"enum": ['a"\\', "é"]}, "in": inner, "c": {"const": None}}
    model = LocalModel(SMALL, max_output_tokens=1)
    await model.respond(asking("Hi"))
    rules = grammar.answer_grammar(
        grammar.plain_schema({"properties": properties, "required": ["n", "k", "in"]})
    )
    for seed in range(5):
        body = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 3, "seed": seed}
        value = json.loads((await model._engine.complete(body | {"grammar": rules}, "", None)).text)
        assert type(value.pop("n")) is int and value.pop("k") in ('a"\\', "é")
        assert value.pop("in") in ({"ok": True}, {"ok": False}) and value in ({}, {"c": None})


@needs_model
@slow
def test_an_image_is_left_out_with_a_note():
    agent = Agent(LocalModel(SMALL, max_output_tokens=1))
    plain, pictured = (agent.run_sync(p).usage.input_tokens for p in ("Hi", ["Hi", Image(b"GIF89a")]))
    assert pictured > plain + 10


TEMPLATE_WITH_TOOLS = (
    "{% if tools %}<|im_start|>system\nTools:{% for t in tools %}\n{{ t | tojson }}{% endfor %}<|im_end|>\n"
    "{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}\n</tool_call>'
    "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@needs_model
@slow
def test_a_template_that_knows_tools_is_left_to_llama_cpp(tmp_path):
    from huggingface_hub import hf_hub_download

    from ferrule.providers.local.convert import FILES, convert

    (tmp_path / "t.json").write_text(json.dumps({"chat_template": TEMPLATE_WITH_TOOLS}))
    paths = {name: type(tmp_path)(hf_hub_download(SMALL, name)) for name in FILES}
    convert(paths | {"tokenizer_config.json": tmp_path / "t.json"}, tmp_path / "m.gguf")
    model = LocalModel(tmp_path / "m.gguf", max_output_tokens=20, context_window=1024)
    with_tools, without = (asyncio.run(model.respond(asking("Hi", *tools))) for tools in ([ADD], []))
    assert model._engine.takes_tools and with_tools.usage.requests == 1
    assert 40 < with_tools.usage.input_tokens - without.usage.input_tokens < 100  # the tool, and no more


@tool.read(trusted=True)
def get_price(item: str) -> dict:
    """Get the price of an item in the shop."""
    return {"item": item, "euros": {"kettle": 37, "lamp": 82}[item.lower()]}


@needs_model
@slow
async def test_a_conversation_goes_on_from_its_earlier_turns():
    chat = Agent("local", [get_price]).conversation()
    events = [event async for event in chat.stream("How much is a kettle?")]
    assert "37" in events[-1].output == "".join(e.text for e in events if isinstance(e, TextDelta))
    assert "82" in (await chat.run("And a lamp?")).output
    assert "kettle" in (await chat.run("Which of the two is cheaper?")).output.lower()


@needs_model
@slow
def test_a_typed_answer_comes_from_the_results():
    class Price(BaseModel):
        euros: int

    assert Agent("local", [get_price], output_type=Price).run_sync("How much is a lamp?").output.euros == 82


@needs_model
@slow
def test_the_users_system_text_is_followed():
    agent = Agent("local", [get_price], system="You are called Marvin.")
    assert "Marvin" in agent.run_sync("What is your name?").output


@needs_model
@slow
def test_an_error_that_teaches_a_format_is_acted_on():
    def track(code):
        if code != "ZX4410":
            raise ToolError("Write the code with no dashes or spaces, such as AB1234.")
        return {"status": "delivered"}

    schema = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
    definition = {"name": "track_parcel", "description": "Track a parcel.", "input_schema": schema}
    run = Agent("local", [Tool.from_json(definition, track, effect="read")]).run_sync(
        "Where is parcel ZX-4410?"
    )
    assert [call.is_error for call in run.calls] == [True, False] and "delivered" in run.output
