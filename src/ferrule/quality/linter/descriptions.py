"""Rules on what a description says: when to call, what comes back, and what changes."""

import re
from collections.abc import Iterator
from itertools import pairwise, takewhile

from ferrule.quality.linter.findings import Finding, quoted
from ferrule.quality.linter.names import VAGUE_WORDS, is_plural
from ferrule.quality.linter.subjects import Subject
from ferrule.quality.words import NOUNS_TOO, VERB_KINDS, as_verb, stem, stems, word_set, words

_VAGUE_STEMS = frozenset(map(stem, VAGUE_WORDS | {"returns", "todo", "tbd", "description", "get"}))
_THOROUGH_WORDS = 45  # a description this long gives its context, whatever the phrasing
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
_COMPUTES = word_set(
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
_NO_CHANGE_VERBS = (
    _FETCHES | (_COMPUTES - {"add"}) | word_set("return show handle manage process do deal work")
)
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
_CONSEQUENCES_TO_STATE = {
    "delete": "what is lost, and whether it can be restored",
    "cancel": "what ends, at what cost, and whether it can be taken back",
    "pay": "whose money moves, when, and whether that can be reversed",
    "send": "who gets it, when, and whether it can be recalled",
}


def check_description(subject: Subject) -> Iterator[Finding]:
    """Find a description that is missing, repeats the name, or omits when to call or what comes back."""
    text = subject.description
    fix = "Say what the tool does, when to use it, and what comes back."
    if not text.strip():
        yield Finding("no-description", "The model has only the name to go by.", fix)
    elif not subject.is_english:
        return
    elif not stems(text) - stems(subject.name) - _VAGUE_STEMS:
        yield Finding("repeats-name", f"The description adds nothing to the name: {quoted(text)}.", fix)
    else:
        if len(text.split()) < _THOROUGH_WORDS and not _WHEN.search(text):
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
    has_output_schema = subject.result and subject.given
    if subject.result == {"type": "null"} or has_output_schema or _RETURNS.search(subject.description):
        return True
    opening = subject.opening
    first = opening[0] if opening else ""
    opens_with_verb = as_verb(first) or first.endswith("s")
    if subject.kind in ("read", "compute") and not opens_with_verb:
        return True  # "Daily closing prices for one ticker."
    for position, word in enumerate(opening):
        if position > 0 and opening[position - 1] not in ("to", "and"):
            continue  # not a place for a verb
        verb = as_verb(word)
        if verb in _COMPUTES and (verb != "add" or not _name_says_change(subject)):
            return True
        if verb not in _FETCHES:
            continue
        rest = opening[position + 1 :]
        if rest[:1] == ["for"]:
            rest = rest[1:]
        elif verb in ("search", "query"):  # the object is the place, as in "Search the wiki for pages"
            return _says_what_is_sought(rest)
        if verb == "list" or _object_says_result(subject, rest):
            return True
    return False


def _says_what_is_sought(after_verb: list[str]) -> bool:
    if "for" not in after_verb:
        return False
    sought = after_verb[after_verb.index("for") :]
    return bool(stems(" ".join(sought)) - _VAGUE_STEMS)


def _object_says_result(subject: Subject, after_verb: list[str]) -> bool:
    """Whether the object of a verb such as "get" says more than the tool's name, or needs no more."""
    object_words = list(takewhile(lambda word: word not in _ENDS_OBJECT, after_verb))
    if stems(" ".join(object_words)) - stems(subject.name) - _VAGUE_STEMS - {"up", "current"}:
        return True
    return any(word in _SELF_EVIDENT or is_plural(word) for word in object_words)


def _name_says_change(subject: Subject) -> bool:
    """Whether the name says that the tool changes something."""
    if subject.kind not in _CHANGING and subject.parts.verb not in _OTHER_CHANGES:
        return False
    if subject.kind in ("create", "change", "delete") and _COMPUTED.intersection(subject.parts.rest[-1:]):
        return False  # `add_numbers`, `remove_duplicates`
    return not (subject.kind == "create" and _CHANGES_NOTHING.search(subject.description))


def _description_says_change(subject: Subject) -> bool:
    """Whether the description, or the part of the name after its verb, speaks of a change.

    The opening word counts unless it is known to change nothing. A later word counts only if it is a verb
    that is known to change something.
    """
    if subject.opening:
        first = subject.opening[0]
        if (as_verb(first) or first.removesuffix("s")) not in _NO_CHANGE_VERBS:
            return True
    nouns = set(subject.parts.rest) & NOUNS_TOO
    text = " ".join([subject.description, *subject.parts.rest])
    for before, word in pairwise(words(text)):
        verb = as_verb(word)
        if verb and (VERB_KINDS.get(verb) in _CHANGING or verb in _OTHER_CHANGES):
            is_noun = before in _DETERMINERS or word in nouns or word.endswith(("ing", "ings"))
            if not is_noun:
                return True
    return False


def check_effect(subject: Subject) -> Iterator[Finding]:
    """Find a declared effect that the name contradicts, or a side effect that the description omits."""
    verb = subject.parts.verb
    if subject.effect == "read":
        if _seems_to_write(subject):
            yield Finding(
                "wrong-effect",
                f"It is declared a read, but {quoted(verb)} changes something. Reads are retried, "
                "run side by side and pass the guard.",
                "Declare it a write or irreversible; if it really changes nothing, rename it.",
            )
    elif subject.effect and _seems_only_to_read(subject):
        effect = "a write" if subject.effect == "write" else subject.effect
        yield Finding(
            "wrong-effect",
            f"It counts as {effect}, but {quoted(verb)} only reads.",
            "Declare it a read; if it does change something, say so in the name and the description.",
        )
    elif _omits_consequence(subject):
        to_state = _CONSEQUENCES_TO_STATE.get(
            subject.kind or "", "what changes, and whether it can be undone"
        )
        yield Finding(
            "unstated-consequence",
            "It has a side effect, and the description does not say what follows from it.",
            f"Say {to_state}.",
        )


def _seems_to_write(subject: Subject) -> bool:
    if not _name_says_change(subject):
        return False
    return subject.kind == "delete" or not _CHANGES_NOTHING.search(subject.description)


def _seems_only_to_read(subject: Subject) -> bool:
    # `check_in` and `check_out` do change something.
    return subject.kind == "read" and subject.parts.verb != "check" and not _description_says_change(subject)


def _omits_consequence(subject: Subject) -> bool:
    text = subject.description
    if not text.strip() or not subject.is_english or _CONSEQUENCE.search(text):
        return False
    # An irreversible tool's definition is sent with a warning of ferrule's own.
    if _is_serious(subject) and subject.effect != "irreversible":
        return True
    if subject.effect is None or subject.parts.verb in _COMPUTES:
        return False
    return not _description_says_change(subject)


def _is_serious(subject: Subject) -> bool:
    """Whether the name says that the tool deletes, cancels, pays or sends a message."""
    if subject.kind not in _CONSEQUENCES_TO_STATE or not _name_says_change(subject):
        return False
    if "from" in subject.parts.rest:
        return False  # `remove_from_cart` ends a membership, and destroys nothing
    return subject.kind != "send" or not _MESSAGES.isdisjoint(subject.parts.rest)
