import asyncio
import json
import os
import random
import stat
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from ferrule import Agent, FerruleError, ModelError, Tool, tool
from ferrule.providers import HttpModel
from ferrule.providers.identity import identity
from ferrule.providers.local import LocalModel
from ferrule.quality import evaluate
from ferrule.quality.evals import Evaluation, compare, evaluate_sync
from ferrule.quality.evals.results import CaseResult, Trial
from ferrule.quality.similar import near_misses
from ferrule.testing import Call, Reply, ScriptedModel, call
from tests.mocks import KEY, PROTOCOLS, Fail, MockProvider, Use

EXAMPLES = Path(__file__).parents[2] / "examples"
NO_CALLS = [{"prompt": f"Say {n}", "calls": []} for n in range(4)]


@tool.read
def get_weather(city: str, days: int = 1) -> str:
    """Get a city's weather."""
    pytest.fail("a tool ran")


@tool.irreversible
def send_mail(to: str) -> None:
    """Send a mail."""
    pytest.fail("a tool ran")


TOOLS = [get_weather, send_mail]
OSLO, ROME = (call("get_weather", city=city) for city in ("Oslo", "Rome"))


def defined(name, description):
    return Tool.from_json({"name": name, "description": description}, print, effect="read")


@pytest.mark.parametrize(
    ("reply", "verdict", "reason"),
    [
        ([ROME, OSLO], "right", None),
        ([OSLO, replace(ROME, name="get_weather<|channel|>x")], "right", None),
        ([OSLO, call("get_weather", city="Rome", days="1")], "right", None),
        ([OSLO], "under_calling", "missing: 1 call to get_weather"),
        ("It is sunny.", "under_calling", "missing: 2 calls to get_weather"),
        ([OSLO, ROME, ROME], "over_calling", "not expected: 1 call to get_weather"),
        ([OSLO, call("send_mail", to="x")], "wrong_tool", "not expected: 1 call to send_mail"),
        ([OSLO, OSLO], "wrong_arguments", '`city` is "Oslo"; expected "Rome"'),
        ([OSLO, call("get_weather", city="Rome", day=1)], "wrong_arguments", "did you mean `days`"),
        ([OSLO, Call("", "get_weather", '{"city": "Rome",')], "wrong_arguments", "not valid JSON"),
        (Reply(calls=(OSLO, ROME), stop="truncated"), "cut_off", "truncated"),
    ],
)
async def test_each_reply_gets_its_verdict(reply, verdict, reason):
    case = {"prompt": "Both?", "calls": [{"get_weather": {"city": city}} for city in ("Oslo", "Rome")]}
    (trial,) = (await evaluate(ScriptedModel([reply]), case, TOOLS)).trials
    assert trial.verdict == verdict
    assert reason in " ".join(trial.reasons) if reason else not trial.reasons


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_request_is_byte_for_byte_an_agents(protocol):
    with MockProvider(protocol, ["Hello.", Use("send_mail", {"to": "ana"})]) as mock:
        Agent(mock.model(), TOOLS, system="Be brief.").run_sync("Mail Ana")
        case = {"prompt": "Mail Ana", "calls": [{"send_mail": {"to": "ana"}}]}
        result = evaluate_sync(mock.model(), case, TOOLS, system="Be brief.")
    first, second = mock.bodies
    assert first == second and result.accuracy == 1 and result.usage.total_tokens > 0


def test_an_error_is_no_right_answer_and_is_asked_again(tmp_path):
    options = {"cache": tmp_path / "cache.db", "concurrency": 1}
    with MockProvider("openai", ["a", Fail(400, "no"), "c", "d", "b"]) as mock:
        first = evaluate_sync(mock.model(), NO_CALLS, TOOLS, **options)
        second = evaluate_sync(mock.model(), NO_CALLS, TOOLS, **options)
    assert (first.accuracy, first.verdicts["error"], sum(first.confusion.values())) == (0.75, 1, 3)
    assert (second.accuracy, second.cached, len(mock.bodies)) == (1, 3, 5)
    assert len(compare(first, second).pairs) == 3
    assert stat.S_IMODE(options["cache"].stat().st_mode) == 0o600


@pytest.mark.parametrize("stop", ["refused", "truncated"])
def test_an_unfinished_reply_is_no_right_answer(stop):
    assert evaluate_sync(ScriptedModel([Reply(stop=stop)]), NO_CALLS[0], TOOLS).accuracy == 0


def test_a_model_that_only_fails_is_given_up():
    model = ScriptedModel(lambda request: ModelError("bad key"))
    with pytest.raises(ModelError, match="10 errors in a row: bad key"):
        evaluate_sync(model, NO_CALLS, TOOLS, repeats=100, concurrency=1)
    assert len(model.requests) == 10


async def test_an_interrupted_evaluation_resumes(tmp_path):
    first, second = (
        ScriptedModel(["a", "b", lambda _: task.cancel() and asyncio.sleep(9)]),
        ScriptedModel(["c", "d"]),
    )
    first.cache_key = second.cache_key = "same"
    task = asyncio.create_task(evaluate(first, NO_CALLS, TOOLS, cache=tmp_path / "c", concurrency=1))
    with pytest.raises(asyncio.CancelledError):
        await task
    result = await evaluate(second, NO_CALLS, TOOLS, cache=tmp_path / "c")
    assert [trial.text for trial in result.trials] == ["a", "b", "c", "d"]


def test_whatever_could_change_a_reply_misses_the_cache(tmp_path):
    with (
        MockProvider("openai", lambda seen: "Hi") as mock,
        MockProvider("openai", lambda seen: "Hi") as other,
    ):
        usual = {"model": mock.model(), "cases": NO_CALLS[0], "tools": TOOLS, "cache": tmp_path / "cache.db"}
        evaluate_sync(**usual)
        for change in (
            {"model": other.model()},
            {"model": HttpModel("openai:another", base_url=mock.url, api_key=KEY)},
            {"model": mock.model(max_output_tokens=99)},
            {"model": mock.model(extra_body={"temperature": 0})},
            {"system": "Be brief."},
            {"instructions": "Call nothing."},
            {"tools": [get_weather.replace(description="Other words."), send_mail]},
            {"cases": NO_CALLS[1]},
        ):
            assert evaluate_sync(**usual | change).cached == 0, change
        assert [trial.cached for trial in evaluate_sync(**usual, repeats=2).trials] == [True, False]
        judged_anew = evaluate_sync(**usual | {"cases": NO_CALLS[0] | {"calls": "send_mail"}})
    assert (judged_anew.cached, judged_anew.accuracy) == (1, 0)


def test_a_models_identity_covers_its_environment_and_its_weights(tmp_path, monkeypatch):
    weights = tmp_path / "model.gguf"
    weights.touch()
    before = identity(HttpModel("openai:x")), identity(LocalModel(weights))
    assert before == (identity(HttpModel("openai:x", api_key="other")), identity(LocalModel(weights)))
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1")
    os.utime(weights, (0, 0))
    assert identity(HttpModel("openai:x")) != before[0] and identity(LocalModel(weights)) != before[1]


def test_a_models_identity_is_the_same_in_every_process():
    code = """if True:
        from ferrule.providers import HttpModel as H, resolve
        from ferrule.providers.identity import identity
        names = ("anthropic:x", "openai:x", "gemini:x", "ollama:x", "vllm:x", "local")
        for model in (*map(resolve, names), H("ollama:x", tool_format="hermes")):
            print(identity(model))
    """
    first, second = (subprocess.check_output([sys.executable, "-c", code]).split() for _ in range(2))
    assert first == second and len(set(first)) == 7


def test_odd_text_and_a_prompt_beyond_the_window_are_results_like_any_other():
    cases = [{"prompt": "long " * 5000, "calls": []}, {"id": "\ud800", "prompt": "half \ud800", "calls": []}]
    model = ScriptedModel([ModelError("too long", overflow=True), Call("", "\ud800", "\ud800")], 500)
    result = evaluate_sync(model, cases, TOOLS, concurrency=1)
    saved = json.loads(json.dumps(result.as_json()))
    assert [case["trials"][0]["verdict"] for case in saved["cases"]] == ["error", "over_calling"]


def test_a_cache_is_refused_for_an_unknown_model_and_in_another_kind_of_file(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("Not a database. " * 20)
    with pytest.raises(TypeError, match="cache_key"):
        evaluate_sync(ScriptedModel([]), NO_CALLS, TOOLS, cache=notes)
    with pytest.raises(FerruleError, match="cannot be used"):
        evaluate_sync("openai:x", NO_CALLS, TOOLS, cache=notes)
    assert notes.read_text() == "Not a database. " * 20


async def test_requests_go_out_together_and_progress_is_told():
    barrier, told = asyncio.Barrier(4), []

    async def meet(request):
        await barrier.wait()
        return "Hi"

    await evaluate(
        ScriptedModel(meet), NO_CALLS, TOOLS, repeats=2, concurrency=4, progress=lambda *p: told.append(p)
    )
    assert told == [(done, 8) for done in range(9)]


def test_a_sample_follows_its_seed_not_the_order_and_skip_keeps_two_apart():
    cases = [{"prompt": f"Say {n}", "calls": []} for n in range(100)]

    def drawn(cases, **options):
        return {c.prompt for c in evaluate_sync(ScriptedModel(lambda _: "Hi"), cases, TOOLS, **options).cases}

    first, rest = drawn(cases, sample=30, seed=1), drawn(cases, skip=30, seed=1)
    assert first == drawn(cases[::-1], sample=30, seed=1) != drawn(cases, sample=30, seed=2)
    assert (len(first), len(rest), len(first | rest)) == (30, 70, 100)


def catalogue(size):
    rng = random.Random(1)
    words = ["".join(rng.choices("bcdfgklmnprtvz", k=7)) for _ in range(size // 2)]
    return [defined(f"{verb}_{word}", f"{verb} the {word}.") for verb in ("get", "fetch") for word in words]


@pytest.mark.parametrize(("size", "offer", "listed"), [(40, 5, None), (40, None, ["get"]), (600, None, None)])
def test_no_tool_is_offered_without_its_near_misses(size, offer, listed):
    tools, model = catalogue(size), ScriptedModel(lambda _: "Hi")
    extra = {"tools": tools[-1].name} if listed else {}
    cases = [{"prompt": f"Case {n}", "calls": [tools[n].name] * (n % 2), **extra} for n in range(10)]
    evaluate_sync(model, cases, tools, offer=offer, concurrency=1)
    pairs = near_misses(tools)
    assert len(pairs) >= size // 2
    for n, request in enumerate(model.requests):
        offered = {definition.name for definition in request.setup.tools if not definition.builtin}
        assert 2 <= len(offered) <= 12 and (tools[n].name in offered or n % 2 == 0)
        assert all((a.name in offered) == (b.name in offered) for a, b in pairs)


def test_a_pair_is_covered_when_each_side_is_preferred_somewhere():
    tools = catalogue(4)
    a, b, a2, b2 = (each.name for each in tools)
    cases = [{"prompt": str(calls), "calls": calls} for calls in ([a], [a2], [b], [b, b2])]
    (gap,) = evaluate_sync(ScriptedModel(lambda _: "Hi"), cases, tools).uncovered
    assert (gap.pair, gap.untested) == ((b, b2), [b2])


def scored(*cases):
    trials = ([Trial("right" if right else "over_calling", []) for right in case] for case in cases)
    return Evaluation(
        "m", [CaseResult("", str(n), "f", "", [], 1, each) for n, each in enumerate(trials)], []
    )


def test_the_interval_is_wilsons_and_repeats_do_not_narrow_it():
    once, often = (scored(*[[n < 81] * repeats for n in range(263)]).score for repeats in (1, 10))
    assert once == often
    assert (round(once.low, 4), round(once.high, 4)) == (0.2553, 0.3662)  # Newcombe (1998), table II


def test_the_interval_covers_the_truth_when_repeats_hang_together():
    rng, covered = random.Random(1), 0
    for _ in range(300):
        chances = [rng.betavariate(0.4, 0.1) for _ in range(30)]  # whose mean is 0.8
        score = scored(*[[rng.random() < chance for _ in range(5)] for chance in chances]).score
        covered += score.low <= 0.8 <= score.high
    assert covered >= 0.94 * 300


def test_a_paired_comparison_finds_what_overlapping_intervals_hide():
    old, new = (scored(*[[n < right] for n in range(100)]) for right in (70, 78))
    result = compare(old, new)
    assert old.score.high > new.score.low
    assert (result.difference, result.p_value, len(result.better)) == (0.08, 2 / 2**8, 8)
    assert result.conclusion == "better than the baseline"
    assert compare(new, old).conclusion == "worse than the baseline"
    assert compare(scored([0] * 50), scored([1] * 50)).conclusion == "no clear difference"


def test_pooled_tools_that_were_confused_never_count_as_right():
    tools = catalogue(8)
    cases = [{"prompt": each.name, "calls": each.name} for each in tools]
    result = evaluate_sync(
        ScriptedModel([call(each.name) for each in tools[::-1]]), cases, tools, concurrency=1
    )
    names, rows = result.matrix(2)
    assert names[2:] == ["(other tools)", "(no call)"] and not any(rows[n][n] for n in range(4))


def test_the_command_compares_saves_caches_and_sets_its_status(tmp_path):
    def model(seen):
        return Use("get_flight_status", {"flight_number": "BA49"}) if "Eager" in seen.system else "\x1b[2JNo."

    def ferrule(*arguments):
        given = ["-m", mock.name, "-t", EXAMPLES / "travel.py", EXAMPLES / "travel_cases.yaml", *arguments]
        env = os.environ | {
            "OPENAI_BASE_URL": mock.url,
            "OPENAI_API_KEY": KEY,
            "FERRULE_CACHE_DIR": str(tmp_path),
        }
        command = [sys.executable, "-m", "ferrule", "eval", *given]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    with MockProvider("openai", model) as mock:
        saved = ferrule("--json", "--fail-under", "30")
        (tmp_path / "old.json").write_text(saved.stdout, encoding="utf-16")  # as PowerShell's > does
        later = ferrule("-s", "Eager", "--baseline", "old.json", "--fail-under", "30", "--html", "r.html")
        both = ferrule("-s", "Eager", "--against-system", "", "--json")
        assert len(mock.bodies) == 20 and (tmp_path / "evals.db").exists()
        mock.script = lambda seen: Fail(400) if "Denver" in seen.entries[0].text else "No."
        failed = ferrule("--no-cache")
    assert (saved.returncode, json.loads(saved.stdout)["score"]["accuracy"]) == (0, 0.3)
    assert later.returncode == 1 and "is under 30%" in later.stderr and "1 better, 3 worse" in later.stdout
    assert json.loads(both.stdout)["comparison"]["difference"] == pytest.approx(-0.2)
    assert "-20.0 points" in (tmp_path / "r.html").read_text()
    assert (
        failed.returncode == 1 and "1 of the requests failed" in failed.stderr and "\x1b" not in failed.stdout
    )
