"""The options `text_column`, `pair_column` and `label_column`, which any input file takes.

Each function takes them out of a command's `options`, and passes them on to its calibration.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeVar

from fheformer.errors import InputError
from fheformer.inputs.columns import UNNAMED, ColumnError, ColumnNames, Row, Text
from fheformer.inputs.files.reader import NamedSource, read_rows, read_texts
from fheformer.inputs.texts import Texts, as_list
from fheformer.system.paths import PathLike

_Item = TypeVar("_Item")


def take_texts(texts: Texts | os.PathLike[str], options: dict[str, Any]) -> list[Text]:
    """Return a command's inputs. A `Path` is a file of them, and a string is a text."""
    return _take(_read, texts, options)


def take_rows(texts: Texts | os.PathLike[str], options: dict[str, Any]) -> list[Row]:
    """As `take_texts`, with each one's own columns."""
    return _take(read_rows, texts, options)


def _take(
    read: Callable[[Any, ColumnNames], list[_Item]], texts: Any, options: dict[str, Any]
) -> list[_Item]:
    named = _take_names(options)
    try:
        items = read(texts, named)
    except ColumnError as error:
        if named == UNNAMED or options.get("calibration") is None:
            raise
        try:  # the names may be meant for the calibration alone
            items = read(texts, UNNAMED)
        except InputError:
            raise error from None
        _name_calibration(options, named, is_optional=False)
        return items
    _name_calibration(options, named, is_optional=True)
    return items


def take_columns(options: dict[str, Any], path: PathLike | None = None) -> PathLike | None:
    """Return a file or a GLUE folder, if the command has one, with the names of its columns."""
    named = _take_names(options)
    if named != UNNAMED and path is None and options.get("calibration") is None:
        raise InputError(
            "`text_column`, `pair_column` and `label_column` go with a file of yours, and none is "
            "given: leave them out"
        )
    _name_calibration(options, named, is_optional=path is not None)
    return path if path is None or named == UNNAMED else NamedSource(path, named)


def _take_names(options: dict[str, Any]) -> ColumnNames:
    return ColumnNames(*(options.pop(name, None) for name in ColumnNames._fields))


def _read(texts: Texts | os.PathLike[str], named: ColumnNames) -> list[Text]:
    if isinstance(texts, os.PathLike):
        return read_texts(NamedSource(texts, named))
    return as_list(texts, named=named)


def _name_calibration(options: dict[str, Any], named: ColumnNames, is_optional: bool) -> None:
    if is_optional:
        named = named._replace(label_column=None)  # a calibration needs no labels
    if named == UNNAMED or (calibration := options.get("calibration")) is None:
        return
    if isinstance(calibration, str | os.PathLike):
        options["calibration"] = NamedSource(calibration, named, is_optional)
        return
    try:
        options["calibration"] = as_list(calibration, named=named)
    except ColumnError:
        if not is_optional:
            raise
