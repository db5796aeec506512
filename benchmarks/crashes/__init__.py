"""A trial that mixes ferrule's features at random, stops it at seeded points, and checks its promises.

A seed gives a `plan`. The `program` has the tools and agents, the `model` follows the plan, and the `user`
sends messages, decides on held calls and cancels runs. All three write what they see and do to one `ledger`,
from which the `oracle` judges. `processes` runs this in children that get signals, and the property tests run
it within one process.
"""
