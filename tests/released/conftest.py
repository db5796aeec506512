from importlib.util import find_spec

collect_ignore_glob = [] if find_spec("temporalio") else ["test_temporal_*.py", "test_first_decisions.py"]
