"""The services behind the model prefixes, and how each differs from the others of its protocol."""

import re
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import urlsplit

from ferrule.providers.schemas import (
    ANTHROPIC,
    ANTHROPIC_STRICT,
    FULL,
    GEMINI,
    LLAMACPP,
    OLLAMA,
    OPENAI_STRICT,
    Dialect,
)

BEARER = "authorization"


@dataclass(frozen=True)
class Service:
    """One provider prefix: its protocol, where it is, and its quirks."""

    protocol: str  # the name of a module of this package
    url: str
    url_variable: str
    keys: tuple[tuple[str, str], ...]  # (variable, header), in order of preference
    needs_key: Literal["always", "at its own url", "never"] = "always"
    root: str = ""  # added to a base URL that does not end with a version
    header_variables: tuple[tuple[str, str], ...] = ()
    max_tools: int | None = None
    window: int | None = None  # where the server's settings decide it, and not the model
    loose: Dialect = FULL  # the schemas that it accepts
    strict: Dialect | None = None  # the schemas that it can enforce
    loading_models: str = ""  # a pattern for those that load a tool when a search finds it
    declares_deferred_tools: bool = False  # and that must be given the whole catalogue first
    # The rest concerns Chat Completions only.
    # "alone": the format is a grammar that the model never sees, and that would shut out tool calls.
    output_format: Literal["native", "alone", "none"] = "none"
    tool_choice: Literal["full", "string", "unforced", "ignored"] = "full"
    max_tokens_field: str = "max_tokens"
    needs_reasoning: bool = False  # a replayed call must carry `reasoning_content`

    def loads(self, model: str) -> bool:
        """Whether this model can load a tool in mid-conversation, when a search finds it."""
        return bool(self.loading_models and re.search(self.loading_models, model))

    def is_elsewhere(self, url: str) -> bool:
        """Whether the URL is at another host than the service's own, such as a gateway."""
        return bool(self.url) and urlsplit(url).hostname != urlsplit(self.url).hostname


_OPENAI = Service(
    protocol="responses",
    url="https://api.openai.com/v1",
    url_variable="OPENAI_BASE_URL",
    keys=(("OPENAI_API_KEY", BEARER),),
    header_variables=(("OPENAI_ORG_ID", "openai-organization"), ("OPENAI_PROJECT_ID", "openai-project")),
    strict=OPENAI_STRICT,
)
_OPENAI_CHAT = replace(
    _OPENAI, protocol="chat", max_tools=128, output_format="native", max_tokens_field="max_completion_tokens"
)


def _compatible(name: str, url: str) -> Service:
    return Service(
        protocol="chat", url=url, url_variable=f"{name}_BASE_URL", keys=((f"{name}_API_KEY", BEARER),)
    )


def _self_hosted(name: str, port: int) -> Service:
    service = _compatible(name, f"http://localhost:{port}/v1")
    return replace(service, needs_key="never", output_format="alone", window=32_768)


SERVICES = {
    "anthropic": Service(
        protocol="anthropic",
        url="https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        keys=(("ANTHROPIC_API_KEY", "x-api-key"), ("ANTHROPIC_AUTH_TOKEN", BEARER)),
        root="/v1",
        loose=ANTHROPIC,
        strict=ANTHROPIC_STRICT,
        loading_models=r"claude-[a-z]+-(4[-.][5-9]|[5-9])(?!\d)",
        declares_deferred_tools=True,
    ),
    "openai": replace(_OPENAI, loading_models=r"gpt-(?!5\.4-nano)(5\.[4-9]|[6-9])"),
    "openai-chat": replace(_OPENAI_CHAT, needs_key="at its own url"),
    "gemini": Service(
        protocol="gemini",
        url="https://generativelanguage.googleapis.com",
        url_variable="GOOGLE_GEMINI_BASE_URL",
        keys=(("GOOGLE_API_KEY", "x-goog-api-key"), ("GEMINI_API_KEY", "x-goog-api-key")),
        root="/v1beta",  # the "-latest" aliases are not on v1
        max_tools=512,
        loose=GEMINI,
    ),
    "azure": replace(
        _OPENAI_CHAT,
        url="",
        url_variable="AZURE_OPENAI_ENDPOINT",
        keys=(("AZURE_OPENAI_API_KEY", "api-key"), ("AZURE_OPENAI_AD_TOKEN", BEARER)),
        root="/openai/v1",
        header_variables=(),
    ),
    "deepseek": replace(
        _compatible("DEEPSEEK", "https://api.deepseek.com"), tool_choice="unforced", needs_reasoning=True
    ),
    "openrouter": _compatible("OPENROUTER", "https://openrouter.ai/api/v1"),
    # Past its window, 4,096 tokens unless raised, Ollama drops old messages without a word.
    "ollama": replace(
        _self_hosted("OLLAMA", 11434), root="/v1", window=4096, loose=OLLAMA, tool_choice="ignored"
    ),
    "vllm": replace(_self_hosted("VLLM", 8000), strict=OPENAI_STRICT),
    "llamacpp": replace(_self_hosted("LLAMACPP", 8080), loose=LLAMACPP, tool_choice="string"),
}

# Input tokens, by the first pattern found in the name. Too low only prunes early, so these err low.
_WINDOWS = (
    (r"claude", 200_000),
    (r"gemini|gpt-4\.1", 1_000_000),
    (r"gpt-[5-9](?!.*chat)", 272_000),
    (r"gpt-3\.5", 16_000),
    (r"gpt-4(-0\d+)?$", 8_000),
)
_USUAL_WINDOW = 128_000


def window_of(service: Service, model: str) -> int:
    """The input tokens that a model takes, as far as its service and its name tell."""
    if service.window:
        return service.window
    for pattern, size in _WINDOWS:
        if re.search(pattern, model):
            return size
    return _USUAL_WINDOW


def look_up(model: str) -> tuple[Service, str]:
    """Split "provider:name" into the service and the model's own name."""
    prefix, _, name = model.partition(":")
    if prefix not in SERVICES:
        choices = ", ".join(f"{known}:" for known in SERVICES)
        raise ValueError(f"{model!r} names no provider: begin it with one of {choices} or use 'local'")
    if not name.strip():
        raise ValueError(f"{model!r} names no model: write '{prefix}:<model name>'")
    return SERVICES[prefix], name
