"""A collection's vectors and texts, in one file that is replaced whole and read in blocks."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, TypedDict

import msgspec
import numpy as np

from fheformer.errors import InputError
from fheformer.search.cells import DEGREE, Document, Layout, as_record, unpacked
from fheformer.search.protocol import DOCUMENTS_FILE, MOST_DOCUMENTS, Manifest, Settings, decoded
from fheformer.storage import container
from fheformer.storage.ids import ID_DIGITS
from fheformer.system.paths import PathLike, user_path

_KIND, _BLOCK_BYTES = "collection", 1 << 24


def is_collection(folder: object) -> bool:
    return isinstance(folder, str | Path) and (user_path(folder) / DOCUMENTS_FILE).is_file()


def require_collection(folder: PathLike) -> None:
    if not is_collection(user_path(folder)):
        raise InputError(
            f"{folder} holds no collection: give the folder that `fheformer index` wrote"
        )


class Origin(TypedDict, total=False):
    """Which checkpoint embedded the documents. This never leaves the server."""

    source: str | None
    revision: str | None
    subfolder: str | None
    pooling: str | None
    probe: list[Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)]]  # its vector for a fixed text


@dataclass
class Contents:
    settings: Settings
    documents: Sequence[Document]
    vectors: np.ndarray  # of length 1, where the similarity is the cosine
    origin: Origin

    def save(self, folder: Path) -> Manifest:
        if (count := len(self.documents)) > MOST_DOCUMENTS:
            raise InputError(f"a collection holds {MOST_DOCUMENTS:,} documents: split them up")
        layout = Layout.of(records := list(map(as_record, self.documents)))
        blocks = [self.vectors[start : start + DEGREE] for start in range(0, count, DEGREE)]
        lengths = (np.linalg.norm(block.astype(float), axis=1).max() for block in blocks)
        manifest = Manifest(
            settings=self.settings,
            version=secrets.token_hex(ID_DIGITS // 2),
            documents=count,
            longest=max(float(max(lengths, default=0)), 1e-30),
            cell_width=layout.width,
            cell_counts=layout.counts.tobytes(),
        )
        cells, each = layout.packed(records), max(_BLOCK_BYTES // layout.cell_bytes, 1)
        runs = [min(each, len(layout.counts) - at) for at in range(0, len(layout.counts), each)]
        sizes = [len(first := msgspec.msgpack.encode(manifest))]
        sizes += [4 * block.size for block in blocks] + [run * layout.cell_bytes for run in runs]
        blobs = chain(
            [first],
            (block.astype("<f4").tobytes() for block in blocks),
            (b"".join(islice(cells, run)) for run in runs),
        )
        header = container.Header(_KIND, "", fields={"origin": self.origin})
        container.write(folder / DOCUMENTS_FILE, header, sizes, blobs)
        return manifest

    @classmethod
    def load(cls, folder: Path) -> Contents:
        with streamed(folder) as stream:
            manifest, size = stream.manifest, stream.manifest.layout.cell_bytes
            vectors = np.empty((manifest.documents, manifest.settings.features), np.float32)
            for number, block in enumerate(stream.vectors()):
                vectors[number * DEGREE :][:DEGREE] = block
            cells = (
                run[at : at + size] for run in stream.cells() for at in range(0, len(run), size)
            )
            documents = list(chain.from_iterable(map(unpacked, cells)))
            if len(documents) != manifest.documents:
                raise ValueError("it misstates its number of documents")
            return cls(manifest.settings, documents, vectors, stream.origin)


@dataclass
class Stream:
    """Take all of the vectors, and then all of the cells."""

    manifest: Manifest
    origin: Origin
    _blobs: Iterator[bytes]

    def vectors(self) -> Iterator[np.ndarray]:
        count, features = self.manifest.documents, self.manifest.settings.features
        for start in range(0, count, DEGREE):
            block = np.frombuffer(next(self._blobs, b""), "<f4")
            if not np.isfinite(block).all():
                raise ValueError("a vector is not finite")
            yield block.reshape(min(DEGREE, count - start), features)

    def cells(self) -> Iterator[bytes]:
        """Yield runs of whole cells."""
        layout = self.manifest.layout
        left = len(layout.counts) * layout.cell_bytes
        for run in self._blobs:
            if (left := left - len(run)) < 0 or len(run) % layout.cell_bytes:
                break
            yield run
        if left:
            raise ValueError("its cells have the wrong size")


@contextmanager
def streamed(folder: Path, name: str | None = None) -> Iterator[Stream]:
    """Nothing that it gives counts until the block has ended, with the file's checksum."""
    with container.read(path := folder / DOCUMENTS_FILE, _KIND, name) as (header, blobs):
        manifest = decoded(Manifest, next(blobs, b""), name or str(path))
        layout, features = manifest.layout, manifest.settings.features
        stated = 4 * manifest.documents * features + len(layout.counts) * layout.cell_bytes
        if stated > path.stat().st_size:
            raise ValueError("it is shorter than its documents")
        yield Stream(manifest, msgspec.convert(header.fields["origin"], Origin), blobs)
