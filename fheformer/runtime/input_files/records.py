"""Files whose values have types: JSON, JSON Lines and Parquet."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from fheformer.errors import InputError
from fheformer.runtime.input_files.columns import Row, find_columns

_PARQUET_BATCH = 1024
_columns_of = lru_cache(maxsize=16)(find_columns)  # most records have the same keys


def json_rows(path: Path, lines: list[str]) -> list[Row]:
    """One object a line, one array of them, or a single one."""
    whole = _parse_json("".join(lines))
    records: Iterable[tuple[str, Any]]
    if isinstance(whole, list | dict):
        items = whole if isinstance(whole, list) else [whole]
        records = ((f"item {n}", record) for n, record in enumerate(items, 1))
    else:
        records = ((f"line {n}", _parse_json(x)) for n, x in enumerate(lines, 1) if x.strip())
    rows = []
    for place, record in records:
        if (row := _row(place, record)) is None:
            raise InputError(
                f'{place} of {path} is not a JSON object with one string "text": write one such '
                "object a line"
            )
        rows.append(row)
    return rows


def parquet_rows(path: Path, data: bytes, max_bytes: int) -> list[Row]:
    import pyarrow
    from pyarrow import parquet

    rows: list[Row] = []
    try:
        file = parquet.ParquetFile(pyarrow.BufferReader(data))
        names = file.schema_arrow.names
        columns = find_columns(names)
        if columns is None or columns.repeated:
            raise InputError(
                f"{path} has the columns {names!r:.200}: it needs one called text (and one called "
                "text_pair for pairs)"
            )
        size = 0
        for batch in file.iter_batches(_PARQUET_BATCH, columns=[names[i] for i in columns.used]):
            size += batch.nbytes
            if size > max_bytes:
                raise InputError(
                    f"{path} unpacks to over {max_bytes >> 20} MiB: split it into smaller files"
                )
            for record in batch.to_pylist():
                place = f"row {len(rows) + 1}"
                if (row := _row(place, record)) is None:
                    raise InputError(f"{place} of {path} has no string as its text: give it one")
                rows.append(row)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged or not Parquet: save or download it again") from error
    return rows


def _row(place: str, record: Any) -> Row | None:
    columns = _columns_of(tuple(record)) if isinstance(record, dict) else None
    if columns is None or columns.repeated:
        return None
    cells = list(record.values())
    first, last = cells[columns.texts[0]], cells[columns.texts[-1]]
    if not isinstance(first, str) or not isinstance(last, str | None):
        return None
    if columns.label is not None:
        cells[columns.label] = _spell(cells[columns.label])
    return columns.row(place, cells)


def _spell(label: Any) -> str:
    """Return a label as a table would hold it, and nothing for what is not one."""
    if isinstance(label, bool):
        return str(label).lower()
    is_missing = label is None or label != label  # pandas writes NaN
    return "" if is_missing or isinstance(label, list | dict | bytes) else str(label)


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
