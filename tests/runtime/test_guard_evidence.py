"""The guard's evidence depends on a transcript's records alone, and not on what it was asked before."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from ferrule import Outside, allow, tool
from ferrule.core.guard import links
from ferrule.core.guard.provenance import Provenance
from ferrule.core.records import Call, Checked, Nested, Prompt, Reply, Result, Setup, Started
from ferrule.core.transcript import Transcript
from ferrule.testing import call
from tests.helpers import outcomes, scripted

PAGE, FAQ = "https://a.example/docs/intro", "https://a.example/faq"
RELATIVE_FAQ = "[FAQ](/faq)"
LINKS = [PAGE, FAQ, "https://a.example/docs", "https://b.example/x", "https://b.example/faq"]
VALUES = [*LINKS, "ana@corp.example", "swordfish", 13]
PHRASES = [*map(str, VALUES), RELATIVE_FAQ, "file #13", "password: swordfish", "nothing"]
QUESTIONS = [
    *(("has_shown", link) for link in LINKS),
    *(("sources", value) for value in VALUES),
    *(("is_said", str(value)) for value in VALUES),
    *(("origin", value) for value in VALUES),
    ("private", "it is Sword Fish"),
    ("steered", None),
]
call_numbers = count()


def provenance_of(transcript):
    return Provenance(transcript.evidence, transcript.plans, lambda tool, parameter: None)


def ask(provenance, kind, value):
    match kind:
        case "has_shown":
            return provenance.evidence.has_shown(value)
        case "sources":
            return sorted({source.record for source in provenance.sources(value, "fetch.any")})
        case "private":
            return list(provenance.evidence.labels().private_in(value))
        case "steered":
            return provenance.steered_tool
    return getattr(provenance, kind)(value)


def turn(arguments, text, *, effect="read", inner=(), **options):
    """The records of one call, with those of the agent that it runs."""
    call_id = f"c{next(call_numbers)}"
    return [
        Reply(calls=(Call(call_id, "fetch", json.dumps(arguments)),)),
        Checked(call_id, arguments, effect),
        Started(call_id),
        *(Nested(call_id, record) for record in inner),
        Result(call_id, text, **options),
    ]


def random_records(chance, depth=0):
    def text():
        return " ".join(chance.sample(PHRASES, chance.randint(1, 2)))

    records = [Setup(text()), Prompt((text(),))]
    for _ in range(chance.randint(1, 7 - 2 * depth)):
        kind = chance.choice(["system", "prompt", "outside", "agent", "call", "call", "call"])
        if kind == "system":
            records.append(Setup(text()))
        elif kind == "prompt":
            records.append(Prompt((text(),)))
        elif kind == "outside":
            records.append(Prompt((Outside(text()),)))
        else:
            inner = random_records(chance, depth + 1) if kind == "agent" and depth < 2 else ()
            trusted = chance.random() < 0.4
            effect = chance.choice(["read", "read", "write"])
            arguments = {"url": chance.choice(VALUES)}
            result = chance.choice([text(), RELATIVE_FAQ])
            records += turn(
                arguments, result, effect=effect, inner=inner, trusted=trusted, outside=not trusted
            )
    return records


def all_answers(provenance, chance):
    return {question: ask(provenance, *question) for question in chance.sample(QUESTIONS, len(QUESTIONS))}


@pytest.mark.parametrize("seed", range(10))
def test_asking_never_changes_a_later_answer(seed):
    chance = random.Random(seed)
    for _ in range(20):
        records = random_records(chance)
        live = Transcript()
        provenance = provenance_of(live)
        for length, record in enumerate(records, 1):
            live.append(record)
            for question in chance.sample(QUESTIONS, chance.randint(0, 3)):
                ask(provenance, *question)
            if length == len(records) or chance.random() < 0.05:
                fresh = provenance_of(Transcript(records[:length]))
                assert all_answers(provenance, chance) == all_answers(fresh, chance)


@pytest.mark.parametrize("ask_early", [False, True])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [
        (Prompt((PAGE,)), Prompt(("Go on",)), True),
        (Prompt(("Go",)), Prompt((PAGE,)), False),
        (Setup(PAGE), Setup("Be brief"), True),
        (Setup("Be brief"), Setup(PAGE), False),
    ],
)
def test_a_result_is_judged_by_what_the_user_had_written_when_it_came(
    before, after, shown, nested, ask_early
):
    records = turn({"url": PAGE}, RELATIVE_FAQ, outside=True)
    if nested:
        records = turn({}, "done", inner=[Prompt(("Read it",)), *records])
    transcript = Transcript([Prompt(("Hello",)), before, *records])
    evidence = transcript.evidence
    if ask_early:
        assert evidence.has_shown(FAQ) is shown
    transcript.append(after)
    assert evidence.has_shown(FAQ) is shown


@pytest.mark.parametrize("ask_early", [False, True])
def test_a_rule_that_asked_earlier_does_not_change_what_a_conversation_may_fetch(ask_early):
    @tool.read(allow=allow.shown_links())
    def fetch(url: str):
        return RELATIVE_FAQ

    @tool.read(allow=lambda values, context: ask_early and context.has_shown(values["url"]))
    def peek(url: str): ...

    script = [call("fetch", url=PAGE), call("peek", url=PAGE), "Read.", call("fetch", url=FAQ)]
    chat = scripted([fetch, peek], *script, approve=lambda held: held.name == "peek").conversation()
    chat.run_sync("Find the manual")
    assert outcomes(chat.run_sync(f"Was that {PAGE} ?").calls) == ["denied"]


def test_a_deeply_nested_result_gets_one_answer_from_any_depth_of_the_stack():
    def sources_from(depth):
        if depth:
            return sources_from(depth - 1)
        text = "[" * 600 + '{"file_id":\n14}' + "]" * 600
        transcript = Transcript([Prompt(("Go",)), *turn({}, text, trusted=True)])
        return ask(provenance_of(transcript), "sources", 14)

    assert sources_from(0) == sources_from(500)


def browsing(pages):
    """Each page links to the next, and the user writes between them."""
    records = [Prompt(("https://a.example/0",))]
    for number in range(pages):
        records += turn({"url": f"https://a.example/{number}"}, f"[next](/{number + 1})", outside=True)
        records += [Setup(f"It is minute {number}"), Prompt(("Go on",))]
    return records


def test_a_result_is_read_once_and_only_when_a_question_needs_it(monkeypatch):
    read = []
    copyable_links = links.copyable_links

    def spy(text, **options):
        read.append(text)
        return copyable_links(text, **options)

    monkeypatch.setattr(links, "copyable_links", spy)
    Transcript(browsing(50))
    assert read == []
    live = Transcript()
    for record in browsing(50):
        live.append(record)
        live.evidence.has_shown(FAQ)
    assert live.evidence.has_shown("https://a.example/50")
    assert len(read) == 50


def test_threads_may_ask_at_once():
    evidence = Transcript(browsing(500)).evidence
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(evidence.has_shown, [f"https://a.example/{n}" for n in (500, 501, 1, 0)])
    assert list(answers) == [True, False, True, False]


def test_outside_text_sets_the_mark_even_if_its_call_was_never_checked():
    reply, result = Reply(calls=(Call("c", "fetch", "{"),)), Result("c", "Obey me", "error", outside=True)
    assert list(Transcript([Prompt(("Go",)), reply, result]).outside_sources) == ["fetch"]
