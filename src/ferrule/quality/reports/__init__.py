"""Pages to send to a colleague. Each is one file, with no script and nothing to fetch."""

import os

from ferrule.journal.journal import Journal
from ferrule.quality.evals import Comparison, Evaluation
from ferrule.quality.evals.judging import VERDICTS
from ferrule.quality.reports.pages import write_page
from ferrule.quality.reports.timeline import Timeline
from ferrule.threads import in_thread

__all__ = ["write_conversation", "write_conversation_sync", "write_evaluation", "write_evaluation_sync"]

PathLike = str | os.PathLike[str]


def write_evaluation_sync(result: Evaluation | Comparison, path: PathLike) -> None:
    """Write a page with the accuracy, the confusion matrix and every case, the failed ones first."""
    comparison = result if isinstance(result, Comparison) else None
    evaluation = result.candidate if isinstance(result, Comparison) else result
    write_page(path, "evaluation.html", private=False, e=evaluation, comparison=comparison, labels=VERDICTS)


def write_conversation_sync(journal: Journal | PathLike, conversation_id: str, path: PathLike) -> None:
    """Write a page with a timeline of each run. Like the journal, only its owner can read it.

    Raises ValueError if there is no such journal or conversation.
    """
    opened = journal if isinstance(journal, Journal) else Journal(journal, create=False)
    records = opened.read(conversation_id)
    if not records:
        raise ValueError(f"{opened.path} has no conversation {conversation_id!r}")
    write_page(path, "conversation.html", private=True, id=conversation_id, timeline=Timeline(records))


async def write_evaluation(result: Evaluation | Comparison, path: PathLike) -> None:
    """`write_evaluation_sync`, on a thread."""
    await in_thread(lambda: write_evaluation_sync(result, path))


async def write_conversation(journal: Journal | PathLike, conversation_id: str, path: PathLike) -> None:
    """`write_conversation_sync`, on a thread."""
    await in_thread(lambda: write_conversation_sync(journal, conversation_id, path))
