"""Rules on what a description says: when to call, what comes back, and what changes."""

import re
from collections.abc import Iterator
from itertools import pairwise, takewhile

from ferrule.quality.linter.findings import Finding, quoted
from ferrule.quality.linter.names import EMPTY_WORDS, is_plural
from ferrule.quality.linter.subjects import Subject
from ferrule.quality.words import NOUNS_TOO, VERB_KINDS, as_verb, stem, stems, word_set, words

_EMPTY = frozenset(map(stem, EMPTY_WORDS | {"returns", "todo", "tbd", "description", "get"}))
_THOROUGH = 45  # words: a description this long gives its context, whatever the phrasing
_WHEN = re.compile(
    r"""\b(?: (?:use|call|invoke|run|pick|choose|try|consult)\s+(?:it|this|me|only|for|to|if|first|as|on|with)
      | when(?:ever)? | useful | helpful | handy | ideal | suit(?:ed|able) | intended | meant | prefer\w*
      | (?:good|best|great|right|perfect|essential|needed|required|only|not|designed|tool|one)\s+(?:for|if|to)
      | (?:can|should|must|may|to)\s+(?:only\s+)?be\s+(?:used|called|invoked) | reach\s+for | instead
      | in\s+case
      | if\s+(?:you|someone|asked|(?:the|a)\s+(?:user|customer|caller)) | questions?\s+(?:about|on|like|such)
      | (?:answers?|handles?|manages?|responds?\s+to)\s+(?:[\w-]+\s+)?(?:queries|questions)
      | (?:user|customer)s?\s+(?:asks?|wants?|needs?|says?) | before | after | once | so\s+(?:that|you)
      | helps?
      | only\s+(?:on|with|at) | usage | use\s+cases? | triggers?: )\b
    | (?:^|[.;:]\s+)(?:for|if|used?|call|answers)\b""",
    re.IGNORECASE | re.VERBOSE | re.MULTILINE,
)
_RETURNS = re.compile(
    r"""\b(?: return\w* | giv(?:es?|ing) | yields? | outputs? | results? | respon(?:ds?|se)
      | repl(?:y|ies)\s+(?:is|with)
      | answers?\s+(?:is|with|has) | back | provid(?:es?|ing) | produces? | reports? | shows? | lists | tells
      | you(?:\s+will|'ll)?\s+(?:get|receive) | includ(?:es|ing) | contain(?:s|ing) | whether | confirms
      | (?:check|determine|test)s?\s+if | as\s+(?:json|csv|text|markdown) )\b | -> | →""",
    re.IGNORECASE | re.VERBOSE,
)
# The object of these verbs is the result.
_FETCHES = word_set("get fetch retrieve read list find obtain display view look search check query browse")
_MAKES = word_set(
    """add analyze calculate classify compute convert count decode determine divide echo encode estimate
    evaluate export extract forecast generate identify multiply predict recommend reverse select solve sort
    subtract suggest sum summarise summarize transcribe translate"""
)
_SELF_EVIDENT = word_set(
    """address balance content contents count date id list name names number price rate temperature time
    total"""
)
_ENDS_OBJECT = word_set("for by from in at on using based given that which to within with via")

_CHANGING = ("create", "change", "delete", "cancel", "send", "pay", "book")
_OTHER_CHANGES = word_set(
    """activate approve archive assign ban block clear close commit deactivate deploy disable enable grant
    install invite lock mark merge move push reboot reject reset restart restore share ship shutdown
    subscribe unlock"""
)
_IDLE = _FETCHES | _MAKES - {"add"} | word_set("return show handle manage process do deal work")
_DETERMINERS = word_set("a an the one each its their s")
_COMPUTED = word_set(
    """numbers integers two text string strings whitespace duplicates days vectors matrices summary
    preview"""
)
_CHANGES_NOTHING = re.compile(
    r"(?i)\b(?:read.only|(?:chang|sav|stor)es nothing|nothing is|dry.run|sum of|no side.effect"
    r"|(?:without|does not|doesn't|never) (?:sav|stor|chang|modif|writ))"
)
_CONSEQUENCE = re.compile(
    r"""\b(?: permanent\w* | (?:ir)?revers\w+ | undo\w* | (?:un|ir)?recover\w* | restor\w+ | recall\w*
      | unsen[dt]
      | for\s*(?:good|ever) | trash | bin | final | immediate\w* | at\s+once | right\s+away | straight\s+away
      | instantly | lost | loses? | gone | no\s+longer | can(?:no|')t | destructive | caution | warning | real
      | charged | billed | debit\w+ | credited | deduct\w+ | fees? | refunded | notifie[sd] | emailed
      | visible
      | public\w* | delivered | receives? | sees? | frees? | releas\w+ | stays? | kept | remains? | also
      | side.effects? | money | will | until | every(?:one|body) | anyone | along\s+with
      | so\s+(?:that|it|they) )\b
    | ,\s+(?:which|(?:effectively\s+)?\w+ing)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_MESSAGES = word_set("email mail message sms text tweet invoice notification reply comment")
_TO_STATE = {
    "delete": "what is lost, and whether it can be restored",
    "cancel": "what ends, at what cost, and whether it can be taken back",
    "pay": "whose money moves, when, and whether that can be reversed",
    "send": "who gets it, when, and whether it can be recalled",
}


def check_description(subject: Subject) -> Iterator[Finding]:
    text = subject.description
    fix = "Say what the tool does, when to use it, and what comes back."
    if not text.strip():
        yield Finding("no-description", "The model has only the name to go by.", fix)
    elif not subject.is_english:
        return
    elif not stems(text) - stems(subject.name) - _EMPTY:
        yield Finding("repeats-name", f"The description adds nothing to the name: {quoted(text)}.", fix)
    else:
        if len(text.split()) < _THOROUGH and not _WHEN.search(text):
            yield Finding(
                "no-when",
                "The description does not say when to use the tool.",
                'Add a sentence such as "Use it when the user asks for X, not for Y."',
            )
        if not _says_result(subject):
            yield Finding(
                "no-returns",
                "The description does not say what the result holds.",
                'Add a sentence such as "Returns X and Y, or Z if there is none."',
            )


def _says_result(subject: Subject) -> bool:
    if subject.result == {"type": "null"} or (subject.result and subject.given):
        return True
    if _RETURNS.search(subject.description):
        return True
    first = "".join(subject.opening[:1])
    if subject.kind in ("read", "compute") and not (as_verb(first) or first.endswith("s")):
        return True  # "Daily closing prices for one ticker."
    for at, word in enumerate(subject.opening):
        verb = as_verb(word) if at == 0 or subject.opening[at - 1] in ("to", "and") else None
        if verb in _MAKES and (verb != "add" or not _changes(subject)):
            return True
        if verb in _FETCHES:
            rest = subject.opening[at + 1 :]
            named = list(takewhile(lambda word: word not in _ENDS_OBJECT, rest[rest[:1] == ["for"] :]))
            if verb in ("search", "query") and rest[:1] != ["for"]:
                return "for" in rest and not stems(" ".join(rest[rest.index("for") :])) <= _EMPTY
            beyond = stems(" ".join(named)) - stems(subject.name) - _EMPTY - {"up", "current"}
            if beyond or verb == "list" or _SELF_EVIDENT.intersection(named) or any(map(is_plural, named)):
                return True
    return False


def _changes(subject: Subject) -> bool:
    """Whether the name says that the tool changes something."""
    if subject.kind not in _CHANGING and subject.parts.verb not in _OTHER_CHANGES:
        return False
    if subject.kind in ("create", "change", "delete") and _COMPUTED.intersection(subject.parts.rest[-1:]):
        return False  # `add_numbers`, `remove_duplicates`
    return not (subject.kind == "create" and _CHANGES_NOTHING.search(subject.description))


def _tells_of_change(subject: Subject) -> bool:
    """An opening word counts unless it is known to change nothing, and a later one if it is known to."""
    first = "".join(subject.opening[:1])
    if first and (as_verb(first) or first.removesuffix("s")) not in _IDLE:
        return True
    nouns = set(subject.parts.rest) & NOUNS_TOO
    return any(
        (VERB_KINDS.get(verb) in _CHANGING or verb in _OTHER_CHANGES)
        and before not in _DETERMINERS
        and word not in nouns
        and not word.endswith(("ing", "ings"))
        for before, word in pairwise(words(f"{subject.description} {' '.join(subject.parts.rest)}"))
        if (verb := as_verb(word))
    )


def check_effect(subject: Subject) -> Iterator[Finding]:
    verb, effect, text = subject.parts.verb, subject.effect, subject.description
    if effect == "read":
        if _changes(subject) and not (subject.kind != "delete" and _CHANGES_NOTHING.search(text)):
            yield Finding(
                "wrong-effect",
                f"It is declared a read, but {quoted(verb)} changes something. Reads are retried, "
                "run side by side and pass the guard.",
                "Declare it a write or irreversible; if it really changes nothing, rename it.",
            )
    elif effect and subject.kind == "read" and verb != "check" and not _tells_of_change(subject):
        yield Finding(
            "wrong-effect",
            f"It counts as {'a write' if effect == 'write' else effect}, but {quoted(verb)} only reads.",
            "Declare it a read; if it does change something, say so in the name and the description.",
        )
    elif text.strip() and subject.is_english and not _CONSEQUENCE.search(text):
        # `remove_from_cart` ends a membership, and destroys nothing.
        grave = subject.kind in _TO_STATE and _changes(subject) and "from" not in subject.parts.rest
        grave = grave and (subject.kind != "send" or bool(_MESSAGES.intersection(subject.parts.rest)))
        # An irreversible tool's definition is sent with a warning of ferrule's own.
        if (grave and effect != "irreversible") or (
            effect and verb not in _MAKES and not _tells_of_change(subject)
        ):
            yield Finding(
                "unstated-consequence",
                "It has a side effect, and the description does not say what follows from it.",
                f"Say {_TO_STATE.get(subject.kind or '', 'what changes, and whether it can be undone')}.",
            )
