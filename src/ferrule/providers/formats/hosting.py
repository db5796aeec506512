"""An open-weights model behind a server, which may or may not see to the tools itself."""

import logging
import re
from typing import TYPE_CHECKING

from pydantic_core import from_json, to_json

from ferrule.core.records import Reply
from ferrule.core.request import Request
from ferrule.providers.decoder import MAX_JSON_BYTES
from ferrule.providers.failures import RequestError
from ferrule.providers.formats.model import OnText, Respond, respond_in
from ferrule.providers.formats.table import FORMATS, Format, look_up

if TYPE_CHECKING:
    from ferrule.providers.transport import Route

log = logging.getLogger("ferrule.providers")

_TOOL = {"name": "ferrule_probe", "description": "", "parameters": {"type": "object", "properties": {}}}


class Hosting:
    """`tool_format` is a format's name, "native", or None to go by what the server does."""

    def __init__(self, model: str, tool_format: str | None) -> None:
        self._format = None if tool_format in (None, "native") else look_up(str(tool_format))
        # Where the chat template knows no tools, llama.cpp drops them and answers as if all were well.
        self.must_probe = tool_format is None and model.startswith("llamacpp:")

    async def probe(self, apply_template: "Route", model: str) -> None:
        self._format = await _needed_format(apply_template, model)
        self.must_probe = False

    async def respond(self, send: Respond, request: Request, on_text: OnText) -> Reply:
        return await respond_in(self._format, send, request, on_text)


async def _needed_format(apply_template: "Route", model: str) -> Format | None:
    """Have the server render a prompt with a tool. If the tool is not in it, the prompt shows the family."""
    body = {
        "model": model,
        "messages": [{"role": "user", "content": "Hello"}],
        "tools": [{"type": "function", "function": _TOOL}],
    }
    received = bytearray()

    def take(chunk: bytes) -> bool:
        received.extend(chunk)
        return len(received) > MAX_JSON_BYTES

    try:
        await apply_template.post(to_json(body), take)
        prompt = str(from_json(received)["prompt"])
    except RequestError as failure:
        if failure.status in (400, 404, 405, 500):  # no such route, or a refusal that is not silent
            return None
        raise
    except (ValueError, LookupError, TypeError):
        return None
    if "ferrule_probe" in prompt:
        return None
    name = next((name for name, f in FORMATS.items() if f.sign and re.search(f.sign, prompt)), "hermes")
    log.warning("the chat template of %s has no tools, so they go as text, with tool_format=%r", model, name)
    return FORMATS[name]
