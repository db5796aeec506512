"""The journal's tables, and how a file of an earlier format gets them."""

import sqlite3

from ferrule.errors import JournalError

_APPLICATION_ID = 0x66657272  # "ferr"

# The statements that lead to each format from the one before. A blank file has format 0.
_MIGRATIONS = {
    1: (
        """CREATE TABLE conversations (
        id TEXT PRIMARY KEY, updated REAL NOT NULL, status TEXT NOT NULL, title TEXT NOT NULL, notes TEXT)""",
        "CREATE INDEX by_age ON conversations (updated)",
        """CREATE TABLE records (
        conversation TEXT NOT NULL, position INTEGER NOT NULL, time REAL NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (conversation, position))""",
        f"PRAGMA application_id = {_APPLICATION_ID}",
    ),
    # Records have more fields from here on, but those of format 1 are valid as they are.
    2: (
        "CREATE TABLE tombstones (id_hash BLOB PRIMARY KEY) WITHOUT ROWID",
        # One row for each deletion whose text may still be in the files.
        "CREATE TABLE pending_scrubs (token INTEGER NOT NULL)",
        "CREATE TABLE owners (conversation TEXT PRIMARY KEY, owner TEXT NOT NULL) WITHOUT ROWID",
        "CREATE INDEX by_owner ON owners (owner)",
        "CREATE INDEX by_status ON conversations (status)",
        """CREATE TABLE checkpoints (
        conversation TEXT PRIMARY KEY, position INTEGER NOT NULL, body TEXT NOT NULL)""",
    ),
}

FILE_FORMAT = max(_MIGRATIONS)


def file_format(sqlite: sqlite3.Connection, path: str) -> int:
    """The format of the file, or 0 if it is blank. Raises JournalError if this version cannot use it."""
    # In this order, because another process may make the tables at any point, and sets all three at once.
    [(tables,)] = sqlite.execute("SELECT count(*) FROM sqlite_master")
    if not tables:
        return 0
    [(owner,)] = sqlite.execute("PRAGMA application_id")
    [(version,)] = sqlite.execute("PRAGMA user_version")
    if owner != _APPLICATION_ID:
        raise JournalError(f"{path} is another program's database; give the journal its own file")
    if version not in _MIGRATIONS:
        raise JournalError(f"{path} has format version {version}, not {FILE_FORMAT}: upgrade ferrule")
    return int(version)


def stand_in_for_migration(sqlite: sqlite3.Connection, version: int) -> None:
    """For a file that cannot be written: give this connection the later tables, empty and temporary."""
    for later in range(version + 1, FILE_FORMAT + 1):
        for statement in _MIGRATIONS[later]:
            if statement.startswith("CREATE TABLE"):
                sqlite.execute(statement.replace("CREATE TABLE", "CREATE TEMP TABLE"))


def migrate(sqlite: sqlite3.Connection, path: str) -> None:
    """Bring the file to `FILE_FORMAT`, unless somebody has. The caller has begun a write transaction."""
    for version in range(file_format(sqlite, path) + 1, FILE_FORMAT + 1):
        for statement in _MIGRATIONS[version]:
            sqlite.execute(statement)
        sqlite.execute(f"PRAGMA user_version = {version}")
