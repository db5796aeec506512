"""`ferrule worker`, `follow` and `cancel`: the commands that only Temporal has."""

import sys
from typing import Annotated, Any

import typer

from ferrule.cli import options
from ferrule.cli.terminal import visible

Server = Annotated[str, typer.Option("--temporal", metavar="HOST:PORT", help="The Temporal server.")]
Id = Annotated[str, typer.Argument(metavar="ID", help="The conversation.")]


def worker(
    temporal: Server,
    agent: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="An Agent, in the place of -m and -t.")
    ] = None,
    deps: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="A function that makes the tools' deps.")
    ] = None,
    model: options.Model = None,
    planner: options.Planner = None,
    tools: options.Tools = None,
    mcp_config: options.McpConfig = None,
    system: options.System = None,
    max_steps: options.MaxSteps = None,
    programs: options.Programs = False,
    queue: options.Queue = options.DEFAULT_QUEUE,
    store: options.Store = None,
    lost_after: Annotated[float, typer.Option(min=1, help="Seconds of silence that mean it is lost.")] = 30,
    max_jobs: Annotated[int, typer.Option(min=1, help="Model requests and tool calls at once.")] = 200,
    verbose: options.Verbose = False,
) -> None:
    """Serve an agent as a Temporal worker. SIGTERM or Ctrl-C lets its running calls finish first."""
    import asyncio

    from ferrule.cli.loading import load_named, open_tools
    from ferrule.runtime.agent import Agent
    from ferrule.temporal import Worker

    names_a_model = not options.is_model_from_environment(model)
    if agent and (names_a_model or planner or tools or mcp_config or system or max_steps or programs):
        raise typer.BadParameter("that agent has its own model, tools and limits", param_hint="--agent")
    with open_tools(tools, mcp_config) as loaded:
        with options.as_usage_error(TypeError):
            if agent:
                served_agent = load_named(agent, "--agent")
            else:
                served_agent = Agent(
                    model or options.DEFAULT_MODEL,
                    loaded.tools,
                    planner=planner,
                    system=system,
                    max_steps=max_steps or options.DEFAULT_MAX_STEPS,
                    programs=programs,
                )
            make_deps = load_named(deps, "--deps") if deps else lambda: loaded.deps
            serving = Worker(
                served_agent,
                temporal,
                queue=queue,
                deps=make_deps,
                store=store,
                lost_after=lost_after,
                max_jobs=max_jobs,
            )
        asyncio.run(_serve_until_signal(serving, f"Serving the queue {queue!r} of {temporal}"))


def follow(
    conversation: Id,
    temporal: Server,
    store: options.Store = None,
    by: options.By = None,
    as_json: options.Json = False,
) -> None:
    """Watch a run on Temporal until it ends or pauses."""
    from ferrule.cli.opening import open_remote

    with open_remote(temporal, conversation, store, by=by) as dialogue:
        raise typer.Exit(dialogue.report(dialogue.follow(), as_json))


def cancel(conversation: Id, temporal: Server, store: options.Store = None) -> None:
    """Stop a run on Temporal, or drop its held calls. Writes that have started finish first."""
    from ferrule.cli.opening import open_remote

    with open_remote(temporal, conversation, store) as dialogue:
        dialogue.cancel()
        dialogue.trace.note("Stopped.")


async def _serve_until_signal(serving: Any, greeting: str) -> None:
    import asyncio
    import signal

    stop = asyncio.Event()
    loop = asyncio.get_running_loop()

    def on_signal(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once
        loop.call_soon_threadsafe(stop.set)

    async with serving:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, on_signal)
        print(visible(greeting), file=sys.stderr, flush=True)
        await stop.wait()
        print("Stopping, once running calls have finished", file=sys.stderr, flush=True)
