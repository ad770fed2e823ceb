"""Writing rows as CSV, JSON, Parquet or a workbook, in memory that does not grow with them."""

from __future__ import annotations

import codecs
import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import msgspec

from fheformer.errors import InputError, first_line
from fheformer.storage.container import atomic_file, check_writable
from fheformer.system.packages import require_package
from fheformer.system.paths import PathLike, user_path

Record: TypeAlias = Mapping[str, Any]
_Records: TypeAlias = Callable[[], Iterable[Record]]  # which may be called several times

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
SPREADSHEETS, APPENDABLE = (*_DELIMITERS, ".xlsx"), (*_DELIMITERS, ".jsonl")
_SUFFIXES = (*_DELIMITERS, ".jsonl", ".json", ".parquet", ".xlsx")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")
_NUMBER_OR_DATE = re.compile(r"[\s$(.]*\d[\d\s.,:/%)eE+-]*")
# XML cannot hold these, so a workbook spells them _xHHHH_, and escapes what looks like that.
_NOT_IN_XML = re.compile(r"[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS, _EXACT_DIGITS = 1_048_575, 16_384, 32_767, 15
_PARQUET_ROWS = 4096


def check_path(path: PathLike, inputs: Iterable[PathLike], keyword: str) -> None:
    """Refuse now what would otherwise fail, or destroy one of `inputs`, after hours."""
    if user_path(path).suffix.lower() not in _SUFFIXES:
        raise InputError(f"`{keyword}={path}` names no format: end it in {', '.join(_SUFFIXES)}")
    if user_path(path).suffix.lower() == ".parquet":
        require_package("pyarrow", f"writing {path}")
    check_writable(path, inputs, keyword)


def beside(own: Record, answer: Record, own_names: Iterable[str]) -> dict[str, Any]:
    """Join an input's columns and its answer's. One that the input has too gets a prefix."""
    record, taken = dict(own), {name.strip().casefold() for name in own_names}
    for name, value in answer.items():
        while name in taken:
            name = f"predicted_{name}"
        record[name] = value
    return record


@dataclass
class Table:
    """In CSV, a cell of the columns `texts` is kept from being read as a number or a date."""

    path: Path
    names: Sequence[str]
    texts: Collection[str] = ()

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def require_room(self, records: Iterable[Record]) -> None:
        """Refuse what a workbook would cut."""
        if self.suffix == ".xlsx":
            for number, record in enumerate(records, 1):
                self._sheet_row(number, record)

    def write(self, records: _Records) -> None:
        """Replace the file whole."""
        with atomic_file(self.path) as stream:
            if self.suffix == ".xlsx":
                self._write_workbook(stream, records())
            elif self.suffix == ".parquet":
                self._write_parquet(stream, records)
            elif self.suffix == ".json":
                stream.write(b"[")
                for number, line in enumerate(self._lines(records())):
                    stream.write(b"," * (number > 0) + line)
                stream.write(b"]\n")
            elif self.suffix == ".jsonl":
                stream.writelines(self._lines(records()))
            else:
                stream.write(codecs.BOM_UTF8)  # without which Excel misreads UTF-8
                header = dict(zip(self.names, self.names, strict=True))
                stream.writelines(self._lines(chain([header], records())))

    def append(self, records: Iterable[Record]) -> None:
        """Only for the formats in APPENDABLE. A failure leaves no half of a row behind."""
        data = memoryview(b"".join(self._lines(records)))
        with open(self.path, "ab", buffering=0) as stream:
            end = stream.tell()
            try:
                while data:
                    data = data[stream.write(data) :]
            except BaseException:
                stream.truncate(end)
                raise

    def _lines(self, records: Iterable[Record]) -> Iterator[bytes]:
        for record in records:
            if self.suffix in _DELIMITERS:
                cells = (self._delimited(name, record.get(name)) for name in self.names)
                csv.writer(text := io.StringIO(), delimiter=_DELIMITERS[self.suffix]).writerow(
                    cells
                )
                line = text.getvalue()
            else:
                line = _json(record) + "\n"
            yield line.encode(errors="backslashreplace")

    def _delimited(self, name: str, value: Any) -> Any:
        if isinstance(value, list | dict | bytes):
            return _json(value)
        if not isinstance(value, str):
            return value
        if name in self.texts:
            is_misread = _FORMULA.match(value) or _NUMBER_OR_DATE.fullmatch(value)
        else:
            is_misread = None if _NUMBER.fullmatch(value) else _FORMULA.match(value)
        return "'" * bool(is_misread) + value.replace("\0", "\ufffd")

    def _write_workbook(self, stream: BinaryIO, records: Iterable[Record]) -> None:
        import openpyxl
        from openpyxl.cell import WriteOnlyCell

        book = openpyxl.Workbook(write_only=True)
        sheet, header = book.create_sheet("Answers"), dict(zip(self.names, self.names, strict=True))
        sheet.freeze_panes = "A2"
        for number, record in enumerate(chain([header], records)):
            cells = []
            for value in self._sheet_row(number, record):
                cells.append(cell := WriteOnlyCell(sheet, value))
                if isinstance(value, str):
                    cell.data_type = "s"  # and no formula or error, whatever it starts with
            sheet.append(cells)
        book.save(stream)

    def _sheet_row(self, number: int, record: Record) -> list[Any]:
        remedy = "write .csv, .jsonl or .parquet"
        if number > _SHEET_ROWS or len(self.names) > _SHEET_COLUMNS:
            raise InputError(
                f"a workbook holds {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} columns: {remedy}"
            )
        row = [_sheet_value(record.get(name)) for name in self.names]
        for name, value in zip(self.names, row, strict=True):
            if isinstance(value, str) and len(value) > _CELL_CHARACTERS:
                raise InputError(
                    f"{name!r:.40} of row {number} has {len(value):,} characters, and a workbook's "
                    f"cell holds {_CELL_CHARACTERS:,}: {remedy}"
                )
        return row

    def _write_parquet(self, stream: BinaryIO, records: _Records) -> None:
        import pyarrow
        from pyarrow import parquet

        # A column whose values have no one type is written as text, which None stands for.
        kinds: dict[str, Any] = dict.fromkeys(self.names, pyarrow.null())
        for group in _groups(records()):
            for name in filter(lambda name: kinds[name] is not None, self.names):
                kinds[name] = _common_type(kinds[name], [each.get(name) for each in group])
        text = pyarrow.string()
        schema = pyarrow.schema([(name, text if x is None else x) for name, x in kinds.items()])
        try:
            with parquet.ParquetWriter(stream, schema) as writer:
                for group in _groups(records()):
                    columns = {name: [each.get(name) for each in group] for name in self.names}
                    for name in filter(lambda name: kinds[name] is None, self.names):
                        columns[name] = list(map(_as_text, columns[name]))
                    writer.write_table(pyarrow.table(columns, schema=schema))
        except (pyarrow.ArrowInvalid, pyarrow.ArrowNotImplementedError, UnicodeError) as error:
            raise InputError(
                f"Parquet cannot hold one of the columns ({first_line(error)}): write .jsonl"
            ) from error


def _groups(records: Iterable[Record]) -> Iterator[list[Record]]:
    rest = iter(records)
    return iter(lambda: list(islice(rest, _PARQUET_ROWS)), [])


def _common_type(known: Any, values: list[Any]) -> Any:
    import pyarrow

    try:
        schemas = [pyarrow.schema([("", kind)]) for kind in (known, pyarrow.array(values).type)]
        found = pyarrow.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pyarrow.ArrowException, OverflowError, UnicodeError):
        return None
    return None if "struct<>" in str(found) else found  # which Parquet lacks


def _sheet_value(value: Any) -> Any:
    is_long = isinstance(value, int | Decimal) and len(str(abs(value))) > _EXACT_DIGITS
    if is_long or getattr(value, "tzinfo", None) is not None:
        value = str(value)
    if isinstance(value, int | float | Decimal | date | time | timedelta | None):
        return value
    return _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", _as_text(value) or "")


def _as_text(value: Any) -> str | None:
    return value if isinstance(value, str | None) else _json(value)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=msgspec.to_builtins)
