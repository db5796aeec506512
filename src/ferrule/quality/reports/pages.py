"""Fills a template and writes it. Whatever goes into a page is escaped, and cannot hide in it."""

import json
import os
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from ferrule.errors import FerruleError
from ferrule.quality.display import counted, duration, exact, shortened
from ferrule.quality.plans import plan_in_words
from ferrule.quality.reports.folding import folded

_PART_OF_PROSE = "\u00a0\u200c\u200d\u202f\u3000\ufe0f"  # emoji, Persian, French and Japanese need these


def check_path(path: str | os.PathLike[str]) -> Path:
    """The path, with ~ expanded. Raises ValueError unless it ends in .html and its folder exists.

    The suffix keeps a slip from writing over a journal or a file of cases.
    """
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"the name of a report must end in .html, unlike {target}")
    if not target.parent.is_dir():
        raise ValueError(f"there is no folder {target.parent}")
    return target


def write_page(path: str | os.PathLike[str], template: str, *, private: bool, **values: Any) -> None:
    """Fill a template with `values`, and write it in one step. Only its owner can read a `private` page."""
    target = check_path(path)
    page = _environment().get_template(template).render(values)
    # A new file takes the old one's place, so the old one's permissions count for nothing.
    draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
    permissions = 0o600 if private else 0o666
    try:
        with open(draft, "x", encoding="utf-8", opener=partial(os.open, mode=permissions)) as file:
            file.write(page)
        draft.replace(target)
    except OSError as error:
        raise FerruleError(f"cannot write {target}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("ferrule.quality.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: _revealed(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        prose=lambda text: _revealed(text.replace("\r\n", "\n").strip(), _PART_OF_PROSE),
        json=partial(json.dumps, ensure_ascii=False, default=str),
        number="{:,}".format,
        percent="{:.1%}".format,
        counted=counted,
        moment=lambda at: f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC",
        duration=duration,
        file_name=os.path.basename,  # the sender's folders are no business of the reader's
        short=shortened,
        in_words=plan_in_words,
        folded=folded,
    )
    environment.tests["record"] = lambda value, kind: type(value).__name__ == kind
    return environment


def _revealed(text: str, allowed: str = "") -> Markup:
    """Escaped, with a label in place of each character that is invisible or changes the direction."""
    return Markup(exact(str(escape(text)), spell=_label, keep=f"\n\t{allowed}"))


def _label(character: str) -> str:
    # It has no quotes, so it is harmless in an attribute too.
    return f"<mark>U+{ord(character):04X}</mark>"
