"""What a collection says of itself, and what its clients ask."""

from __future__ import annotations

from typing import Annotated, Literal, TypeVar

import msgspec
import numpy as np
from msgspec import Meta

from fheformer.errors import FormatError, ServiceError
from fheformer.search.cells import DEGREE, MOST_CELLS, WIDEST_CELL, Layout
from fheformer.storage.ids import Id

DOCUMENTS_FILE, ENCODER_FILE = "documents.fhe", "encoder.fhe"
ENCODER, RERANKER = "encoder", "reranker"  # converted models: their folders, and their routes
MOST_DOCUMENTS, MOST_FEATURES = 1 << 24, DEGREE
# With its keys, a request for so many texts stays under the 1 MiB that nginx takes by default.
FETCHES_AT_ONCE, MOST_REQUEST_BYTES = 8, 1 << 25

_Positive = Annotated[float, Meta(ge=1e-30, le=1e30)]
_Message = TypeVar("_Message")


class StaleCollectionError(ServiceError):
    def __init__(self) -> None:
        super().__init__("the collection has changed during this search: search again", 409)


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """What stays while documents come and go."""

    features: Annotated[int, Meta(ge=1, le=MOST_FEATURES)]
    similarity: Literal["cosine", "dot"]
    encoder: Literal["client", "server"] | None  # None where a query is a vector
    encoder_id: Id | None = None  # its file's checksum, or the converted model's id
    gain: _Positive = 1.0  # of the documents' vectors, against a server's encoder
    reranker_id: Id | None = None


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """All that a client needs to know. `version` changes whenever a document does."""

    settings: Settings
    version: Id
    documents: Annotated[int, Meta(ge=0, le=MOST_DOCUMENTS)]
    longest: _Positive  # the greatest length of a vector
    cell_width: Annotated[int, Meta(ge=1, le=WIDEST_CELL)]
    cell_counts: Annotated[bytes, Meta(max_length=4 * MOST_CELLS)]

    def __post_init__(self) -> None:
        if self.layout.counts.sum() != self.documents:
            raise ValueError("its cells do not hold its documents")

    @property
    def layout(self) -> Layout:
        return Layout(np.frombuffer(self.cell_counts, "<u4"), self.cell_width)


class Query(msgspec.Struct, frozen=True):
    """For scores or for texts. Its keys are small and travel with it, so nothing is stored."""

    version: Id
    keys: bytes
    ciphertexts: bytes = b""
    job: Id | None = None  # of the server's encoder, whose response stands for the ciphertexts


def decoded(kind: type[_Message], data: bytes, name: str) -> _Message:
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise FormatError(f"{name} is damaged ({error!s:.100}): copy or make it again") from error
