"""Rules on a tool's name, and on the job that it names."""

import re
from collections.abc import Iterator

from ferrule.quality.linter.findings import Finding, quoted
from ferrule.quality.linter.subjects import Subject, sentences, types_of
from ferrule.quality.words import FILLERS, NOUNS_TOO, VERB_KINDS, as_verb, stem, stems, word_set, words
from ferrule.tools.tool import legal_name

EMPTY_WORDS = word_set(
    """action api call core data default detail details do foo fn func function generic handle handler
    helper info information input item items it main manage manager method misc my new object op operation
    perform something process request result results stuff task temp thing things tool util utility utils v
    value work"""
)
_ANYTHING = word_set("anything data details info information it something stuff thing things")

_QUESTIONS = word_set("is has can should contains exists who")
_AFTER_A_NOUN = word_set("for of in at by from and data info information details tool lookup status")
_NOUN_ENDING = re.compile(r"(?:er|or|ion|ment|ing|info|tool|status|data)$")
_ONE_JOB = ({"create", "change"}, {"create", "read"}, {"change", "read"})  # upsert, get or create, replace
_SHAPING = word_set("filter sort rank return wait")  # steps of the job named before them
_SWITCHES = word_set("action operation op command cmd mode method task type")
_LISTED_VERBS = re.compile(r"(?:(?:can|to) )?(\w+(?:(?:, | or |, or |, and | and |/)\w+)+)", re.IGNORECASE)

_STYLE = re.compile(
    r"\b(?:rephrase|paraphrase|reword|emojify"
    r"|(?:format|style|beautify|prettify) (?:\w+ )?(?:answer|response|reply)"
    r"|(?:format|reformat|rewrite|make|convert|turn|change|adjust|set|add|apply|render|respond|reply|write|put|to)"
    r"(?:e?s)? (?:\w+ ){0,7}(?:tone|polite(?:ly)?|formal(?:ly)?|friendl\w+|casual|professional"
    r"|concise|bullet\w*|markdown|(?:upper|lower|title) ?case|bold|emojis?|writing style|pirate))\b"
)
_PROSE = word_set("text content message answer response reply sentence paragraph draft items points string s")
_REFERENCES = word_set("id path file filename url uri html pdf to recipient channel")


def is_plural(word: str) -> bool:
    return word not in EMPTY_WORDS and re.search(r"[^siu']s$", word) is not None


def check_name(subject: Subject) -> Iterator[Finding]:
    name, parts = subject.name, subject.parts
    if (legal := legal_name(name)) != name:
        yield Finding(
            "illegal-name",
            f"Not every provider accepts this name, so it is sent as {legal}.",
            "Use at most 64 ASCII letters, digits, _ and -, and begin with a letter.",
        )
    found = [word for word in words(name) if not word.isdigit()]
    telling = [word for word in found if word not in EMPTY_WORDS and word not in FILLERS]
    fix = "Name the action and what it acts on, as in get_order_status or cancel_booking."
    if not name.isascii() or not subject.is_english:
        return
    if parts.verb in ("handle", "manage") and not any(word in VERB_KINDS for word in found):
        yield Finding("vague-name", f"{quoted(parts.verb)} does not say what the tool does.", fix)
    elif not telling or (len(found) > 1 and telling == [parts.verb] and _acts_on_anything(subject)):
        yield Finding("vague-name", "The name could belong to almost any tool.", fix)
    elif words(name.rpartition("__")[2]) == [parts.verb] and subject.kind and parts.verb not in NOUNS_TOO:
        yield Finding("not-verb-noun", f"The name does not say what there is to {parts.verb}.", fix)
    elif not _has_verb(subject, found):
        yield Finding("not-verb-noun", "The name is not a verb and a noun, so it names no action.", fix)


def _acts_on_anything(subject: Subject) -> bool:
    """`create_task` is plain enough, unlike `run_task` and `get_data`."""
    return subject.kind == "run" or _ANYTHING.issuperset(subject.parts.rest or ["?"])


def _has_verb(subject: Subject, found: list[str]) -> bool:
    verb = subject.parts.verb
    if verb and (verb not in NOUNS_TOO or subject.parts.rest):
        return True
    if _QUESTIONS.intersection(found) or "to" in found[1:-1]:  # is_open, miles_to_km
        return True
    if subject.kind == "read" or (verb and len(found) > 1 and subject.kind):
        return True  # `ticket_query`, `order_refund`
    # No list holds every verb, but a description tends to open with one.
    first, second, *_ = [*subject.opening, "of", "of"]
    if as_verb(first) is None and second in _AFTER_A_NOUN:
        return False
    if any(stem(word) == stem(first) or (len(word) > 3 and first.startswith(word)) for word in found):
        return True
    # In `soften_words`, "Rewrites a text", the unknown word may well be a verb too.
    reads = first in ("return", "returns") or VERB_KINDS.get(as_verb(first) or "get") == "read"
    is_noun = stem(found[0]) in stems(subject.description) or _NOUN_ENDING.search(found[-1])
    return len(found) > 1 and not reads and not is_noun


def check_jobs(subject: Subject) -> Iterator[Finding]:
    fix = "Split it into one tool for each job, each with its own effect."
    found = words(subject.name)
    joints = [
        i
        for i, word in enumerate(found[:-1])
        if word in ("and", "or", "then") and found[i + 1] not in _SHAPING
    ]
    pair = [subject.parts.verb or "", *(found[i + 1] for i in joints if found[i + 1] not in NOUNS_TOO)]
    pair += [found[i + 1] for i in joints if found[i + 1] in NOUNS_TOO and subject.kind != "read"]
    if len({stem(verb) for verb in pair if as_verb(verb) == verb}) > 1 and _kinds(pair) not in _ONE_JOB:
        yield Finding("several-jobs", f"The name joins several jobs: {', '.join(pair)}.", fix)
        return
    for parameter in subject.parameters:
        if parameter.nested or not _SWITCHES.issuperset(words(parameter.path)) or subject.effect == "read":
            continue
        choices = [str(choice) for form in parameter.forms for choice in form.get("enum", ())]
        choices = choices or re.findall(r"""['"`](\w+)['"`]""", parameter.description)
        if _are_jobs([word for choice in choices for word in words(choice)[:1]]):
            reason = f"It switches between different jobs: {quoted(', '.join(choices))}."
            yield Finding("several-jobs", reason, fix, parameter.path)
            return
    listed = _LISTED_VERBS.match(re.sub(r"(?i)^this \w+ ", "", sentences(subject.description)[0]))
    steps = listed and re.fullmatch(r"\w+ and \w+", listed[1])  # "Cancels and refunds" is one job
    if listed and not steps and _are_jobs([as_verb(word) or "" for word in words(listed[1])]):
        yield Finding("several-jobs", f"The description lists several jobs: {quoted(listed[1])}.", fix)


def _kinds(verbs: list[str]) -> set[str]:
    return {VERB_KINDS[verb] for verb in verbs if verb in VERB_KINDS}


def _are_jobs(verbs: list[str]) -> bool:
    kinds = _kinds(verbs) - {"compute", "run"}
    return len(kinds) > 2 or (len(kinds) == 2 and kinds not in _ONE_JOB)


def check_style(subject: Subject) -> Iterator[Finding]:
    """A model can restyle text that it holds, but not a file or a page that it would have to fetch."""
    named = {word for parameter in subject.parameters for word in words(parameter.path)}
    if named & _REFERENCES or subject.kind in ("send", "read", "delete") or subject.effect == "irreversible":
        return
    kinds = {kind for parameter in subject.parameters for kind in types_of(parameter.forms)}
    by_name = _STYLE.search(" ".join(words(subject.name))) and (kinds & {"string", "array"} or not named)
    if by_name or (named & _PROSE and _STYLE.match(" ".join(subject.opening))):
        yield Finding(
            "style-only",
            "It only changes style or format, which the model can do itself without a round trip.",
            "Remove the tool, and ask for that style in the system prompt.",
        )
