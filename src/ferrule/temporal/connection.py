"""A Temporal client that speaks ferrule's messages, and the folder that holds the large ones."""

import asyncio
import os
import re
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter
from temporalio import converter
from temporalio.api.common.v1 import Payload
from temporalio.client import Client, WorkflowUpdateRPCTimeoutOrCancelledError
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from ferrule.errors import FerruleError
from ferrule.secrets import mask
from ferrule.temporal.sizes import INLINE
from ferrule.threads import in_thread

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


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(tuple[kind], config=ConfigDict(arbitrary_types_allowed=True))


class Messages(converter.PayloadConverter):
    """Plain JSON, which Temporal's web page shows. The SDK's converters build adapters for each workflow."""

    def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
        encoded = (_adapter(value.__class__).dump_json((value,))[1:-1] for value in values)
        return [Payload(metadata={"encoding": b"json/plain"}, data=data) for data in encoded]

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        pairs = zip(payloads, type_hints or [Any] * len(payloads), strict=False)
        return [_adapter(kind).validate_json(b"[%b]" % payload.data)[0] for payload, kind in pairs]


async def connect(server: str | Client, store: Store | None) -> Client:
    """A given client keeps its namespace, TLS, interceptors, payload codec and external storage."""
    if isinstance(server, str):
        try:  # with the namespace, TLS and key that the `temporal` command would use
            server = await Client.connect(
                **ClientConfig.load_client_connect_config() | {"target_host": server}
            )
        except (RuntimeError, ValueError) as error:
            reason = "nothing listens there" if "ConnectionRefused" in str(error) else str(error)[:300]
            raise FerruleError(mask(f"cannot reach Temporal at {server!r}: {reason}")) from None
    config = server.config()
    own = replace(config["data_converter"], payload_converter_class=Messages)
    if store is not None:
        driver = store if isinstance(store, converter.StorageDriver) else Folder(store)
        own = replace(
            own, external_storage=converter.ExternalStorage([driver], payload_size_threshold=INLINE)
        )
    config["data_converter"] = own
    return Client(**config)


def has_store(client: Client) -> bool:
    return client.data_converter.external_storage is not None


async def patiently(call: Callable[[], Awaitable[T]], seconds: float = float("inf")) -> T:
    """Repeat a call while the server or the workers are away. It must be safe to repeat."""
    deadline, wait = monotonic() + seconds, 0.05
    while True:
        try:
            return await call()
        except (RPCError, WorkflowUpdateRPCTimeoutOrCancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():  # the SDK turns a cancel into this
                raise asyncio.CancelledError from None
            if (isinstance(error, RPCError) and error.status not in _PASSING) or monotonic() > deadline:
                raise
        await asyncio.sleep(wait := min(2 * wait, 2))


class Folder(converter.StorageDriver):
    """Keeps payloads as files that are named by their content, in a subfolder for each conversation."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser().resolve()
        if not self._path.is_dir():  # a mount that is missing must not pass for an empty store
            raise FerruleError(f"the store {self._path} is not a folder")

    def name(self) -> str:
        return "ferrule.folder"

    async def store(
        self, context: converter.StorageDriverStoreContext, payloads: Sequence[Payload]
    ) -> list[converter.StorageDriverClaim]:
        owner = sha256(((context.target and context.target.id) or "").encode()).hexdigest()
        keys = [await in_thread(partial(self._write, owner, payload)) for payload in payloads]
        return [converter.StorageDriverClaim({"key": key}) for key in keys]

    async def retrieve(
        self, context: converter.StorageDriverRetrieveContext, claims: Sequence[converter.StorageDriverClaim]
    ) -> list[Payload]:
        return [await in_thread(partial(self._read, claim.claim_data["key"])) for claim in claims]

    def _write(self, owner: str, payload: Payload) -> str:
        data = payload.SerializeToString(deterministic=True)
        key = f"{owner}/{sha256(data).hexdigest()}"
        path = self._path / key
        if not path.exists():
            path.parent.mkdir(mode=0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(file.name, path)
        return key

    def _read(self, key: str) -> Payload:
        if not re.fullmatch(r"[0-9a-f]{64}/[0-9a-f]{64}", key):
            raise FerruleError("a reference to the store is malformed")
        try:
            return Payload.FromString((self._path / key).read_bytes())
        except OSError as error:
            raise FerruleError(f"the store cannot give {key}: {error.strerror}") from None
