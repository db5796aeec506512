"""Conversations that outlive a process: their stored form, and the SQLite and PostgreSQL stores."""
