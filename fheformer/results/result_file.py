"""A file that fills as rows are answered, and that a later run goes on with.

Until it is whole, the rows and their answers are in an SQLite database in FILE.progress. That
keeps them out of memory, and the file is written again from it after any stop.
"""

from __future__ import annotations

import hashlib
import json
import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from fheformer.errors import FHEFormerError, InputError
from fheformer.results import cells
from fheformer.results.formats import APPENDABLE, Record, Table, beside
from fheformer.storage.container import atomic_file
from fheformer.system.locks import locked_folder
from fheformer.system.paths import PathLike, cache_home, user_path

_TABLES = """
    CREATE TABLE IF NOT EXISTS identity (name TEXT PRIMARY KEY, value TEXT);
    CREATE TABLE IF NOT EXISTS rows (number INTEGER PRIMARY KEY, item TEXT, own TEXT);
    CREATE TABLE IF NOT EXISTS answers (number INTEGER PRIMARY KEY, answer TEXT);
"""
_ANSWERED = (
    "SELECT own, answer FROM rows JOIN answers USING (number) WHERE number >= ? ORDER BY number"
)
# A format that cannot grow is written again after this many seconds, or 20 times its last cost.
_LEAST_PAUSE, _PAUSE_OVER_COST = 10.0, 20


class ResultFile:
    """`rows` are each input's item and own columns. `texts` names the columns that hold texts."""

    def __init__(
        self, path: PathLike, rows: Sequence[tuple[Any, Record]], texts: Collection[str]
    ) -> None:
        self.path, self.count, self._texts = user_path(path), len(rows), texts
        self._folder = Path(f"{self.path}.progress")
        self._own = list(dict.fromkeys(name for _, own in rows for name in own))
        Table(self.path, self._own).require_room(own for _, own in rows)
        self._identity: dict[str, str] = {}
        self._table: Table | None = None
        self._written, self._next_write, self._is_whole = 0, 0.0, False
        self.tally, self.done = Counter[str](), 0  # how many have each status, or were cut
        with ExitStack() as stack, self._explained():
            stack.enter_context(locked_folder(self._folder, wait=False))
            stack.callback(self._tidy)
            self.done = -1  # so that nothing is removed before it has been read
            database = sqlite3.connect(self._folder / "rows.sqlite")
            self._database = stack.enter_context(closing(database))
            database.executescript(_TABLES)
            ((self.done,),) = database.execute("SELECT count(*) FROM answers")
            self._store(rows)
            self._held = stack.pop_all()

    def items(self, size: int, start: int = 0) -> Iterator[tuple[int, list[Any]]]:
        """Yield `size` inputs at a time, with the position of the first."""
        query = "SELECT item FROM rows WHERE number >= ? ORDER BY number LIMIT ?"
        for first in range(start, self.count, size):
            with self._explained():
                found = [cells.decode(x) for (x,) in self._database.execute(query, (first, size))]
            yield first, [tuple(item) if isinstance(item, list) else item for item in found]

    def begin(self, identity: dict[str, str]) -> None:
        """`identity` is what the answers depend on, under names that a message can use."""
        with self._explained():
            self._require(identity)
            for (answer,) in self._database.execute("SELECT answer FROM answers"):
                self._count(json.loads(answer))
        with suppress(OSError, ValueError, TypeError):
            digest, tally = json.loads(self._mark.read_bytes())
            if digest == _digest(self.path):
                self.tally, self.done, self._is_whole = Counter(tally), self.count, True

    def add(self, answers: Iterable[dict[str, Any]]) -> None:
        """Take those of the next rows."""
        answers = list(answers)
        with self._explained(), self._database:
            rows = enumerate(map(json.dumps, answers), self.done)
            self._database.executemany("INSERT INTO answers VALUES (?, ?)", rows)
        self.done += len(answers)
        for answer in answers:
            self._count(answer)
        if self.path.suffix.lower() in APPENDABLE or time.monotonic() > self._next_write:
            self._write()

    def finish(self) -> None:
        if not self._is_whole:
            self._write()
            self._is_whole = True
            with suppress(FHEFormerError), atomic_file(self._mark) as stream:
                stream.write(json.dumps([_digest(self.path), self.tally]).encode())

    def close(self) -> None:
        """After a stop, the file still gets every row that this run has answered."""
        with self._held, suppress(FHEFormerError):
            if self._table is not None:
                self._write()

    def _store(self, rows: Sequence[tuple[Any, Record]]) -> None:
        digest = hashlib.sha256()
        for row in rows:
            digest.update(cells.encode(row).encode())
        self._require({"inputs": digest.hexdigest()})
        if not self.done:
            encoded = (
                (n, cells.encode(item), cells.encode(own)) for n, (item, own) in enumerate(rows)
            )
            with self._database:
                self._database.execute("DELETE FROM rows")
                self._database.executemany("INSERT INTO rows VALUES (?, ?, ?)", encoded)

    def _require(self, identity: dict[str, str]) -> None:
        stored = dict(self._database.execute("SELECT name, value FROM identity"))
        if self.done and (
            changed := [n for n, value in identity.items() if stored.get(n) != value]
        ):
            raise InputError(
                f"{self.path} was begun by another run, which differs in its "
                f"{' and '.join(changed)}: delete {self._folder} to start again, or choose another "
                "`output`"
            )
        self._identity |= identity
        with self._database:
            self._database.executemany("REPLACE INTO identity VALUES (?, ?)", identity.items())

    def _count(self, answer: dict[str, Any]) -> None:
        self.tally.update([answer["status"], *["truncated"] * bool(answer.get("truncated"))])

    def _write(self) -> None:
        if self._written == self.done:
            return
        start = time.monotonic()
        with self._explained():
            if self._table is not None and self._table.suffix in APPENDABLE:
                self._table.append(self._records(self._written))
            else:
                names = [*self._own, *(x for x in next(self._records(0)) if x not in self._own)]
                (table := Table(self.path, names, self._texts)).write(lambda: self._records(0))
                self._table = table
        cost = (now := time.monotonic()) - start
        self._written, self._next_write = (
            self.done,
            now + max(_LEAST_PAUSE, _PAUSE_OVER_COST * cost),
        )

    def _records(self, start: int) -> Iterator[Record]:
        for own, answer in self._database.execute(_ANSWERED, (start,)):
            yield beside(cells.decode(own), json.loads(answer), self._own)

    @property
    def _mark(self) -> Path:
        """Where the hash of a whole file is kept, so that the same run again has nothing to do."""
        name = json.dumps([str(self.path.absolute()), self._identity])
        return cache_home() / "finished" / hashlib.sha256(name.encode()).hexdigest()[:32]

    def _tidy(self) -> None:
        if self._is_whole or not self.done:
            with suppress(OSError):
                (self._folder / "rows.sqlite").unlink(missing_ok=True)
                self._folder.rmdir()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BlockingIOError as error:
            raise InputError(
                f"another run is writing {self.path}: wait for it, or choose another `output`"
            ) from error
        except (OSError, sqlite3.Error, RecursionError, json.JSONDecodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(
                f"cannot write {self.path} or its progress: {cause}; free some space and run the "
                f"command again, or delete {self._folder} to start again"
            ) from error


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
