"""Tells the path of a journal from the address of a database server."""

import os
import re

# The forms that database clients accept. A scheme has two letters or more, which sets it apart from a drive.
_ADDRESS = re.compile(
    r"""
      [a-z][\w+.-]+://                                      # mysql://host/db
    | ^[a-z][\w+.:-]+:[/\\]                                 # the same, once pathlib has merged its slashes
    | :[/\\][^/\\]*:[^/\\]*@                                # the same with a password, joined to a folder
    | ^(file|sqlite3?|jdbc|odbc|mysql|pgsql|postgres|postgresql|sqlsrv):
    | ^(?![a-z]:[/\\])[^/\\:]*:.*@                          # user:password@tcp(host)/db
    | ^\w+[/\\][^/\\]+@[/\\]*[\w.-]+:\d                     # user/password@host:1521/service
    | ^[a-z][\w.-]+:\d+([/\\]\w+)?$                         # host:5432/db
    | ^[\w ]+=[^;\s]*[;\s]+[\w ]+=                          # host=db user=app, or Server=db;Uid=app
    | ^(host|hostaddr|server|dbname|database|service|dsn|data[ ]source)\s*=[^/\\]*$
    | (^|[\s;?&:])(password|passwd|pwd)\s*=
    """,
    re.IGNORECASE | re.VERBOSE,
)


def journal_path(path: str | os.PathLike[str]) -> str:
    """The absolute path of a journal's file, which need not exist yet.

    Raises ValueError for a URL or a connection string. The message never quotes it, since it may hold a
    password.
    """
    text = os.fsdecode(path)
    if text in ("", ":memory:"):
        raise ValueError("a journal is a file; leave journal= out to keep conversations in memory")
    if _ADDRESS.search(text.strip().strip("\"'")):
        raise ValueError(
            "a journal is the path of a SQLite file, such as runs.db, or a string that begins with "
            "postgresql://, and not another URL or a connection string "
            "(if a file really has such a name, give its absolute path)"
        )
    return os.path.realpath(os.path.expanduser(text))
