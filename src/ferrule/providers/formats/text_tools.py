"""Gives tools to a model that only takes and returns text."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from ferrule.core.content import Image
from ferrule.core.records import Reply, Setup
from ferrule.core.request import Message, Model, Request, ToolResults, UserMessage
from ferrule.providers.formats.markers import escape_request, map_request, unescape_calls, unescape_json
from ferrule.providers.formats.parser import Parser, after_thinking
from ferrule.providers.formats.syntax import short_id
from ferrule.providers.formats.table import FORMATS, Format, look_up
from ferrule.providers.rendering import images_of, result_text, system_with_schema

OnText = Callable[[str], None] | None
Respond = Callable[[Request, OnText], Awaitable[Reply]]


class TextTools:
    """Wraps a model, so that tools, calls and results travel as text in the named format."""

    def __init__(self, inner: Model, tool_format: str) -> None:
        self._inner = inner
        self._format = look_up(tool_format)

    @property
    def name(self) -> str:
        """The inner model's name."""
        return self._inner.name

    @property
    def context_window(self) -> int:
        """The inner model's window."""
        return self._inner.context_window

    async def respond(self, request: Request, on_text: OnText = None) -> Reply:
        """Return one whole reply, with the calls that its text spells, or raise ModelError."""
        return await respond_in(self._format, self._inner.respond, request, on_text)


async def respond_in(
    format: Format | None,
    respond: Respond,
    request: Request,
    on_text: OnText,
    special: frozenset[str] = frozenset(),
) -> Reply:
    """Ask an open-weights model, with markers escaped. Without a format, `respond` handles the tools."""
    request = escape_request(request, special)
    if request.planning:
        # A plan is JSON that names tools, which some formats would take for a call.
        reply = await respond(request if format is None else _as_text(request, format), on_text)
        return replace(reply, text=unescape_json(after_thinking(reply.text), special), calls=())
    if format is None:
        reply = await respond(request, on_text)
        return _without_quoted_calls(unescape_calls(reply, special), on_text)
    if not request.setup.tools:
        return await respond(_as_text(request, format), on_text)
    parser = Parser(format, {tool.name: tool.schema for tool in request.setup.tools})

    def show(text: str) -> None:
        if text and on_text:
            on_text(text)

    def on_piece(piece: str) -> None:
        show(parser.feed(piece))

    reply = await respond(_as_text(request, format), on_piece if on_text else None)
    if not on_text:
        parser.feed(reply.text)
    show(parser.close())
    if parser.cut and reply.stop == "finished":
        reply = replace(reply, stop="truncated", detail="the reply ended inside a tool call")
    # A server may have parsed the format itself after all.
    reply = replace(reply, text=parser.text, calls=(*reply.calls, *parser.calls))
    return unescape_calls(reply, special)


def _without_quoted_calls(reply: Reply, on_text: OnText) -> Reply:
    """A server's parser takes a call wherever it stands. Text that ends in an open fence was quoting it."""
    if not (reply.calls and reply.text):
        return reply
    parser = Parser(FORMATS["hermes"], {})
    parser.feed(reply.text)
    parser.close()
    if not parser.is_in_fence:
        return reply
    quoted = "\n" + FORMATS["hermes"].write(reply.calls)
    if on_text:
        on_text(quoted)
    return replace(reply, text=reply.text + quoted, calls=())


def _as_text(request: Request, format: Format) -> Request:
    plain = map_request(
        request, format, lambda old: _setup_as_text(old, format), lambda old: _message_as_text(old, format)
    )
    plain = replace(plain, tool_choice="auto", only_tool=None)
    if request.tool_choice == "auto" or not request.setup.tools:
        return plain
    # Text cannot be forced, only asked for. The request stays out of the history, and so of the memo.
    if request.tool_choice == "none":
        instruction = "Answer now, without calling a tool."
    else:
        instruction = f"Call {request.only_tool or 'one of the tools'} now."
    *earlier, last = plain.messages
    assert isinstance(last, UserMessage)
    return replace(plain, messages=[*earlier, replace(last, parts=(*last.parts, instruction))], memo={})


def _setup_as_text(setup: Setup, format: Format) -> Setup:
    if not setup.tools:
        return setup
    # The output schema goes in words, since a server would enforce it on the calls too.
    return Setup(f"{system_with_schema(setup)}\n\n{format.declare(setup.tools)}".lstrip())


def _message_as_text(message: Message, format: Format) -> Message:
    if isinstance(message, ToolResults):
        texts = (format.result.format(content=result_text(r), id=short_id(r.call)) for r in message.results)
        parts: list[str | Image] = ["\n".join(texts), *images_of(message.results)]
        return UserMessage(tuple(parts))
    if isinstance(message, Reply) and message.calls:
        return replace(message, text=f"{message.text}\n{format.write(message.calls)}".lstrip(), calls=())
    return message
