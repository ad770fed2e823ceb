"""Picks a file's format, and returns its texts with or without their labels."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from fheformer.errors import InputError
from fheformer.inputs.columns import UNNAMED, ColumnError, ColumnNames, Row, Text
from fheformer.inputs.files.contents import read_bytes, split_lines, without_fence
from fheformer.inputs.files.delimited import delimited_rows, is_table
from fheformer.inputs.files.records import is_json, json_rows, parquet_rows
from fheformer.inputs.files.workbooks import workbook_rows
from fheformer.inputs.texts import Texts, as_list, as_rows
from fheformer.system.paths import PathLike, user_path

_MAX_BYTES = 1 << 28


@dataclass
class LabelledTexts:
    texts: list[Text]
    labels: list[str] | None  # as written; None if the file has no label column
    # Such as "line 7", for a message about an example.
    places: list[str] = field(default_factory=list, compare=False, repr=False)


@dataclass(frozen=True)
class NamedSource:
    """A path that carries the names of its columns to wherever it is read."""

    path: PathLike
    named: ColumnNames
    is_optional: bool = False  # the names were for another file, and this one may lack them

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return str(self.path)


def read_texts(
    path: PathLike | Texts,
    *,
    text_column: str | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
) -> list[Text]:
    """Read the inputs of a file or a table. Blank lines are skipped, and no other row is.

    Args:
        path: A file, or a table such as a DataFrame.
        text_column: The column of the texts. Without it, the columns are found by their usual
            names.
        pair_column: The column of each pair's second text. With `text_column` and without this, the
            texts are single.
        label_column: The column of the labels, which is then not taken for a text.

    Returns:
        A string for each single text and a tuple for each pair, in order.

    Raises:
        InputError: The file cannot be read, is too large, or its columns or rows are in doubt.
    """
    named = ColumnNames(text_column, pair_column, label_column)
    if not isinstance(path, str | os.PathLike):
        return as_list(path, named=named)
    return [row.text for row in _read(path, named, _MAX_BYTES)]


def read_rows(
    source: os.PathLike[str] | Texts, named: ColumnNames = UNNAMED, max_bytes: int = _MAX_BYTES
) -> list[Row]:
    """Return each input of a file or of a caller's, with all of its columns."""
    if isinstance(source, os.PathLike):
        return _read(source, named, max_bytes, keeps_cells=True)
    return as_rows(source, named=named, whole=True)


def read_examples(path: PathLike, *, max_bytes: int = _MAX_BYTES) -> LabelledTexts:
    """Return what `read_texts` does, with the labels. If any row has one, all must."""
    rows = _read(path, UNNAMED, max_bytes)
    examples = LabelledTexts([row.text for row in rows], None, [row.place for row in rows])
    if all(row.label is None for row in rows):
        return examples
    for row in rows:
        if not row.label:
            raise InputError(
                f"{row.place} of {path} has no label: give it one word or number, or delete the "
                "row. For unlabelled texts, delete the label column"
            )
        if not "".join(row.text).strip():
            raise InputError(f"{row.place} of {path} has a label but no text: delete the row")
    examples.labels = [str(row.label) for row in rows]
    return examples


def _read(
    source: PathLike, named: ColumnNames, max_bytes: int, keeps_cells: bool = False
) -> list[Row]:
    path = user_path(source)
    data = read_bytes(path, max_bytes)
    try:
        carried = source.named if isinstance(source, NamedSource) else named
        rows = _rows(path, data, carried, max_bytes, keeps_cells)
    except ColumnError:
        if not (isinstance(source, NamedSource) and source.is_optional):
            raise
        rows = _rows(path, data, UNNAMED, max_bytes, keeps_cells)
    if not rows:
        raise InputError(f"{path} holds no text: give one text a line, or a column called text")
    if not any(row.text for row in rows):
        raise InputError(
            f"the texts of {path} are all empty: check their column. If they are formulas, open "
            "the file in a spreadsheet and save it, which stores their values"
        )
    return rows


def _rows(
    path: Path, data: bytes, named: ColumnNames, max_bytes: int, keeps_cells: bool
) -> list[Row]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return parquet_rows(path, data, named, max_bytes, keeps_cells)
    if suffix in (".xlsx", ".xlsm"):
        return workbook_rows(path, data, named, max_bytes)
    lines = without_fence(split_lines(path, data))
    if suffix in (".jsonl", ".ndjson", ".json") or is_json(lines):
        return json_rows(path, lines, named, keeps_cells)
    if suffix in (".csv", ".tsv") or named != UNNAMED or is_table(lines):
        return delimited_rows(path, lines, named)
    return [Row(f"line {n}", x.rstrip("\n"), None) for n, x in enumerate(lines, 1) if x.strip()]
