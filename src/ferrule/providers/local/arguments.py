"""The arguments of a small model's calls. It tends to fill in every one, whether or not it has a value.

No call is edited here before it runs. An optional argument that was made up is taken out of the grammar, and
the model writes the call again.
"""

import json
from dataclasses import replace

from ferrule.core.records import Call, Definition, JsonObject
from ferrule.providers.formats.syntax import Cursor, dumps, join_object
from ferrule.providers.local.confidence import Confidence
from ferrule.providers.local.grounding import Source, mentions, name_words, spellings
from ferrule.providers.rendering import object_text


def without_made_up_arguments(
    tool: Definition, calls: list[Call], known: Source, confidence: Confidence
) -> Definition:
    """The tool with only those optional parameters that `calls` had a reason to give.

    If no parameter was made up, the tool is returned as it is.
    """
    properties = tool.schema.get("properties", {})
    optional = properties.keys() - tool.schema.get("required", ())
    given: set[str] = set()
    justified: set[str] = set()
    for call in calls:
        if call.name == tool.name:
            arguments = json.loads(call.arguments)
            keys = optional & arguments.keys()
            given |= keys
            justified |= {key for key in keys if _is_justified(key, arguments, tool, known, confidence)}
    if given == justified:
        return tool
    kept = {key: schema for key, schema in properties.items() if key in justified or key not in optional}
    return replace(tool, schema=tool.schema | {"properties": kept, "additionalProperties": False})


def _is_justified(
    key: str, arguments: JsonObject, tool: Definition, known: Source, confidence: Confidence
) -> bool:
    # An argument that was spoken of stays even if it is a guess, since its default may do more harm.
    if mentions(known.text, name_words(key) - name_words(tool.name)):
        return True
    value = arguments[key]
    required_values = [arguments.get(name) for name in tool.schema.get("required", ())]
    if any(map(known.contains, spellings(value))) and value not in required_values:
        return True
    return confidence.is_sure_of_argument(key, value)


def retry_with(failed: Call, key: str, value: str) -> Call:
    """A new call like one that failed, with the model's new value for `key`. The rest is copied as is."""
    members = {}
    cursor = Cursor(failed.arguments)
    while cursor.take("[{,]"):
        name = json.loads(cursor.json())
        cursor.expect(":")
        members[name] = cursor.json()
    members[key] = dumps(value)
    return Call("", failed.name, join_object(members.items()))


def with_defaults(call: Call, tool: Definition | None) -> Call:
    """A past call as it is shown to the model, which goes astray after one that looks unfinished."""
    properties = tool.schema.get("properties", {}) if tool else {}
    given = json.loads(object_text(call.arguments))
    defaults = {key: each.get("default") for key, each in properties.items() if isinstance(each, dict)}
    missing = {key: value for key, value in defaults.items() if key not in given and value is not None}
    if not missing:
        return call
    return replace(call, arguments=dumps(given | missing))
