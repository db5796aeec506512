"""The English that names and descriptions are judged by: words, stems and kinds of verb."""

import re
from functools import lru_cache
from typing import NamedTuple


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Verbs of one kind can stand for each other in a request.
_KINDS = {
    "read": """get fetch retrieve read list search find look lookup query show view check describe inspect
        browse obtain display tell count locate see peek explore discover""",
    "compute": "calculate compute calc estimate solve evaluate",
    "create": "create add insert register append",
    "change": "update edit modify set change patch rename replace write save overwrite upsert adjust",
    "delete": "delete remove erase destroy purge wipe drop truncate del rm uninstall",
    "cancel": "cancel revoke terminate kill abort unsubscribe",
    "send": "send post publish notify reply forward submit upload",
    "pay": "pay charge refund transfer buy purchase sell withdraw deposit",
    "book": "book reserve schedule",
    "run": "run execute exec invoke",
}
VERB_KINDS = {verb: kind for kind, verbs in _KINDS.items() for verb in verbs.split()}
VERBS = VERB_KINDS.keys() | word_set(
    """accept acknowledge activate aggregate allocate analyse analyze answer apply approve archive ask
    assess assign attach audit authenticate authorize ban bind block build call capture choose classify
    clean clear click clone close collect combine comment commit compare compile complete compose compress
    configure confirm connect control convert copy crawl deactivate decode decrypt define deny deploy detach
    detect determine diagnose diff disable disconnect dismiss do download draft drag draw echo email embed
    enable encode encrypt end enroll escalate exit explain export extract fill filter finish fit fix flag
    flush follow forecast forget fork format generate give go grant grep handle hide hover identify import
    index init initialize initiate install invite issue join label launch leave link load lock log login
    logout make manage map mark match measure merge message migrate monitor move mute navigate open optimize
    order parse pause perform pick pin ping place plan play plot poll predict prepare press preview print
    process provide pull push put quote raise rank rate recall recommend record refresh reject release
    reload remember remind render renew rent reopen report request reset resize resolve restart restore
    resume retry return revert review roll rotate scale scan score scrape scroll select share ship sign
    simulate snooze sort split star start stop store subscribe suggest sum summarise summarize switch sync
    tag take test think toggle trace track train transcribe transform translate trigger turn type undo
    unlock use validate verify vote wait watch"""
)
FILLERS = word_set(
    """a about all also an and any are as at based be been by can certain e each etc for from function g given
    has have i if in into is it its method of on one or particular provided s should some specific specified
    such that the their them then there these this those to tool use used using via was when which will with
    within you your"""
)

_WORD = re.compile(r"[A-Z]+s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\dA-Za-z_]+")
_ENDING = re.compile(r"(?<=...)(?:ie[sd]|ing|e[sd]|(?<![su])s|[ey])$")


def words(text: str) -> list[str]:
    """Lower-case words, also from snake_case, kebab-case and camelCase."""
    return [word.lower() for word in _WORD.findall(text)]


@lru_cache(maxsize=2**14)
def stem(word: str) -> str:
    """Rough, but the same for create, creates, created and creating, and for all verbs of one kind."""
    root = _root(word)
    return _KIND_OF_ROOT.get(root, root)


def _root(word: str) -> str:
    root = _ENDING.sub("", word)
    return root[:-1] if len(root) > 3 and root[-1] == root[-2] else root


_KIND_OF_ROOT = {_root(verb): f"to {kind}" for verb, kind in VERB_KINDS.items()}
_VERB_OF_ROOT = {_root(verb): verb for verb in sorted(VERBS)}


def as_verb(word: str) -> str | None:
    """The known verb of which a word is a form."""
    return word if word in VERBS else _VERB_OF_ROOT.get(_root(word))


def stems(text: str) -> frozenset[str]:
    return frozenset(stem(word) for word in words(text) if word not in FILLERS)


class Name(NamedTuple):
    """`github_create_issue` is the prefix (github), the verb create and the rest (issue)."""

    prefix: tuple[str, ...]
    verb: str | None
    rest: tuple[str, ...]


def split_name(name: str) -> Name:
    parts = words(name)
    # In `order_status_get` and `email_send`, the first word is a noun that could be a verb.
    places = [i for i, word in enumerate(parts) if word in VERB_KINDS]
    places = places or [i for i, word in enumerate(parts) if word in VERBS]
    if not places:
        return Name((), None, tuple(parts))
    return Name(tuple(parts[: places[0]]), parts[places[0]], tuple(parts[places[0] + 1 :]))
