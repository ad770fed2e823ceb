"""Excel's workbooks."""

from __future__ import annotations

import io
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fheformer.errors import InputError
from fheformer.inputs.columns import ColumnError, ColumnNames, Row
from fheformer.inputs.files.tables import TOP_ROWS, Cells, Header, find_header, table_rows
from fheformer.inputs.frames import spell

_Sheet = list[tuple[int, Cells]]  # the rows that hold anything, with their numbers

_CELL_BYTES = 8  # what an empty cell or row counts for, towards the limit of size
_ERRORS = frozenset(("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"))


class _TypedCell(str):
    """A number or a date as text, with its own value."""

    value: Any


def workbook_rows(path: Path, data: bytes, named: ColumnNames, max_bytes: int) -> list[Row]:
    """Return the rows of the one visible sheet that has the columns."""
    tables: dict[str, tuple[Header, _Sheet]] = {}
    refusals: list[tuple[int, ColumnError]] = []
    for title, sheet in _sheets(path, data, max_bytes).items():
        try:
            tables[title] = _header(sheet, named, f"sheet {title!r} of {path}"), sheet
        except ColumnError as error:
            refusals.append((len(sheet), error))
    if len(tables) > 1:
        raise InputError(
            f"{path} has texts in the sheets {', '.join(map(repr, tables)):.200}: hide or delete "
            "all but one"
        )
    if not tables and refusals:
        raise max(refusals, key=lambda refusal: refusal[0])[1]
    return [row for table in tables.values() for row in _rows(path, *table)]


def _rows(path: Path, header: Header, sheet: _Sheet) -> list[Row]:
    width = len(header.names)
    body = [
        (f"row {number}", (cells + [""] * (width - len(cells)))[:width])
        for number, cells in sheet
        if number > header.number
    ]
    for place, cells in body:
        if broken := _ERRORS.intersection(cells[column] for column in header.columns.texts):
            raise InputError(
                f"{place} of {path} holds the error {min(broken)}: correct its formula"
            )
    rows = table_rows(header, body, str(path))
    return [
        row._replace(
            label="" if row.label in _ERRORS else row.label,
            cells=[getattr(cell, "value", cell or None) for cell in row.cells],
        )
        for row in rows
    ]


def _header(sheet: _Sheet, named: ColumnNames, source: str) -> Header:
    top = sheet[:TOP_ROWS]
    width = max(len(cells) for _, cells in top)
    padded = [cells + [""] * (width - len(cells)) for _, cells in top]
    candidates = {number: padded[:count] for count, (number, _) in enumerate(top, 1)}
    return find_header(candidates, named, source)


def _sheets(path: Path, data: bytes, max_bytes: int) -> dict[str, _Sheet]:
    too_large = InputError(f"{path} unpacks to over {max_bytes >> 20} MiB: save it as CSV")
    sheets: dict[str, _Sheet] = {}
    size = widest = 0
    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()) > max_bytes:
            raise too_large
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they are about styles and drawings
            for title, number, cells in _visible_rows(data):
                widest = max(widest, len(cells))
                if any(map(str.strip, cells)):
                    sheets.setdefault(title, []).append((number, cells))
                    size += _CELL_BYTES * widest  # it will be padded
                size += _CELL_BYTES + len(cells) + sum(map(len, cells))
                if size > max_bytes:
                    raise too_large
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the archive, the XML parser and openpyxl each raise their own
        raise InputError(
            f"{path} is damaged, has a password or is not a workbook: save it again as .xlsx or CSV"
        ) from error
    return sheets


def _visible_rows(data: bytes) -> Iterator[tuple[str, int, Cells]]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    book = openpyxl.load_workbook(
        io.BytesIO(data), read_only=True, data_only=True, keep_links=False
    )
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # some writers state too few rows, which would drop the rest
            for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
                cells = [unescape(x) if isinstance(x, str) else _typed(x) for x in values]
                yield sheet.title, number, cells


def _typed(value: Any) -> str:
    if value is None:
        return ""
    cell = _TypedCell(spell(value))
    cell.value = value
    return cell
