"""llama.cpp in this process: one engine for each file, shared by every agent and thread."""

import asyncio
import atexit
import ctypes
import json
import math
import os
import secrets
import sys
import threading
from collections.abc import Callable, Sequence
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from ferrule.core.records import JsonObject, Reply
from ferrule.errors import ModelError
from ferrule.providers.chat import ChatDecoder
from ferrule.providers.failures import from_body
from ferrule.providers.local.header import special_tokens
from ferrule.threads import in_thread

Piece = tuple[str, float]  # of a reply's text, and its probability

_BATCH = 128  # prompt tokens between two chances to cancel
_PROMPT_CACHE_MIB = 1024  # for the prefixes that a different prompt has pushed out
_SPIN_COUNT = "300"

_engines: dict[tuple[Path, int, int | None], "Engine"] = {}
_engines_lock = threading.Lock()
_forked = False  # from a process that had an engine


def import_binding() -> ModuleType:
    """xllamacpp, with OpenMP told to sleep after a short wait.

    By default its threads spin for each other, and all but stop when other work takes a core. OpenMP
    reads the variable once, as it loads.
    """
    user_has_chosen = "GOMP_SPINCOUNT" in os.environ or "OMP_WAIT_POLICY" in os.environ
    sets_spin_count = "xllamacpp" not in sys.modules and not user_has_chosen
    if sets_spin_count:
        os.environ["GOMP_SPINCOUNT"] = _SPIN_COUNT
    try:
        import xllamacpp  # type: ignore[import-untyped]
    finally:
        if sets_spin_count:
            os.environ.pop("GOMP_SPINCOUNT", None)
    module: ModuleType = xllamacpp
    return module


def shared_engine(path: Path, window: int, threads: int | None) -> "Engine":
    """The engine for this file and these settings. The first call loads it, and blocks meanwhile."""
    with _engines_lock:
        if (path, window, threads) not in _engines:
            _engines[path, window, threads] = Engine(path, window, threads or _useful_threads())
        return _engines[path, window, threads]


def chat_messages(texts: Sequence[str]) -> list[JsonObject]:
    """Messages for a body, from the system text and then the user's and the assistant's by turns."""
    system, *turns = texts
    messages: list[JsonObject] = [{"role": "system", "content": system}]
    for role, text in zip(cycle(["user", "assistant"]), turns):
        messages.append({"role": role, "content": text})
    return messages


def _useful_threads() -> int:
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    return min(cores, max(4, cores // 2), 16)  # memory is the limit, so a core's second thread only hinders


def _probability(event: JsonObject) -> float:
    """The probability of the event's tokens, as the model saw it before any grammar was applied."""
    tokens = event["choices"][0].get("logprobs", {}).get("content", ())
    return math.exp(sum(token["logprob"] for token in tokens))


class Engine:
    """One loaded model. Requests are calls into the library, one at a time.

    The library always opens a port, so that is put behind a random key.
    """

    def __init__(self, path: Path, window: int, threads: int) -> None:
        self.special_tokens = special_tokens(path)
        self._busy = threading.Lock()
        self.is_open = True
        key = secrets.token_urlsafe(32)
        params = import_binding().CommonParams()
        params.model.path = str(path)
        params.n_ctx = window
        params.n_batch = params.n_ubatch = _BATCH
        params.cache_ram_mib = _PROMPT_CACHE_MIB
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
        params.hostnames = ["127.0.0.1"]
        params.port = 0
        params.api_keys = [key]
        params.n_threads_http = 1
        params.ui = params.endpoint_slots = params.warmup = False
        params.verbosity = -1
        try:
            self._server = import_binding().Server(params)
        except RuntimeError:
            causes = (
                "it is damaged or cut short, too large for memory, or of a kind that llama.cpp does not know"
            )
            raise ModelError(f"{path} could not be loaded: {causes}") from None
        self.address: str = self._server.listening_address
        props = self._props(key)
        self.window: int = props["default_generation_settings"]["n_ctx"]
        self.takes_tools: bool = props["chat_template_caps"]["supports_tools"]

    def _props(self, key: str) -> Any:
        connection = HTTPConnection(urlsplit(self.address).netloc, timeout=30)  # which uses no proxy
        try:
            connection.request("GET", "/props", headers={"authorization": f"Bearer {key}"})
            return json.load(connection.getresponse())
        finally:
            connection.close()

    async def complete(
        self,
        body: JsonObject,
        origin: str,
        on_text: Callable[[str], None] | None,
        pieces: list[Piece] | None = None,
    ) -> Reply:
        """Answer a Chat Completions body. Cancelling stops the engine at its next token or batch.

        If `pieces` is given, the reply's text is added to it, with the probability of each piece.
        """
        if pieces is not None:
            body = body | {"logprobs": True, "top_logprobs": 1}
        loop = asyncio.get_running_loop()
        events: asyncio.Queue[JsonObject | None] = asyncio.Queue()
        abandoned = threading.Event()

        def send(event: JsonObject) -> bool:
            try:
                loop.call_soon_threadsafe(events.put_nowait, event)
            except RuntimeError:  # the loop has closed
                abandoned.set()
            return abandoned.is_set() or not self.is_open

        def generate() -> None:
            streamed = {"stream": True, "stream_options": {"include_usage": True}, "return_progress": True}
            with self._busy:
                if self.is_open and not abandoned.is_set():
                    self._server.handle_chat_completions(body | streamed, send)

        decoder = ChatDecoder(origin)
        work = in_thread(generate)
        work.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while (event := await events.get()) is not None:
                if "error" in event:
                    raise from_body(event)
                shown = len(decoder.pieces)
                decoder.take_event(event)
                text = "".join(decoder.pieces[shown:])
                if text and on_text:
                    on_text(text)
                if text and pieces is not None:
                    pieces.append((text, _probability(event)))
            if not self.is_open:  # the process is exiting, so there is nobody to tell
                await loop.create_future()
            if error := work.exception():
                raise ModelError(f"the engine refused the request: {error}") from error
            return decoder.reply()
        finally:
            abandoned.set()
            work.cancel()

    def close(self) -> None:
        """Unload the model. The library's threads must end before the interpreter does."""
        self.is_open = False
        with self._busy:
            if _forked:
                self.abandon()
            else:
                del self._server

    def abandon(self) -> None:
        """Keep the server from ever being freed, which waits for threads that a fork has left behind."""
        self.is_open = False
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._server))


def _close_all() -> None:
    while _engines:
        _engines.popitem()[1].close()


def _after_fork() -> None:
    """The child loads an engine of its own, if it needs one."""
    global _forked, _engines_lock
    _engines_lock = threading.Lock()
    if _engines:
        _forked = True
        # The library's static destructors would wait for those threads too, so the child exits before them.
        libc = ctypes.CDLL(None)
        if hasattr(libc, "on_exit"):
            libc.on_exit(libc._exit, None)
    while _engines:
        _engines.popitem()[1].abandon()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
