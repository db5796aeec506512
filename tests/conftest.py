import os
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

from tests.postgres import PgBouncer, Postgres, missing_part
from tests.services import Workers, temporal_program, temporal_server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def give_up(reason):
    (pytest.fail if os.environ.get("FERRULE_REQUIRE_SERVICES") == "1" else pytest.skip)(reason)


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL server that many tests share. One that restarts it needs its own."""
    if reason := missing_part("pg_ctl"):
        give_up(reason)
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    """PgBouncer in transaction mode, with two connections to that server."""
    if reason := missing_part("pgbouncer"):
        give_up(reason)
    with PgBouncer(postgres, pool_size=2) as pooler:
        yield pooler


@pytest.fixture(params=["postgres", "pgbouncer"])
def postgres_url(request):
    """The URL of an empty journal, directly and through the pooler."""
    return request.getfixturevalue(request.param).new_journal()


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def journal_at(request, tmp_path):
    """What to pass as `journal=` for an empty journal, of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "runs.db")
    return request.getfixturevalue(request.param).new_journal()


@pytest.fixture(scope="session")
def temporal():
    """The address of a Temporal server."""
    address = os.environ.get("FERRULE_TEST_TEMPORAL")
    if not (find_spec("temporalio") and (address or temporal_program())):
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
