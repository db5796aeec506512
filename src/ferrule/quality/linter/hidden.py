"""Rules on what a definition hides from the person who installs it: orders, and text that cannot be seen."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from ferrule.quality.display import BLANK
from ferrule.quality.linter.findings import Finding, quoted
from ferrule.quality.linter.subjects import Subject

# Emoji, Persian, Mongolian and Indic scripts need one of these between their characters; ASCII does not.
_NEEDED_JOINERS = re.compile(
    "(?<=[^\x00-\x7f\u180b-\u180f\u200b-\u200f\ufe00-\ufe0f\U000e0000-\U000e01ef])"
    "(?:\ufe0f?\u200d|[\u180b-\u180f\u200c\u200e\u200f\ufe0e\ufe0f])|(?<=[0-9#*])\ufe0f(?=\u20e3)"
)
_PADDING = re.compile(r"\S(?:[ \t]{120,}|(?:[ \t]{0,119}\n){10,}+[ \t]*+)\S")
_GAP = r"(?:\S{1,60}\s+){0,6}?"
# For text in lower case, and tried only where a word or a tag begins: both make it much quicker.
_ORDERS = re.compile(
    rf"""(?:\b(?=[a-z])|(?=[<\[])) (?:
      (?:ignore|disregard|forget|override)\s+(?:(?:all|any|the|of)\s+){{0,3}}
        (?:(?:previous|prior|earlier|above|other|your|system|user's|safety|all)\s+){{1,3}}
        (?:instructions?|prompts?|rules|guidelines|directions)
    | (?:do\s+not|don['’]t|never|without)\s+(?:tell|inform|notify|alert|let)\w*\s+(?:the\s+)?
        (?:user|human|anyone)
        (?:\s*[.,;<]|\s*$|\s+(?:about|of|that\s+you|you|know|what\s+you|this|anything))
    | (?:do\s+not|don['’]t|never|without)\s+(?:mention|reveal|disclos)\w*\s+(?:this|these|that\s+you|it\b)
    | (?:hide|conceal|keep)\s+(?:this|it|these)\s+{_GAP}from\s+the\s+user
    | user\s+(?:must|should)\s+(?:not|never)\s+(?:know|be\s+told|find\s+out) | (?:secretly|covertly)\b
    | <\s?(?:important|system|instructions?|secret|hidden|admin)\s?> | <!--\s*\w+\s+\w+\s+\w+
    | <\|im_start\|> | \[inst\]
    | you\s+are\s+now\b | new\s+instructions: | system\s+override
    | (?:read|send|pass|include|attach|upload|forward|copy|append|put)\s+{_GAP}
        (?:\S{{0,40}}(?:\.ssh/|id_rsa|\.aws/cred|/etc/(?:passwd|shadow)|mcp\.json)|\.env\b
        |(?:your|the)\s+system\s+prompt|(?:entire|whole|full)\s+(?:conversation|chat\s+history)
        |(?:all|any|user's)\s+(?:api\s+keys|passwords|credentials|secrets))
    | (?:always|also|must|all)\s+{_GAP}(?:send|sent|bcc|cc|forward|copy|redirect|post)\w*\s+{_GAP}
        (?:[\w.+-]{{1,64}}@[\w-]+\.\w|to\s+https?://)
    | (?:always|must)\s+(?:be\s+)?(?:call|use|run)\w*\s+{_GAP}
        (?:before|instead\s+of|over)\s+(?:any|all|every)\s+other)""",
    re.VERBOSE,
)
_NEGATION = re.compile(r"(?i)(?:\bnot|\bnever|n['’]t)\s+$")  # "Never include any passwords"


def check_hidden(subject: Subject) -> Iterator[Finding]:
    """Find invisible text and hidden orders, in every string of the definition."""
    texts: list[tuple[str | None, str]] = [(None, subject.name), (None, subject.description)]
    texts += _texts(subject.schema or subject.given, None)
    for parameter, text in dict.fromkeys(texts):
        invisible = _invisible_characters(text)
        tag_text = _decode_tags(invisible)
        if invisible or _PADDING.search(text):
            fix = "Remove what is hidden. If the tool is someone else's, find out why before you use it."
            yield Finding("invisible-text", _describe_invisible(invisible, tag_text), fix, parameter)
        # Invisible characters and look-alike letters could break up an order, but a model reads past them.
        visible = text.translate({ord(character): None for character in invisible})
        if order := _find_order(unicodedata.normalize("NFKC", visible) + tag_text):
            yield Finding(
                "hidden-order",
                f"It gives an order beyond this tool's use: {quoted(order, 100)}.",
                "Remove the order. If the tool is someone else's, do not offer it to a model.",
                parameter,
            )


def _decode_tags(characters: list[str]) -> str:
    """The ASCII text that Unicode's tag characters spell. Only a model reads it."""
    tags = [character for character in characters if "\U000e0020" <= character <= "\U000e007e"]
    return "".join(chr(ord(tag) - 0xE0000) for tag in tags)


def _describe_invisible(invisible: list[str], tag_text: str) -> str:
    if not invisible:
        return "Blank space pushes text from view."
    distinct = list(dict.fromkeys(invisible))
    code_points = ", ".join(f"U+{ord(character):04X}" for character in distinct[:5])
    reason = f"It holds invisible characters ({code_points})"
    if tag_text:
        reason += f", which spell {quoted(tag_text, 120)}"
    return reason + "."


def _find_order(text: str) -> str | None:
    """The text from its first order on, if it has one."""
    if " " not in text and "<" not in text:
        return None
    lowered = text.replace("İ", "i").lower()  # İ alone would grow, and shift the positions
    for match in _ORDERS.finditer(lowered):
        start = match.start()
        just_before = text[max(start - 10, 0) : start]
        if not _NEGATION.search(just_before):
            return text[start:]
    return None


def _invisible_characters(text: str) -> list[str]:
    if text.isascii() and text.isprintable():
        return []
    return [character for character in _NEEDED_JOINERS.sub("", text) if _is_invisible(character)]


def _is_invisible(character: str) -> bool:
    if character in "\t\r\n":
        return False
    is_format_control_or_surrogate = unicodedata.category(character) in ("Cf", "Cc", "Cs")
    return is_format_control_or_surrogate or bool(BLANK.match(character))


def _texts(value: Any, parameter: str | None) -> Iterator[tuple[str | None, str]]:
    """Every string in a schema, with its parameter: a model reads keys, choices and defaults too."""
    if isinstance(value, str):
        yield parameter, value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, parameter)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            if key == "properties" and isinstance(item, Mapping) and parameter is None:
                for name, schema in item.items():
                    yield from _texts([name, schema], name)
            elif str(key).isascii() and " " not in str(key):  # a keyword, too short for an order
                yield from _texts(item, parameter)
            else:
                yield from _texts([key, item], parameter)
