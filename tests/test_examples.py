import json

import pytest

from examples.docs_search import search_docs
from examples.travel import get_current_weather, get_flight_status
from ferrule import Agent, ToolError
from ferrule.testing import call
from tests.helpers import run_turn

TRAVEL = [get_current_weather, get_flight_status]


@pytest.fixture
def docs(tmp_path, monkeypatch):
    (tmp_path / "guide").mkdir()
    (tmp_path / "guide" / "backups.md").write_bytes(
        b"\xef\xbb\xbf# Backups\r\nBackups are kept for 45 days.\r\n```sh\r\n# restore\r\nzap\r\n```\r\n"
    )
    (tmp_path / "billing.md").write_text("Invoices go out monthly.\n## Refunds\nA refund takes nine days.\n")
    monkeypatch.setenv("DOCS_FOLDER", str(tmp_path))


def test_the_weather_comes_in_either_unit():
    assert get_current_weather("austin, TX")["conditions"] == "rain"
    assert [get_current_weather("Miami", unit)["temperature"] for unit in ("celsius", "fahrenheit")] == [
        30,
        86,
    ]
    with pytest.raises(ToolError, match="Atlantis"):
        get_current_weather("Atlantis")


def test_the_model_sees_five_fields_of_a_flight_and_is_taught_the_format():
    late, wrong = run_turn(TRAVEL, *(call("get_flight_status", flight_number=n) for n in ("ua456", "UA 456")))
    assert json.loads(late.result) == {
        "flight": "UA456",
        "status": "delayed",
        "delay_minutes": 45,
        "origin": "Miami",
        "destination": "Denver",
    }
    assert wrong.is_error and "AA123X" in wrong.result


def test_search_ranks_sections_and_stems_words(docs):
    found = search_docs("How many days do refunds take?")
    assert [(p["file"], p["heading"]) for p in found] == [
        ("billing.md", "Refunds"),
        ("guide/backups.md", "Backups"),
    ]
    assert search_docs("days refund", max_results=1) == found[:1]
    assert search_docs("zap")[0]["heading"] == "Backups" and search_docs("invoice")[0]["heading"] == "billing"


def test_a_query_is_only_words_and_ten_results_are_the_most(docs):
    assert search_docs('"unicorn* NEAR( text: -') == []
    [many] = run_turn([search_docs], call("search_docs", query="days", max_results=11))
    assert many.is_error and "10" in many.result


@pytest.mark.model
@pytest.mark.timeout(1200)
class TestWithTheRealModel:
    def test_parallel_calls(self):
        run = Agent("local", TRAVEL).run_sync("Is it going to rain in Austin, and is flight AA123 on time?")
        assert [each.name for each in run.calls] == ["get_current_weather", "get_flight_status"]
        assert "rain" in run.output and "on time" in run.output and " not " not in run.output

    def test_other_results_give_another_answer(self):
        run = Agent("local", TRAVEL).run_sync("Is it going to rain in Denver, and is flight UA456 on time?")
        assert ("not" in run.output or "sunny" in run.output) and "delayed" in run.output

    def test_a_call_that_depends_on_a_result(self):
        run = Agent("local", TRAVEL).run_sync("What's the weather in the city where flight UA456 lands?")
        assert run.calls[-1].arguments["location"] == "Denver" and "sunny" in run.output

    def test_a_question_that_needs_no_tool(self):
        run = Agent("local", TRAVEL).run_sync("What is the capital of Italy?")
        assert not run.calls and "Rome" in run.output

    def test_an_answer_from_the_docs(self, docs):
        run = Agent("local", [search_docs]).run_sync("Search the docs: how long are backups kept?")
        assert "45" in run.output
