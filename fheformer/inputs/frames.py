"""Rows whose values have types: records, and tables such as pandas' or Arrow's.

A table is known by its attributes, so that none of these libraries is imported.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

from fheformer.errors import InputError
from fheformer.inputs.columns import UNNAMED, ColumnNames, Columns, Row, choose_columns


def column_names(table: Any) -> list[Any] | None:
    """Return None unless this is a table of named columns."""
    if isinstance(table, Mapping):
        return list(table) if table and all(map(_is_column, table.values())) else None
    if not isinstance(table, Sized):
        return None
    for attribute in ("column_names", "columns"):  # Arrow has both, and its `columns` are data
        if hasattr(type(table), attribute):
            return list(getattr(table, attribute))
    fields = getattr(getattr(table, "dtype", None), "names", None)  # NumPy's
    return list(fields) if isinstance(fields, tuple) else None


def frame_rows(
    table: Any, named: ColumnNames, source: str, start: int = 1, whole: bool = False
) -> Iterator[Row]:
    """Only with `whole` do the rows have their cells, since other columns may be large."""
    keys = column_names(table) or []
    columns = choose_columns(list(map(str, keys)), named, source)
    if whole and len(set(keys)) < len(keys):
        raise InputError(f"{source} has two columns of one name: rename one")
    read = range(len(keys)) if whole else columns.used
    values = [as_python(table[keys[column]]) for column in read]
    if len({len(column) for column in values}) > 1:
        raise InputError(f"the columns of {source} differ in length: give each a value a row")
    for number, cells in enumerate(zip(*values, strict=True), start):
        used = [cells[column] for column in columns.used] if whole else cells
        yield _row(f"row {number}", used, columns, source, cells if whole else ())


def record_rows(
    records: Iterable[tuple[str, Any]], named: ColumnNames, source: str
) -> Iterator[Row]:
    """Each record comes with its place, and is a mapping or a bare text."""
    keys: list[Any] | None = None
    for place, record in records:
        if isinstance(record, str) and named == UNNAMED:
            yield Row(place, record, None)
            continue
        if not isinstance(record, Mapping):
            record = {"text": record}
        if keys != list(record):  # most records have the same ones
            keys = list(record)
            columns = choose_columns(list(map(str, keys)), named, f"{place} of {source}")
        cells = list(record.values())
        yield _row(place, [cells[column] for column in columns.used], columns, source, cells)


def as_python(values: Any) -> list[Any]:
    """Return the values of a column or an array, as Python's own types."""
    for method in ("to_pylist", "tolist"):
        if hasattr(values, method):
            return list(getattr(values, method)())
    return list(values)


def is_missing(value: Any) -> bool:
    """Say whether this is None, or pandas' NaN, NA or NaT."""
    is_nan = isinstance(value, float) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def _is_column(value: Any) -> bool:
    is_cell = isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", 1) == 0
    return isinstance(value, Sized) and not is_cell


def _row(
    place: str, cells: Sequence[Any], columns: Columns, source: str, own: Sequence[Any]
) -> Row:
    """`cells` are those of the columns that are used, and `own` those of all."""
    count = len(columns.texts)
    texts = [cells[0], *("" if is_missing(cell) else cell for cell in cells[1:count])]
    for text in texts:
        if not isinstance(text, str):
            found = "nothing" if is_missing(text) else type(text).__name__
            raise InputError(
                f"{place} of {source} has no string as its text, but {found}: give it one, or "
                "leave it out"
            )
    packed = Columns(list(range(count)), None if columns.label is None else count)
    row = packed.row(place, [*map(str, texts), *map(spell, cells[count:])])
    return row._replace(columns=columns, cells=own)


def spell(value: Any) -> str:
    """Return a value as a table's cell would hold it, and nothing for what fits no cell."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if is_missing(value) or isinstance(value, list | dict | bytes) else str(value)
