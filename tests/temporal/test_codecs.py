"""Workers with different payload codecs, or none, share a namespace's locks."""

import asyncio
import os
from contextlib import AsyncExitStack

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import DataConverter, PayloadCodec, WithSerializationContext

from ferrule import tool
from ferrule.temporal import RemoteAgent, Worker
from tests.temporal.support import as_bytes, histories, obedient, script

SECRET = "a-private-word"


class Encrypting(PayloadCodec):
    """It refuses a payload that it did not encrypt."""

    def __init__(self, key, bound_to=b""):
        self.key = key
        self.bound_to = bound_to

    async def encode(self, payloads):
        return [self._encrypt(payload) for payload in payloads]

    async def decode(self, payloads):
        return [self._decrypt(payload.data) for payload in payloads]

    def _encrypt(self, payload):
        nonce = os.urandom(12)
        data = nonce + AESGCM(self.key).encrypt(nonce, payload.SerializeToString(), self.bound_to)
        return Payload(metadata={"encoding": b"binary/encrypted"}, data=data)

    def _decrypt(self, data):
        return Payload.FromString(AESGCM(self.key).decrypt(data[:12], data[12:], self.bound_to))


class EncryptingByWorkflow(Encrypting, WithSerializationContext):
    def with_context(self, context):
        return EncryptingByWorkflow(self.key, context.workflow_id.encode())


@pytest.mark.parametrize("has_store", [False, True])
@pytest.mark.parametrize("kind", [Encrypting, EncryptingByWorkflow])
async def test_they_contend_for_one_lock_and_conversations_stay_encrypted(
    temporal, tmp_path, kind, has_store
):
    lock, balance = f"{SECRET}-{os.urandom(4).hex()}", [0]

    @tool.write(locks=[lock], trusted=True)
    async def deposit(note: str) -> str:
        """Add one."""
        before = balance[0]
        await asyncio.sleep(0.1)
        balance[0] = before + 1
        return note * 30_000 if has_store else note

    clerk = obedient([deposit], name="clerk").as_tool(description="Deposits.")
    plain = script([["deposit", {"note": SECRET}]])
    nested = script([["clerk", {"request": plain}]])
    async with AsyncExitStack() as stack:
        agents = []
        for codec in (None, kind(os.urandom(32)), kind(os.urandom(32))):
            client = await Client.connect(temporal, data_converter=DataConverter(payload_codec=codec))
            options = {"queue": os.urandom(8).hex(), "store": tmp_path if has_store and codec else None}
            await stack.enter_async_context(Worker(obedient([deposit, clerk]), client, drain=0, **options))
            agents.append(RemoteAgent(client, **options))
        async with asyncio.timeout(60):
            runs = await asyncio.gather(*(each.run(prompt) for each in agents for prompt in (plain, nested)))
    assert [run.calls[0].outcome for run in runs] == ["ok"] * 6 and balance == [6]
    kept = [as_bytes(await histories(temporal, run.conversation)) for run in runs]
    assert [SECRET.encode() in each for each in kept] == [True, True, False, False, False, False]
    files = [path.read_bytes() for path in tmp_path.glob("*/*")]
    assert bool(files) == has_store and not any(SECRET.encode() in each for each in files)
