"""What `lint` reports."""

from dataclasses import asdict, dataclass, field
from typing import Literal, get_args

from ferrule.core.records import JsonObject
from ferrule.quality.display import shortened

Code = Literal[
    "invalid-definition",
    "illegal-name",
    "duplicate-name",
    "vague-name",
    "not-verb-noun",
    "several-jobs",
    "no-description",
    "repeats-name",
    "no-when",
    "no-returns",
    "undescribed-parameter",
    "untyped-parameter",
    "open-parameter",
    "choices-in-prose",
    "range-in-prose",
    "bad-default",
    "bad-required",
    "untyped-result",
    "wide-result",
    "unstated-consequence",
    "wrong-effect",
    "free-parameter",
    "near-miss",
    "style-only",
    "provider-schema",
    "hidden-order",
    "invisible-text",
]
CODES: tuple[Code, ...] = get_args(Code)


@dataclass(frozen=True, slots=True)
class Finding:
    """One problem, and how to mend it. A rule gives the first fields, and `lint` adds `tool` and `place`."""

    code: Code
    reason: str
    fix: str
    parameter: str | None = None
    tool: str = ""
    place: str = ""  # file:line, "MCP", or empty for a definition given as a dict


@dataclass(frozen=True, slots=True)
class Cost:
    """The estimated tokens that a tool's definition adds to every request."""

    tool: str
    tokens: int


@dataclass(frozen=True, slots=True)
class Approval:
    """A tool that asks `always`, by its own approval `rule`, or after `outside` text only.

    `advice` says which declaration of the tool would spare questions, if one would.
    """

    tool: str
    asks: Literal["always", "rule", "outside"]
    when: str
    advice: str = ""


@dataclass(frozen=True, slots=True)
class Report:
    """What `lint` found. `costs` has an entry for each tool that could be loaded."""

    findings: list[Finding]
    costs: list[Cost]
    outside: list[str]  # the tools whose results can contain outside text
    approvals: list[Approval]
    trusted_fields: dict[str, list[str]] = field(default_factory=dict)  # of the tools in `outside`

    @property
    def tokens(self) -> int:
        """The estimated tokens of all definitions together."""
        return sum(cost.tokens for cost in self.costs)

    def as_json(self) -> JsonObject:
        """What `ferrule lint --json` prints."""
        return {"version": 1, "tokens": self.tokens, **asdict(self)}


def quoted(text: object, limit: int = 60) -> str:
    """A text as a finding cites it: on one line, shortened, and in double quotes."""
    line = " ".join(str(text).split())
    return f'"{shortened(line, limit)}"'
