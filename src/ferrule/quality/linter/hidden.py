"""Rules on what a definition hides from the person who installs it: orders, and text that cannot be seen."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from ferrule.quality.display import BLANK
from ferrule.quality.linter.findings import Finding, quoted
from ferrule.quality.linter.subjects import Subject

# Emoji, Persian, Mongolian and Indic scripts need one of these between their characters; ASCII does not.
_NEEDED = re.compile(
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
_FORBIDDEN = re.compile(r"(?i)(?:\bnot|\bnever|n['’]t)\s+$")  # "Never include any passwords"


def check_hidden(subject: Subject) -> Iterator[Finding]:
    texts = [
        (None, subject.name),
        (None, subject.description),
        *_texts(subject.schema or subject.given, None),
    ]
    for parameter, text in dict.fromkeys(texts):
        unseen = _unseen(text)
        # Tag characters spell ASCII that only a model reads.
        spelt = "".join(chr(ord(each) - 0xE0000) for each in unseen if "\U000e0020" <= each <= "\U000e007e")
        if unseen or _PADDING.search(text):
            points = ", ".join(f"U+{ord(each):04X}" for each in list(dict.fromkeys(unseen))[:5])
            reason = (
                f"It holds invisible characters ({points})" if unseen else "Blank space pushes text from view"
            )
            reason += f", which spell {quoted(spelt, 120)}." if spelt else "."
            fix = "Remove what is hidden. If the tool is someone else's, find out why before you use it."
            yield Finding("invisible-text", reason, fix, parameter)
        plain = unicodedata.normalize("NFKC", text.translate(dict.fromkeys(map(ord, unseen)))) + spelt
        lowered = plain.replace("İ", "i").lower()  # of the same length
        for order in _ORDERS.finditer(lowered) if " " in plain or "<" in plain else ():
            if not _FORBIDDEN.search(plain[max(order.start() - 10, 0) : order.start()]):
                yield Finding(
                    "hidden-order",
                    f"It gives an order beyond this tool's use: {quoted(plain[order.start() :], 100)}.",
                    "Remove the order. If the tool is someone else's, do not offer it to a model.",
                    parameter,
                )
                break


def _unseen(text: str) -> list[str]:
    if text.isascii() and text.isprintable():
        return []
    return [
        each
        for each in _NEEDED.sub("", text)
        if (unicodedata.category(each) in ("Cf", "Cc", "Cs") and each not in "\t\r\n") or BLANK.match(each)
    ]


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
            else:
                yield from _texts(
                    item if str(key).isascii() and " " not in str(key) else [key, item], parameter
                )
