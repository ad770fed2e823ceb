"""Files whose values have types: JSON, JSON Lines and Parquet."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from fheformer.errors import InputError
from fheformer.inputs.columns import ColumnNames, Row, choose_columns
from fheformer.inputs.frames import column_names, frame_rows, record_rows
from fheformer.system.packages import require_package

_PARQUET_BATCH = 1024


def is_json(lines: list[str]) -> bool:
    """Say whether a file with another suffix holds JSON objects or a list of strings."""
    first = next((line for line in lines if line.strip()), "")
    if first.lstrip().startswith(("{", "[")):
        for text, kinds in ((first, dict), ("".join(lines), (dict, list))):
            with suppress(ValueError, RecursionError):
                return isinstance(json.loads(text), kinds)
    return False


def json_rows(path: Path, lines: list[str], named: ColumnNames, keeps_cells: bool) -> list[Row]:
    """Objects or strings, one a line or in an array; or one object of columns."""
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if len(filled) != 1 and (not filled or _is_whole(filled[0][1])):
        records = ((f"line {n}", _parse(path, line.rstrip(), n)) for n, line in filled)
        return list(record_rows(records, named, str(path)))
    whole = _parse(path, "".join(lines), 1)
    if isinstance(whole, dict):
        whole = _without_index(whole)
        if column_names(whole) is not None:
            return list(frame_rows(whole, named, str(path), whole=keeps_cells))
    items = whole if isinstance(whole, list) else [whole]
    return list(record_rows(((f"item {n}", x) for n, x in enumerate(items, 1)), named, str(path)))


def parquet_rows(
    path: Path, data: bytes, named: ColumnNames, max_bytes: int, keeps_cells: bool
) -> list[Row]:
    require_package("pyarrow", f"reading {path}")
    import pyarrow
    from pyarrow import parquet

    rows: list[Row] = []
    try:
        file = parquet.ParquetFile(pyarrow.BufferReader(data))
        names = file.schema_arrow.names
        used = [names[column] for column in choose_columns(names, named, str(path)).used]
        size = 0
        for batch in file.iter_batches(_PARQUET_BATCH, columns=None if keeps_cells else used):
            size += batch.nbytes
            if size > max_bytes:
                raise InputError(
                    f"{path} unpacks to over {max_bytes >> 20} MiB: split it into smaller files"
                )
            rows += frame_rows(batch, named, str(path), len(rows) + 1, keeps_cells)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError, KeyError, OverflowError) as error:
        raise InputError(f"{path} is damaged or not Parquet: save or download it again") from error
    return rows


def _without_index(table: dict[str, Any]) -> dict[str, Any]:
    """By default, pandas writes each column as an object with the index as its keys."""
    columns = list(table.values())
    if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        return {name: [column[key] for key in columns[0]] for name, column in table.items()}
    return table


def _is_whole(line: str) -> bool:
    with suppress(ValueError, RecursionError):
        json.loads(line)
        return True
    return False


def _parse(path: Path, text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line, cause = first_line + error.lineno - 1, f"{error.msg}: column {error.colno}"
    except (ValueError, RecursionError):
        line, cause = first_line, "it is nested too deeply, or has a number that is too long"
    raise InputError(
        f"line {line} of {path} is not valid JSON ({cause}): correct it. JSON has no comments, "
        "and no comma after a last item"
    )
