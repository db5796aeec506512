"""An agent: a model, its tools and its limits. It holds no run state, so one serves many threads."""

import inspect
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, Unpack, get_args

from ferrule.core import messages
from ferrule.core.model_steps import Limits
from ferrule.core.records import Effect
from ferrule.core.request import Model
from ferrule.errors import FerruleError, needs_extra
from ferrule.journal.backend import JournalBackend, checked_backend
from ferrule.providers import resolve
from ferrule.providers.fallback import FallbackModel
from ferrule.runtime.blocking import wait_for
from ferrule.runtime.config import AgentConfig, CallConfig, Hook, Planner
from ferrule.runtime.conversation import Conversation, require_owner
from ferrule.runtime.decisions import Approver
from ferrule.runtime.dumps import CopiedCalls
from ferrule.runtime.inner_agents import InnerAgent
from ferrule.runtime.logs import MemoryLog
from ferrule.runtime.overrides import ConversationConfig
from ferrule.runtime.ports import Observer
from ferrule.runtime.prompts import PromptLike, require_id, require_name
from ferrule.runtime.run import Run, T
from ferrule.runtime.stream import Stream
from ferrule.threads import is_on_an_event_loop
from ferrule.tools.output import OutputType
from ferrule.tools.run_code import RUN_CODE, ProgramLimits
from ferrule.tools.signature import Signature
from ferrule.tools.tool import Options, Tool, legal_name
from ferrule.tools.toolbox import Programs, Toolbox

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from ferrule.journal.journal import Journal

    JournalLike = str | os.PathLike[str] | Journal | JournalBackend


class Agent(Generic[T]):
    """Runs the loop between a model and tools.

    Args:
        model: A "provider:name" string, "local", or a model object.
        fallback: A model, or several, to go on with during an outage of the first.
        name: For traces, and as the name of `as_tool()`.
        system: Your own system text, which follows `instructions`.
        instructions: Replaces ferrule's short default on when to call tools and how to treat results.
        output_type: The type of `Run.output`.
        approve: Decides on held calls. Without it, the run pauses. It may also take the `Context`.
        guard: After outside text, holds the calls that the user did not ask for.
        planner: The model that tells the guard what the user asked for. By default, `model`.
        journal: Keeps conversations across crashes: a SQLite file, a "postgresql://" URL, or a backend.
        hook: `async def hook(call, proceed)` wraps each call, and may change arguments and result.
            It may also take the `Context`.
        programs: Offers the tool `run_code`, for programs that call the tools. True, or `ProgramLimits`.
        max_parallel: The most calls that run at once in a run. Waiting does not count against a timeout.
        max_steps: Model turns in a run, before one last request for an answer.
        max_total_tokens: The same kind of limit, on the run's input and output tokens.
        max_seconds: The same kind of limit, on time.
        max_result_chars: A longer result is cut, and the model can read on.
        context_tokens: The most that one request may hold. By default the model's window, up to 150,000.
        tool_search: Whether the model searches for its tools. By default, when there are too many to list.
        embeddings: For that search, as for `ToolIndex`.
        telemetry: Reports to OpenTelemetry if the program has set that up; "content" adds text and values.
        observers: Objects whose `notify(event)` hears of each run, request and record.
    """

    def __init__(
        self,
        model: str | Model,
        tools: Iterable[Tool] = (),
        *,
        fallback: str | Model | Sequence[str | Model] | None = None,
        name: str = "agent",
        system: str | None = None,
        instructions: str = messages.INSTRUCTIONS,
        output_type: "TypeForm[T]" = str,  # type: ignore[assignment]
        approve: Approver | None = None,
        guard: bool = True,
        planner: str | Model | None = None,
        journal: "JournalLike | None" = None,
        hook: Hook | None = None,
        programs: bool | ProgramLimits = False,
        max_parallel: int = 32,
        max_steps: int = 25,
        max_total_tokens: int | None = None,
        max_seconds: float | None = None,
        max_result_chars: int = 30_000,
        context_tokens: int | None = None,
        tool_search: bool | None = None,
        embeddings: bool | str | None = None,
        telemetry: bool | Literal["content"] = True,
        observers: Iterable[Observer] = (),
    ) -> None:
        _require_positive(max_steps=max_steps, max_result_chars=max_result_chars)
        _require_positive(max_parallel=max_parallel)
        for option, count in (("max_result_chars", max_result_chars), ("max_parallel", max_parallel)):
            if not isinstance(count, int):
                raise TypeError(f"{option} must be an int, not {count!r}")
        optional = {
            "max_total_tokens": max_total_tokens,
            "max_seconds": max_seconds,
            "context_tokens": context_tokens,
        }
        _require_positive(**{name: value for name, value in optional.items() if value is not None})
        calls = CallConfig.of(
            Toolbox((), programs=_programs(programs)), approve, hook, guard, max_result_chars
        )
        resolved = _with_fallback(model, fallback)
        context_tokens = context_tokens or min(resolved.context_window, Limits().context)
        without_tools = AgentConfig(
            name=name,
            model=resolved,
            planner=_planner(planner, resolved, context_tokens),
            calls=replace(calls, max_parallel=max_parallel),
            limits=Limits(max_steps, max_total_tokens, max_seconds, context_tokens),
            instructions=instructions,
            system=system,
            output=None if output_type is str else OutputType(output_type),
            tool_search=tool_search,
            embeddings=embeddings,
            telemetry=telemetry,
            observers=_checked_observers(observers),
        )
        self._config = without_tools.with_tools(tools)
        self._journal, self._backend = _open_journal(journal)

    def __setattr__(self, name: str, value: Any) -> None:
        # Conversations and workers hold on to the options, so a change here would reach only some runs.
        if name in _OPTIONS and (type(self) is Agent or hasattr(Agent, name)):  # a subclass has its own
            raise AttributeError(f"an Agent's {name} cannot be changed: make a new one, with {name}=...")
        super().__setattr__(name, value)

    @property
    def config(self) -> AgentConfig:
        """The agent's options, checked and resolved."""
        return self._config

    @property
    def model(self) -> Model:
        """The model, with any fallback."""
        return self._config.model

    @property
    def tools(self) -> list[Tool]:
        """Its tools, in a list that cannot be changed."""
        return _FixedTools(self._config.toolbox.own.values())

    @property
    def journal(self) -> Any:
        """The `Journal`, or the `JournalBackend` that it was given, or None."""
        return self._journal

    async def run(
        self, prompt: PromptLike, *, deps: Any = None, tool_choice: str | Tool = "auto"
    ) -> Run[T, Conversation[T]]:
        """One run, in a new conversation. `deps` reaches tools as `Context.deps`."""
        return await self.conversation().run(prompt, deps=deps, tool_choice=tool_choice)

    def run_sync(
        self, prompt: PromptLike, *, deps: Any = None, tool_choice: str | Tool = "auto"
    ) -> Run[T, Conversation[T]]:
        """As `run`, from sync code."""
        return self.conversation().run_sync(prompt, deps=deps, tool_choice=tool_choice)

    def stream(
        self, prompt: PromptLike, *, deps: Any = None, tool_choice: str | Tool = "auto"
    ) -> Stream[Run[T, Conversation[T]]]:
        """As `run`, but yields events as they happen, and last the Run."""
        return self.conversation().stream(prompt, deps=deps, tool_choice=tool_choice)

    def conversation(
        self,
        id: str | None = None,
        *,
        owner: str | None = None,
        system: str | None = None,
        tools: Iterable[Tool] | None = None,
    ) -> Conversation[T]:
        """A new conversation, or with `id` the one of that name in the journal, if it is there.

        It keeps the `owner` that it began with, or none, and raises OwnerError for any other. `system` and
        `tools` replace the agent's for this conversation, also when it is reopened without them.

        This reads the journal at once, except on an event loop, where the first use does.
        """
        if id is not None and self._backend is None:
            raise ValueError("conversation(id) needs a journal to keep it in: pass journal= to the Agent")
        require_id(id)
        require_name("owner", owner)
        config = ConversationConfig(self._config, system, tools)
        conversation_id = id or os.urandom(8).hex()
        if self._backend is None:
            return Conversation(conversation_id, owner, config, MemoryLog())
        from ferrule.journal.log import JournalLog

        log = JournalLog(self._backend, conversation_id, is_new=id is None)
        if id is not None and not is_on_an_event_loop():
            wait_for(log.refresh())
            require_owner(conversation_id, log.transcript, owner)
        return Conversation(conversation_id, owner, config, log)

    def load(
        self, text: str | bytes, *, owner: str | None = None, tools: Iterable[Tool] | None = None
    ) -> Conversation[T]:
        """The conversation that `Conversation.dump` gave. A journal that is further on wins.

        `owner` must be the conversation's. This waits for the journal, if there is one.
        """
        from ferrule.journal import codec
        from ferrule.journal.log import JournalLog

        try:
            dump = codec.load(text)
            require_id(dump.id)
            log: MemoryLog | JournalLog = MemoryLog(dump.records)
        except ValueError as error:
            raise ValueError(f"cannot load this conversation: {error}") from None
        require_owner(dump.id, log.transcript, owner)
        is_from_dump = True
        if self._backend is not None:
            log = JournalLog(self._backend, dump.id, uses_checkpoint=False)
            wait_for(log.refresh())
            require_owner(dump.id, log.transcript, owner)
            is_from_dump = log.merge(dump.records)
        turn = log.transcript.turn
        copied = CopiedCalls(turn, dump.has_journal) if turn and is_from_dump else None
        return Conversation(dump.id, owner, ConversationConfig(self._config, tools=tools), log, copied)

    def as_tool(self, **options: Unpack[Options]) -> Tool:
        """This agent as a tool for another. Give it a `description` that says what to ask of it.

        Its effect is the strongest of its own tools'. It asks for no approval as a whole: its own calls
        are guarded and held one by one, and show up in the caller's `pending`.
        """
        if not options.get("description"):
            raise TypeError("as_tool needs description=, which tells the calling model what to ask of it")
        effects: list[Effect] = ["read", *(each.effect for each in self.tools)]
        effect = max(effects, key=get_args(Effect).index)
        function = InnerAgent(self._config)
        name = legal_name(self._config.name)
        defaults = Options(name=name) | _NESTING
        return Tool(function, effect, Signature(function, {}), defaults | options)


# The calls that such a tool makes are guarded, held and timed one by one.
_NESTING = Options(approval=False, allow=True, idempotent=False, timeout=None)
_OPTIONS = frozenset(inspect.signature(Agent).parameters)


class _FixedTools(list[Tool]):
    """A change to this copy would not reach the agent, so it raises."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError("an Agent's tools cannot be changed: make a new one, with tools=...")

    append = extend = insert = remove = pop = clear = __setitem__ = __delitem__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # so that `copy` gives a plain list


def _with_fallback(model: str | Model, fallback: str | Model | Sequence[str | Model] | None) -> Model:
    if fallback is None:
        return resolve(model)
    if isinstance(fallback, str) or not isinstance(fallback, Sequence):
        fallback = [fallback]
    if not fallback:
        return resolve(model)
    return FallbackModel(resolve(model), *map(resolve, fallback))


def _planner(planner: str | Model | None, model: Model, context_tokens: int) -> Planner:
    if planner is None:
        return Planner(model, context_tokens)
    resolved = resolve(planner)
    return Planner(resolved, min(resolved.context_window, Limits().context))


def _programs(limits: bool | ProgramLimits) -> Programs | None:
    if not isinstance(limits, bool | ProgramLimits):
        raise TypeError(f"programs must be True, False or a ProgramLimits, not {limits!r}")
    if limits is False:
        return None
    try:
        from ferrule.runtime.programs.function import RunCode
    except ImportError as error:
        raise FerruleError(f"running programs {needs_extra('programs')}") from error
    function = RunCode(ProgramLimits() if limits is True else limits)
    options = Options(name=RUN_CODE) | _NESTING
    return Programs(Tool(function, "write", Signature(function, {}), options), function.limits)


def _checked_observers(observers: Iterable[Observer]) -> tuple[Observer, ...]:
    checked = tuple(observers)
    for observer in checked:
        notify = getattr(observer, "notify", None)
        if isinstance(observer, type) or not callable(notify) or inspect.iscoroutinefunction(notify):
            raise TypeError(f"an observer is an object with a sync method notify(event), not {observer!r}")
    return checked


def _open_journal(journal: "JournalLike | None") -> "tuple[JournalLike | None, JournalBackend | None]":
    """The journal as users see it, and what stores its records."""
    if journal is None:
        return None, None
    from ferrule.journal.journal import Journal

    if isinstance(journal, str | os.PathLike):
        journal = Journal(journal)
    return journal, journal.store if isinstance(journal, Journal) else checked_backend(journal)


def _require_positive(**limits: Any) -> None:
    for name, value in limits.items():
        if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
            raise ValueError(f"{name} must be a positive number, not {value!r}")
