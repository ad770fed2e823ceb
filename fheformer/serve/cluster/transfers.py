"""A model and evaluation keys as pieces, so that neither end holds a second copy of them."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Hashable, Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from fheformer.errors import FormatError
from fheformer.storage.keys import KeyFile
from fheformer.storage.model_files import ServerModel
from fheformer.system.memory import require_memory

_PIECE, _ALIGNMENT = 1 << 24, 16


class KeySource(NamedTuple):
    """Evaluation keys that are in memory or in a file."""

    name: Hashable  # a worker that holds this name is not sent them again
    described: KeyFile
    blobs: Callable[[], Iterator[bytes]]  # one for each key


class DamagedKeys(FormatError):
    """Sending a KeySource showed it to be damaged."""


def split_model(model: ServerModel) -> tuple[bytes, list[int], Iterator[bytes]]:
    """Return the model without its arrays, their sizes, and their bytes in pieces."""
    buffers: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(model, 5, buffer_callback=buffers.append)
    views = [buffer.raw() for buffer in buffers]

    def pieces() -> Iterator[bytes]:
        piece = bytearray()
        for view in views:
            for start in range(0, len(view), _PIECE):
                piece += view[start : start + _PIECE]
                if len(piece) >= _PIECE:
                    yield bytes(piece)
                    piece.clear()
            piece += bytes(-len(view) % _ALIGNMENT)
        yield bytes(piece)

    return outline, [len(view) for view in views], pieces()


class ArrivingModel:
    """Undoes `split_model`. The arrays stay where their pieces were put."""

    def __init__(self, outline: bytes, sizes: list[int]) -> None:
        self._outline, self._sizes, self._filled = outline, sizes, 0
        self._starts = [0, *accumulate(size + -size % _ALIGNMENT for size in sizes)]
        require_memory(self._starts[-1], "loading the model")
        self._memory = np.empty(self._starts[-1], np.uint8).data

    def add(self, piece: bytes) -> None:
        self._memory[self._filled : self._filled + len(piece)] = piece
        self._filled += len(piece)

    def finish(self) -> ServerModel:
        spans = zip(self._starts, self._sizes, strict=False)
        buffers = [self._memory[start : start + size] for start, size in spans]
        model: ServerModel = pickle.loads(self._outline, buffers=buffers)
        return model
