"""From the labels in a user's file to a model's own classes."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.columns import Row
from fheformer.inputs.frames import is_missing, spell
from fheformer.scoring.labels import are_named, as_number, other_spellings
from fheformer.scoring.tasks import bare_name

_FLAGS = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}
_SEPARATORS = re.compile(r"[,;|]")
_SPELLINGS: tuple[Callable[[str], str], ...] = (str.strip, str.casefold, bare_name)


class OwnLabels:
    """Reads one file's. `notes` says where a number was taken for a class's position."""

    def __init__(self, rows: Sequence[Row], path: object) -> None:
        self._rows, self._path = rows, path
        self.notes: list[str] = []

    def classes(self, names: Sequence[str]) -> np.ndarray:
        """Return each row's position among `names`."""
        found = self._positions([[self._label(row)] for row in self._rows], names)
        return np.array([position for (position,) in found], np.int64)

    def numbers(self) -> np.ndarray:
        values = np.array([as_number(self._label(row)) for row in self._rows])
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            raise InputError(
                f"{self._place(row)} has the label {self._rows[row].label!r:.40}, but this model "
                "gives one number: write a number, or check the model and `label_column`"
            )
        return values

    def are_flags(self) -> bool:
        return all(_flag(row.label) is not None for row in self._rows)

    def sets(self, names: Sequence[str], is_column_named: bool) -> np.ndarray:
        """Return [rows, names] of 0 and 1: from a column for each name, or a list in one column."""
        columns = [_find(name, list(self._rows[0].record)) for name in names]
        if None not in columns and not is_column_named:
            return np.array([self._flags(row, columns) for row in range(len(self._rows))])
        lists = [self._listed(row, names) for row in self._rows]
        flags = [list(map(_flag, labels)) for labels in lists]
        if all(len(row) == len(names) and None not in row for row in flags):
            return np.array(flags)
        found = self._positions(lists, names)
        return np.array([[index in row for index in range(len(names))] for row in found], np.int64)

    def _positions(self, lists: list[list[str]], names: Sequence[str]) -> list[list[int]]:
        """All are names, or all are positions: "1" may be either."""
        used = list(dict.fromkeys(label for labels in lists for label in labels))
        found = {label: _find(label, names) for label in used}
        if None in found.values():
            by_position = {label: _position(label, len(names)) for label in used}
            if None not in by_position.values() or not any(x is not None for x in found.values()):
                found = by_position
                order = ", ".join(f"{n} is {name}" for n, name in enumerate(names))
                self.notes = [f"The labels are taken in the model's order: {order:.300}."]
                self.notes *= are_named(list(names))
        for row, labels in enumerate(lists):
            for label in filter(lambda label: found[label] is None, labels):
                remedy = "correct it" if are_named(list(names)) else "name them in its id2label"
                raise InputError(
                    f"{self._place(row)} has the label {label!r:.40}, but the model's are "
                    f"{', '.join(names):.300}, or their positions from 0: {remedy}, or check "
                    "`label_column`"
                )
        return [[found[label] or 0 for label in labels] for labels in lists]

    def _flags(self, row: int, columns: list[Any]) -> list[int]:
        cells = list(self._rows[row].record.items())
        for name, cell in (cells[column] for column in columns):
            if _flag(spell(cell)) is None:
                raise InputError(f"{self._place(row)} has {cell!r:.40} under {name}: write 0 or 1")
        return [_flag(spell(cells[column][1])) or 0 for column in columns]

    def _listed(self, row: Row, names: Sequence[str]) -> list[str]:
        if row.columns is None or row.columns.label is None:
            raise InputError(
                f"{self._path} has no labels: give it a column for each of "
                f"{', '.join(names):.200}, or name one that lists them with `label_column`"
            )
        cell = row.cells[row.columns.label]
        if isinstance(cell, str) and _find(cell, names, _SPELLINGS[:2]) is not None:
            return [cell]  # a name may hold a comma
        if isinstance(cell, str):
            with suppress(ValueError, RecursionError):
                cell = json.loads(cell)
        if not isinstance(cell, list | tuple | np.ndarray):
            text = "" if is_missing(cell) else spell(cell).strip().strip("[]")
            cell = [part for each in _SEPARATORS.split(text) for part in _parts(each, names)]
        return [label for each in cell if (label := spell(each).strip(" '\""))]

    def _label(self, row: Row) -> str:
        if row.label is None and all(other.label is None for other in self._rows):
            raise InputError(
                f"{self._path} has no labels: add a column called label, or give `label_column`"
            )
        if not row.label:
            raise InputError(
                f"{row.place} of {self._path} has no label: give it one word or number, or delete "
                "the row"
            )
        return row.label

    def _place(self, row: int) -> str:
        return f"{self._rows[row].place} of {self._path}"


def _find(
    label: str, names: Sequence[str], spellings: Sequence[Callable[[str], str]] = _SPELLINGS
) -> int | None:
    """Return the one name that is spelled most like the label."""
    if np.isfinite(number := as_number(label)):  # 1.0 is the class 1, and -1 is not
        matches = [index for index, name in enumerate(names) if as_number(name) == number]
        return matches[0] if len(matches) == 1 else None
    for spelled in spellings:
        own = spelled(label.strip())
        if len(matches := [i for i, name in enumerate(names) if own and spelled(name) == own]) == 1:
            return matches[0]
    meant = (i for i, name in enumerate(names) if bare_name(label) in other_spellings(name))
    return next(meant, None) if spellings is _SPELLINGS else None


def _parts(text: str, names: Sequence[str]) -> list[str]:
    """NumPy prints a list with spaces alone between its items."""
    return [text] if _find(text, names) is not None else text.split()


def _position(label: str, count: int) -> int | None:
    if count == 2 and (flag := _flag(label)) is not None:
        return flag
    number = as_number(label)
    return int(number) if 0 <= number < count and number.is_integer() else None


def _flag(label: str | None) -> int | None:
    number = as_number(label or "")
    return int(number) if number in (0, 1) else _FLAGS.get((label or "").strip().lower())
