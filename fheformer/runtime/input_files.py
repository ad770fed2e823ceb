"""The one reader of users' texts: a table with a header, JSON Lines, or one text a line."""

from __future__ import annotations

import codecs
import csv
import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fheformer.errors import InputError
from fheformer.runtime.container import PathLike, user_path
from fheformer.runtime.texts import Text

_Rows = list[tuple[int, list[str]]]  # each with the number of its last line

MAX_FILE_BYTES = 1 << 28
# Ours, then GLUE's. The first whose names are all in the header wins.
_COLUMNS = (
    ("text", "text_pair"),
    ("sentence1", "sentence2"),
    ("question", "sentence"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("#1_string", "#2_string"),
    ("text",),
    ("sentence",),
)
_DELIMITERS = "\t,;|"
_TITLE_ROWS = 5  # how far down a table's header may be
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_texts(path: PathLike) -> list[Text]:
    """Return the file's texts or pairs in order. Blank lines are skipped, and nothing else is."""
    path = user_path(path)
    lines = list(io.StringIO(_decode(path), newline=None))
    suffix = path.suffix.lower()
    is_table = suffix in (".csv", ".tsv")
    if suffix in (".jsonl", ".ndjson", ".json"):
        texts = list(_json_records(path, lines))
    elif header := _find_header(lines, is_table):
        texts = list(_table(path, lines, *header))
    elif is_table and any(line.strip() for line in lines):
        raise InputError(
            f"{path} has no header that names its texts: add a column called text (and text_pair "
            "for pairs), or rename the file to .txt if each line is one text"
        )
    else:
        texts = [line.rstrip("\n") for line in lines if line.strip()]
    if not texts:
        raise InputError(f"{path} holds no text: give one text a line, or a column called text")
    return texts


def _decode(path: Path) -> str:
    try:
        with open(path, "rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB: split it into smaller files")
    encoding = next(
        (name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8-sig"
    )
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} of {path} is not UTF-8: save it as UTF-8 text") from error
    if "\0" in text:
        raise InputError(f"{path} is not a text file: save it as UTF-8 text")
    return text.removesuffix("\x1a")  # the end-of-file mark of old Windows tools


def _normal(name: str) -> str:
    return "_".join(name.strip().strip('"').lower().replace("-", " ").split())


def _text_columns(names: Iterable[str]) -> list[int] | None:
    found = [_normal(name) for name in names]
    wanted = next((columns for columns in _COLUMNS if set(columns) <= set(found)), None)
    return None if wanted is None else [found.index(name) for name in wanted]


def _find_header(lines: list[str], is_table: bool) -> tuple[int, str, list[int], int] | None:
    """Return the header's line, the delimiter, the columns of the texts, and how many there are."""
    for number, line in enumerate(lines[: _TITLE_ROWS if is_table else 1]):
        # In a file of texts, "Call, text, or write" is prose.
        delimiters = _DELIMITERS if is_table or " " not in line else "\t"
        for delimiter in sorted(delimiters, key=line.count, reverse=True):
            rows = _rows([line], delimiter)
            names = [] if isinstance(rows, int) else rows[0][1]
            if columns := _text_columns(names):
                return number, delimiter, columns, len(names)
    return None


def _table(
    path: Path, lines: list[str], start: int, delimiter: str, columns: list[int], width: int
) -> Iterator[Text]:
    header, body = lines[start], lines[start + 1 :]
    if width == 1 and path.suffix.lower() == ".csv":
        delimiter = "\x1f"  # one column: a comma is part of the text, but quotes still count
    rows = _rows(body, delimiter)
    if delimiter == "\t" and '"' not in header and not _quotes_are_syntax(rows, body, width):
        rows = [(number, line.rstrip("\n").split("\t")) for number, line in enumerate(body, 1)]
    if isinstance(rows, int):
        raise InputError(
            f"line {start + 1 + rows} of {path} has broken quotes or an overlong text: save the "
            "file again as CSV"
        )
    for number, cells in rows:
        if not "".join(cells).strip():
            continue
        if len(cells) <= max(columns) or any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"line {start + 1 + number} of {path} has {len(cells)} columns, and its header "
                f"{width}: give every row each column, and quote a text that holds the delimiter"
            )
        yield _text([cells[column] for column in columns])


def _rows(lines: list[str], delimiter: str) -> _Rows | int:
    """Return the rows, or the number of the line on which a broken one starts."""
    reader, rows = csv.reader(lines, delimiter=delimiter, strict=True), []
    try:
        for cells in reader:
            rows.append((reader.line_num, cells))
    except csv.Error:
        return rows[-1][0] + 1 if rows else 1
    return rows


def _quotes_are_syntax(rows: _Rows | int, lines: list[str], width: int) -> bool:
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


def _json_records(path: Path, lines: list[str]) -> Iterator[Text]:
    """One object a line, or one array of them."""
    whole = _parse_json("".join(lines))
    records: Iterable[tuple[str, Any]]
    if isinstance(whole, list):
        records = ((f"item {n}", record) for n, record in enumerate(whole, 1))
    else:
        records = ((f"line {n}", _parse_json(x)) for n, x in enumerate(lines, 1) if x.strip())
    for place, record in records:
        columns = _text_columns(record) if isinstance(record, dict) else None
        cells = [list(record.values())[column] for column in columns or ()]
        if not cells or not isinstance(cells[0], str) or not isinstance(cells[-1], str | None):
            raise InputError(
                f'{place} of {path} is not a JSON object with a string "text": write one such '
                "object a line"
            )
        yield _text(cells)


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _text(cells: list[str]) -> Text:
    return (cells[0], cells[1]) if len(cells) == 2 and cells[1] else cells[0]
