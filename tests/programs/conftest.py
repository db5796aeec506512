from importlib.util import find_spec

from tests.providers.conftest import serve  # noqa: F401

collect_ignore_glob = [] if find_spec("pydantic_monty") else ["test_*.py"]
if not find_spec("temporalio"):
    collect_ignore_glob.append("test_on_temporal.py")
