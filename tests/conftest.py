import os
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

from tests.services import Workers, temporal_program, temporal_server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def temporal():
    """The address of a Temporal server."""
    address = os.environ.get("FERRULE_TEST_TEMPORAL")
    if not (find_spec("temporalio") and (address or temporal_program())):
        give_up = pytest.fail if os.environ.get("FERRULE_REQUIRE_SERVICES") == "1" else pytest.skip
        give_up("needs the `temporal` extra, and the `temporal` program or a server at FERRULE_TEST_TEMPORAL")
    if address:
        yield address
    else:
        with temporal_server() as address:
            yield address


@pytest.fixture
async def workers(temporal):
    workers = Workers(temporal)
    yield workers
    await workers.stop()
