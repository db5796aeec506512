"""Measures the programs that a model writes for `run_code`."""
