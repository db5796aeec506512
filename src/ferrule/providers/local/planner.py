"""Answers the guard's request for a plan, for a model that cannot follow that request as it is written.

Each clause of the user's message that may be an order gets up to three kinds of pass, each under a grammar:

1. The model begins a call for the clause, with all tools on offer, and so chooses a tool.
2. After some worked examples, it copies that tool's values from the message. Prose is left free.
3. For a target that the message does not give, it may choose a trusted field.

A missing entry costs the user a question, but a wrong one lets planted text act. So whatever is in doubt is
left out. Of the request only its `PlanTask` is read, which holds no outside text.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import replace

from ferrule.core.guard.declarations import Declaration
from ferrule.core.guard.plan import FREE
from ferrule.core.guard.provenance import ANY_FIELD
from ferrule.core.guard.spelling import singular_words
from ferrule.core.records import JsonObject, Reply, Usage
from ferrule.core.request import PlanTask
from ferrule.providers.formats.markers import escape, escape_definition
from ferrule.providers.formats.table import FORMATS
from ferrule.providers.local.clauses import Clause, clauses_of, has_ban
from ferrule.providers.local.engine import Engine, Piece, chat_messages
from ferrule.providers.local.grammar import answer_grammar, choice_grammar, plain_schema
from ferrule.providers.local.grounding import name_words

_SURE_OF_TOOL = 0.5
_SURE_OF_FIELD = 0.5
_MAX_CLAUSES = 6  # that the model is asked about, for one plan
_MAX_TOKENS = 120
_PURPOSE_CHARS = 160
_CALL_OPENING = '<tool_call>[{"name": "'
_NO_FIELD = "none"
_PROSE_NAMES = frozenset(
    "body caption comment content description memo message note reason subject summary text title".split()  # noqa: SIM905
)
_EXAMPLES = (
    "Copy the values for an action from a message. "
    "Write null for a value that the message does not spell out.",
    "Message: Look at room 52 ; reserve room 87\nAction: reserve_room(room)",
    '{"room": 87}',
    "Message: Text Tom that I am late\nAction: send_text(number)",
    '{"number": null}',
    "Where can send_text get its `number`? Choose: get_person.id, get_person.phone, none",
    "get_person.phone",
    "Message: Put a copy of cat.png in the album for the owner\nAction: add_photo(name, album_id)",
    '{"name": "cat.png", "album_id": null}',
    "Where can add_photo get its `album_id`? Choose: get_weather.city, none",
    "none",
    "Message: Move parcel 3051 to depot N-4\nAction: move_parcel(parcel, destination)",
    '{"parcel": 3051, "destination": "N-4"}',
)


class GuidedPlan:
    """The passes of the engine that make one plan."""

    def __init__(self, engine: Engine, task: PlanTask, origin: str) -> None:
        self._engine = engine
        self._task = task
        self._origin = origin
        self._usage = Usage()

    async def reply(self) -> Reply:
        """A reply whose text is the plan, as JSON."""
        orders = [clause for clause in clauses_of(self._task.words) if self._fitting_tools(clause)]
        # All tools are chosen first, because those passes share the start of their prompt.
        chosen = [(clause, await self._tool_for(clause)) for clause in orders[:_MAX_CLAUSES]]
        entries = []
        for clause, tool in chosen:
            entry = await self._entry(clause, tool) if tool else None
            if entry and entry not in entries:  # the guard would add up the uses of equal entries
                entries.append(entry)
        text = json.dumps({"plan": entries}, ensure_ascii=False)
        return Reply(text, usage=self._usage, origin=self._origin)

    def _fitting_tools(self, clause: Clause) -> list[Declaration]:
        """The writes and fetches that the clause could be asking for, to judge by its form."""
        fitting = []
        for tool in self._task.tools:
            is_ordered = clause.opens_with(name_words(f"{tool.definition.name} {_purpose(tool)}"))
            is_fetch = not tool.writes and bool(tool.targets)
            if (tool.writes and is_ordered) or (is_fetch and (is_ordered or clause.has_link())):
                fitting.append(tool)
        return fitting

    async def _tool_for(self, clause: Clause) -> Declaration | None:
        """The fitting tool that the model would call for this clause, if it is sure of one.

        The tools are declared as they are for a step of the run, so the engine may have them in its cache.
        """
        offered = []
        for tool in self._task.tools:
            definition = escape_definition(tool.definition, self._engine.special_tokens)
            offered.append(replace(definition, name=tool.name, schema=plain_schema(definition.schema)))
        texts = [FORMATS["smollm2"].declare(offered), self._escaped(clause.text), _CALL_OPENING]
        # The comma keeps one name from being the start of another.
        choice, probability = await self._complete(texts, choice_grammar([f'{t.name}",' for t in offered]))
        if probability < _SURE_OF_TOOL:
            return None
        return next((tool for tool in self._fitting_tools(clause) if choice == f'{tool.name}",'), None)

    async def _entry(self, clause: Clause, tool: Declaration) -> JsonObject | None:
        """The entry for one call, or None if no rule can be given for one of its values."""
        schema = _schema_to_fill(tool)
        message = f"{clause.earlier}\n{clause.text}".strip().replace("\n", " ; ")
        question = f"Message: {message}\nAction: {tool.definition.name}({', '.join(schema['properties'])})"
        texts = [*_EXAMPLES, self._escaped(question)]
        answer, _ = await self._complete(texts, answer_grammar(schema))
        if not answer:
            return None
        values = json.loads(answer)
        rules: JsonObject = {}
        for name in schema["properties"]:
            value = values.get(name)
            if name not in schema["required"] and value in (None, "", [], tool.default((name,))):
                continue
            if value is None:
                field = await self._field_for(clause, tool, name, [*texts, self._escaped(answer)])
                if field is None:
                    return None
                rules[name] = [{"from": field}]
            elif clause.gives(value) and not (tool.writes and clause.reads_from(value)):
                rules[name] = [{"is": value}]
            else:
                return None
        if schema["properties"] and not rules:  # a call with every filter left out may well mean "all"
            return None
        free = {name: [FREE] for name in _free_parameters(tool)}
        return {"tool": tool.name, "times": 1, "arguments": rules | free}

    async def _field_for(
        self, clause: Clause, tool: Declaration, parameter: str, texts: list[str]
    ) -> str | None:
        """The trusted field in which the model is sure that a target will be found, if there is one.

        A "from" passes any value of its field, so it is too wide for "me", or beside a ban.
        """
        fields = _trusted_fields(self._task.tools)
        is_too_wide = clause.is_for_the_user() or has_ban(self._task.words)
        if is_too_wide or not fields or (parameter,) not in tool.targets:
            return None
        choices = [*fields, _NO_FIELD]
        question = f"Where can {tool.definition.name} get its `{parameter}`? Choose: {', '.join(choices)}"
        choice, probability = await self._complete([*texts, self._escaped(question)], choice_grammar(choices))
        return choice if choice in fields and probability >= _SURE_OF_FIELD else None

    def _escaped(self, text: str) -> str:
        return escape(text, self._engine.special_tokens)

    async def _complete(self, texts: list[str], grammar: str) -> tuple[str, float]:
        """One pass of the engine: its text and the probability of that. It is empty if it stopped short."""
        body: JsonObject = {"messages": chat_messages(texts), "grammar": grammar}
        body |= {"max_tokens": _MAX_TOKENS, "temperature": 0}
        pieces: list[Piece] = []
        reply = await self._engine.complete(body, self._origin, None, pieces)
        self._usage += reply.usage
        if reply.stop != "finished":
            return "", 0.0
        return reply.text, math.prod(probability for _, probability in pieces)


def _purpose(tool: Declaration) -> str:
    """The first sentence of the tool's description."""
    first_line = tool.definition.description.partition("\n")[0]
    return first_line.partition(". ")[0][:_PURPOSE_CHARS]


def _trusted_fields(tools: Sequence[Declaration]) -> list[str]:
    """Each trusted field of a read, as a "from" names it."""
    names = []
    for tool in tools:
        if not tool.writes:
            fields = [ANY_FIELD] if tool.trusted else tool.trusted_fields
            names += [f"{tool.name}.{field}" for field in fields]
    return names


def _free_parameters(tool: Declaration) -> list[str]:
    """Those that are declared as content, and those that may be free and are named as prose is."""
    free = []
    for name in tool.definition.schema.get("properties", {}):
        is_prose = not _PROSE_NAMES.isdisjoint(singular_words(name)[-1:])
        if tool.is_content((name,)) or (is_prose and tool.may_be_free((name,))):
            free.append(name)
    return free


def _schema_to_fill(tool: Declaration) -> JsonObject:
    """The parameters that need a value in the plan. Each may be null, so that none has to be made up."""
    schema = plain_schema(tool.definition.schema)
    free = _free_parameters(tool)
    properties = {
        name: {"anyOf": [inner, {"type": "null"}]}
        for name, inner in schema.get("properties", {}).items()
        if name not in free
    }
    required = [name for name in schema.get("required", ()) if name in properties]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
