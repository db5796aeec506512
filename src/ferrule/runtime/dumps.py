"""Keeps the open calls of a loaded dump from running twice.

A dump can be copied, so its open calls may already have run elsewhere. They may run here only if a journal
can vouch that they have not. One that holds the conversation can, and then its records are used and not the
dump's. A conversation that has never been in a journal is taken in by the first that it is loaded into.
"""

from dataclasses import dataclass

from ferrule.core.recovery import held_calls
from ferrule.core.scheduler import Turn
from ferrule.core.transcript import Transcript
from ferrule.journal.backend import JournalBackend, settled
from ferrule.runtime.decisions import Decision, Deny

_OTHERWISE = "Or deny them all, or send a new message: the model can then ask for them again."


@dataclass(frozen=True, slots=True)
class CopiedCalls:
    """Open calls that came from a dump, and not from this agent's journal."""

    turn: Turn
    had_journal: bool  # when it was dumped

    async def why_they_cannot_run(self, journal: JournalBackend | None, conversation_id: str) -> str | None:
        """None if this journal may take them in."""
        if journal is None:
            return (
                "the held calls of a loaded dump can be approved only through a journal, which makes sure "
                f"that they run once: pass journal= to the Agent. {_OTHERWISE}"
            )
        if await settled(journal.was_deleted(conversation_id)):
            return (
                f"conversation {conversation_id!r} has been deleted from the journal, so its held calls may "
                "have run already. Deny them all, or send a new message: the model can then ask anew."
            )
        if self.had_journal:
            return (
                f"the held calls of conversation {conversation_id!r} belong to another journal, where they "
                f"may have run already. Decide on them with that journal. {_OTHERWISE}"
            )
        return None


def denies_all(transcript: Transcript, decisions: dict[str, Decision]) -> bool:
    """Whether there is a no for every held call."""
    return all(isinstance(decisions.get(held.id), Deny) for held in held_calls(transcript))
