"""A graph of a model node and a tool node, with its messages in a `DeltaChannel` and `durability="sync"`.

The "bare" graph is the least that works: its messages are plain dicts, it calls the tool with no validation,
and it takes no snapshots. Its dicts have no `role`, or the channel would turn them into LangChain's messages.
The "usual" graph has those messages, `ToolNode` and the default snapshots.
"""

import asyncio
from contextlib import AsyncExitStack, ExitStack
from itertools import chain
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolNode

from benchmarks.postgres_overhead.work import ANSWER, PROMPT, next_call, read_page, read_page_async

_NEVER = 1_000_000


def _extended(messages, writes):
    return [*messages, *chain.from_iterable(writes)]


def _field(message, name):
    return message.get(name) if isinstance(message, dict) else getattr(message, name)


def _graph(steps, is_bare, is_async):
    channel = DeltaChannel(_extended, snapshot_frequency=_NEVER) if is_bare else DeltaChannel(_extended)

    class State(TypedDict):
        messages: Annotated[list, channel]

    def model(state):
        messages = state["messages"]
        call = next_call(steps, len(messages), lambda: _field(messages[-1], "content"))
        reply = {"content": ANSWER}
        if call:
            reply = {
                "content": "",
                "tool_calls": [{"id": call.id, "name": "read_page", "args": call.arguments}],
            }
        return {"messages": [{"speaker": "assistant", **reply} if is_bare else AIMessage(**reply)]}

    def bare_tools(state):
        [call] = state["messages"][-1]["tool_calls"]
        return {
            "messages": [
                {"speaker": "tool", "tool_call_id": call["id"], "content": read_page(**call["args"])}
            ]
        }

    def route(state):
        return "tools" if _field(state["messages"][-1], "tool_calls") else END

    def in_style(function):  # an async graph would send a sync function to a thread
        async def as_async(state):
            return function(state)

        return as_async if is_async else function

    usual_tools = ToolNode([tool("read_page")(read_page_async if is_async else read_page)])
    graph = StateGraph(State)
    graph.add_node("model", in_style(model))
    graph.add_node("tools", in_style(bare_tools) if is_bare else usual_tools)
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", in_style(route), ["tools", END])
    graph.add_edge("tools", "model")
    return graph


class Contender:
    def __init__(self, url, steps, graph, saver):
        self._steps, self._is_bare, self._is_async = steps, graph == "bare", saver == "async"
        if self._is_async:
            self._runner, self._open = asyncio.Runner(), AsyncExitStack()
            opening = self._open.enter_async_context(AsyncPostgresSaver.from_conn_string(url))
            checkpointer = self._runner.run(opening)
            self._runner.run(checkpointer.setup())
        else:
            self._open = ExitStack()
            checkpointer = self._open.enter_context(PostgresSaver.from_conn_string(url))
            checkpointer.setup()
        self._graph = _graph(steps, self._is_bare, self._is_async).compile(checkpointer=checkpointer)

    def run(self, name):
        prompt = {"speaker": "user", "content": PROMPT} if self._is_bare else HumanMessage(PROMPT)
        arguments = {"messages": [prompt]}, self._config(name)
        if self._is_async:
            state = self._runner.run(self._graph.ainvoke(*arguments, durability="sync"))
        else:
            state = self._graph.invoke(*arguments, durability="sync")
        return _field(state["messages"][-1], "content")

    def stored_results(self, name):
        config = self._config(name)
        graph = self._graph
        state = self._runner.run(graph.aget_state(config)) if self._is_async else graph.get_state(config)
        return [_field(message, "content") for message in state.values["messages"][2::2]]

    def _config(self, name):
        return {"configurable": {"thread_id": name}, "recursion_limit": 2 * self._steps + 2}
