"""The English that names and descriptions are judged by: words, stems and kinds of verb."""

from functools import lru_cache
from typing import NamedTuple

from ferrule.identifiers import split_words
from ferrule.stemming import english_stem


def word_set(text: str) -> frozenset[str]:
    """The words of a list that is written with spaces between them."""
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
_DATA_NOUNS = word_set("status history details detail info information data policy stats list rate tool api")
FILLERS = word_set(
    """a about all also an and any are as at based be been by can certain e each etc for from function g
    given has have i if in into is it its method of on one or particular provided s should some specific
    specified such that the their them then there these this those to tool use used using via was when which
    will with within you your"""
)

_SYNONYMS = {"client": "customer", "doc": "document", "repo": "repository"}

_SHARED_STEMS = {english_stem(verb): f"to {kind}" for verb, kind in VERB_KINDS.items()}
_SHARED_STEMS |= {english_stem(word): english_stem(synonym) for word, synonym in _SYNONYMS.items()}
_VERBS_BY_STEM: dict[str, list[str]] = {}  # a stem may have several, such as initiate and initialize
for _verb in sorted(VERBS):
    _VERBS_BY_STEM.setdefault(english_stem(_verb), []).append(_verb)


def words(text: str) -> list[str]:
    """Lower-case words, also from snake_case, kebab-case and camelCase."""
    return split_words(text)


@lru_cache(maxsize=2**14)
def stem(word: str) -> str:
    """What the forms of a lower-case word share. Synonyms share it too, as do all verbs of one kind."""
    own_stem = english_stem(word)
    if own_stem in _VERBS_BY_STEM and as_verb(word) is None:
        return f"the {own_stem}"  # a noun: `location` does not mean `locate`, and so `find`
    return _SHARED_STEMS.get(own_stem, own_stem)


@lru_cache(maxsize=2**12)
def stems(text: str) -> frozenset[str]:
    """The stems of a text's words, without the fillers."""
    return frozenset(stem(word) for word in words(text) if word not in FILLERS)


@lru_cache(maxsize=2**14)
def as_verb(word: str) -> str | None:
    """The known verb of which a lower-case word is a form, such as `create` for `creates` or `creating`."""
    if word in VERBS:
        return word
    # The stem alone does not tell, since a noun such as `connections` has its verb's stem.
    for verb in _VERBS_BY_STEM.get(english_stem(word), []):
        if word in (f"{verb}s", f"{verb}es", f"{verb[:-1]}ies"):
            return verb
        if word.startswith(verb[:-1]) and word.endswith(("ed", "ing")):
            return verb
    return None


class Name(NamedTuple):
    """`github_create_issue` is the prefix (github), the verb create and the rest (issue)."""

    prefix: tuple[str, ...]
    verb: str | None
    rest: tuple[str, ...]


def split_name(name: str) -> Name:
    """Split a tool's name at its verb. If it has none, all of its words are the rest."""
    parts = words(name)
    server_name = name.rstrip("_").rpartition("__")[0]  # of an MCP server, in which no verb counts
    start = len(words(server_name))
    verb_positions = [i for i in range(start, len(parts)) if _is_verb(parts[i], following=parts[i + 1 :])]
    if not verb_positions:
        return Name(prefix=(), verb=None, rest=tuple(parts))
    # In `email_send` and `order_api_get`, a word that can also be a noun gives way to a plain verb.
    plain_verb_positions = [i for i in verb_positions if parts[i] not in NOUNS_TOO]
    position = (plain_verb_positions or verb_positions)[0]
    return Name(prefix=tuple(parts[:position]), verb=parts[position], rest=tuple(parts[position + 1 :]))


def _is_verb(word: str, following: list[str]) -> bool:
    if word in NOUNS_TOO and following and following[0] in _DATA_NOUNS:
        return False  # `refund_status`
    if word in VERBS:
        return True
    if word.startswith(("re", "un", "de")) and word[2:] in VERBS:
        return True
    return len(word) > 5 and word.endswith(("ize", "ify"))
