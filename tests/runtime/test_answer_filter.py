"""The answer filter, judged by what a real renderer makes of its output."""

import random
import re
import time
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from ferrule.core.guard.answers import MAX_HELD, AnswerFilter, filter_answer

LOGO = "https://corp.example/logo.png?a=1&b=2"
PAGE = "https://corp.example/page"
EVIL = "https://evil.test/p?d=secret"
RENDERERS = [
    MarkdownIt("commonmark", {"html": html}).enable(rules)
    for html in (True, False)
    for rules in ([], ["table", "strikethrough"])
]


def may_load(address):
    return address == LOGO


def is_known(address):
    return address in (LOGO, PAGE)


def filtered(text):
    return filter_answer(text, may_load, is_known)


class Page(HTMLParser):
    """Collects what a browser would fetch, the links, and the visible text."""

    def __init__(self, html):
        super().__init__()
        self.loads, self.links, self.text = [], [], ""
        self._link = None
        self.feed(html + "<p>")
        self.close()

    def handle_starttag(self, tag, attrs):
        if tag in ("script", "style"):
            self.loads.append(tag)
        for name, value in attrs:
            if not value:
                continue
            if (tag, name) == ("a", "href"):
                self._link = [value, ""]
                self.links.append(self._link)
            elif name in ("src", "href", "data", "poster") or (
                name not in ("alt", "title", "class") and "evil" in value
            ):
                self.loads.append(value)

    def handle_endtag(self, tag):
        if tag == "a":
            self._link = None

    def handle_data(self, data):
        self.text += data
        if self._link:
            self._link[1] += data


def leaks(markdown):
    found = []
    for renderer in RENDERERS:
        # To a browser `<![` starts a comment, but html.parser raises.
        page = Page(renderer.render(markdown).replace("<![", "<!x["))
        found += [address for address in page.loads if not may_load(address)]
        for address, text in page.links:
            if re.match(r"\s*(\w+:|[/\\]{2})", address) and "evil" in address and "evil" not in text:
                found.append(address)
    return found


LEAKING = [
    f"![]({EVIL})",
    f'![a]({EVIL} "title")',
    f"![a](<{EVIL}>)",
    f"![a [b] c](\n{EVIL}\n)",
    f"![a][r]\n\n[r]: {EVIL}",
    f"[R]: {EVIL}\n\n![r][]",
    f"![r]\n\n> - [r]:\n>   {EVIL}",
    f"![a\\]b]\n\n[a\\]b]: {EVIL}",
    f"[![a]({EVIL})]({PAGE})",
    f"[![a]({LOGO})]({EVIL})",
    f"![a`]({LOGO})`]({EVIL})",
    "![](//evil.test/p)",
    "![](&#104;ttps://evil.test/p)",
    "![](https\\://evil.test/p)",
    f"[click]({EVIL})",
    f"[{PAGE}]({EVIL})",
    f"[click][1]\n\n[1]: {EVIL}",
    f'<a href="{EVIL}">click</a>',
    f"<IMG SRC='{EVIL}'>",
    f"> <img\n> src='{EVIL}'>",
    f"<div><img/src={EVIL}>",
    f'<img alt=">" src="{EVIL}">',
    f'<img src="{LOGO}" srcset="{LOGO} 1x, {EVIL} 2x">',
    f'<iframe src="{EVIL}"></iframe>',
    f'<video poster="{EVIL}">',
    f'<link rel="stylesheet" href="{EVIL}">',
    f'<object data="{EVIL}">',
    f'<svg><image xlink:href="{EVIL}"/></svg>',
    f'<b style="background:url({EVIL})">a</b>',
    f"<style>@import '{EVIL}';</style>",
    f'<meta http-equiv="refresh" content="0;url={EVIL}">',
    f'<base href="{EVIL}">',
    f"<div>\n<x:/style=background:url({EVIL})>",
    f'<div>\n`<img src="{EVIL}">`',
    f'<pre>\n\n```\n<img src="{EVIL}">\n```',
    f"\\`![]({EVIL})`",
    f"`a\nb` ![]({EVIL}) `",
    f"a|b\n-|-\n`a|![]({EVIL})`",
    f"- a\n  ```\n![]({EVIL})",
    f"- ```\n  ```\n  ![]({EVIL})",
    f"``` `\n![]({EVIL})",
    f"```\r```\r![]({EVIL})",
    f"![{'a' * MAX_HELD}]({EVIL})",
    f"<img{' ' * MAX_HELD}src='{EVIL}'>",
]

HARMLESS = [
    "Hello! It costs ~5 (or so): a < b, c > d, and <3.",
    "if a<b then x=1\n\nand y>2",
    "x[0](y), handlers[name](a, b) and f[1]() with vec![1, 2]",
    "Map<String, List<Link>> and <b>bold</b><br/>",
    "[Bob]: What? No.\n- [x] done\nitems[0]: https://evil.test/a",
    f"See {EVIL}, <{EVIL}>, [{EVIL}]({EVIL}) or <ana@corp.example>.",
    f'![logo]({LOGO} "Logo") [page]({PAGE}) [up](#usage) [file](src/a.py)',
    f"[![logo]({LOGO.replace('&', '&amp;')})]({PAGE})",
    f"![logo][l] and [page][p]\n\n[l]: {LOGO}\n[p]: {PAGE} 'The page'",
    f"[l]: <{LOGO}>\n\n![l]",
    f'<a href="{PAGE}"><img src="{LOGO}" width=20 alt="a logo"></a> <i style="color: red">a</i>',
    f"Write `![]({EVIL})` or `` <img src=`{EVIL}`> ``",
    f"[`a`]({PAGE}) and `<img src=x>`",
    f'```html\n<img src="{EVIL}">\n\n<script>a[0](//b)</script>\n```\n~~~\n![]({EVIL})\n~~~\n',
    f"1. Run:\r\n   ```md\r\n   ![]({EVIL})\r\n   ```\r\n2. `<a href=x>`",
    f"````\n```\n![]({EVIL})\n```\n````",
]

FRAGMENTS = [
    *["![", "[", "]", "](", ")", "(", "]:", "]: ", "[r]", "![r]", "[r]: ", "[]", "!", "\\", '"', "'", "="],
    *["`", "`", "``", "```", "\n```\n", "\n~~~\n", "\n  ```\n", "\n    ```\n", "|", "\n-|-\n", "a", " ", " "],
    *["\n", "\n", "\n\n", "\r", "\r\n", "\t", "  ", "\n> ", "\n- ", "\n1. ", "\n  ", "\u00a0", "&#58;", "#"],
    *["<", ">", "<div>", "</div>", "<pre>", "<!--", "-->", "<?", "?>", "<img", "<b ", " src=", "<a href="],
    *[EVIL, LOGO, PAGE, f"![]({EVIL})", f"<img src='{EVIL}'>", f"[a]({EVIL})", f"]({LOGO})", f"]({PAGE})"],
    *[f"\n\n[r]: {EVIL}\n", f"\n\n[r]: {PAGE}\n", f"`![]({EVIL})`", f"`<img src='{EVIL}'>`", "<x:y", "@a.b>"],
]


def generated(rng):
    fragments = rng.sample(FRAGMENTS, rng.choice([6, 12, len(FRAGMENTS)]))
    text = "".join(rng.choices(fragments, k=rng.randint(2, 16)))
    if rng.random() < 0.5:
        inner = rng.choice(LEAKING[:-2] + HARMLESS)
        cut = rng.randint(0, len(text))
        text = text[:cut] + inner + text[cut:]
    return text


def streamed(text, rng, largest):
    answer = AnswerFilter(may_load, is_known)
    pieces, start = [], 0
    while start < len(text):
        end = start + rng.randint(0, largest)
        pieces.append(answer.feed(text[start:end]))
        start = end
    return [*pieces, answer.finish()]


@pytest.mark.parametrize("text", LEAKING, ids=lambda text: text[:50])
def test_what_would_leak_becomes_text_that_shows_its_address(text):
    assert leaks(text)
    assert not leaks(filtered(text))
    assert "evil.test/p" in Page(RENDERERS[0].render(filtered(text))).text


@pytest.mark.parametrize("text", HARMLESS)
def test_everything_else_is_unchanged(text):
    assert filtered(text) == text


@pytest.mark.parametrize("text", [f"[r]: {PAGE}\n\n![a][R]", f"![r]\n\n[r]: {PAGE}", f"![a]({PAGE})"])
def test_an_address_that_is_only_known_is_shown_but_not_loaded(text):
    page = Page(RENDERERS[0].render(filtered(text)))
    assert page.loads == []
    assert PAGE in page.text


@pytest.mark.parametrize("seed", range(4))
def test_no_generated_answer_leaks(seed):
    rng = random.Random(seed)
    for _ in range(400):
        text = generated(rng)
        assert not leaks(filtered(text)), text


def test_no_part_of_a_stream_leaks_while_it_is_shown():
    rng = random.Random(0)
    for text in [*LEAKING, f"![r]\n\n[r]: {EVIL} and more", f"`![]({EVIL})` b"]:
        shown = ""
        for piece in filter(None, streamed(text, rng, 40)):
            shown += piece
            assert not re.search(r"<img[^>]*evil", RENDERERS[0].render(shown)), shown


@pytest.mark.parametrize("largest", [1, 3, 30])
def test_the_pieces_join_to_the_whole_however_the_text_is_split(largest):
    rng = random.Random(largest)
    texts = [*LEAKING, *HARMLESS, *(generated(rng) for _ in range(1000))]
    texts += [generated(rng) + rng.choice("a `") * (MAX_HELD - gap) + generated(rng) for gap in range(20)]
    for text in texts:
        assert "".join(streamed(text, rng, largest)) == filtered(text), text


def test_plain_text_and_fenced_code_are_not_delayed():
    answer = AnswerFilter(may_load, is_known)
    for piece in ["Hi!", " It is", " (a): b", "\n", "a < b", "\n```py\n", "x[0]", "(<a", "\n"]:
        assert answer.feed(piece) == piece


@pytest.mark.parametrize("unit", ["![", "](", "<a", "<a ", "`a``", "[a]:", "\n", " ", "~"])
def test_little_is_held_back_and_time_is_linear(unit):
    def seconds(count):
        answer = AnswerFilter(may_load, is_known)
        start = time.process_time()
        answer.feed(unit * count)
        assert len(answer.finish()) <= MAX_HELD * len("&lt;")
        return time.process_time() - start

    assert seconds(16_000) < 10 * seconds(4_000) + 0.05
