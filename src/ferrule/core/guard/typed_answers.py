"""Applies the answer filter to a whole reply, which may be a typed answer."""

import json
import re
from collections.abc import Callable
from contextlib import suppress

from ferrule.core.guard.answers import AnswerFilter

_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')


def filtered(text: str, make_filter: Callable[[], AnswerFilter], is_json: bool) -> str:
    """In a typed answer each string is filtered by itself, since that is how a page would get it."""

    def whole(piece: str) -> str:
        answer = make_filter()
        return answer.feed(piece) + answer.finish()

    def string(match: re.Match[str]) -> str:
        with suppress(ValueError):
            value = json.loads(match[0], strict=False)
            shown = whole(value)
            if shown != value:
                return json.dumps(shown)
        return match[0]

    looks_like_json = text.lstrip().startswith(("{", "```"))
    return _JSON_STRING.sub(string, text) if is_json and looks_like_json else whole(text)
