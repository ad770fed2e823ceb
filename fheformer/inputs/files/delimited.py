"""Delimited text, as spreadsheets, CSV writers and the GLUE download spell it."""

from __future__ import annotations

import csv
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fheformer.errors import InputError
from fheformer.inputs.columns import (
    UNNAMED,
    ColumnError,
    ColumnNames,
    Columns,
    Row,
    are_usual,
    choose_columns,
)
from fheformer.inputs.files.tables import (
    NUMBER,
    TOP_ROWS,
    Candidates,
    Cells,
    Header,
    filled,
    find_header,
    table_rows,
)

_DELIMITERS = "\t,;|"
_SNIFFED_CHARACTERS = 1000  # the sniffer's time is quadratic
_SAMPLE_LINES = 200
_MAX_CELL = 1 << 30  # the file's own limit comes first
# GLUE's CoLA has no header.
_COLA_NAMES = ["source", "label", "mark", "sentence"]
_COLA_ROW = re.compile(r"[\w-]+\t[01]\t[*?]*\t[^\t]+")
_LINES_ADVICE = ". If each line is one text, put the word text on a line above them"


class _Dialect(NamedTuple):
    delimiter: str
    is_spaced: bool  # a space follows each delimiter, and is no part of the cell


_ONE_COLUMN = _Dialect("\x1f", False)  # a comma is part of the text, but quotes still count


class _Record(NamedTuple):
    start: int  # the first of its lines, from 0
    end: int
    cells: Cells


def delimited_rows(path: Path, lines: list[str], named: ColumnNames) -> list[Row]:
    if not (top := _top(lines)):
        return []
    if named == UNNAMED and _COLA_ROW.fullmatch(lines[top[0]]):
        header = Header(top[0], _COLA_NAMES, Columns([3], 1, _COLA_NAMES))
        dialect = _Dialect("\t", False)
    else:
        header = find_header(_candidates(lines, top), named, str(path), _LINES_ADVICE)
        dialect = _sniff(lines[header.number - 1])
    suffix, body = path.suffix.lower(), lines[header.number :]
    if dialect == _ONE_COLUMN and suffix == ".tsv":
        dialect = _Dialect("\t", False)
    records = _split(body, dialect)
    may_be_raw = dialect.delimiter == "\t" or (dialect == _ONE_COLUMN and suffix != ".csv")
    is_header_quoted = header.names is not _COLA_NAMES and '"' in lines[header.number - 1]
    if may_be_raw and not is_header_quoted and not _is_quoted(records, body, len(header.names)):
        cells = (line.rstrip("\n").split(dialect.delimiter) for line in body)
        records = [_Record(n, n + 1, row) for n, row in enumerate(cells)]
    if (read := records[-1].end if records else 0) < len(body):
        raise InputError(
            f"line {header.number + read + 1} of {path} has broken quotes: save the file again as "
            "CSV"
        )
    places = ((f"line {header.number + row.start + 1}", row.cells) for row in records)
    return table_rows(header, places, str(path))


def is_table(lines: list[str]) -> bool:
    """Say whether a file that could hold a text a line has columns instead."""
    top = _top(lines)
    if top and _is_plainly_a_header(lines[top[0]]):
        return True
    return any(_has_columns(lines, start, titles) for titles, start in enumerate(top))


def _is_plainly_a_header(line: str) -> bool:
    dialect = _sniff(line)
    names = _cells(line, dialect)
    with suppress(ColumnError):
        choose_columns(names, UNNAMED, "")
        return not dialect.is_spaced or are_usual(names, UNNAMED)  # "Call, text, or write" is prose
    return False


def _has_columns(lines: list[str], start: int, titles: int) -> bool:
    """Say whether nearly all rows from `start` are as wide as that one, and unlike prose."""
    dialect = _sniff(lines[start])
    width, sample = len(_cells(lines[start], dialect)), lines[start : start + _SAMPLE_LINES]
    if len(filled(_cells(lines[start], dialect))) < 2:
        return False
    records = _split(sample, dialect)
    rows = [record.cells for record in records]
    rows += [line.split(dialect.delimiter) for line in sample[records[-1].end if records else 0 :]]
    rows = [row for row in rows if filled(row)]
    alike = [row for row in rows if len(row) == width]
    if len(alike) < max(2, titles + 1, 0.75 * len(rows)):
        return False
    has_numbers = any(all(map(NUMBER.fullmatch, column)) for column in zip(*alike[1:], strict=True))
    if dialect.is_spaced and dialect.delimiter in ",;":
        return has_numbers and len(alike) > 2
    # In prose, only a number has a comma with no space after it.
    return has_numbers or not re.search(r"\d,\d{3}", lines[start]) or dialect.delimiter != ","


def _top(lines: list[str]) -> list[int]:
    """Return the positions of the first lines that hold anything."""
    return list(islice((n for n, x in enumerate(lines) if x.strip(f'{_DELIMITERS}" \n')), TOP_ROWS))


def _candidates(lines: list[str], top: list[int]) -> Candidates:
    dialects = {n: _sniff(lines[n]) for n in top}
    return {n + 1: [_cells(lines[row], dialects[n]) for row in top if row <= n] for n in top}


def _sniff(line: str) -> _Dialect:
    """The header alone tells the dialect, since the texts below it are full of punctuation."""
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted(_DELIMITERS, key=lambda mark: (mark != "\t", -line.count(mark)))
    try:
        found = sniffer.sniff(line[:_SNIFFED_CHARACTERS], _DELIMITERS)
    except csv.Error:
        return _ONE_COLUMN
    return _Dialect(found.delimiter, bool(found.skipinitialspace))


def _cells(line: str, dialect: _Dialect) -> Cells:
    records = _split([line], dialect)
    return records[0].cells if records else line.rstrip("\n").split(dialect.delimiter)


def _split(lines: list[str], dialect: _Dialect) -> list[_Record]:
    """Return the records up to the first whose quotes are broken."""
    delimiter, is_spaced = dialect
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    records: list[_Record] = []
    limit = csv.field_size_limit(_MAX_CELL)
    try:
        with suppress(csv.Error):
            for cells in reader:
                records.append(_Record(records[-1].end if records else 0, reader.line_num, cells))
    finally:
        csv.field_size_limit(limit)
    return records


def _is_quoted(records: list[_Record], lines: list[str], width: int) -> bool:
    """Say whether every quote is where a spreadsheet puts one. GLUE's are a part of its texts."""
    if not records or records[-1].end < len(lines):
        return False
    are_rows = width > 1 and all(x.count("\t") + 1 == width for x in lines if x.strip())
    if are_rows and len(records) < len(lines):
        return False  # two stray quotes must not swallow the whole rows between them
    for start, end, cells in records:
        # Each quote in a quoted cell is written twice, and the cell has two around it.
        needed = sum(2 * cell.count('"') + 2 for cell in cells if '"' in cell)
        if needed > sum(line.count('"') for line in lines[start:end]):
            return False
    return True
