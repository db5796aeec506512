"""Short ways to script a served agent, and to look at what Temporal has kept."""

import asyncio
import json

from temporalio.client import Client

from ferrule import Agent
from ferrule.core.records import Reply
from ferrule.core.request import UserMessage
from ferrule.testing import ScriptedModel, call


def script(*turns):
    """A prompt that tells `obedient` what to call. A turn is a list of [name, arguments]."""
    return json.dumps(turns)


def obedient(tools, **options):
    """An agent that keeps no state, so any worker can take any step."""

    def turn(request):
        start = max(n for n, m in enumerate(request.messages) if isinstance(m, UserMessage) and not m.notice)
        done = sum(isinstance(message, Reply) for message in request.messages[start:])
        turns = json.loads(request.messages[start].parts[0])[done:]
        return [call(name, **arguments) for name, arguments in turns[0]] if turns else "done"

    return Agent(ScriptedModel(turn), tools, **options)


async def workflow_of(address, chat, **options):
    return (await Client.connect(address)).get_workflow_handle(f"ferrule/{chat.id}", **options)


async def histories(address, chat):
    """Those of all its executions, the latest first."""
    found, run_id = [], None
    while not found or run_id:
        found.append(await (await workflow_of(address, chat, run_id=run_id)).fetch_history())
        run_id = found[-1].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    return found


def as_bytes(found):
    return b"".join(event.SerializeToString() for history in found for event in history.events)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)
