"""The journal in PostgreSQL, for replicas on any number of machines.

Each exchange with the server is one statement, which commits by itself and can safely be sent twice. So a
replica that stalls holds no transaction open, a pooler may give each statement another connection, and one
that met a restart of the server is simply tried again.

`address` reads the URL, `schema` has the tables and the functions that run in the server, and `store` has the
queries. `pool` sends them. `leases` and `named_locks` keep replicas apart, and `replica` holds all of these
for one process.
"""
