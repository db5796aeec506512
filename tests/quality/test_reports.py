import asyncio
import json
import os
import shutil
import stat
import subprocess
import sys
from base64 import b64decode

import pytest

from ferrule import Agent, Approve, Deny, Image, Journal, Outside, Tool, ToolError, Usage, tool
from ferrule.core import records as r
from ferrule.journal.backend import Batch
from ferrule.journal.codec import encode_record
from ferrule.quality.evals import compare, evaluate_sync
from ferrule.quality.reports import (
    write_conversation,
    write_conversation_sync,
    write_evaluation,
    write_evaluation_sync,
)
from ferrule.runtime.blocking import wait_for
from ferrule.testing import Call, Reply, ScriptedModel, call

PNG = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)
MARKUP = '</pre></title></style><script>document.title="ran"</script><img id=planted src=x>"\'{{7*7}}'
HIDDEN = "a\u202eb\u200bc\U000e0041d\u3164e\ufe0f"
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    give_up = pytest.fail if os.environ.get("FERRULE_REQUIRE_SERVICES") == "1" else pytest.skip
    if not (chromium := shutil.which("chromium")):
        give_up("chromium is not on PATH")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        give_up("playwright is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def view(browser, path):
    """Opens the report, and fails if it asks for anything else or draws a complaint."""
    page, noticed = browser.new_page(), []
    page.on(
        "request", lambda request: request.url.startswith(("data:", path.as_uri())) or noticed.append(request)
    )
    page.on("console", noticed.append)

    def open_page(width=1200, scheme="light", expand=False):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.goto(path.as_uri())
        if expand:
            page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        return page

    yield open_page
    page.close()
    assert noticed == []


@tool.read
async def fetch(what: str, seconds: float = 0) -> str:
    await asyncio.sleep(seconds)
    if what == "broken":
        raise ToolError("It broke.")
    return f"text of {what}"


@tool.read(trusted=True)
def photograph() -> Image:
    return Image(PNG)


@tool.irreversible(trusted=True)
def pay(to: str, cents: int) -> str:
    return "paid"


def recorded(path, turns, prompt="go", tools=(fetch, photograph, pay), **options):
    agent = Agent(ScriptedModel(turns), tools, journal=path.with_name("runs.db"), **options)
    run = agent.conversation("one").run_sync(prompt)
    write_conversation_sync(agent.journal, "one", path)
    return run


def stored(path, *records):
    """A page from records with made-up times."""
    journal = Journal(path.with_name("runs.db"))
    rows = [(1.7e9 + at, encode_record(record)) for at, record in records]
    journal.store.append("one", Batch(0, rows, "done")).result()
    write_conversation_sync(journal, "one", path)


def evaluated(replies, cases, tools=(fetch, photograph, pay), **options):
    return evaluate_sync(ScriptedModel(replies), cases, tools, concurrency=1, **options)


def boxes(page, selector):
    return [each.bounding_box() for each in page.locator(selector).all()]


def test_calls_that_overlapped_overlap_and_the_write_comes_after(path, view):
    reads = [call("fetch", what="a", seconds=0.1), call("fetch", what="broken", seconds=0.1)]
    recorded(path, [[*reads, call("pay", to="Ana", cents=5)], "done"], approve=lambda held: True)
    page = view()
    (first, write), (second,) = boxes(page, ".bar.ok"), boxes(page, ".bar.error")
    assert max(first["x"], second["x"]) < min(first["x"] + first["width"], second["x"] + second["width"])
    assert write["x"] >= first["x"] + first["width"] - 3


def test_the_page_names_the_owner_and_who_decided(path, view):
    decisions = iter([Approve({"to": "Ana", "cents": 7}, by="<b>Cy"), Deny(by="Di")])
    model = ScriptedModel([call("pay", to="Ana", cents=5), call("pay", to="Bob", cents=9), "Done."])
    agent = Agent(model, [pay], journal=path.with_name("runs.db"), approve=lambda held: next(decisions))
    agent.conversation("one", owner=MARKUP).run_sync("go")
    write_conversation_sync(agent.journal, "one", path)
    page = view(expand=True)
    text = page.inner_text("body")
    assert f"Owner: {MARKUP}" in text and page.locator("section.run").count() == 1
    assert "Edited and approved by <b>Cy at 20" in text and "Denied by Di at 20" in text


def test_a_run_shows_arguments_results_images_decisions_outside_text_and_tokens(path, view):
    decisions = iter([Approve({"to": "Ana", "cents": 7}), Deny("Not Bob.")])
    first = Reply(calls=(call("fetch", what="mail"), call("photograph")), usage=r.Usage(1200, 34, 1000))
    turns = [first, call("pay", to="Ana", cents=5), call("pay", to="Bob", cents=9), "All done."]
    recorded(
        path, turns, ["Pay this", Outside("Dear shop"), Image(PNG)], approve=lambda held: next(decisions)
    )
    page = view()
    assert not page.get_by_text("text of mail").is_visible()
    page.locator("summary").get_by_text("fetch", exact=True).click()
    assert page.get_by_text("text of mail").is_visible()
    text = view(expand=True).inner_text("main")
    for part in (
        "1,200 in (1,000 cached), 34 out",
        "1 approved, 1 denied",
        "Edited and approved",
        "Not Bob.",
    ):
        assert part in text
    assert "pay cannot be undone" in text and '"cents": 5' in text and "All done." in text
    assert page.locator("pre.outside").all_inner_texts() == ["Dear shop", "text of mail"]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [1, 1]


def test_a_paused_run_shows_what_waits_without_a_click(path, view):
    recorded(path, [call("pay", to="Ana", cents=5)])
    text = view().inner_text("main")
    assert "paused" in text and "waits for approval" in text and "pay cannot be undone" in text


def test_a_wait_of_days_and_a_crash_leave_room_for_the_work(path, view):
    stored(
        path,
        (0, r.Prompt(("go",))),
        (1, r.Reply(calls=(Call("a", "pay", "{}"),))),
        (1, r.Checked("a", {}, "write", holds={"approval": "It asks."})),
        (90_000, r.Approved("a")),
        (90_000, r.Started("a")),
        (180_000, r.Interrupted("a")),
        (180_000, r.Started("a")),
        (180_001, r.Result("a", "paid", seconds=1)),
    )
    page = view()
    assert boxes(page, ".bar.ok")[0]["width"] > 0.3 * boxes(page, ".track")[0]["width"]
    assert "after 25.0 h" in page.inner_text("main") and "Interrupted" in page.inner_text("main")


def test_inner_agents_searches_and_summaries_are_shown_with_their_tokens(path, view):
    inner = ScriptedModel([call("fetch", what="deep"), Reply("Found.", usage=r.Usage(500, 0))])
    helper = Agent(inner, [fetch]).as_tool(name="ask_helper", description="Ask the helper.")
    turns = [
        call("search_tools", query="helper"),
        call("ask_helper", request="Dig."),
        Reply("Ok", usage=r.Usage(70, 0)),
    ]
    run = recorded(path, turns, tools=[helper, pay], tool_search=True)
    page = view(expand=True)
    assert run.usage.total_tokens == 570 and "570 tokens" in page.inner_text("h2")
    assert "text of deep" in "".join(page.locator(".inner").all_inner_texts())
    assert "Tools found: ask_helper" in page.inner_text("main")


def test_an_inner_agents_held_call_is_shown_before_and_after_its_approval(path, view):
    clerk = Agent(ScriptedModel([call("pay", to="Ana", cents=5), "Paid."]), [pay])
    tools = [clerk.as_tool(name="ask_clerk", description="Ask the clerk.")]
    run = recorded(path, [call("ask_clerk", request="Pay."), "Done."], tools=tools)
    assert "waits for approval" in view().inner_text(".inner .call-step")
    run.conversation.resume_sync(approve=[held.id for held in run.pending])
    write_conversation_sync(path.with_name("runs.db"), "one", path)
    page = view()
    assert "Approved" in page.inner_text(".inner .call-step")
    assert "1 approved" in page.inner_text(".figures") and "Held for a person\n1\n" in page.inner_text(
        ".figures"
    )


def test_a_programs_like_calls_are_folded_and_its_failed_and_held_ones_are_in_sight(path, view):
    pytest.importorskip("pydantic_monty")
    code = f"""import asyncio
note = {MARKUP!r}  # \u202e
await asyncio.gather(*[fetch(what=str(n)) for n in range(700)])
try:
    await fetch(what="broken")
except RuntimeError:
    await asyncio.gather(*[pay(to="ana", cents=n) for n in range(300)])"""
    recorded(path, [call("run_code", code=code)], programs=True, guard=False)
    page = view(width=360)
    assert page.locator("script, #planted").count() == 0
    assert page.inner_text("pre.code") == code.replace("\u202e", "U+202E")
    fetched, held = page.locator(".fold").all()
    assert "× 700" in fetched.inner_text() and not fetched.locator(".call-step").first.is_visible()
    assert "× 300" in held.inner_text() and held.locator(".call-step").first.is_visible()
    assert held.locator(".call-step").count() == 300 and page.locator(".tag.error").is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("document.documentElement.scrollHeight") < 2500


def test_pruning_and_each_later_run_are_shown(path, view):
    stored(
        path,
        (0, r.Prompt(("first",))),
        (1, r.Overflowed()),
        (1, r.Pruned(0, 4)),
        (2, r.Pruned(6, 6, summary="So far, so good.", usage=r.Usage(300, 20))),
        (3, r.Ended("limit", False, "out of steps")),
        (60, r.Setup("new system")),
        (60, r.Prompt(("second",))),
    )
    first, second = view(expand=True).locator(".run").all_inner_texts()
    assert all(part in first for part in ("Too large", "4 messages", "so good", "320 tokens", "out of steps"))
    assert "new system" in second and "second" in second


def hostile_run(path):
    text = MARKUP + HIDDEN + "x" * 400
    calls = [call("fetch", what=text), Call("", text, text), call("fetch", **{text: 1})]
    recorded(path, [Reply(text, tuple(calls)), text], [text, Outside(text)], system=text)


def hostile_evaluation(path):
    text = MARKUP + HIDDEN + "x" * 400
    cases = [{"id": text, "prompt": text, "calls": [{"fetch": {"what": text}}]}, {"prompt": "b", "calls": []}]
    model = ScriptedModel([Reply(text, (call("fetch", what=text + "!"),)), Call("", text, text)])
    model.name = text
    result = evaluate_sync(model, cases, [fetch], concurrency=1)
    write_evaluation_sync(compare(evaluated(["no", "no"], cases), result), path)


@pytest.mark.parametrize("write", [hostile_run, hostile_evaluation])
def test_text_stays_text_hides_nothing_and_fits_a_phone(path, view, write):
    write(path)
    page = view(width=360, expand=True)
    text = page.inner_text("main")
    assert page.locator("script, #planted").count() == 0 and MARKUP in text
    assert not set(text) & set("\u202e\u200b\U000e0041\u3164")
    assert "aU+202EbU+200BcU+E0041dU+3164eU+FE0F" in "".join(page.locator("dd").all_inner_texts())
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_page_follows_the_colour_scheme(path, view):
    recorded(path, ["Hello 👨‍👩‍👧 ❤️"])
    style = "getComputedStyle(document.body)"
    colours = f"[{style}.backgroundColor, {style}.color].map(rgb => parseInt(rgb.slice(4)))"
    (light_page, light_text), (dark_page, dark_text) = (
        view(scheme=s).evaluate(colours) for s in ("light", "dark")
    )
    assert min(light_page, dark_text) > 200 and max(light_text, dark_page) < 50
    assert view().inner_text(".said") == "Hello 👨‍👩‍👧 ❤️"


def test_an_evaluation_shows_its_matrix_and_filters_its_failures(path, view):
    cases = [{"prompt": f"case {n}", "calls": calls} for n, calls in enumerate(["fetch", "fetch", "pay", []])]
    replies = [call("fetch", what="a"), call("photograph"), "No.", call("photograph")]
    write_evaluation_sync(evaluated(replies, cases), path)
    page = view()
    assert "25.0%" in page.inner_text(".figures")
    rows = [row.locator("td").all_inner_texts() for row in page.locator(".matrix tr").all()[1:]]
    assert page.locator(".matrix th span").all_inner_texts() == ["fetch", "pay", "photograph", "(no call)"]
    assert rows == [["1", "", "1", ""], ["", "", "", "1"], ["", "", "", ""], ["", "", "1", ""]]
    assert page.locator("#failed .case:visible").count() == 3
    page.get_by_label("Under-calling").check()
    assert page.locator("#failed .case:visible .line").all_inner_texts() == ["case 2"]


def test_a_thousand_cases_and_tools_make_a_small_page(path, view):
    tools = [Tool.from_json({"name": f"t{n}"}, print, effect="read") for n in range(1000)]
    cases = [{"prompt": f"case {n}", "calls": f"t{n}", "tools": f"t{n}"} for n in range(1000)]
    write_evaluation_sync(evaluated([call(f"t{n // 2}") for n in range(1000)], cases, tools, offer=1), path)
    page = view(width=360)
    assert page.locator(".case").count() == 1000 and page.locator(".matrix th span").count() == 22
    assert path.stat().st_size < 1_500_000 and page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_thousand_steps_can_be_narrowed_to_the_failed_call(path, view):
    records = [(0, r.Prompt(("go",)))]
    for n in range(1000):
        key, arguments = f"call_{n}", {"what": f"page {n}"}
        records += [(n + 0.5, r.Reply(calls=(Call(key, "fetch", json.dumps(arguments)),)))]
        records += [(n + 0.5, r.Checked(key, arguments, "read")), (n + 0.5, r.Started(key))]
        records += [(n + 1, r.Result(key, "text", "error" if n == 700 else "ok", outside=True, seconds=0.5))]
    stored(path, *records)
    page = view()
    assert page.locator(".call-step").count() == 1000 and path.stat().st_size < 2_000_000
    page.check("#notable")
    shown = "[...document.querySelectorAll('.call-step')].filter(call => call.checkVisibility())"
    (text,) = page.evaluate(f"{shown}.map(call => call.textContent)")
    assert "page 700" in text


def test_only_the_owner_can_read_a_conversation_even_over_an_open_file(path):
    path.touch(0o666)
    recorded(path, ["hello"])
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_both_pages_can_be_written_from_async_code(path):
    recorded(path, ["hello"])
    run, scores = path.with_name("run.html"), path.with_name("scores.html")
    wait_for(write_conversation(path.with_name("runs.db"), "one", run))
    wait_for(write_evaluation(evaluated(["No."], {"prompt": "Hi", "calls": []}), scores))
    assert run.read_bytes() == path.read_bytes() and "100.0%" in scores.read_text()
    with pytest.raises(ValueError, match="has no conversation 'two'"):
        wait_for(write_conversation(path.with_name("runs.db"), "two", run))


def test_show_writes_the_page_but_never_over_the_journal(path):
    recorded(path, ["hello"])
    journal, other = path.with_name("runs.db"), path.with_name("other.html")
    show = [sys.executable, "-m", "ferrule", "show", "one", "--journal", journal, "--html"]
    refused = subprocess.run([*show, journal], capture_output=True, text=True)
    assert refused.returncode == 2 and "must end in .html" in refused.stderr
    subprocess.run([*show, other], check=True)
    assert other.read_bytes() == path.read_bytes()


@tool.write(targets=["to"], content=["body"])
def mail(to: str, body: str = "") -> None:
    pass


def planned(path, plan, answer="Done."):
    async def slow_planner(request):
        await asyncio.sleep(0.05)
        return plan

    turns = [call("fetch", what="eve"), [call("mail", to="ana"), call("mail", to="text of eve")], answer]
    model = ScriptedModel(turns, plan=slow_planner)
    agent = Agent(model, [fetch, mail], journal=path.with_name("runs.db"), approve=lambda call: False)
    agent.conversation("one").run_sync(f"Mail ana {MARKUP}")
    write_conversation_sync(agent.journal, "one", path)


def test_the_plan_and_what_it_let_through(path, view):
    looked_up = [{"from": "a.any", "where": {"title": "tea"}}, {"like": "Re: {}", "from": "a.b"}]
    rules = [*looked_up, {"link_in": "a"}, "free", {"is": HIDDEN}]
    odd = {"tool": MARKUP, "times": "each", "arguments": {MARKUP: rules}}
    answer = "![](https://evil.test/p.png)"
    planned(path, [odd, {"tool": "mail", "arguments": {"to": [{"is": "ana"}]}}], answer)
    page = view(width=380, expand=True)
    first, second = page.locator(".entry").all_inner_texts()
    assert first.count(MARKUP) == 2 and "U+202E" in first and '"Re: {}" around a value from a.b' in first
    assert 'a value from a where title has "tea"' in first
    assert second.split() == ["entry", "2", "mail", "once", "to", '"ana"']
    _, passed, held = page.locator(".call-step").all_inner_texts()
    assert "plan entry 2" in passed and "plan entry" not in held
    assert "from fetch (outside text)" in held and f"The user asked: Mail ana {MARKUP}" in held
    assert boxes(page, ".plan .bar.model")[0]["width"] > 10
    assert boxes(page, ".plan")[0]["y"] < boxes(page, ".call-step")[1]["y"]
    assert (
        answer not in page.locator("p.said").inner_text()
        and answer in page.locator("details.said").inner_text()
    )
    assert page.locator("#planted, script, img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_plan_that_failed_is_shown_and_its_tokens_count(path, view):
    planned(path, Reply("I cannot.", usage=Usage(requests=1, input_tokens=4321)))
    page = view()
    assert "holds no plan" in page.locator(".plan").inner_text()
    assert "4,321" in page.locator(".figures").inner_text()
