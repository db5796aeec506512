"""Everything between a call's arrival and its result. None of it needs a model.

`runner` launches calls and waits for them. For each, `checker` decides whether it may run, `execution` runs
it under the locks of a `claims.Claim`, and `results` words what came of it.
"""
