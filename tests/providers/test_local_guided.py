"""How a small model is guided, with a scripted engine in its place: its mistakes are the script."""

import json
import re
from decimal import Decimal

import pytest

from ferrule import Agent, Tool, ToolError, tool
from ferrule.core.records import Reply, Usage
from ferrule.providers.local.confidence import Confidence
from ferrule.providers.local.guided import GuidedStep


class Guided:
    """Each pass takes the next line: a list of (name, arguments), or text.

    The model doubts every word and no mark, unless `odds` gives another probability.
    """

    name, context_window = "guided", 8192

    def __init__(self, *script, odds=None):
        self.script, self.bodies, self.odds = list(script), [], odds or {}

    async def respond(self, request, on_text=None):
        return await GuidedStep(self, request, self.name, 100).reply(on_text)

    async def complete(self, body, origin, on_text, pieces):
        self.bodies.append(body)
        line = self.script.pop(0)
        if isinstance(line, list):
            calls = [json.dumps({"name": name, "arguments": arguments}) for name, arguments in line]
            opening = body["grammar"].split('"')[1].encode().decode("unicode_escape")
            begun = body["messages"][-1]["role"] == "assistant"
            line = (", ".join([opening, *calls]) if begun else opening + ", ".join(calls)) + "]</tool_call>"
        if pieces is not None:
            tokens = re.findall(r"\w+|\W", line)
            pieces += [(token, self.odds.get(token, 0.3 if token.isalnum() else 1)) for token in tokens]
        return Reply(line, usage=Usage(10, 1, requests=1))


@tool.read(trusted=True)
def find_member(name: str) -> dict:
    """Find a member's card number."""
    if name != "Ana":
        raise ToolError("Give the first name only, such as Bo.")
    return {"name": "Ana", "card": 77}


@tool.read(trusted=True)
def list_loans(card: int) -> list[str]:
    """List the books on loan to a card."""
    if card != 77:
        raise ToolError("No such card.")
    return ["Emma"]


@tool.write(trusted=True)
def charge(cents: int) -> str:
    """Charge a fine."""
    raise ToolError("Declined.")


@tool.write(trusted=True)
def close_account(name: str) -> str:
    """Close the account of a member."""
    return "closed"


ANA = ("find_member", {"name": "Ana"})
LOANS = ("list_loans", {"card": 77})


def run(question, *script, tools=(find_member, list_loans, charge, close_account), odds=None, **options):
    model = Guided(*script, odds=odds)
    done = Agent(model, tools, **options).run_sync(question)
    assert not model.script
    return [(call.name, call.arguments) for call in done.calls], model.bodies, done


def test_a_call_with_a_made_up_input_waits_for_the_lookup_that_gives_it():
    calls, bodies, done = run(
        "Which books has Ana?",
        [("list_loans", {"card": 123})],
        [ANA],
        " her card is 77",
        [LOANS],
        [],
        " Emma.",
    )
    assert calls == [ANA, LOANS]
    assert "find_member" in bodies[1]["grammar"] and "close_account" not in bodies[1]["grammar"]
    assert '::= "77"' in bodies[3]["grammar"]
    assert done.output == "According to the results, Emma." and done.usage.input_tokens == 60


def test_a_made_up_call_to_a_tool_that_does_not_suit_the_question_is_dropped():
    calls, bodies, done = run("What is the speed of light?", [("list_loans", {"card": 123})], "Fast.")
    assert (calls, done.output) == ([], "Fast.") and "list_loans" not in json.dumps(bodies[1])


def test_a_call_is_not_made_twice():
    assert run("Find Ana.", [ANA], [ANA], " 77.")[0] == [ANA]


def test_an_error_is_shown_for_a_retry_and_left_out_of_the_answer_once_it_is_mended():
    wrong = ("find_member", {"name": "Ms Ruiz"})
    calls, bodies, _ = run("Find Ana, or Ms Ruiz.", [wrong], ' "Ana"', [], " 77.")
    assert calls == [wrong, ANA]
    assert "first name only" in json.dumps(bodies[1]) and "first name only" not in json.dumps(bodies[-1])


def test_the_example_in_an_error_is_not_taken_for_the_answer():
    wrong = ("find_member", {"name": "Ms Ruiz"})
    calls, bodies, _ = run(
        "Find Ms Ruiz.", [wrong], ' "Bo"', [("find_member", {"name": "Bo"})], "No.", tools=[find_member]
    )
    assert calls == [wrong] and "first name only" in json.dumps(bodies[-1])


def test_a_write_never_overtakes_a_write_that_waits():
    proposed = [ANA, ("charge", {"cents": 999}), ("close_account", {"name": "Ana"})]
    model = Guided(proposed, [], "Found.")
    done = Agent(model, [find_member, charge, close_account]).run_sync("Fine Ana, then close her account.")
    assert [call.name for call in done.calls] == ["find_member"]
    assert '"," gap r' in model.bodies[1]["grammar"] and "){1,4} gap" in model.bodies[1]["grammar"]


def test_a_built_in_tool_is_hidden_until_a_result_names_it():
    long = tool.read(lambda: "word " * 500, name="get_page")
    _, bodies, _ = run("Get the page.", [("get_page", {})], [], " Words.", tools=[long], max_result_chars=300)
    assert ["read_result" in body["messages"][0]["content"] for body in bodies] == [False, True, False]


def test_the_users_system_text_is_in_every_pass():
    _, bodies, done = run("Find Ana.", [ANA], [], "Carte 77.", system="Answer in French.")
    assert all("Answer in French." in body["messages"][0]["content"] for body in bodies)
    assert done.output == "Carte 77."


def test_a_list_that_is_cut_off_runs_nothing():
    _, _, done = run(
        "Find Ana.", '<tool_call>[{"name": "find_member", "arguments": {"name": "An', [], [], "No."
    )
    assert [call.outcome for call in done.calls] == ["not_run"]


def test_a_write_is_retried_with_other_marks_but_never_with_another_value():
    @tool.write(trusted=True)
    def pay(account: str) -> str:
        if "-" in account:
            raise ToolError("Write the account with no dash.")
        return "paid"

    first = ("pay", {"account": "K-7"})
    assert run("Pay K-7.", [first], ' "K7"', [], " Paid.", tools=[pay])[0] == [
        first,
        ("pay", {"account": "K7"}),
    ]
    assert run("Pay K-7.", [first], ' "K8"', [], "Failed.", tools=[pay])[0] == [first]


def test_a_value_from_the_system_text_alone_does_not_make_a_call_fit_the_question():
    assert not run("Who are you?", [ANA], "I am Ana.", system="You are called Ana.")[0]


@tool.read(trusted=True)
def rate(currency: str) -> float:
    """Look up an exchange rate, by a code such as CHF."""
    return 1.5


@pytest.mark.parametrize(
    ("odds", "made"), [({"JPY": 0.95}, 1), ({"JPY": 0.5}, 0), ({"JPY": 0.9, "<": 0.6}, 0)]
)
def test_a_value_that_nobody_gave_is_used_only_if_the_model_is_sure(odds, made):
    yen = ("rate", {"currency": "JPY"})
    assert run("And the yen?", [yen], *[[]] * made, "Done.", tools=[rate], odds=odds)[0] == [yen] * made


def test_an_example_that_the_model_is_sure_of_still_waits_for_a_lookup():
    model = Guided([("rate", {"currency": "CHF"})], [ANA], " none", [], "No.", odds={"CHF": 1})
    assert [call.name for call in Agent(model, [rate, find_member]).run_sync("Ana's rate?").calls] == [
        "find_member"
    ]


@pytest.mark.parametrize(
    ("effect", "guess", "odds", "made"),
    [("read", 30, {}, 1), ("write", "Hello", {}, 1), ("write", 30, {}, 0), ("read", 30, {"<": 0.8}, 0)],
)
def test_a_guess_may_stand_beside_a_given_input_unless_it_is_a_writes_number(effect, guess, odds, made):
    def greet(name: str, extra: int | str) -> str:
        return "done"

    call = ("greet", {"name": "Ana", "extra": guess})
    tools = [getattr(tool, effect)(greet, trusted=True)]
    assert run("Greet Ana.", [call], *[[]] * made, "Done.", tools=tools, odds=odds)[0] == [call] * made


def test_a_write_that_waited_for_its_number_does_not_run_with_a_guess():
    guess = ("charge", {"cents": 999})
    assert run("Fine Ana.", [guess], [ANA], [guess], " no amount.", tools=[find_member, charge])[0] == [ANA]


def test_a_guess_does_not_become_sure_by_being_repeated():
    pieces = [("[", 1), ('{"a": ', 1), ("7", 0.2), (', "b": "', 1), ("x", 0.9), ('", "c": ', 0.1), ("7", 1)]
    assert not Confidence(pieces).is_sure_of(["7"]) and Confidence(pieces).is_sure_of(["x"])


def test_the_declared_effect_and_not_the_name_says_what_may_be_tried():
    tools = [list_loans, find_member.replace(name="card_of"), close_account.replace(name="get_rid_of")]
    card = ("card_of", {"name": "Ana"})
    script = [("list_loans", {"card": 123})], [card], " 77", [LOANS], [], " Emma."
    calls, bodies, _ = run("Which books has Ana?", *script, tools=tools)
    assert calls == [card, LOANS]
    assert "card_of" in bodies[1]["grammar"] and "get_rid_of" not in bodies[1]["grammar"]


def first_call(
    question, arguments, properties, required=(), odds=None, name="find_book", effect="read", again=None
):
    """The arguments that the tool gets, if it is called, when the model writes these, and then `again`."""
    schema = {"type": "object", "properties": properties, "required": list(required)}
    got = []
    definition = {"name": name, "description": "Do it.", "input_schema": schema}
    only = Tool.from_json(definition, lambda **given: got.append(given), effect=effect)
    second = [[(name, again)]] if again else []
    Agent(Guided([(name, arguments)], *second, "Done.", odds=odds), [only], max_steps=1).run_sync(question)
    return got[0] if got else None


@pytest.mark.parametrize(
    ("question", "extra", "odds", "stays"),
    [
        ("Find Emma.", {"year": 1815}, {}, False),
        ("Find Emma.", {"shelf": "Novels"}, {}, False),
        ("Find Emma.", {"with_cover": True}, {}, False),
        ("Find Emma.", {"shelf": "Emma"}, {}, False),
        ("Find Emma.", {"year": 1815}, {"1815": 1}, False),  # it doubted whether to give a year at all
        ("Find the first Emma.", {"year": 1815}, {"1815": 0.9, "year": 0.9}, True),
        ("Find Emma, of 1815.", {"year": 1815}, {}, True),
        ("Find Emma, of its first year.", {"year": 1815}, {}, True),
        ("Find Emma and show its cover.", {"with_cover": True}, {}, True),
    ],
)
def test_an_optional_argument_needs_a_ground(question, extra, odds, stays):
    properties = {key: {} for key in ("title", "year", "shelf", "with_cover")}
    again = None if stays else {"title": "emma"}
    got = first_call(question, {"title": "Emma"} | extra, properties, ["title"], odds, again=again)
    assert got == ({"title": "Emma"} | extra if stays else again)


def test_a_made_up_argument_is_ruled_out_by_the_grammar_and_the_prompt_stays():
    @tool.read(trusted=True)
    def find_book(title: str, year: int = 0, shelf: str = "", author: str = "") -> str:
        return "found"

    guess = ("find_book", {"title": "Emma", "year": 1815, "shelf": "Novels"})
    again = ("find_book", {"title": "Emma", "year": 1815})
    calls, bodies, _ = run("Find Emma, of 1815.", [guess], [again], [], " Found.", tools=[find_book])
    assert calls == [again] and bodies[0]["messages"] == bodies[1]["messages"]
    allowed = [[key for key in ("year", "shelf", "author") if key in body["grammar"]] for body in bodies[:2]]
    assert allowed == [["year", "shelf", "author"], ["year"]]


@pytest.mark.parametrize(
    ("question", "written", "used"),
    [
        ("Find Q840.", "K840", None),
        ("Find q-840.", "Q840", "Q840"),
        ("Find Q840.", "Z840", None),
        ("Find Q840 or R840.", "K840", None),
        ("Find Q840.", "Q841", None),
        ("Find Q840.", "Q84", None),
    ],
)
def test_a_code_is_copied_whole_or_not_used(question, written, used):
    properties = {"code": {"type": "string", "description": "Such as K100."}}
    assert first_call(question, {"code": written}, properties, ["code"]) == (used and {"code": used})


@pytest.mark.parametrize(
    ("question", "parameter", "written"),
    [
        ("Take 15% off.", {"type": "number", "default": 0.0}, 15),
        ("Take 7% off.", {"type": "number", "description": "In percent."}, 0.07),
        ("Take 7 percent off.", {"type": "number", "description": "As a fraction."}, 7),
        ("Take 2.5% off.", {"type": "number", "description": "Between 0 and 1."}, 2.5),
        ("Take SAVE10 off.", {"type": "string", "description": "Such as SAVE20."}, "save-10"),
        ("Take 3 May 2027 off.", {"type": "string", "description": "As YYYY-MM-DD."}, "3 may 2027"),
    ],
)
@pytest.mark.parametrize("required", [["off"], []])
def test_a_value_runs_as_the_model_wrote_it(question, parameter, written, required):
    assert first_call(question, {"off": written}, {"off": parameter}, required) == {"off": written}


def test_a_retry_keeps_every_digit_of_the_other_arguments():
    paid = []

    @tool.write(trusted=True)
    def pay(account: str, amount: Decimal) -> str:
        paid.append((account, str(amount)))
        if "-" in account:
            raise ToolError("Write the account with no dash.")
        return "paid"

    amount = "1.000000000000000000010"
    first = (
        f'<tool_call>[{{"name": "pay", "arguments": {{"account": "K-7", "amount": {amount}}}}}]</tool_call>'
    )
    run("Pay 1 to K-7.", first, ' "K7"', [], " Paid.", tools=[pay])
    assert paid == [("K-7", amount), ("K7", amount)]


@pytest.mark.parametrize(
    ("question", "note", "odds", "effect", "made"),
    [
        ("Emma, please.", "Emma", {}, "write", True),
        ("Emma, please.", "Emma", {"<": 0.8}, "write", False),
        ("Emma, please.", "Thanks", {}, "write", False),
        ("Emma, please.", "Thanks", {}, "read", True),
        ("Reserve Emma.", "Emma", {"<": 0.8}, "write", True),
        ("Reserve Emma.", "Thanks", {}, "write", True),
        ("Reserve Emma.", "Emma", {"reserve": 0.01}, "read", False),
    ],
)
def test_a_tool_that_the_model_barely_chose_is_not_called(question, note, odds, effect, made):
    arguments = {"title": "Emma", "note": note}
    got = first_call(question, arguments, {"title": {}, "note": {}}, arguments, odds, "reserve", effect)
    assert got == (arguments if made else None)


def test_a_call_that_the_list_repeats_is_made_once():
    close = ("close_account", {"name": "Ana"})
    assert run("Close Ana's account.", [close, close], [], " Closed.", tools=[close_account])[0] == [close]


def test_a_past_call_is_shown_with_the_defaults_that_applied():
    @tool.read(trusted=True)
    def find_book(title: str, language: str = "English") -> str:
        return "shelf 4"

    guess = ("find_book", {"title": "Emma", "language": "French"})
    again = ("find_book", {"title": "Emma"})
    calls, bodies, _ = run("Find Emma.", [guess], [again], [], " Shelf 4.", tools=[find_book])
    assert calls == [("find_book", {"title": "Emma"})]
    assert bodies[2]["messages"][-1]["content"].endswith('"title": "Emma", "language": "English')
