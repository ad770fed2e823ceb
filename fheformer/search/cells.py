"""Documents packed into cells of one size, of which a private fetch takes one whole."""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import msgspec
import numpy as np

from fheformer import _native
from fheformer.errors import InputError

DocumentId: TypeAlias = str | int
Document: TypeAlias = tuple[DocumentId, str]

DEGREE = 1 << 12  # the smallest ring that has room for a key switch at 128 bits
PART_BYTES = DEGREE * _native.FETCH_PLAIN_BITS // 8  # what one polynomial holds
MOST_CELLS, WIDEST_CELL = _native.FETCH_LONGEST_SIDE**2, 192  # which holds a text of 1 MB
_PREFIX = struct.Struct("<II")  # the length of the list of documents, and its CRC-32
_OVERHEAD = _PREFIX.size + 5  # with the list's own header


@dataclass(frozen=True)
class Layout:
    """All of it is public: `counts` has each cell's number of documents, and `width` its parts."""

    counts: np.ndarray
    width: int

    @classmethod
    def of(cls, records: Sequence[bytes]) -> Layout:
        width = -(-(max(map(len, records), default=0) + _OVERHEAD) // PART_BYTES)
        counts, room = list[int](), 0
        for size in map(len, records):
            if size > room:
                counts.append(0)
                room = width * PART_BYTES - _OVERHEAD
            counts[-1] += 1
            room -= size
        if len(counts) > MOST_CELLS or width > WIDEST_CELL:
            raise InputError("the texts are too large for one collection: split them into several")
        return cls(np.array(counts, "<u4"), width)

    @property
    def cell_bytes(self) -> int:
        return self.width * PART_BYTES

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and the columns. A cell costs the server more for each column than each row."""
        cells = max(len(self.counts), 1)
        rows = min(math.ceil(math.sqrt(2 * cells * self.width)), cells, _native.FETCH_LONGEST_SIDE)
        return rows, -(-cells // rows)

    def places(self, documents: np.ndarray) -> list[tuple[int, int]]:
        """Return each document's cell, and its position there."""
        ends = np.cumsum(self.counts, dtype=np.int64)
        cells = np.searchsorted(ends, documents, side="right")
        positions = documents - (ends - self.counts)[cells]
        return list(zip(cells.tolist(), positions.tolist(), strict=True))

    def packed(self, records: Sequence[bytes]) -> Iterator[bytes]:
        start = 0
        for count in self.counts.tolist():
            data = msgspec.msgpack.encode(list(map(msgspec.Raw, records[start : start + count])))
            yield (_PREFIX.pack(len(data), zlib.crc32(data)) + data).ljust(self.cell_bytes, b"\0")
            start += count


def as_record(document: Document) -> bytes:
    return msgspec.msgpack.encode(document)


def unpacked(cell: bytes) -> list[Document]:
    """Raises ValueError for a cell that is damaged."""
    length, checksum = _PREFIX.unpack_from(cell)
    if zlib.crc32(data := cell[_PREFIX.size :][:length]) != checksum:
        raise ValueError("a cell's checksum does not match")
    return msgspec.msgpack.decode(data, type=list[tuple[str | int, str]])
