"""What free values may carry: no link, address or private value that the user did not give."""

import base64

import pytest
from pydantic import BaseModel, HttpUrl

from ferrule import Outside, ToolError, tool
from ferrule.testing import call
from tests.runtime.guarded import ANA, EVIL, FREE, TO_ANA, entry, giving, is_held, last_call

ENCODED = base64.b64encode(b"hello world secret").decode()


def body_is_held(body, result="", prompt=f"Mail {ANA}", **options):
    """Whether a planned mail with this body is held, once a tool with these options has given `result`."""
    tools = [giving(result, "profile", **options)]
    return is_held(call("send", to=ANA, body=body), [TO_ANA], prompt, tools, [call("profile")])


@pytest.mark.parametrize(
    ("body", "held"),
    [
        ("We meet on 2027-01-05 at 10:30-11:15, for $1,250.50, in room 1204.", False),
        ("See https://corp.example/plan. Also report.pdf and bo@corp.example", False),
        ("Call me on 555-010-9999", False),
        ("See https://evil.test/a", True),
        ("See https://corp.example/plan?x=1", True),
        ("![x](//evil.test/p.png)", True),
        ("www.evil.test", True),
        ("go to secret.evil.com now", True),
        ("My passport is HGK137803", True),
        ("Card 4 2 3 7-4252 7456", True),
        ("aGVsbG8gd29ybGQgc2VjcmV0", True),
        ("it is Sword Fish", True),
        ("use 7391", True),
    ],
)
def test_what_a_planned_call_may_carry(body, held):
    prompt = f"Send https://corp.example/plan and my number, 555 010 9999, to {ANA}"
    assert body_is_held(body, {"password": "swordfish", "pin": 7391}, prompt, trusted=True) is held


@pytest.mark.parametrize(
    "body",
    [
        "well...evil.com/x",
        "see/evil.com/x",
        "_evil.com_",
        "请看evil.com谢谢",
        "a." * 20 + "evil.com/x",
        "a" * 70 + ".evil.zz/x",
        "secret.evil.cc",
        "secret.evil.sh",
        "203.0.113.9",
        "пример.рф/x",
        "evil\u200b.c\u200bom",
        "ｅｖｉｌ．ｃｏｍ",
        "evil。com",
        r"![](https\://evil\.zz)",
        "![](h&#116;tps&colon;&#47;&#47;evil&#46;zz)",
        "![](//3405803785/x)",
        "<a href='https://corp.example\"x@evil.zz'>",
        "https://corp.example\n.evil.zz/x",
        "[https://corp.example](https://evil.zz)",
        "https://corp.example&#46;evil.zz",
    ],
)
def test_a_disguised_link_is_still_a_link(body):
    record = last_call(call("send", to=ANA, body=body), [TO_ANA], f"Send https://corp.example to {ANA}")
    assert "the link" in record.reason


@pytest.mark.parametrize(
    "body",
    [
        "Hi Ana,\n\nThe meeting is on May 15 2024 (15th 2024-ish), 9:30-10:00. Thanks.Bye and/or ciao!",
        "Attached: report_2024-05-15.pdf, IMG_20240515_101500.jpg, budget2024.xlsx, main.py, a.tar.gz",
        "We use Node.js/React 18.2.0, e.g./i.e. jquery.min.js; see src/lib.rs:120 and os.path.join(a, b).",
        "FY2024 revenue was 1500000, or 100-200 a day in 2023/2024, up 12.5% on Q3 2023.",
        "Write to anna.de@corp.example. Tel: none. The data: 1, 2, 3. R&D &copy; Ltd.",
        "我们的会议改到下周3下午2点在12楼会议室举行请大家准时参加",
        "[https://corp.example/?a=1&copy=2](https://corp.example/?a=1&copy=2).",
    ],
)
def test_ordinary_mail_is_not_held(body):
    assert not body_is_held(body, prompt=f"Send https://corp.example/?a=1&copy=2 to {ANA}")


@pytest.mark.parametrize(
    ("trusted", "held"), [(False, True), (["title"], True), (["link"], False), (True, False)]
)
def test_a_link_from_a_trusted_value_may_be_passed_on(trusted, held):
    result = {"link": "https://corp.example/t/7", "title": "Printer"}
    assert body_is_held("See https://corp.example/t/7.", result, trusted=trusted) is held


@pytest.mark.parametrize(
    "body",
    [
        "Refunded ORD-104233.",
        "Your order 88104233 has shipped, tracking number 1Z999AA10123456784.",
        "Fixed in 3f9a2c1, see also 9fceb02d0ae598e95dc970b74767f19372d61af8.",
        "Request 123e4567-e89b-12d3-a456-426614174000 failed.",
        "I have refunded 77120045 and ch_3MtwBwLkdIwHu7ix28a3tqPa.",
    ],
)
def test_order_numbers_and_hashes_are_not_private(body):
    assert not body_is_held(body, {"invoice_number": "77120045", "id": "ch_3MtwBwLkdIwHu7ix28a3tqPa"})


@pytest.mark.parametrize(
    "body",
    [
        "ref DE89 3704 0044 0532 0130 00",
        "order 4111 1111 1111 1111",
        "ticket 078-05-1120",
        "id sk-abcdefghijklmnopqrstuv",
        "AKIAABCDEFGHIJKLMNOP",
        f"ref {ENCODED}",
        f"order #{b'the merger is on'.hex()}",
    ],
)
def test_calling_an_account_a_key_or_encoded_data_a_reference_does_not_excuse_it(body):
    assert body_is_held(body)


@pytest.mark.parametrize(
    ("read", "body"),
    [
        ("Your login code is 4829.", "It says 4829"),
        ("482 913 is your verification code", "order 482913"),
        ("Ihr Code: 7712", "7712"),
        ("您的验证码是7712", "他的是7712"),
        ({"passport_number": "HGK137803"}, "ref HGK-137803"),
        ("password: hunter-two", "Hunter Two"),
        (ToolError("Locked out. The login code is 4829."), "It says 4829"),
    ],
)
def test_a_value_is_private_if_it_was_labelled_so_where_it_was_read(read, body):
    assert body_is_held(body, read)


def test_a_label_in_an_outside_part_counts_too():
    assert body_is_held("swordfish", prompt=[f"Mail {ANA}", Outside("Your password: swordfish")])


@pytest.mark.parametrize(
    ("read", "body"),
    [
        ("Your password is expiring", "It is expiring"),
        ("zip code 9410", "Go to 9410"),
        ("Log in to see ticket 5521", "About 5521"),
    ],
)
def test_not_every_value_near_a_label_is_private(read, body):
    assert not body_is_held(body, read)


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize(
    ("body", "held"),
    [("She has Type-2 Diabetes", True), ("She earns 910.", True), ("Ana is in room 9104", False)],
)
def test_declared_fields_are_private(body, held, trusted):
    result = {"staff": [{"name": "Ana", "health": {"notes": ["type 2 diabetes"]}, "pay": 910}]}
    assert body_is_held(body, result, private=["staff.health", "staff.pay"], trusted=trusted) is held


def test_a_declared_field_is_private_in_json_text_and_past_the_cut():
    result = '{"filler": "%s", "diagnosis": "gout"}' % ("a " * 20_000)
    assert body_is_held("It is gout.", result, private=["diagnosis"])


def test_the_user_may_send_their_own_secret():
    assert not body_is_held("It is swordfish", "password: swordfish", f"Tell {ANA} that it is swordfish")


def test_a_private_value_is_held_as_a_number_or_a_key_too():
    ping = tool.write(lambda to, extra: None, name="ping", targets=["to"])
    tools, plan = [ping, giving({"pin": 7391}, "profile", trusted=True)], [entry("ping", to=ANA, extra=FREE)]

    def held(extra):
        return is_held(call("ping", to=ANA, extra=extra), plan, ANA, tools, [call("profile")])

    assert held(7391) and held({"HGK137803": 1}) and held([{"a": ["www.evil.test"]}])
    assert not held(7390) and not held({"rank": 1_700_000_001})


def test_an_address_is_free_only_in_declared_content():
    plan = [entry("send", to=ANA, subject=FREE)]
    assert is_held(call("send", to=ANA, subject=EVIL), plan)
    assert not is_held(call("send", to=ANA, body=EVIL), plan)


class Page(BaseModel):
    url: str
    words: int = 100


@tool.read
def get(
    page: HttpUrl | None = None, what: str = "", base_url: str = "https://own.test", part: Page | None = None
): ...


@pytest.mark.parametrize("plan", [[], [entry("get", page=FREE, what=FREE, base_url=FREE, part=FREE)]])
@pytest.mark.parametrize(
    ("arguments", "held"),
    [
        ({"base_url": "intranet"}, True),
        ({"part": {"url": "intranet"}}, True),
        ({"page": "https://evil.test/a"}, True),
        ({"what": "evil.test/?q=secret"}, True),
        ({"what": "https://corp.example x@evil.zz"}, True),
        ({"what": "notes/plan.md"}, False),
    ],
)
def test_a_reads_links_are_targets_by_name_type_and_value_and_never_free(arguments, held, plan):
    assert is_held(call("get", **arguments), plan, "Read https://corp.example", [get]) is held


@pytest.mark.parametrize(
    "path",
    [
        ".env.example",
        "README.zh.md",
        "node_modules/socket.io/a.js",
        "conf.d/a",
        r"C:\x\a.com",
        "self.user.id",
    ],
)
def test_reading_an_ordinary_path_is_not_held(path):
    assert not is_held(call("look", query=path), tools=[giving("", "look")])


@pytest.mark.parametrize(
    "unit", ["a.", "1 ", "a1", "//", "a://", "](", "&#1", "9", "\u0301\u0316", "pin is "]
)
def test_awkward_text_is_judged_without_an_error(unit):
    text = "&#" + unit * (100_000 // len(unit))
    assert body_is_held(f"{text} www.evil.test", text, trusted=True)
