"""A trial of replicas that share one journal in PostgreSQL, while they and the server fail.

A seed gives the `plan` of each run. Each `replica` serves the `program`, and has a `person` who decides held
calls. The `fleet` starts the replicas and does them harm. All write to one `ledger`, which is also the bank's
store, and the `oracle` holds the journal against it. `crowd` is a trial of its own, of many runs at once.
"""
