"""Decides when a conversation can have a later `Checkpoint`, and makes it."""

from functools import partial
from typing import Any

from ferrule.core.checkpoint import Checkpoint, short_id
from ferrule.core.guard.provenance import Provenance
from ferrule.core.pruning import LISTED_WRITES
from ferrule.core.records import Prompt, Reply, Setup
from ferrule.core.transcript import Transcript


def summarised_prompts(transcript: Transcript) -> int:
    """How many of the first runs a summary has replaced whole. A checkpoint can come after those."""
    view, run = transcript.view, transcript.run
    # Sizes are not known between a checkpoint and its summary, so nothing may still depend on them: the
    # ratio must come from a later reply, and no run may go on under the ceiling of an overflow.
    if not (view.pruned.summarised and isinstance(view.entries[-1], Reply)) or (
        run.ceiling and not run.ended
    ):
        return 0
    # The summary must have come after the checkpoint's prompt, or it would not be read.
    reached = (number for index, number in view.prompt_numbers.items() if index < view.pruned.summarised)
    return max(reached, default=1) - 1


def checkpoint_after(transcript: Transcript, prompts: int, latest: Checkpoint) -> Checkpoint:
    """The checkpoint that comes after this many prompts, which `summarised_prompts` gave.

    It builds on `latest`, which is the transcript's own or a later one.
    """
    before = Transcript(checkpoint=latest)
    for record in transcript.records[latest.position - transcript.checkpoint.position :]:
        if isinstance(record, Prompt) and len(before.view.prompts) == prompts:
            break
        before.append(record)
    view, evidence, plans = before.view, before.evidence, before.plans
    plans.end_run()
    steered_tool = Provenance(evidence, plans, partial(_default_in, view.setup)).steered_tool
    left_out = transcript.view.pruned.prompts_left_out
    return Checkpoint(
        position=latest.position + len(before.records),
        owner=before.owner,
        setup=view.setup,
        overrides=before.overrides,
        entries=len(view.entries),
        prompts=prompts,
        kept_prompts=tuple(
            (index, number, view.prompts[number - 1])
            for index, number in view.prompt_numbers.items()
            if number > left_out
        ),
        latest_writes=tuple(before.latest_writes(LISTED_WRITES)),
        call_ids=latest.call_ids + "".join(map(short_id, before.calls)),
        outside_sources=tuple(before.outside_sources),
        left_over=plans.left_over,
        evidence=evidence.as_earlier(steered_tool),
        grants=tuple(
            (tool, agents, grant) for tool, each in before.grants.items() for agents, grant in each.items()
        ),
        held_tools=tuple(before.unknown_writes.held_tools.items()),
        unknown_writes=tuple(before.unknown_writes.writes),
    )


def _default_in(setup: Setup, tool: str, parameter: str) -> Any:
    for definition in (*setup.tools, *setup.deferred):
        schema = definition.schema.get("properties", {}).get(parameter)
        if definition.name == tool and isinstance(schema, dict):
            return schema.get("default")
    return None
