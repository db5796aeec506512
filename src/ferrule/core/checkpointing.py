"""Decides when a conversation can have a later `Checkpoint`, and makes it."""

from functools import partial
from typing import Any

from ferrule.core.checkpoint import Checkpoint
from ferrule.core.guard.provenance import Provenance
from ferrule.core.pruning import LISTED_WRITES
from ferrule.core.records import Prompt, Setup
from ferrule.core.transcript import Transcript


def summarised_prompts(transcript: Transcript) -> int:
    """How many of the first runs a summary has replaced whole. A checkpoint can come after those."""
    view = transcript.view
    if not (transcript.run.ended and view.pruned.summarised):
        return 0
    reached = (number for index, number in view.prompt_numbers.items() if index <= view.pruned.summarised)
    return max(reached, default=1) - 1


def checkpoint_after(transcript: Transcript, prompts: int) -> Checkpoint:
    """The checkpoint that comes after this many prompts, which `summarised_prompts` gave."""
    before = Transcript(checkpoint=transcript.checkpoint)
    for record in transcript.records:
        if isinstance(record, Prompt) and len(before.view.prompts) == prompts:
            break
        before.append(record)
    view, evidence, plans = before.view, before.evidence, before.plans
    plans.end_run()
    left_out = transcript.view.pruned.prompts_left_out
    return Checkpoint(
        position=before.checkpoint.position + len(before.records),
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
        call_ids=before.checkpoint.call_ids + "".join(f"\n{call_id}\n" for call_id in before.calls),
        outside_sources=tuple(before.outside_sources),
        left_over=plans.left_over,
        writes_after_mark=tuple(evidence.writes),
        private_values=tuple(evidence.labels().private_values),
        steered_tool=Provenance(evidence, plans, partial(_default_in, view.setup)).steered_tool,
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
