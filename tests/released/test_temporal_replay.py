"""Recorded histories replay to the same records, also where ferrule would now decide otherwise.

A change that breaks these would strand conversations that are under way.
"""

import json
from base64 import b64decode

import pytest
from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, WorkflowInstance

from ferrule.runtime.calls.runner import CallRunner
from ferrule.temporal.lock_shards import LockShard
from ferrule.temporal.payloads import Messages
from ferrule.temporal.workflow import ConversationWorkflow
from tests.released.later import change_decisions, change_sizes, change_workflows_texts
from tests.released.support import DATA, in_shape_of, records_of, stored

CONVERTER = DataConverter(payload_converter_class=Messages)
GROUPS = sorted(path.name.removesuffix(".json.xz") for path in DATA.glob("temporal-*"))
CONVERSATIONS = {
    f"{group.removeprefix('temporal-')}/{name}": each
    for group in GROUPS
    for name, each in stored(group)["conversations"].items()
}


def query_records(instance, last_activation):
    """All of a workflow's records in their stored form, by the query that the release's clients send."""
    records, more = [], True
    while more:
        activation = WorkflowActivation()
        activation.CopyFrom(last_activation)
        del activation.jobs[:]
        query = activation.jobs.add().query_workflow
        query.query_id, query.query_type = "records", "news"
        cursor = json.dumps({"records": len(records), "notes": None})
        query.arguments.add(metadata={"encoding": b"json/plain"}, data=cursor.encode())
        answer = instance.activate(activation).successful.commands[0].respond_to_query
        assert answer.HasField("succeeded"), answer
        news = json.loads(answer.succeeded.response.data)
        records += news["records"]
        more = news["more"]
    return records


class QueriedInstance(WorkflowInstance):
    """Reads the records when the replay is over, before the SDK cancels the workflow's tasks."""

    def __init__(self, instance, found):
        self._instance = instance
        self._found = found
        self._last_activation = None

    def activate(self, act):
        if any(job.HasField("remove_from_cache") for job in act.jobs):
            try:
                self._found.append(query_records(self._instance, self._last_activation))
            except Exception as error:  # the SDK would try the eviction again for ever
                self._found.append(error)
        self._last_activation = act
        return self._instance.activate(act)

    def get_info(self):
        return self._instance.get_info()

    def get_serialization_context(self, command_info):
        return self._instance.get_serialization_context(command_info)

    def get_external_store_context(self, command_info):
        return self._instance.get_external_store_context(command_info)


async def replayed_records(workflow_id, history):
    found = []

    class Runner(UnsandboxedWorkflowRunner):
        def create_instance(self, det):
            return QueriedInstance(super().create_instance(det), found)

    replayer = Replayer(
        workflows=[ConversationWorkflow],
        data_converter=CONVERTER,
        workflow_runner=Runner(),
        unsandboxed_workflow_runner=Runner(),
    )
    await replayer.replay_workflow(WorkflowHistory.from_json(workflow_id, history))
    if isinstance(found[0], Exception):
        raise found[0]
    return found[0]


def records_at_start(history):
    payload = history["events"][0]["workflowExecutionStartedEventAttributes"]["input"]["payloads"][0]
    return json.loads(b64decode(payload["data"]))["records"]


@pytest.mark.parametrize("name", CONVERSATIONS)
async def test_a_conversation_replays_to_the_records_that_its_client_saw(name, monkeypatch):
    change_decisions(monkeypatch)
    change_sizes(monkeypatch)
    recorded = CONVERSATIONS[name]
    histories = recorded["histories"]
    # An execution that continued as new handed its records to the next.
    endings = [*map(records_at_start, histories[1:]), records_of(recorded["dump"])]
    for history, expected in zip(histories, endings, strict=True):
        records = await replayed_records(recorded["workflow_id"], history)
        assert in_shape_of(expected, records) == expected


@pytest.mark.parametrize("name", [name for name in CONVERSATIONS if name.startswith("2-")])
async def test_version_2_replays_whatever_the_workflow_says_of_calls_that_it_ends(name, monkeypatch):
    change_workflows_texts(monkeypatch)
    recorded = CONVERSATIONS[name]
    for history in recorded["histories"]:
        records = await replayed_records(recorded["workflow_id"], history)
    assert list(map(list, records)) == list(map(list, records_of(recorded["dump"])))


@pytest.mark.parametrize("group", [group for group in GROUPS if stored(group)["locks"]])
async def test_the_lock_workflows_replay(group):
    replayer = Replayer(workflows=[LockShard], data_converter=CONVERTER)
    for workflow_id, history in stored(group)["locks"].items():
        await replayer.replay_workflow(WorkflowHistory.from_json(workflow_id, history))


@pytest.mark.parametrize("name", ["killed/paused", "2-killed/paused"])
async def test_a_workflow_that_behaves_differently_does_not_replay(name, monkeypatch):
    def launch_nothing(runner, calls):
        runner.launched.update(state.call.id for state in calls)

    monkeypatch.setattr(CallRunner, "launch", launch_nothing)
    with pytest.raises(Exception, match="Nondeterminism"):
        await replayed_records("ferrule/paused", CONVERSATIONS[name]["histories"][0])
