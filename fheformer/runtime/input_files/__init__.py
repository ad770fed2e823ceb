"""The one reader of users' files: a table, JSON Lines, Parquet, or one text a line."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from fheformer.errors import InputError
from fheformer.runtime.input_files.columns import Row
from fheformer.runtime.input_files.contents import read_bytes, split_lines
from fheformer.runtime.input_files.records import json_rows, parquet_rows
from fheformer.runtime.input_files.tables import find_header, table_rows
from fheformer.runtime.storage.container import PathLike, user_path
from fheformer.runtime.texts import Text

__all__ = ["Examples", "read_examples", "read_texts"]

_MAX_BYTES = 1 << 28


@dataclass
class Examples:
    texts: list[Text]
    labels: list[str] | None  # as written; None if the file has no label column
    # Such as "line 7", for a message about an example.
    places: list[str] = field(default_factory=list, compare=False, repr=False)


def read_texts(path: PathLike) -> list[Text]:
    """Return the file's texts or pairs in order. Blank lines are skipped, and nothing else is."""
    return [row.text for row in _read(user_path(path), _MAX_BYTES)]


def read_examples(path: PathLike, *, max_bytes: int = _MAX_BYTES) -> Examples:
    """Return what `read_texts` does, with the labels. If any row has one, all must."""
    rows = _read(user_path(path), max_bytes)
    examples = Examples([row.text for row in rows], None, [row.place for row in rows])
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


def _read(path: Path, max_bytes: int) -> list[Row]:
    data = read_bytes(path, max_bytes)
    if path.suffix.lower() == ".parquet":
        rows = parquet_rows(path, data, max_bytes)
    else:
        rows = _text_rows(path, split_lines(path, data))
    if not rows:
        raise InputError(f"{path} holds no text: give one text a line, or a column called text")
    return rows


def _text_rows(path: Path, lines: list[str]) -> list[Row]:
    suffix = path.suffix.lower()
    if suffix in (".jsonl", ".ndjson", ".json"):
        return json_rows(path, lines)
    is_table = suffix in (".csv", ".tsv")
    if header := find_header(lines, is_table):
        return table_rows(path, lines, header)
    rows = [Row(f"line {n}", x.rstrip("\n"), None) for n, x in enumerate(lines, 1) if x.strip()]
    if is_table and rows:
        raise InputError(
            f"{path} has no header that names its texts: add a column called text (and text_pair "
            "for pairs), or rename the file to .txt if each line is one text"
        )
    return rows
