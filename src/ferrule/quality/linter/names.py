"""Rules on a tool's name, and on the job that it names."""

import re
from collections.abc import Iterator
from itertools import pairwise

from ferrule.quality.linter.findings import Finding, quoted
from ferrule.quality.linter.subjects import Subject, sentences, types_of
from ferrule.quality.words import FILLERS, NOUNS_TOO, VERB_KINDS, as_verb, stem, stems, word_set, words
from ferrule.tools.tool import legal_name

VAGUE_WORDS = word_set(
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
_FOLLOW_UP_VERBS = word_set("filter sort rank return wait")  # steps of the job named before them
_MODE_WORDS = word_set("action operation op command cmd mode method task type")
_SPLIT_IT = "Split it into one tool for each job, each with its own effect."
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
    """Whether a word looks like the plural of a specific noun: "users", but not "status" or "items"."""
    return word not in VAGUE_WORDS and re.search(r"[^siu']s$", word) is not None


def check_name(subject: Subject) -> Iterator[Finding]:
    """Find a name that is illegal, vague, or not a verb and a noun."""
    name = subject.name
    legal = legal_name(name)
    if legal != name:
        yield Finding(
            "illegal-name",
            f"Not every provider accepts this name, so it is sent as {legal}.",
            "Use at most 64 ASCII letters, digits, _ and -, and begin with a letter.",
        )
    if not name.isascii() or not subject.is_english:
        return
    verb = subject.parts.verb
    name_words = [word for word in words(name) if not word.isdigit()]
    specific = [word for word in name_words if word not in VAGUE_WORDS and word not in FILLERS]
    has_only_vague_nouns = len(name_words) > 1 and specific == [verb]
    is_bare_verb = words(name.rpartition("__")[2]) == [verb]  # without an MCP server's prefix
    fix = "Name the action and what it acts on, as in get_order_status or cancel_booking."
    if verb in ("handle", "manage") and not any(word in VERB_KINDS for word in name_words):
        yield Finding("vague-name", f"{quoted(verb)} does not say what the tool does.", fix)
    elif not specific or (has_only_vague_nouns and _acts_on_anything(subject)):
        yield Finding("vague-name", "The name could belong to almost any tool.", fix)
    elif is_bare_verb and subject.kind and verb not in NOUNS_TOO:
        yield Finding("not-verb-noun", f"The name does not say what there is to {verb}.", fix)
    elif not _has_verb(subject, name_words):
        yield Finding("not-verb-noun", "The name is not a verb and a noun, so it names no action.", fix)


def _acts_on_anything(subject: Subject) -> bool:
    """True for `run_task` and `get_data`, but not for `create_task`, which is plain enough."""
    if subject.kind == "run":
        return True
    return bool(subject.parts.rest) and _ANYTHING.issuperset(subject.parts.rest)


def _has_verb(subject: Subject, name_words: list[str]) -> bool:
    verb = subject.parts.verb
    if verb and (verb not in NOUNS_TOO or subject.parts.rest):
        return True
    if _QUESTIONS.intersection(name_words) or "to" in name_words[1:-1]:  # is_open, miles_to_km
        return True
    if subject.kind == "read" or (subject.kind and len(name_words) > 1):
        return True  # `ticket_query`, `order_refund`
    return _description_suggests_verb(subject, name_words)


def _description_suggests_verb(subject: Subject, name_words: list[str]) -> bool:
    """No list has every verb. But a description tends to open with one, which the name may share."""
    if not subject.opening:
        return False
    first = subject.opening[0]
    first_verb = as_verb(first)
    if first_verb is None and (len(subject.opening) == 1 or subject.opening[1] in _AFTER_A_NOUN):
        return False  # it opens with a noun, as in "Weather for a city"
    if any(stem(word) == stem(first) or (len(word) > 3 and first.startswith(word)) for word in name_words):
        return True
    # In `soften_words`, "Rewrites a text", the unknown word may well be a verb too.
    if first_verb is None or first in ("return", "returns") or VERB_KINDS.get(first_verb) == "read":
        return False
    is_noun = stem(name_words[0]) in stems(subject.description) or _NOUN_ENDING.search(name_words[-1])
    return len(name_words) > 1 and not is_noun


def check_jobs(subject: Subject) -> Iterator[Finding]:
    """Find a tool that does several jobs, by its name, a mode parameter or its description."""
    finding = _jobs_in_name(subject) or _jobs_in_parameter(subject) or _jobs_in_description(subject)
    if finding:
        yield finding


def _jobs_in_name(subject: Subject) -> Finding | None:
    joined = [
        word
        for before, word in pairwise(words(subject.name))
        if before in ("and", "or", "then") and word not in _FOLLOW_UP_VERBS
    ]
    jobs = [subject.parts.verb or ""]
    jobs += [word for word in joined if word not in NOUNS_TOO]
    if subject.kind != "read":  # in `get_price_and_rate`, the last word is a noun
        jobs += [word for word in joined if word in NOUNS_TOO]
    distinct_verbs = {stem(word) for word in jobs if as_verb(word) == word}
    if len(distinct_verbs) > 1 and _kinds(jobs) not in _ONE_JOB:
        return Finding("several-jobs", f"The name joins several jobs: {', '.join(jobs)}.", _SPLIT_IT)
    return None


def _jobs_in_parameter(subject: Subject) -> Finding | None:
    if subject.effect == "read":
        return None
    for parameter in subject.parameters:
        if parameter.nested or not _MODE_WORDS.issuperset(words(parameter.path)):
            continue
        choices = [str(choice) for form in parameter.forms for choice in form.get("enum", ())]
        if not choices:
            choices = re.findall(r"""['"`](\w+)['"`]""", parameter.description)
        first_words = [word for choice in choices for word in words(choice)[:1]]
        if _are_separate_jobs(first_words):
            reason = f"It switches between different jobs: {quoted(', '.join(choices))}."
            return Finding("several-jobs", reason, _SPLIT_IT, parameter.path)
    return None


def _jobs_in_description(subject: Subject) -> Finding | None:
    first_sentence = re.sub(r"(?i)^this \w+ ", "", sentences(subject.description)[0])
    match = _LISTED_VERBS.match(first_sentence)
    if match is None:
        return None
    listed = match[1]
    if re.fullmatch(r"\w+ and \w+", listed):  # "Cancels and refunds" is one job in two steps
        return None
    if _are_separate_jobs([as_verb(word) or "" for word in words(listed)]):
        return Finding("several-jobs", f"The description lists several jobs: {quoted(listed)}.", _SPLIT_IT)
    return None


def _kinds(verbs: list[str]) -> set[str]:
    return {VERB_KINDS[verb] for verb in verbs if verb in VERB_KINDS}


def _are_separate_jobs(verbs: list[str]) -> bool:
    kinds = _kinds(verbs) - {"compute", "run"}
    return len(kinds) > 2 or (len(kinds) == 2 and kinds not in _ONE_JOB)


def check_style(subject: Subject) -> Iterator[Finding]:
    """Find a tool that only restyles text."""
    if subject.kind in ("send", "read", "delete") or subject.effect == "irreversible":
        return
    parameter_words = {word for parameter in subject.parameters for word in words(parameter.path)}
    # A model can restyle text that it has, but not a file or a page that it would have to fetch.
    if parameter_words & _REFERENCES:
        return
    types = {name for parameter in subject.parameters for name in types_of(parameter.forms)}
    may_take_text = types & {"string", "array"} or not parameter_words
    name_says_so = may_take_text and _STYLE.search(" ".join(words(subject.name)))
    description_says_so = parameter_words & _PROSE and _STYLE.match(" ".join(subject.opening))
    if name_says_so or description_says_so:
        yield Finding(
            "style-only",
            "It only changes style or format, which the model can do itself without a round trip.",
            "Remove the tool, and ask for that style in the system prompt.",
        )
