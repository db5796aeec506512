r"""Rewrites an answer so that showing it sends nothing anywhere, and no made-up link hides its address.

In CommonMark and GitHub's Markdown, with or without HTML, whatever loads or links needs one of four marks.
The filter judges each mark by the few characters after it. A mark stays if it is in a plain form and its
address is permitted. Otherwise it is escaped, so that a renderer shows the markup, address and all, as text:

    ![    an image                  becomes   !\[
    ](    an inline address         becomes   ]\(
    ]:    a reference's address     becomes   ]\:
    <     an HTML tag               becomes   &lt;

A reference is judged at its definition, so nothing waits for a definition that may come later. Code is
passed over where `Position` is sure of it. Text is held back only from a mark to where it can be judged, and
never more than `MAX_HELD` characters. No judgement depends on how the text was split into pieces.
"""

import re
from collections.abc import Callable

from ferrule.core.guard.html_tags import addresses_in_tag, has_entity
from ferrule.core.guard.links import extract_links
from ferrule.core.guard.markdown_position import Fence, Position
from ferrule.patterns import pattern

MAX_HELD = 2048

_MARK = pattern(r"[\[\]<`~\r\n]")
_LINE_END = pattern(r"[\r\n]")
_PARAGRAPH_END = pattern(r"(?:\n|\r(?!\n))[ \t]*+[\r\n]")
_BACKTICKS = pattern(r"`+")

# The plain forms hold no markup, so they are harmless even where a renderer reads them in another way.
_LABEL = r"[^\[\]<`\\\r\n]*+"
_ADDRESS_CHARACTER = r"(?:[^\s\x00-\x1f\x7f()<>\[\]`|\\]|\\[_*~&#.()-])"
_ADDRESS = rf"(?:{_ADDRESS_CHARACTER}|\({_ADDRESS_CHARACTER}*+\))++"
_DESTINATION = rf"(?P<angle><)?(?P<address>{_ADDRESS})(?(angle)>)"
_TITLE = r"""(?:"[^"\[\]<`|\\\r\n]*+"|'[^'\[\]<`|\\\r\n]*+')"""
_INLINE = rf"\]\( *+{_DESTINATION}(?: ++{_TITLE})? *+\)"
_INLINE_LINK = pattern(_INLINE)
_INLINE_IMAGE = pattern(rf"\[(?P<alt>{_LABEL}){_INLINE}")
_REFERENCE_IMAGE = pattern(rf"\[(?P<alt>{_LABEL})(?:\] ?\[(?P<label>{_LABEL})(?=\])|(?=\](?!\(| ?\[)))")
_DEFINITION = pattern(rf"\]:[ \t]*+{_DESTINATION}(?![^ \t])")
_PROSE_AFTER_COLON = pattern(r"\]: *+[^\s\[\]<`\\]++ ++[^\s\"'(\[\]<`]")  # a second word is no title
_LAST_LABEL = pattern(rf"\[({_LABEL})")
_ESCAPE = pattern(r"\\(.)|(&)amp;")
_LOCAL_ADDRESS = r"(?!/)[\w.,*#'\"=+$!/-]++"
_CALL_ARGUMENTS = pattern(rf"\]\((?:\)| *+(?P<address>{_LOCAL_ADDRESS})(?![^ ()\[]))")

_AUTOLINK = pattern(r"<[a-zA-Z][a-zA-Z0-9+.-]{1,31}:[^\s<>\[\]`|]*+>")
_TAG_START = pattern(r"</?[a-zA-Z]")
_TAG_OR_LINE_END = pattern(r"[>\r\n]")
_ACTIVE_ELEMENT = pattern(r"<(?:script|style)(?![a-z0-9-])", re.IGNORECASE | re.ASCII)
_LONG_HTML_BLOCK = pattern(r"<(?:[!?]|pre\b|textarea\b)", re.IGNORECASE | re.ASCII)  # blank lines and all

_Step = tuple[int, str]  # how many characters were read, and what is written for them
_ESCAPED_IMAGE = (1, r"\[")
_ESCAPED_LINK = (2, r"]\(")
_ESCAPED_DEFINITION = (2, r"]\:")
_ESCAPED_TAG = (1, "&lt;")


def may_need_filtering(text: str) -> bool:
    """False only for a whole answer that has none of the four marks."""
    return "[" in text or "]" in text or "<" in text


class _NeedMore(Exception):
    """A mark cannot be judged until more text has come."""


class _Ahead:
    """The text from a mark on, as far as the filter may look. `is_whole` says that no more will be seen."""

    def __init__(self, text: str, *, is_last: bool) -> None:
        self.text = text
        self.is_whole = is_last or len(text) == MAX_HELD

    def first(self, count: int) -> str:
        """The first characters. Waits for them."""
        if len(self.text) < count and not self.is_whole:
            raise _NeedMore
        return self.text[:count]

    def before(self, end: re.Pattern[str]) -> str:
        """The text before the first match, or all if there is none. Waits for either."""
        found = end.search(self.text)
        if found is not None:
            return self.text[: found.start()]
        if not self.is_whole:
            raise _NeedMore
        return self.text


class AnswerFilter:
    """Filters one answer, piece by piece. The results of `feed` and `finish` join to the filtered answer.

    Args:
        may_load: Whether a renderer may fetch this address unasked. Such an address may be linked to too.
        is_known: Whether a link may hide this address behind other text. A plain relative address, such as
            `#usage` or the `y` of `x[0](y)`, leads to no other site and is not asked about.
    """

    def __init__(self, may_load: Callable[[str], bool], is_known: Callable[[str], bool]) -> None:
        self._may_load = may_load
        self._is_known = is_known
        self._position = Position()
        self._held = ""
        self._image_labels: set[str] = set()
        self._link_only_addresses: dict[str, str] = {}  # by label, where a definition may not be loaded

    def feed(self, text: str) -> str:
        """Take the next piece, and return as much as can be shown now."""
        if not self._held and self._position.fence is None and _MARK.search(text) is None:
            self._position.add(text)
            return text
        return self._filter(self._held + text, is_last=False)

    def finish(self) -> str:
        """Return what was held back. Call it once, when the answer is over."""
        return self._filter(self._held, is_last=True)

    def _filter(self, text: str, *, is_last: bool) -> str:
        pieces = []
        start = 0
        while start < len(text):
            try:
                count, written = self._step(text, start, is_last=is_last)
            except _NeedMore:
                break
            pieces.append(written)
            start += count
        self._held = text[start:]
        return "".join(pieces)

    def _step(self, text: str, start: int, *, is_last: bool) -> _Step:
        position = self._position
        if position.fence is not None:
            return self._in_fence(position.fence, text, start)
        if text[start] in "\r\n":
            position.end_line(text[start])
            return 1, text[start]
        plain = _up_to(_MARK, text, start)
        if plain:
            position.add(plain)
            return _kept(plain)
        count, written = self._at_mark(_Ahead(text[start : start + MAX_HELD], is_last=is_last))
        position.add(written)
        return count, written

    def _at_mark(self, ahead: _Ahead) -> _Step:
        match ahead.text[0]:
            case "[":
                return self._opening_bracket(ahead)
            case "]":
                return self._closing_bracket(ahead)
            case "<":
                return self._angle_bracket(ahead)
            case _:
                return self._code(ahead)

    def _in_fence(self, fence: Fence, text: str, start: int) -> _Step:
        position = self._position
        code = _up_to(_LINE_END, text, start)
        if fence.is_left_by(code):
            position.doubt_blocks()
            return _kept("")
        if code:
            fence.add(code)
            position.add(code)
            return _kept(code)
        is_closed = fence.end_line()
        if is_closed is None:
            position.doubt_blocks()
        elif is_closed:
            position.fence = None
        position.end_line(text[start])
        return _kept(text[start])

    def _code(self, ahead: _Ahead) -> _Step:
        """At a backtick or a tilde."""
        position = self._position
        character = ahead.text[0]
        if position.may_start_block and ahead.first(3) == character * 3:
            line = ahead.before(_LINE_END)
            info = line.lstrip(character)
            marker = line.removesuffix(info)
            if len(line) == MAX_HELD:
                position.doubt_blocks()
            elif character == "~" or "`" not in info:
                return _kept(line if position.open_fence(marker, info) else marker)
        if character == "~":
            return _kept(character)
        if position.may_start_span():
            span = _code_span(ahead)
            if span is not None and position.is_surely_code(span):
                return _kept(span)
        position.doubt_spans()
        return _kept(character)

    def _opening_bracket(self, ahead: _Ahead) -> _Step:
        if self._position.line.endswith("!"):
            return self._image(ahead)
        self._position.open_bracket()
        return _kept("[")

    def _image(self, ahead: _Ahead) -> _Step:
        if inline := _INLINE_IMAGE.match(ahead.text):
            # A renderer that refuses the address takes the image for a reference.
            label = _label_key(inline["alt"])
            if label not in self._link_only_addresses and _passes(self._may_load, inline["address"]):
                self._image_labels.add(label)
                return _kept(inline[0])
            return _ESCAPED_IMAGE
        line = ahead.before(_LINE_END)
        reference = _REFERENCE_IMAGE.match(line)
        if reference is None or len(line) == MAX_HELD:
            return _ESCAPED_IMAGE
        labels = [_label_key(label) for label in (reference["label"], reference["alt"]) if label is not None]
        for label in labels:
            if label in self._link_only_addresses:  # its definition has gone out, and is not displayed
                return reference.end(), rf"\[{reference['alt']}: {self._link_only_addresses[label]} "
        self._image_labels.update(labels)
        self._position.open_bracket()  # the last `]` is left for the next step
        return _kept(reference[0])

    def _closing_bracket(self, ahead: _Ahead) -> _Step:
        mark = ahead.first(2)
        if mark == "](":
            step = self._inline_link(ahead)
        elif mark == "]:" and self._position.in_definition_label:
            step = self._definition(ahead)
        else:
            step = _kept("]")
        self._position.close_bracket()
        return step

    def _inline_link(self, ahead: _Ahead) -> _Step:
        if link := _INLINE_LINK.match(ahead.text):
            if link["address"] == self._last_label() or _passes(self._may_link, link["address"]):
                return _kept(link[0])
            return _ESCAPED_LINK
        line = ahead.before(_LINE_END)
        call = _CALL_ARGUMENTS.match(line)
        if call is None or len(line) == MAX_HELD or (call["address"] and not _is_local(call["address"])):
            return _ESCAPED_LINK
        self._position.doubt_spans()  # a backtick could be part of the address or the title
        return _kept(call[0])

    def _definition(self, ahead: _Ahead) -> _Step:
        line = ahead.before(_LINE_END)
        # The second word goes out with the first, or a page that shows each piece would see a definition.
        if prose := _PROSE_AFTER_COLON.match(line):
            return _kept(prose[0])
        definition = _DEFINITION.match(line)
        label = self._last_label()
        if definition is None or label is None or definition.end() == MAX_HELD:
            return _ESCAPED_DEFINITION
        address = definition["address"]
        if not _passes(self._may_load, address):
            key = _label_key(label)
            if key in self._image_labels or not _passes(self._may_link, address):
                return _ESCAPED_DEFINITION
            self._link_only_addresses.setdefault(key, address)
        return _kept(definition[0])

    def _last_label(self) -> str | None:
        """The text since the last `[`, if it is plain and on this line."""
        before, bracket, label = self._position.line.rpartition("[")
        if before.endswith("\\") or not _LAST_LABEL.fullmatch(bracket + label):
            return None
        return label

    def _may_link(self, address: str) -> bool:
        return _is_local(address) or self._is_known(address)

    def _angle_bracket(self, ahead: _Ahead) -> _Step:
        position = self._position
        second = ahead.first(2)[1:]
        if second in ("!", "?"):
            self._note_html(ahead.first(2))
            position.doubt_paragraph()
            return _kept("<")
        if not _TAG_START.match(ahead.first(3 if second == "/" else 2)):
            return _kept("<")
        inside = ahead.before(_TAG_OR_LINE_END)
        tag = ahead.text[: len(inside) + 1]
        if _AUTOLINK.fullmatch(tag) and not position.may_be_raw_html:
            return _kept(tag)
        if _ACTIVE_ELEMENT.match(tag):
            return _ESCAPED_TAG
        if not tag.endswith(">"):
            return _kept("<") if self._is_never_a_tag(ahead) else _ESCAPED_TAG
        if "=" not in tag:  # with no value it has no address, as in `Map<String, Link>`
            self._note_html(tag)
            return _kept("<")
        if not self._is_permitted_tag(tag):
            return _ESCAPED_TAG
        self._note_html(tag)
        return _kept(tag)

    def _note_html(self, tag: str) -> None:
        if not self._position.may_start_block:
            return
        self._position.doubt_paragraph()
        if _LONG_HTML_BLOCK.match(tag):
            self._position.doubt_blocks()

    def _is_never_a_tag(self, ahead: _Ahead) -> bool:
        """Whether a `<` with no `>` on its line, as in `a<b`, cannot become a tag with a value."""
        if self._position.may_be_raw_html or self._position.may_start_block:
            return False
        paragraph = ahead.before(_PARAGRAPH_END)
        return len(paragraph) < MAX_HELD and not (">" in paragraph and "=" in paragraph)

    def _is_permitted_tag(self, tag: str) -> bool:
        addresses = addresses_in_tag(tag)
        if addresses is None:
            return False
        return all(map(self._may_load, addresses.loaded)) and all(map(self._may_link, addresses.linked))


def filter_answer(text: str, may_load: Callable[[str], bool], is_known: Callable[[str], bool]) -> str:
    """A whole answer, as `AnswerFilter` would stream it."""
    answer = AnswerFilter(may_load, is_known)
    return answer.feed(text) + answer.finish()


def _kept(text: str) -> _Step:
    return len(text), text


def _up_to(end: re.Pattern[str], text: str, start: int) -> str:
    """The text from `start` to the next match. It is cut short so that no step costs more than a bound."""
    found = end.search(text, start, start + MAX_HELD)
    if found is None:
        return text[start : start + MAX_HELD]
    return text[start : found.start()]


def _code_span(ahead: _Ahead) -> str | None:
    """The code span that starts here, if it ends on this line."""
    line = _up_to(_LINE_END, ahead.text, 0)
    opening = line.removesuffix(line.lstrip("`"))
    runs = _BACKTICKS.finditer(line, len(opening))
    closing = next((run for run in runs if run[0] == opening), None)
    if closing is not None and closing.end() < len(ahead.text):
        return line[: closing.end()]
    ahead.before(_LINE_END)  # one more backtick may follow, or the closing ones may be yet to come
    if closing is None or closing.end() == MAX_HELD:
        return None
    return line


def _passes(test: Callable[[str], bool], written: str) -> bool:
    """Put an address that is written in Markdown to a test, as a renderer would read it."""
    return not has_entity(written) and test(_ESCAPE.sub(r"\1\2", written))


def _is_local(address: str) -> bool:
    """Whether an address is relative, has no query, and could not be taken for a host."""
    if not re.fullmatch(_LOCAL_ADDRESS, address):
        return False
    links, _ = extract_links(address, allow_paths=True)
    return not links


def _label_key(label: str) -> str:
    """Equal for any two labels that a renderer would match."""
    return "".join(filter(str.isalnum, label.lower().upper().casefold()))
