"""SQLite, with a connection for each statement, so that threads and forks share nothing."""

from __future__ import annotations

import errno
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any


def execute(path: Path, statement: str, *values: object) -> list[Any]:
    """Return the rows. A change is on disk on return, and a failure is an OSError."""
    try:
        with closing(sqlite3.connect(path.absolute())) as database, database:
            return database.execute(statement, values).fetchall()
    except sqlite3.Error as error:
        raise OSError(errno.EIO, str(error)) from error
