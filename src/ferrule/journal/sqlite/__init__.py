"""The journal in a SQLite file, for any number of processes on one machine.

`store` has the queries, `schema` the tables, and `database` the thread that commits. `lock_file` and
`named_locks` keep processes apart.
"""
