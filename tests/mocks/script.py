"""What a mock is told to say, and what it saw, in no protocol's terms."""

import json
from dataclasses import dataclass, field
from hashlib import sha256


@dataclass
class Use:
    """A tool call. Text `arguments` go out as they are, where the protocol can carry that."""

    name: str
    arguments: dict | str = field(default_factory=dict)
    id: str | None = None

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)

    @property
    def object(self):
        try:
            return json.loads(self.text)
        except ValueError:
            return {}


@dataclass
class Turn:
    """A reply. In a script, a string, a Use or a list of Uses is short for one."""

    text: str = ""
    calls: list[Use] = field(default_factory=list)
    stop: str = "finished"  # or "truncated", "refused", or any reason in the protocol's own words
    breaks: str | None = None  # a stream stops short with an "eof", a "reset" or an "error" event


@dataclass
class Fail:
    """An HTTP error in the protocol's own shape."""

    status: int
    message: str = "failed"
    code: str | None = None
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})


@dataclass
class Raw:
    """Exactly these bytes, or these chunks. A number among the chunks is a pause in seconds."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Entry:
    role: str  # "user", "assistant", "call" or "result"
    text: str = ""  # for a call, its arguments
    id: str = ""
    name: str = ""
    is_error: bool = False
    images: int = 0


@dataclass
class Seen:
    """The latest request that was accepted."""

    system: str = ""
    tools: dict = field(default_factory=dict)  # schemas by name
    deferred: dict = field(default_factory=dict)  # declared, but hidden until a search finds them
    loaded: list = field(default_factory=list)  # the names that searches have made callable
    strict: set = field(default_factory=set)
    output_schema: dict | None = None
    choice: str = "auto"  # or "none", "required", or a tool's name
    entries: list[Entry] = field(default_factory=list)
    signatures: int = 0  # pieces of reasoning that came back intact

    @property
    def calls(self):
        return [entry for entry in self.entries if entry.role == "call"]

    @property
    def results(self):
        return [entry for entry in self.entries if entry.role == "result"]


class RefusalError(Exception):
    def __init__(self, message, code=None):
        super().__init__(message)
        self.code = code


def demand(condition, message):
    if not condition:
        raise RefusalError(message)


def digest(*values):
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def pieces(text, size=7):
    return [text[start : start + size] for start in range(0, len(text), size)]


def demand_object(text):
    try:
        demand(isinstance(json.loads(text), dict), "arguments must be a JSON object")
    except ValueError:
        raise RefusalError("arguments must be valid JSON") from None
