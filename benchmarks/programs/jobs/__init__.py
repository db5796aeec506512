"""Varied jobs, for which a large model writes the program from ferrule's request alone."""
