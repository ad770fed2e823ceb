"""Registers that wait on disk.

The file has no name, so nobody else can open it, and the system frees it however the process ends.
"""

from __future__ import annotations

import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, NamedTuple

from fheformer.errors import MemoryLimitError
from fheformer.system.paths import cache_home


class _Entry(NamedTuple):
    pages: list[int]
    size: int
    crc: int


class SpillFile:
    """Registers differ in size, so they lie in pages, of which any free ones will do."""

    def __init__(self, folder: Path | None, page: int) -> None:
        # Not the temporary folder, which is often memory itself.
        self._folder, self._page = folder or cache_home(), page
        self._remedy = "" if folder else " point XDG_CACHE_HOME at another disk,"
        self._file: IO[bytes] | None = None
        self._entries: dict[int, _Entry] = {}
        self._free: list[int] = []
        self._fresh = count()
        self.written = 0  # bytes

    def __contains__(self, register: int) -> bool:
        return register in self._entries

    def write(self, register: int, data: bytes) -> None:
        starts = range(0, len(data), self._page)
        pages = [self._free.pop() if self._free else next(self._fresh) for _ in starts]
        with self._opened() as descriptor:
            for page, start in zip(pages, starts, strict=True):
                part, done = memoryview(data)[start : start + self._page], 0
                while done < len(part):  # a disk that fills takes a part, and then says why
                    done += os.pwrite(descriptor, part[done:], page * self._page + done)
        self._entries[register] = _Entry(pages, len(data), zlib.crc32(data))
        self.written += len(data)

    def read(self, register: int) -> bytes:
        pages, size, crc = self._entries[register]
        with self._opened() as descriptor:
            data = b"".join(
                os.pread(descriptor, min(self._page, size - start), page * self._page)
                for page, start in zip(pages, range(0, size, self._page), strict=True)
            )
            if zlib.crc32(data) != crc:
                raise OSError(0, "the disk gave back other bytes")
        return data

    def forget(self, register: int) -> None:
        if register in self._entries:
            self._free += self._entries.pop(register).pages

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    @contextmanager
    def _opened(self) -> Iterator[int]:
        try:
            if self._file is None:
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
                self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
            yield self._file.fileno()
        except OSError as error:
            raise MemoryLimitError(
                f"what does not fit in memory cannot wait in {self._folder}: {error.strerror}; "
                f"free some space there,{self._remedy} or allow more memory with `memory_limit`"
            ) from error
