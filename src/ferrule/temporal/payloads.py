"""Turns ferrule's messages into Temporal's payloads, and keeps the lock shards' from a user's codec."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Self

from pydantic import ConfigDict, TypeAdapter
from temporalio import converter
from temporalio.api.common.v1 import Payload

from ferrule.temporal.lock_shards import LockMessage, LockRequest, LockRequests

_SHARED = "ferrule-shared"  # in a payload's metadata: every worker of the namespace must be able to read it


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # In a tuple, since pydantic takes no config for a bare dataclass.
    return TypeAdapter(tuple[kind], config=ConfigDict(arbitrary_types_allowed=True))


class Messages(converter.PayloadConverter):
    """Plain JSON, which Temporal's web page shows. The SDK's converters build adapters for each workflow."""

    def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
        """See `PayloadConverter`."""
        return [self._to_payload(value) for value in values]

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        """See `PayloadConverter`."""
        pairs = zip(payloads, type_hints or [Any] * len(payloads), strict=False)
        return [_adapter(kind).validate_json(b"[%b]" % payload.data)[0] for payload, kind in pairs]

    def is_shared(self, value: Any) -> bool:
        """Whether this value must go past the codec."""
        return isinstance(value, LockMessage | LockRequest | LockRequests)

    def _to_payload(self, value: Any) -> Payload:
        data = _adapter(value.__class__).dump_json((value,), by_alias=True)[1:-1]
        payload = Payload(metadata={"encoding": b"json/plain"}, data=data)
        if self.is_shared(value):
            payload.metadata[_SHARED] = b"1"
        return payload


class SharedMessages(Messages):
    """For the worker of the lock shards, all of whose payloads any other worker may have to read."""

    def is_shared(self, value: Any) -> bool:
        """Always."""
        return True


class ExceptShared(converter.PayloadCodec, converter.WithSerializationContext):
    """A user's codec, for every payload but the shared ones."""

    def __init__(self, codec: converter.PayloadCodec) -> None:
        self._codec = codec

    def with_context(self, context: converter.SerializationContext) -> Self:
        """See `WithSerializationContext`."""
        if isinstance(self._codec, converter.WithSerializationContext):
            return type(self)(self._codec.with_context(context))
        return self

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        """See `PayloadCodec`."""
        return list(payloads) if _are_shared(payloads) else await self._codec.encode(payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        """See `PayloadCodec`."""
        return list(payloads) if _are_shared(payloads) else await self._codec.decode(payloads)


def _are_shared(payloads: Sequence[Payload]) -> bool:
    """A batch holds the arguments of one call, so its payloads are all shared or all not."""
    return all(_SHARED in payload.metadata for payload in payloads)
