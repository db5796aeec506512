from importlib.util import find_spec

collect_ignore_glob = [] if find_spec("temporalio") else ["test_*.py"]  # the contract suite says why
