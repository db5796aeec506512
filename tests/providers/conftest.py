import os
from contextlib import ExitStack

import pytest

from ferrule.providers.services import SERVICES
from tests.mocks import MockProvider
from tests.providers import sdk


@pytest.fixture
def serve(monkeypatch):
    """Starts mocks. Afterwards none may have refused anything, and every body must fit the SDK's types."""
    ours = {name for s in SERVICES.values() for name in (s.url_variable, *dict(s.keys + s.header_variables))}
    for name in list(os.environ):
        if name in ours or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    started = []
    with ExitStack() as stack:

        def start(provider, script=(), *, refusals=0, typed=True, **options):
            mock = stack.enter_context(MockProvider(provider, script, **options))
            started.append((mock, refusals, typed))
            return mock

        yield start
    for mock, refusals, typed in started:
        assert len(mock.refusals) == refusals, mock.refusals
        for body in mock.requests if typed else ():
            sdk.validate(mock.prefix, body)
