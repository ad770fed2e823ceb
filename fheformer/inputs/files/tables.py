"""A grid of cells, from a text file or a sheet: which row is its header, and which are examples."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from fheformer.errors import InputError
from fheformer.inputs.columns import (
    UNNAMED,
    ColumnError,
    ColumnNames,
    Columns,
    Row,
    are_usual,
    choose_columns,
    columns_in_doubt,
)

Cells = list[str]
# By the number of each row that may be the header: the rows that are not blank, down to that one.
Candidates = dict[int, list[Cells]]

TOP_ROWS = 20  # how far down a header may be, not counting blank rows
NUMBER = re.compile(r"\s*[-+]?\d+([.,]\d+)*\s*")
_TOTAL = re.compile(r"(Grand [Tt]otal|Totals?|TOTALS?|Sum) ?:?")
# An export's details, or the line that tells Excel the delimiter.
_PREAMBLE = re.compile(r"# |sep=")
_RULE = re.compile(r":?-{3,}:?")
_HEADER_ADVICE = ". If those are not its header, put one in its first row, with nothing above it"


@dataclass(frozen=True)
class Header:
    number: int
    names: Cells
    columns: Columns


def find_header(
    candidates: Candidates, named: ColumnNames, source: str, advice: str = ""
) -> Header:
    for number, (*above, cells) in candidates.items():
        follows_gap = bool(above) and number - 1 not in candidates
        if _may_be_header(cells, above, follows_gap, named):
            with suppress(ColumnError):
                return Header(number, cells, choose_columns(cells, named, source))
    # The likeliest header is the first row that is no title.
    rows = [cells for *_, cells in candidates.values()]
    widths = [len(filled(cells)) for cells in rows]
    usual = max(widths, key=lambda width: (widths.count(width), width))
    fewest = usual if usual <= 2 else usual - 1  # an index column may have no name
    likeliest = next(cells for cells in rows if len(filled(cells)) >= fewest)
    try:
        choose_columns(likeliest, named, source)
    except ColumnError as error:
        raise ColumnError(f"{error}{_HEADER_ADVICE}{advice}") from None
    raise columns_in_doubt(likeliest, source, _HEADER_ADVICE + advice)


def table_rows(header: Header, body: Iterable[tuple[str, Cells]], source: str) -> list[Row]:
    """`body` has the rows under the header, each with its place."""
    columns, width = header.columns, len(header.names)
    rows = [(place, cells) for place, cells in body if any(map(str.strip, cells))]
    # A lone cell under several columns is as likely a total or a signature as a text.
    fewest = max(max(columns.used) + 1, min(width, 2))
    for place, cells in rows:
        if len(cells) < fewest or filled(cells[width:]):
            raise InputError(
                f"{place} of {source} has {len(cells)} columns, and its header {width}: give "
                "every row each column, quote a text that holds the delimiter, and delete any "
                "total or note"
            )
        if cells == header.names and len(filled(cells)) > 1:
            raise InputError(f"{place} of {source} repeats the header: delete it")
    has_texts = any(cells[column].strip() for _, cells in rows for column in columns.texts)
    if has_texts and len(rows) > 1 and len(filled(header.names)) > 1:
        if _is_subheading(rows[0][1], columns):
            raise InputError(
                f"{rows[0][0]} of {source} has no text, like a part of the header: delete it"
            )
        if _is_note(rows[-1][1], columns):
            raise InputError(
                f"{rows[-1][0]} of {source} looks like a total or a note: delete it or, if it is "
                "an example, move it up"
            )
    return [columns.row(place, cells) for place, cells in rows]


def filled(cells: Cells) -> Cells:
    return [text for cell in cells if (text := cell.strip())]


def _may_be_header(cells: Cells, above: list[Cells], follows_gap: bool, named: ColumnNames) -> bool:
    """A cell of data can say `text` too, so what stands above must be no header itself."""
    names = filled(cells)
    if any(map(NUMBER.fullmatch, names)) and (above or named == UNNAMED):
        return False
    if are_usual(names, named) and (len(names) > 1 or follows_gap):
        return True
    return all(
        len(filled(title)) < len(names)
        and (len(filled(title)) == 1 or len(title) < len(cells) or follows_gap)
        for title in above
        if not _PREAMBLE.match(title[0])
    )


def _is_subheading(cells: Cells, columns: Columns) -> bool:
    """Say whether this is Markdown's rule, or units: no text, and no number such as an id."""
    if filled([cells[column] for column in columns.texts]):
        return all(map(_RULE.fullmatch, filled(cells)))
    return not any(map(NUMBER.fullmatch, cells))


def _is_note(cells: Cells, columns: Columns) -> bool:
    first, *rest = filled(cells)
    texts = filled([cells[column] for column in columns.texts])
    is_total = bool(_TOTAL.fullmatch(first)) and all(map(NUMBER.fullmatch, rest))
    return is_total or not (texts or rest or NUMBER.fullmatch(first))
