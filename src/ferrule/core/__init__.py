"""The rules of the loop, as plain data in and plain data out: no I/O, clock or randomness."""
