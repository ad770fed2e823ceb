"""Reading a user's documents, their ids and their vectors."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from fheformer.errors import InputError, first_line
from fheformer.inputs.columns import UNNAMED, ColumnError, ColumnNames, Row, find_column
from fheformer.inputs.files.reader import read_rows
from fheformer.inputs.frames import spell
from fheformer.inputs.tokenizer import checked_parts
from fheformer.search.cells import Document, DocumentId
from fheformer.search.protocol import MOST_FEATURES
from fheformer.system.paths import user_path

_MOST_BYTES, _LONGEST_ID = 1 << 30, 1000


def read_documents(
    source: Any, text_column: str | None, id_column: str | None, taken: Iterable[DocumentId]
) -> list[Document]:
    """`source` is a path or a table. Without ids, they are numbered after those `taken`."""
    name = source if isinstance(source, str | os.PathLike) else "the documents"
    rows = _rows(user_path(source) if name is source else source, text_column)
    places = {str(each): "the collection" for each in taken}
    first = 1 + max((int(x) for x in places if x.isascii() and x.isdecimal()), default=-1)
    documents: list[Document] = []
    for number, row in enumerate(rows, first):
        place, found = f"{row.place} of {name}", _id_of(row, id_column, name)
        if not (text := checked_parts(row.text, place)[0]).strip():
            raise InputError(f"{place} has no text: give it one, or delete the row")
        if found == "" or len(checked_parts(str(found), place)[0]) > _LONGEST_ID:
            raise InputError(f"{place} needs an id of 1 to {_LONGEST_ID} characters")
        own = number if found is None else found
        if (other := places.get(str(own))) is not None:
            raise InputError(
                f"{place} repeats the id {own!r:.60} of {other}: give each document its own, or "
                "remove the earlier one"
            )
        places[str(own)] = row.place
        documents.append((own, text))
    return documents


def read_vectors(source: Any, count: int | None = None) -> np.ndarray:
    """`source` is an array or its .npy file, with a row for each of `count` documents."""
    name = source if isinstance(source, str | os.PathLike) else "`vectors`"
    try:
        vectors = (
            np.load(user_path(source), mmap_mode="r") if name is source else np.asarray(source)
        )
        if not isinstance(vectors, np.ndarray) or vectors.dtype.kind not in "fiu":
            raise ValueError("it holds something other than one array of numbers")
    except (OSError, ValueError, EOFError, SyntaxError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"cannot read {name}: {cause}. Give what numpy.save writes") from error
    if count is None:
        return vectors
    if vectors.ndim != 2 or len(vectors) != count or not 0 < vectors.shape[1] <= MOST_FEATURES:
        raise InputError(
            f"{name} has the shape {vectors.shape}: give a row of up to {MOST_FEATURES} features "
            f"for each of the {count} documents"
        )
    return vectors


def _rows(source: Any, text_column: str | None) -> Sequence[Row]:
    """A document is one text, even beside a column that would make a pair of it."""
    if text_column is None:
        try:
            rows = read_rows(source, UNNAMED, _MOST_BYTES)
        except ColumnError as error:
            try:
                return read_rows(source, ColumnNames("text"), _MOST_BYTES)
            except ColumnError:
                raise error from None
        if not any(isinstance(row.text, tuple) for row in rows):
            return rows
    return read_rows(source, ColumnNames(text_column or "text"), _MOST_BYTES)


def _id_of(row: Row, id_column: str | None, name: object) -> DocumentId | None:
    names = [] if row.columns is None else row.columns.names
    if (column := find_column(names, id_column or "id")) is None:
        if id_column is not None:
            raise ColumnError(f"{row.place} of {name} has no column called {id_column!r:.60}")
        return None
    cell = row.cells[column] if column < len(row.cells) else None
    is_number = isinstance(cell, Integral) and not isinstance(cell, bool) and abs(int(cell)) < 2**63
    return int(cell) if is_number and cell is not None else spell(cell).strip()
