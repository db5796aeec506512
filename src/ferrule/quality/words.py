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
    """accept acknowledge activate adopt advance aggregate allocate amend analyse analyze annotate announce
    answer apply approve archive ask assemble assess assign attach attack audit authenticate authorise
    authorize backup ban bind block blur boost brew bring broadcast build bump bundle bypass call capture
    categorise chat checkout choose claim classify clean cleanup clear click clone close collect combine
    comment commit compact compare compile complete compose compress concat concatenate configure confirm
    connect consume contact contain control convert cook copy correct crawl crop cut deactivate debit debug
    decline decode decompress decrease decrement decrypt deduct define deliver deny deploy derive detach
    detect determine diagnose dial diff dim disable discard disconnect dismiss dispatch distribute divide do
    download draft drag draw drive dump duplicate echo email embed emit empty enable encode encrypt end
    enqueue enroll ensure enter enumerate escalate exchange exit expand expire explain export extract feed
    fill filter finish fit fix flag flip flush focus follow forecast forget fork format freeze gather
    generate geocode give go grant greet grep guess hand handle handover hash hide highlight hire hold hover
    identify import increase increment index infer ingest init initialize initiate inject install interpret
    introduce invert invite issue iterate join keep label launch learn leave lend let like link listen load
    lock log login logout lower maintain make manage map mark match measure merge message migrate mint mix
    monitor mount move multiply mute navigate negotiate offer onboard open optimize order pack park parse
    pass pause perform persist pick pin ping place plan play plot poll pop populate predict preheat prepare
    press prevent preview print probe process produce promote propose protect provide provision prune pull
    push put queue quote raise rank rate rebase reboot recall receive recommend reconcile record recover
    redact redeem redirect reduce refresh reject release reload remember remind render renew rent reopen
    repair repeat rephrase report request research reset resize resolve respond restart restore resume retry
    return reverse revert review revise rewrite roll rollback rotate round route say scale scan score scrape
    screenshot scroll seek segment select serve settle setup share shift ship shorten shuffle shut shutdown
    sign simulate skip sleep snooze sort spawn speak split stage star start stash stop store stream strip
    subscribe subtract suggest sum summarise summarize suspend swap swipe switch sync tag take tap teach
    test think throw toggle touch trace track trade train transcribe transform transition translate trigger
    trim try tune turn tweet type undo unlock unzip upgrade use validate verify visit void vote wait wake
    walk warn watch weigh wrap zip zoom"""
)
NOUNS_TOO = word_set(
    """archive audit backup book call change charge chat claim comment commit contact count deposit diff
    draft email exchange feed filter flag forecast format hash index issue label link log map match message
    monitor offer order patch place plan post process purchase query queue quote rate record refund release
    reply report request review route schedule score screenshot share stream tag test trace track trade
    train transfer type"""
)
_RECORDS = word_set("status history details detail info information data policy stats list rate tool api")
FILLERS = word_set(
    """a about all also an and any are as at based be been by can certain e each etc for from function g
    given has have i if in into is it its method of on one or particular provided s should some specific
    specified such that the their them then there these this those to tool use used using via was when which
    will with within you your"""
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
    return _SYNONYMS.get(root, root)


def _root(word: str) -> str:
    root = _ENDING.sub("", word)
    return root[:-1] if len(root) > 3 and root[-1] == root[-2] else root


_SYNONYMS = {_root(verb): f"to {kind}" for verb, kind in VERB_KINDS.items()}
_SYNONYMS |= {"client": "customer", "doc": "document", "documentation": "document", "repo": "repositor"}
_VERB_OF_ROOT = {_root(verb): verb for verb in sorted(VERBS)}


@lru_cache(maxsize=2**14)
def as_verb(word: str) -> str | None:
    """The known verb of which a word is a form."""
    return word if word in VERBS else _VERB_OF_ROOT.get(_root(word))


@lru_cache(maxsize=2**12)
def stems(text: str) -> frozenset[str]:
    return frozenset(stem(word) for word in words(text) if word not in FILLERS)


class Name(NamedTuple):
    """`github_create_issue` is the prefix (github), the verb create and the rest (issue)."""

    prefix: tuple[str, ...]
    verb: str | None
    rest: tuple[str, ...]


def split_name(name: str) -> Name:
    parts = words(name)
    start = len(words(name.rstrip("_").rpartition("__")[0]))  # after an MCP server's name
    places = [i for i, word in enumerate(parts) if i >= start and _acts(word, parts[i + 1 :])]
    if not places:
        return Name((), None, tuple(parts))
    # In `email_send` and `order_api_get`, a word that can also be a noun gives way to a plain verb.
    at = next((i for i in places if parts[i] not in NOUNS_TOO), places[0])
    return Name(tuple(parts[:at]), parts[at], tuple(parts[at + 1 :]))


def _acts(word: str, following: list[str]) -> bool:
    if word in NOUNS_TOO and following and following[0] in _RECORDS:
        return False  # `refund_status`
    built = word[:2] in ("re", "un", "de") and word[2:] in VERBS
    return word in VERBS or built or (len(word) > 5 and word.endswith(("ize", "ify")))
