"""A trial that kills real processes in the middle of programs, and checks what became of their calls.

A seed gives a `plan`, with a generated program. `world` has the tools, and `user` the agent and a person who
decides on held calls. They write what they see and do to one ledger, from which the `oracle` judges.
`processes` runs this in children, each of which is killed at one of the `places`.
"""
