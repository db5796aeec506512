"""An agent with programs, and the tools that kill their worker."""

from tests.programs.support import obedient
from tests.temporal.doomed import charge

agent = obedient([charge, charge.replace(name="repeatable", idempotent=True)])
