"""The service's side of a protocol, for one conversation."""

import re

from pydantic_core import to_json

from tests.mocks.script import Entry, Seen, demand


class Side:
    """`open`, `take` for each message and `close` check a request; `whole` or `events` answer it."""

    MESSAGES = "messages"
    CLOSING_EVENTS = 1  # what a broken stream lacks
    ID = r"[\s\S]{1,64}"
    LOADING_MODELS = "(?!)"

    def __init__(self, name, thinking, loading=True):
        self.prefix, _, self.model = name.partition(":")
        self.thinking = thinking
        self.loading = loading and re.search(self.LOADING_MODELS, self.model)
        self.hidden = 0  # bytes of the request that take no room in the context
        self.seen = Seen()
        self.unanswered = {}
        self._ids = set()

    def add(self, *fields, **more):
        self.seen.entries.append(Entry(*fields, **more))

    def add_tool(self, name, schema, strict=False, deferred=False):
        demand(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII), f"invalid tool name {name!r}")
        demand(name not in self.seen.tools and name not in self.seen.deferred, "tool names must be unique")
        (self.seen.deferred if deferred else self.seen.tools)[name] = schema
        if strict:
            self.seen.strict.add(name)

    def add_call(self, id, name, arguments):
        demand(re.fullmatch(self.ID, id), f"invalid call id {id!r}")
        demand(id not in self._ids, f"call ids must be unique: {id}")
        demand(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"invalid name in a call: {name!r}")
        self._ids.add(id)
        self.unanswered[id] = name
        self.add("call", arguments, id, name)

    def add_result(self, id, text, is_error, images=0):
        demand(id in self.unanswered, f"no call found for the result {id!r}")
        self.add("result", text, id, self.unanswered.pop(id), is_error, images)

    def demand_answered(self):
        demand(not self.unanswered, f"No tool output found for function call {list(self.unanswered)}")

    def choose(self, choice, given):
        demand(self.seen.tools or not given, "tool_choice is only allowed when tools are specified")
        demand(choice in ("auto", "none", "required", *self.seen.tools), "tool_choice names no tool")
        self.seen.choice = choice

    @staticmethod
    def frame(event):
        return b"event: %b\ndata: %b\n\n" % (event.get("type", "error").encode(), to_json(event))
