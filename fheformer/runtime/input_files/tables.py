"""Delimited tables, as spreadsheets, CSV writers and the GLUE download spell them."""

from __future__ import annotations

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from fheformer.errors import InputError
from fheformer.runtime.input_files.columns import Columns, Row, find_columns

_Cells = list[tuple[int, list[str]]]  # each row with the number of its last line

_DELIMITERS = "\t,;|"
_TITLE_ROWS = 5  # how far down a table's header may be, not counting blank lines
_TOTAL = re.compile(r"\s*(Grand [Tt]otal|Totals?|TOTALS?|Sum)\s*:?\s*")
# GLUE's CoLA has no header.
_COLA_NAMES = ["source", "label", "mark", "sentence"]
_COLA_ROW = re.compile(r"[\w-]+\t[01]\t[*?]*\t[^\t]+")
_COLA_COLUMNS = Columns(texts=[3], label=1, repeated=None)


@dataclass(frozen=True)
class Header:
    end: int  # the number of lines above the rows
    delimiter: str
    columns: Columns
    names: list[str]
    is_quoted: bool = False
    is_spaced: bool = False  # a space follows each delimiter, and is no part of the cell

    @property
    def width(self) -> int:
        return len(self.names)


def find_header(lines: list[str], is_table: bool) -> Header | None:
    filled = ((n, line) for n, line in enumerate(lines, 1) if line.strip().strip(_DELIMITERS))
    for rank, (number, line) in zip(range(_TITLE_ROWS if is_table else 1), filled, strict=False):
        if is_table and rank == 0 and _COLA_ROW.fullmatch(line):
            return Header(number - 1, "\t", _COLA_COLUMNS, _COLA_NAMES)
        # In a file of texts, "Call, text, or write" is prose.
        delimiters = _DELIMITERS if is_table or " " not in line else "\t"
        for delimiter in sorted(delimiters, key=line.count, reverse=True):
            is_spaced = line.count(delimiter) == line.count(delimiter + " ") > 0
            rows = _split([line], delimiter, is_spaced)
            names = [] if isinstance(rows, int) else rows[0][1]
            if columns := find_columns(names):
                return Header(number, delimiter, columns, names, '"' in line, is_spaced)
    return None


def table_rows(path: Path, lines: list[str], header: Header) -> list[Row]:
    columns, width = header.columns, header.width
    if columns.repeated:
        raise InputError(
            f"line {header.end} of {path} has two columns called {columns.repeated}: rename one"
        )
    body = [(header.end + n, row) for n, row in _body(path, lines, header) if _filled(row)]
    # A lone cell under several columns is as likely a total or a signature as a text.
    fewest = max(max(columns.used) + 1, min(width, 2))
    rows = []
    for number, cells in body:
        if len(cells) < fewest or _filled(cells[width:]):
            raise InputError(
                f"line {number} of {path} has {len(cells)} columns, and its header {width}: give "
                "every row each column, quote a text that holds the delimiter, and delete any "
                "total or note"
            )
        if len(columns.used) > 1 and cells == header.names:
            raise InputError(f"line {number} of {path} repeats the header: delete it")
        rows.append(columns.row(f"line {number}", cells))
    if width > len(columns.texts) and _ends_in_a_note([cells for _, cells in body]):
        raise InputError(
            f"line {body[-1][0]} of {path} looks like a total or a note: delete it or, if it is "
            "an example, move it up"
        )
    return rows


def _body(path: Path, lines: list[str], header: Header) -> _Cells:
    body, delimiter = lines[header.end :], header.delimiter
    if header.width == 1 and path.suffix.lower() == ".csv":
        delimiter = "\x1f"  # one column: a comma is part of the text, but quotes still count
    rows = _split(body, delimiter, header.is_spaced)
    may_be_raw = delimiter == "\t" and not header.is_quoted
    if may_be_raw and not _quotes_are_syntax(rows, body, header.width):
        return [(number, line.rstrip("\n").split("\t")) for number, line in enumerate(body, 1)]
    if isinstance(rows, int):
        raise InputError(
            f"line {header.end + rows} of {path} has broken quotes or an overlong text: save the "
            "file again as CSV"
        )
    return rows


def _filled(cells: list[str]) -> bool:
    return any(cell.strip() for cell in cells)


def _ends_in_a_note(rows: list[list[str]]) -> bool:
    """Whether the last row is a total, or the only one that fills just its first cell."""
    if len(rows) < 2:
        return False
    is_padded = not _filled(rows[-1][1:]) and all(_filled(row[1:]) for row in rows[:-1])
    return is_padded or bool(_TOTAL.fullmatch(rows[-1][0]))


def _split(lines: list[str], delimiter: str, is_spaced: bool) -> _Cells | int:
    """Return the rows, or the number of the line on which a broken one starts."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    rows: _Cells = []
    try:
        for cells in reader:
            rows.append((reader.line_num, cells))
    except csv.Error:
        return rows[-1][0] + 1 if rows else 1
    return rows


def _quotes_are_syntax(rows: _Cells | int, lines: list[str], width: int) -> bool:
    """Whether a CSV writer made these lines. GLUE never quotes, though its texts hold quotes."""
    if isinstance(rows, int):
        return False
    if len(rows) < len(lines) and all(
        line.count("\t") + 1 == width for line in lines if line.strip()
    ):
        return False  # two stray quotes must not swallow the whole rows between them
    rewritten = io.StringIO()
    csv.writer(rewritten, delimiter="\t", lineterminator="\n").writerows(row for _, row in rows)
    return rewritten.getvalue().rstrip("\n") == "".join(lines).rstrip("\n")
