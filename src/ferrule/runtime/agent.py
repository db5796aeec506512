"""An agent: a model, its tools and its limits. It holds no run state, so one serves many threads."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, Unpack, get_args

from ferrule.core import messages
from ferrule.core.content import encodable
from ferrule.core.records import Effect, Record, Setup
from ferrule.core.request import Model
from ferrule.core.steps import Limits
from ferrule.core.transcript import Transcript
from ferrule.providers import resolve
from ferrule.providers.fallback import FallbackModel
from ferrule.runtime.conversation import Conversation, require_id
from ferrule.runtime.decisions import Approver
from ferrule.runtime.delegation import Delegate
from ferrule.runtime.prompts import PromptLike
from ferrule.runtime.run import Run, T
from ferrule.runtime.session import Hook, Session, Settings
from ferrule.runtime.stream import Stream
from ferrule.tools.output import OutputType
from ferrule.tools.signature import Signature
from ferrule.tools.tool import Options, Tool, legal_name
from ferrule.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from ferrule.journal.journal import Journal


class Agent(Generic[T]):
    """Runs the loop between a model and tools.

    Args:
        model: A "provider:name" string, "local", or a model object.
        fallback: A model, or several, to go on with during an outage of the first.
        name: For traces, and as the name of `as_tool()`.
        system: Your own system text, which follows `instructions`.
        instructions: Replaces ferrule's short default on when to call tools and how to treat results.
        output_type: The type of `Run.output`.
        approve: Decides on held calls. Without it, the run pauses.
        guard: Holds calls that outside text may have asked for.
        journal: A SQLite file that keeps conversations across crashes and between processes.
        hook: `async def hook(call, proceed)` wraps each call, and may change arguments and result.
        max_steps: Model turns in a run, before one last request for an answer.
        max_total_tokens: The same kind of limit, on the run's input and output tokens.
        max_seconds: The same kind of limit, on time.
        max_result_chars: A longer result is cut, and the model can read on.
        context_tokens: The most that one request may hold. By default the model's window, up to 150,000.
        tool_search: Whether the model searches for its tools. By default, when there are too many to list.
        embeddings: For that search, as for `ToolIndex`.
        telemetry: Reports to OpenTelemetry if the program has set that up; "content" adds text and values.
    """

    def __init__(
        self,
        model: str | Model,
        tools: Iterable[Tool] = (),
        *,
        fallback: str | Model | Sequence[str | Model] = (),
        name: str = "agent",
        system: str | None = None,
        instructions: str = messages.INSTRUCTIONS,
        output_type: "TypeForm[T]" = str,  # type: ignore[assignment]
        approve: Approver | None = None,
        guard: bool = True,
        journal: "str | os.PathLike[str] | Journal | None" = None,
        hook: Hook | None = None,
        max_steps: int = 25,
        max_total_tokens: int | None = None,
        max_seconds: float | None = None,
        max_result_chars: int = 30_000,
        context_tokens: int | None = None,
        tool_search: bool | None = None,
        embeddings: bool | str | None = None,
        telemetry: bool | Literal["content"] = True,
    ) -> None:
        _require_positive(max_steps=max_steps, max_result_chars=max_result_chars)
        if not isinstance(max_result_chars, int):
            raise TypeError(f"max_result_chars must be an int, not {max_result_chars!r}")
        optional = {
            "max_total_tokens": max_total_tokens,
            "max_seconds": max_seconds,
            "context_tokens": context_tokens,
        }
        _require_positive(**{name: value for name, value in optional.items() if value is not None})
        for option, function in (("approve", approve), ("hook", hook)):
            if function is not None and not callable(function):
                raise TypeError(f"{option} must be a function, not {function!r}")
        spares = fallback if isinstance(fallback, list | tuple) else [fallback]
        self.model = FallbackModel(*map(resolve, [model, *spares])) if spares else resolve(model)
        output = None if output_type is str else OutputType(output_type)
        context_tokens = context_tokens or min(self.model.context_window, Limits().context)
        limits = Limits(max_steps, max_total_tokens, max_seconds, context_tokens)
        self._settings = Settings(
            self.model, limits, max_result_chars, output, approve, hook, guard, name, telemetry
        )
        self._tool_search = tool_search
        self._embeddings = embeddings
        self._toolbox = self._make_toolbox(tools)
        self.journal = None if journal is None else _as_journal(journal)
        self._instructions = instructions
        self._system = system
        self._setup = self._make_setup(system, self._toolbox)

    @property
    def tools(self) -> list[Tool]:
        return list(self._toolbox.own.values())

    async def run(self, prompt: PromptLike, *, deps: Any = None, tool_choice: str | Tool = "auto") -> Run[T]:
        """One run, in a new conversation. `deps` reaches tools as `Context.deps`."""
        return await self.conversation().run(prompt, deps=deps, tool_choice=tool_choice)

    def run_sync(self, prompt: PromptLike, *, deps: Any = None, tool_choice: str | Tool = "auto") -> Run[T]:
        return self.conversation().run_sync(prompt, deps=deps, tool_choice=tool_choice)

    def stream(
        self, prompt: PromptLike, *, deps: Any = None, tool_choice: str | Tool = "auto"
    ) -> Stream[Run[T]]:
        return self.conversation().stream(prompt, deps=deps, tool_choice=tool_choice)

    def conversation(
        self, id: str | None = None, *, system: str | None = None, tools: Iterable[Tool] | None = None
    ) -> Conversation[T]:
        """A new conversation, or with `id` the one of that name in the journal, if it is there.

        `system` and `tools` replace the agent's, for this conversation.
        """
        if id is not None and self.journal is None:
            raise ValueError("conversation(id) needs a journal to keep it in: pass journal= to the Agent")
        require_id(id)
        return self._open(id or os.urandom(8).hex(), None if id is None else [], system, tools)

    def load(self, text: str | bytes, *, tools: Iterable[Tool] | None = None) -> Conversation[T]:
        """The conversation that `Conversation.dump` gave. A journal that is further on wins."""
        from ferrule.journal import codec

        try:
            conversation_id, records = codec.load(text)
            return self._open(conversation_id, records, None, tools, Transcript(records))
        except ValueError as error:
            raise ValueError(f"cannot load this conversation: {error}") from None

    def as_tool(self, **options: Unpack[Options]) -> Tool:
        """This agent as a tool for another. Give it a `description` that says what to ask of it.

        Its effect is the strongest of its own tools'. It asks for no approval as a whole: its own calls
        are guarded and held one by one, and show up in the caller's `pending`.
        """
        if not options.get("description"):
            raise TypeError("as_tool needs description=, which tells the calling model what to ask of it")
        effects: list[Effect] = ["read", *(each.effect for each in self.tools)]
        effect = max(effects, key=get_args(Effect).index)
        delegate = Delegate(self._settings, self._toolbox, self._setup)
        name = legal_name(self._settings.name)
        defaults = Options(name=name, approval=False, allow=True, idempotent=False, timeout=None)
        return Tool(delegate, effect, Signature(delegate, {}), defaults | options)

    def _open(
        self,
        conversation_id: str,
        known: list[Record] | None,
        system: str | None,
        tools: Iterable[Tool] | None,
        transcript: Transcript | None = None,
    ) -> Conversation[T]:
        toolbox = self._toolbox if tools is None else self._make_toolbox(tools)
        setup = self._setup
        if system is not None or tools is not None:
            setup = self._make_setup(self._system if system is None else system, toolbox)
        keeper = None
        if self.journal is not None:
            from ferrule.journal.keeper import Keeper

            keeper = Keeper(self.journal, conversation_id)
            if known is not None:
                keeper.merge(known)
        transcript = keeper.transcript if keeper else transcript or Transcript()
        session = Session(self._settings, toolbox, transcript, conversation_id, keeper)
        return Conversation(session, setup, own_system=system is not None)

    def _make_toolbox(self, tools: Iterable[Tool]) -> Toolbox:
        toolbox = Toolbox(tools, self._embeddings)
        toolbox.fit(self._settings.limits.context, getattr(self.model, "max_tools", None), self._tool_search)
        return toolbox

    def _make_setup(self, system: str | None, toolbox: Toolbox) -> Setup:
        text = encodable("\n\n".join(filter(None, (self._instructions, system))))
        output = self._settings.output
        return Setup(text, toolbox.listing(toolbox.own), output.schema if output else None)


def _as_journal(journal: "str | os.PathLike[str] | Journal") -> "Journal":
    from ferrule.journal.journal import Journal

    return journal if isinstance(journal, Journal) else Journal(journal)


def _require_positive(**limits: Any) -> None:
    for name, value in limits.items():
        if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
            raise ValueError(f"{name} must be a positive number, not {value!r}")
