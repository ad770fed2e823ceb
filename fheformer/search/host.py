"""A server's side of a search. It holds the documents in the clear, and never a secret key."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fheformer import _native
from fheformer.errors import FormatError, ServiceError
from fheformer.ir.native import choose_threads
from fheformer.search.cells import DEGREE
from fheformer.search.documents_file import Stream, require_collection, streamed
from fheformer.search.encoder_feed import Feed
from fheformer.search.products import VECTOR_SCALE, search_ring
from fheformer.search.protocol import (
    DOCUMENTS_FILE,
    ENCODER,
    FETCHES_AT_ONCE,
    Manifest,
    Query,
    Settings,
    StaleCollectionError,
)
from fheformer.storage.messages import Response
from fheformer.storage.model_files import ClientModel
from fheformer.system.memory import require_memory
from fheformer.system.paths import PathLike, user_path


class Host:
    """Searches take turns, on all of the threads. A collection that changes is loaded again."""

    def __init__(self, folder: PathLike, threads: int | None = None) -> None:
        require_collection(folder)
        self.folder, self.threads = user_path(folder), choose_threads(threads)
        self._lock, self._stamp = threading.Lock(), self._current_stamp()
        self._tables: _Tables | None = _Tables(self.folder, self.threads, None)
        self.settings = self._tables.manifest.settings

    def manifest(self) -> Manifest:
        with self._turn() as tables:
            return tables.manifest

    def scores(self, query: Query, encoded: Response | None = None) -> bytes:
        """`encoded` is the response of the server's own encoder, if the collection has one."""
        with self._turn(query) as tables:
            if tables.feed is None:
                return tables.scores.score(query.keys, query.ciphertexts)
            if encoded is None or encoded.model_id != self.settings.encoder_id:
                raise ValueError("it names no job of this collection's encoder")
            outputs = [encoded.ciphertexts[0][number] for number in tables.feed.outputs]
            return tables.scores.score_outputs(query.keys, outputs, tables.feed.periods)

    def fetch(self, query: Query) -> bytes:
        with self._turn(query) as tables:
            if not 0 < len(query.ciphertexts) <= FETCHES_AT_ONCE * 2 * tables.ring.query_bytes:
                raise ValueError(f"it must ask for 1 to {FETCHES_AT_ONCE} texts")
            return tables.cells.fetch(query.keys, query.ciphertexts)

    @contextmanager
    def _turn(self, query: Query | None = None) -> Iterator[_Tables]:
        with self._lock:
            if (stamp := self._current_stamp()) != self._stamp or self._tables is None:
                self._tables = None  # first, since two may not fit in memory
                self._tables, self._stamp = _Tables(self.folder, self.threads, self.settings), stamp
            if query is not None and query.version != self._tables.manifest.version:
                raise StaleCollectionError
            try:
                yield self._tables
            except ValueError as error:
                raise FormatError(f"the query is damaged ({error}): search again") from error

    def _current_stamp(self) -> object:
        try:
            stat = (self.folder / DOCUMENTS_FILE).stat()
        except OSError:
            return getattr(self, "_stamp", None)  # what is loaded stays in use
        return stat.st_ino, stat.st_mtime_ns, stat.st_size


class _Tables:
    def __init__(self, folder: Path, threads: int, served: Settings | None) -> None:
        """An error names no path once the collection is `served` with those settings."""
        with streamed(folder, None if served is None else "the server's collection") as stream:
            self.manifest, settings = stream.manifest, stream.manifest.settings
            if served not in (None, settings):
                raise ServiceError("the collection has other models now: restart its server", 503)
            self.ring = self._score_ring = search_ring(threads)
            self.feed, self._transform = None, None
            if settings.encoder == "server":
                encoder = ClientModel.load(folder / ENCODER)
                if encoder.info.model_id != settings.encoder_id:
                    raise ValueError("its encoder is another collection's")
                self.feed = Feed(encoder.info.recipe, encoder.wiring)
                self._score_ring = self.feed.ring(threads)
                self._transform = self.feed.transform() * np.float32(settings.gain)
            self._fill(stream)

    def _fill(self, stream: Stream) -> None:
        manifest, layout, degree = self.manifest, self.manifest.layout, self._score_ring.degree
        features = manifest.settings.features if self.feed is None else sum(self.feed.periods)
        blocks, (rows, columns) = max(-(-manifest.documents // degree), 1), layout.grid
        # Each fetch at once holds two polynomials for each row and for each column's parts.
        passing = 2 * (FETCHES_AT_ONCE + 2) * (rows + columns * layout.width) + 2 * features
        polynomials = rows * columns * layout.width + passing
        needed = 8 * (degree * features * blocks + DEGREE * polynomials)
        require_memory(needed, "searching this collection", "use a smaller collection")

        self.scores = _native.ScoreTable(self._score_ring, features, blocks)
        waiting, block = np.zeros((0, features), np.int16), 0
        for vectors in stream.vectors():
            waiting = np.vstack([waiting, self._rounded(vectors)])
            while len(waiting) >= degree:
                self.scores.set_block(block, waiting[:degree])
                waiting, block = waiting[degree:], block + 1
        if len(waiting):
            self.scores.set_block(block, waiting)

        self.cells, first = _native.FetchTable(self.ring, rows, columns, layout.width), 0
        for run in stream.cells():
            self.cells.set_cells(first, run)
            first += len(run) // layout.cell_bytes

    def _rounded(self, vectors: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            vectors = vectors / np.float32(self.manifest.longest)
            scaled = (
                vectors * VECTOR_SCALE if self._transform is None else vectors @ self._transform
            )
            return np.rint(scaled).astype(np.int16)
