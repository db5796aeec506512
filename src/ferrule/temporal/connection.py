"""A Temporal client that speaks ferrule's messages, and waits while the server or the workers are away."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from time import monotonic
from typing import TypeVar

from temporalio import converter
from temporalio.client import Client, WorkflowUpdateRPCTimeoutOrCancelledError
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from ferrule.errors import FerruleError
from ferrule.secrets import mask
from ferrule.temporal.folder_store import FolderStore
from ferrule.temporal.payloads import ExceptShared, Messages, SharedMessages
from ferrule.temporal.sizes import INLINE

T = TypeVar("T")
Store = str | os.PathLike[str] | converter.StorageDriver

# The last is also the answer to a query that no worker is there to take.
_PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.ABORTED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.FAILED_PRECONDITION,
)


async def connect(server: str | Client, store: Store | None) -> Client:
    """A given client keeps its namespace, TLS, interceptors, payload codec and external storage."""
    client = await _dial(server) if isinstance(server, str) else server
    own = replace(client.data_converter, payload_converter_class=Messages)
    if own.payload_codec:
        own = replace(own, payload_codec=ExceptShared(own.payload_codec))
    if store is not None:
        driver = store if isinstance(store, converter.StorageDriver) else FolderStore(store)
        storage = converter.ExternalStorage([driver], payload_size_threshold=INLINE)
        own = replace(own, external_storage=storage)
    return _with_converter(client, own)


def for_lock_shards(client: Client) -> Client:
    """A client whose payloads every worker can read, whatever its codec and its store."""
    shared = replace(
        client.data_converter,
        payload_converter_class=SharedMessages,
        failure_converter_class=converter.DefaultFailureConverter,
        external_storage=None,
    )
    return _with_converter(client, shared)


def has_store(client: Client) -> bool:
    """Whether large payloads are kept outside the history."""
    return client.data_converter.external_storage is not None


async def patiently(call: Callable[[], Awaitable[T]], seconds: float = float("inf")) -> T:
    """Repeat a call while the server or the workers are away. It must be safe to repeat."""
    deadline, wait = monotonic() + seconds, 0.05
    while True:
        try:
            return await call()
        except (RPCError, WorkflowUpdateRPCTimeoutOrCancelledError) as error:
            task = asyncio.current_task()
            if task and task.cancelling():  # the SDK turns a cancel into these errors
                raise asyncio.CancelledError from None
            is_final = isinstance(error, RPCError) and error.status not in _PASSING
            if is_final or monotonic() > deadline:
                raise
        wait = min(2 * wait, 2)
        await asyncio.sleep(wait)


async def _dial(address: str) -> Client:
    """With the namespace, TLS and key that the `temporal` command would use."""
    try:
        return await Client.connect(**ClientConfig.load_client_connect_config() | {"target_host": address})
    except (RuntimeError, ValueError) as error:
        reason = "nothing listens there" if "ConnectionRefused" in str(error) else str(error)[:300]
        raise FerruleError(mask(f"cannot reach Temporal at {address!r}: {reason}")) from None


def _with_converter(client: Client, data_converter: converter.DataConverter) -> Client:
    config = client.config()
    config["data_converter"] = data_converter
    return Client(**config)
