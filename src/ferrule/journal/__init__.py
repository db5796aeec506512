"""Conversations that outlive a process: their stored form, the SQLite file, and locks between processes."""
