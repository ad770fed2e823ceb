"""The progress file of a long run: an SQLite database of what identifies it, and its answers."""

from __future__ import annotations

import hashlib
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from fheformer.errors import FormatError, InputError
from fheformer.ir.schema import Count
from fheformer.runtime.recovery import Answer
from fheformer.system.database import execute
from fheformer.system.drafts import drafted_folder
from fheformer.system.paths import PathLike, cache_home, user_path

_SQLITE, _APPLICATION_ID, _ID_OFFSET = b"SQLite format 3\0", b"FHEg", 68
_TABLES = f"""
    PRAGMA application_id = {int.from_bytes(_APPLICATION_ID, "big")};
    CREATE TABLE identity (name TEXT PRIMARY KEY, value TEXT);
    CREATE TABLE answers (number INTEGER PRIMARY KEY, entry BLOB);
"""
_ADD = "REPLACE INTO answers VALUES (?, ?)"
_FIRST_KIND = "fheformer glue progress, version 1"  # text: the identity, then an entry to a line
_Entry = tuple[Count, list[float] | Literal["spoiled"] | None]  # None if it was flagged


class Journal:
    """Keeps each example's answer by its number.

    `identity` is what the answers depend on, under names that a message can use.
    """

    def __init__(self, path: PathLike, identity: dict[str, str]) -> None:
        self.path, self._identity = user_path(path), identity
        with self._explained():
            if os.path.lexists(self.path) and not self.path.is_file():
                raise self._no_journal()
            data = self.path.read_bytes() if self.path.exists() else b""
            if not (data.startswith(_SQLITE) and data.startswith(_APPLICATION_ID, _ID_OFFSET)):
                self._create(self._from_text(data) if data else [])
            self._require_same(dict(execute(self.path, "SELECT name, value FROM identity")))
            rows = execute(self.path, "SELECT CAST(entry AS BLOB) FROM answers")
        # SQLite has no checksums. An entry that fails its own is run again.
        self.answers = dict(filter(None, (_answer(entry or b"") for (entry,) in rows)))

    def add(self, number: int, answer: Answer) -> None:
        outputs = None if answer.values is None else answer.values.tolist()
        text = json.dumps([number, "spoiled" if answer.spoiled else outputs]).encode()
        with self._explained():
            execute(self.path, _ADD, number, b"%08x %s" % (zlib.crc32(text), text))

    def _create(self, rows: list[tuple[int, bytes]]) -> None:
        target = self.path.resolve()
        with drafted_folder(target.parent) as draft:
            (draft / target.name).touch(0o600)  # it holds decrypted outputs
            with closing(sqlite3.connect(draft / target.name)) as database, database:
                database.executescript(_TABLES)
                database.executemany("INSERT INTO identity VALUES (?, ?)", self._identity.items())
                database.executemany(_ADD, rows)
            # SQLite would apply it, if a killed run left it and its file was then deleted.
            Path(f"{target}-journal").unlink(missing_ok=True)

    def _from_text(self, data: bytes) -> list[tuple[int, bytes]]:
        *lines, _ = data.split(b"\n")  # a run may have been killed while it wrote the last
        header = _unsealed(lines[0]) if lines else None
        if not isinstance(header, dict) or header.get("kind") != _FIRST_KIND:
            raise self._no_journal()
        self._require_same(header)
        rows = []
        for line_number, line in enumerate(lines[1:], 2):
            if (found := _answer(line)) is None:
                raise FormatError(
                    f"line {line_number} of {self.path} is damaged: delete that line, and its "
                    "example is run again"
                )
            rows.append((found[0], line))
        return rows

    def _require_same(self, stored: dict[str, object]) -> None:
        if changed := [name for name, value in self._identity.items() if stored.get(name) != value]:
            raise InputError(
                f"{self.path} is the progress of another run, which differs in its "
                f"{' and '.join(changed)}: delete it, or give `resume` another path"
            )

    def _no_journal(self) -> FormatError:
        return FormatError(f"{self.path} is not a progress file: give `resume` another path")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(
                f"cannot keep progress in {self.path}: {cause}; give `resume` another path"
            ) from error


def default_path(run: object) -> Path:
    """Where the progress of `run`, a JSON-able description, goes unless the user names a file."""
    return cache_home() / f"glue-{fingerprint(run)}.progress"


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def _answer(entry: bytes) -> tuple[int, Answer] | None:
    try:
        number, outputs = msgspec.convert(_unsealed(entry), _Entry)
    except msgspec.ValidationError:
        return None
    values = np.array(outputs, np.float64) if isinstance(outputs, list) else None
    return number, Answer(values, outputs == "spoiled")


def _unsealed(line: bytes) -> object:
    """Return None unless the line is whole."""
    checksum, _, text = line.rstrip(b"\r").partition(b" ")
    try:
        return json.loads(text) if int(checksum, 16) == zlib.crc32(text) else None
    except (ValueError, RecursionError):
        return None
