"""Each family's format, as data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ferrule.core.records import Call, Definition
from ferrule.providers.formats.syntax import JsonCall, NamedCall, PythonCall, Syntax, TaggedCall, dumps
from ferrule.providers.rendering import object_text

_DECLARATION = (
    "You can call these tools:\n<tools>\n{tools}\n</tools>\n\n"
    "To call a tool, write exactly this, outside any code block, and then stop and wait for the result:\n"
    "{example}"
)
_EXAMPLE = Call("example", "tool_name", '{"parameter_name": "value"}')


@dataclass(frozen=True)
class Format:
    """A block is `opener`, calls, `closer`. Without `separator`, each call has a block of its own."""

    opener: str
    syntax: Syntax
    closer: str
    result: str  # a template over `content` and `id`
    separator: str | None = None
    array: bool = False  # the calls are inside square brackets
    padding: str = ""  # written inside the opener and the closer
    bare_pattern: str = ""  # how a call begins, where it may open a reply without the opener
    declaration: str = _DECLARATION
    listed: bool = False  # tools are declared as one JSON array, not one to a line
    template_pattern: str = ""  # found in this family's rendered chat template

    def declare(self, tools: Sequence[Definition]) -> str:
        """The system text that offers these tools."""
        functions = ({"name": t.name, "description": t.description, "parameters": t.schema} for t in tools)
        entries = [{"type": "function", "function": function} for function in functions]
        text = dumps(entries) if self.listed else "\n".join(map(dumps, entries))
        return self.declaration.format(tools=text, example=self.write([_EXAMPLE]))

    def write(self, calls: Sequence[Call]) -> str:
        """The calls as the model itself would write them."""
        written = [self.syntax.write(replace(call, arguments=object_text(call.arguments))) for call in calls]
        bodies = written if self.separator is None else [self.separator.join(written)]
        opener = "" if self.bare_pattern else self.opener
        blocks = []
        for body in bodies:
            if self.array:
                body = f"[{body}]"
            blocks.append(opener + self.padding + body + self.padding + self.closer)
        return self.padding.join(blocks)


_HERMES = Format(
    "<tool_call>", JsonCall(), "</tool_call>", "<tool_response>\n{content}\n</tool_response>", padding="\n"
)
_LLAMA = Format(
    "<|python_tag|>",
    JsonCall('{{"name": "{name}", "parameters": {arguments}}}'),
    "",
    "<tool_response>\n{content}\n</tool_response>",
    separator="; ",
    bare_pattern=r'\{\s*(?:"type"\s*:\s*"function"\s*,\s*)?"name"\s*:\s*"[^"]*"\s*,\s*"(?:parameters|arguments)"',
    template_pattern=r"<\|start_header_id\|>",
)
_DEEPSEEK_HEAD = r"<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>)?([\w.-]+)(?:<｜tool▁sep｜>|\s*```json)"
_DEEPSEEK_TAIL = r"(?:```\s*)?<｜tool▁call▁end｜>"
_DEEPSEEK = Format(
    "<｜tool▁calls▁begin｜>",
    NamedCall(
        "<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>{arguments}<｜tool▁call▁end｜>",
        _DEEPSEEK_HEAD,
        _DEEPSEEK_TAIL,
    ),
    "<｜tool▁calls▁end｜>",
    "<｜tool▁output▁begin｜>{content}<｜tool▁output▁end｜>",
    separator="",
    template_pattern="<｜User｜>",
)
# The system prompt that SmolLM2 was trained with, from its model card (Hugging Face, Apache-2.0).
# It is part of the format: the model calls tools reliably only under these very words.
_SMOLLM2_DECLARATION = (
    "You are an expert in composing functions. You are given a question and a set of possible functions. \n"
    "Based on the question, you will need to make one or more function/tool calls to achieve the purpose. \n"
    "If none of the functions can be used, point it out and refuse to answer. \n"
    "If the given question lacks the parameters required by the function, also point it out.\n\n"
    "You have access to the following tools:\n<tools>{tools}</tools>\n\n"
    "The output MUST strictly adhere to the following format, and NO other text MUST be included.\n"
    "The example format is as follows. Please make sure the parameter type is correct. "
    "If no function call is needed, please make the tool calls an empty list '[]'.\n"
    "<tool_call>[\n"
    '{{"name": "func_name1", "arguments": {{"argument1": "value1", "argument2": "value2"}}}},\n'
    "... (more tool calls as required)\n]</tool_call>"
)

FORMATS = {
    "hermes": _HERMES,
    "qwen3-coder": replace(
        _HERMES,
        syntax=TaggedCall(
            "<function={name}>\n{parameters}</function>",
            "<parameter={key}>\n{value}\n</parameter>\n",
            r"<function=([^>\n]+)>",
            r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>(?:(?!\n<parameter=|\n</function>).)*?)\n?</parameter>"
            r"(?=\s*(?:<parameter=|</function>))",
            "</function>",
        ),
    ),
    "llama3": _LLAMA,
    "llama3-pythonic": replace(
        _LLAMA,
        syntax=PythonCall(),
        separator=", ",
        array=True,
        bare_pattern=r"\[\s*[\w.-]+\(",
        template_pattern="",
    ),
    "deepseek": _DEEPSEEK,
    "deepseek-v3": replace(
        _DEEPSEEK,
        syntax=NamedCall(
            "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json\n{arguments}\n```<｜tool▁call▁end｜>",
            _DEEPSEEK_HEAD,
            _DEEPSEEK_TAIL,
        ),
        separator="\n",
        template_pattern="",
    ),
    "deepseek-v4": Format(
        "<｜DSML｜tool_calls>",
        TaggedCall(
            '<｜DSML｜invoke name="{name}">\n{parameters}</｜DSML｜invoke>',
            '<｜DSML｜parameter name="{key}" string="{string}">{value}</｜DSML｜parameter>\n',
            r'<｜DSML｜invoke name="([^"]+)">',
            r'<｜DSML｜parameter name="(?P<key>[^"]+)" string="(?P<string>true|false)">'
            r"(?P<value>(?:(?!</?｜DSML｜).)*+)</｜DSML｜parameter>",
            "</｜DSML｜invoke>",
        ),
        "</｜DSML｜tool_calls>",
        "<tool_result>{content}</tool_result>",
        separator="\n",
        padding="\n",
    ),
    "mistral": Format(
        "[TOOL_CALLS]",
        NamedCall("{name}[CALL_ID]{id}[ARGS]{arguments}", r"([\w.-]+)(?:\[CALL_ID\]\w*)?\[ARGS\]"),
        "",
        "[TOOL_RESULTS]{id}[TOOL_CONTENT]{content}[/TOOL_RESULTS]",
        template_pattern=r"\[SYSTEM_PROMPT\]",
    ),
    "mistral-nemo": Format(
        "[TOOL_CALLS]",
        JsonCall('{{"name": "{name}", "arguments": {arguments}, "id": "{id}"}}'),
        "",
        '[TOOL_RESULTS]{{"content": {content}, "call_id": "{id}"}}[/TOOL_RESULTS]',
        separator=", ",
        array=True,
        template_pattern=r"\[INST\]",
    ),
    "smollm2": replace(
        _HERMES,
        separator=", ",
        array=True,
        padding="",
        declaration=_SMOLLM2_DECLARATION,
        listed=True,
        template_pattern="named SmolLM",
    ),
}


def look_up(name: str) -> Format:
    """The format of this name. Raises ValueError, which lists the known ones."""
    if name not in FORMATS:
        raise ValueError(f"tool_format must be one of {', '.join(FORMATS)}, not {name!r}")
    return FORMATS[name]
