"""The file of per-example predictions."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any

from fheformer.errors import InputError
from fheformer.storage.container import atomic_file, check_writable
from fheformer.system.paths import PathLike, user_path

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (*_DELIMITERS, ".jsonl", ".json")
# What a spreadsheet would run as a formula, or turn into a number or a date.
_NOT_TEXT = re.compile(r"\s*[=+\-@]|[\t\r]|[\s$(.]*\d[\d\s.,:/%)eE+-]*$")


def check_path(path: PathLike, inputs: Iterable[PathLike]) -> None:
    """Refuse now what would otherwise fail, or destroy one of `inputs`, after hours."""
    if user_path(path).suffix.lower() not in _SUFFIXES:
        raise InputError(f"`predictions={path}` names no format: end it in {', '.join(_SUFFIXES)}")
    check_writable(path, inputs, "predictions")


def write_predictions(path: PathLike, records: list[dict[str, Any]]) -> None:
    suffix = user_path(path).suffix.lower()
    if suffix in _DELIMITERS:
        table = io.StringIO()
        writer = csv.writer(table, delimiter=_DELIMITERS[suffix])
        writer.writerow(records[0])
        writer.writerows(map(_cell, record.values()) for record in records)
        data = table.getvalue().encode("utf-8-sig")  # without the mark, Excel misreads UTF-8
    elif suffix == ".json":
        data = json.dumps(records).encode()
    else:
        data = "".join(json.dumps(record) + "\n" for record in records).encode()
    with atomic_file(path) as stream:
        stream.write(data)


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return json.dumps(value)
    return "'" + value if isinstance(value, str) and _NOT_TEXT.match(value) else value
