"""Chooses what opens a conversation's requests, and keeps it for as long as it can."""

from dataclasses import replace
from functools import partial

from ferrule.core.dispatch import searches
from ferrule.core.records import Prompt, Setup
from ferrule.runtime.session import Session
from ferrule.threads import in_thread
from ferrule.tools.toolbox import STARTERS


async def set_up(session: Session, wanted: Setup, prompt: Prompt, own_system: bool) -> None:
    """Record a new Setup only if the tools or the answer's type have changed, as that empties caches.

    For the same reason a reopened conversation keeps its system text, unless it is given its own.
    """
    transcript, toolbox = session.transcript, session.toolbox
    stored = transcript.view.setup
    if stored is wanted and not toolbox.searching:
        return
    if transcript.records and not own_system:
        wanted = replace(wanted, system=stored.system)
    if toolbox.searching:
        if searches(stored):
            names = [tool.name for tool in stored.tools]
        else:
            request = " ".join(part for part in prompt.parts if isinstance(part, str))
            names = [tool.name for tool in await in_thread(partial(toolbox.index.search, request, STARTERS))]
        names += [prompt.only_tool] if prompt.only_tool else []
        declares = getattr(session.settings.model, "declares_deferred_tools", False)
        deferred = tuple(each for name, each in toolbox.definitions.items() if declares and name not in names)
        wanted = replace(wanted, tools=toolbox.listing(names), deferred=deferred)
    if not transcript.records or vars(wanted) != vars(stored):
        session.record(wanted)
