"""An open-weights model behind a server, which may or may not see to the tools itself."""

import logging
import re

from pydantic_core import from_json, to_json

from ferrule.core.records import Reply
from ferrule.core.request import Request
from ferrule.providers.body import Body
from ferrule.providers.decoder import MAX_JSON_BYTES
from ferrule.providers.endpoint import Endpoint
from ferrule.providers.failures import RequestError
from ferrule.providers.formats.table import FORMATS, Format, look_up
from ferrule.providers.formats.text_tools import OnText, Respond, respond_in

log = logging.getLogger("ferrule.providers")

_PROBE_TOOL = {"name": "ferrule_probe", "description": "", "parameters": {"type": "object", "properties": {}}}


class SelfHostedTools:
    """`tool_format` is a format's name, "native", or None to go by what the server does."""

    def __init__(self, model: str, tool_format: str | None) -> None:
        self._format: Format | None = None
        if tool_format is not None and tool_format != "native":
            self._format = look_up(tool_format)
        # Where the chat template knows no tools, llama.cpp drops them and answers as if all were well.
        self.must_probe = tool_format is None and model.startswith("llamacpp:")

    async def probe(self, endpoint: Endpoint, model: str) -> None:
        """Ask the server whether its template takes tools, and choose a format if not."""
        self._format = await _needed_format(endpoint, model)
        self.must_probe = False

    async def respond(self, send: Respond, request: Request, on_text: OnText) -> Reply:
        """Get a reply through `send`, with the tools as text if there is a format."""
        return await respond_in(self._format, send, request, on_text)


async def _needed_format(endpoint: Endpoint, model: str) -> Format | None:
    """Have the server render a prompt with a tool. If the tool is not in it, the prompt shows the family."""
    body = {
        "model": model,
        "messages": [{"role": "user", "content": "Hello"}],
        "tools": [{"type": "function", "function": _PROBE_TOOL}],
    }
    received = bytearray()

    def on_chunk(chunk: bytes) -> bool:
        received.extend(chunk)
        return len(received) > MAX_JSON_BYTES

    try:
        await endpoint.post(endpoint.apply_template, Body(to_json(body)), on_chunk)
        prompt = str(from_json(received)["prompt"])
    except RequestError as failure:
        if failure.status in (400, 404, 405, 500):  # no such route, or a refusal that is not silent
            return None
        raise
    except (ValueError, LookupError, TypeError):
        return None
    if "ferrule_probe" in prompt:
        return None
    name = _family_of(prompt)
    log.warning("the chat template of %s has no tools, so they go as text, with tool_format=%r", model, name)
    return FORMATS[name]


def _family_of(prompt: str) -> str:
    for name, format in FORMATS.items():
        if format.template_pattern and re.search(format.template_pattern, prompt):
            return name
    return "hermes"
