"""The ways in which a caller may spell one input or several."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from fheformer.errors import InputError
from fheformer.inputs.columns import (
    UNNAMED,
    ColumnError,
    ColumnNames,
    Row,
    Text,
    is_text_name,
    join_pair,
)
from fheformer.inputs.frames import as_python, column_names, frame_rows, is_missing, record_rows

# A string, a (text, pair) tuple, a {"text": ..., "text_pair": ...} mapping, a list or an array of
# those, or a table: a DataFrame, a Dataset, an Arrow table or a mapping of columns.
Texts: TypeAlias = "Text | Mapping[str, Any] | Iterable[Any]"


def is_single(texts: object) -> bool:
    """Say whether this is one input, as opposed to a collection of them."""
    if column_names(texts) is not None:
        return False
    is_pair = isinstance(texts, tuple) and len(texts) == 2 and isinstance(texts[0], str)
    is_scalar = isinstance(texts, str | bytes) or getattr(texts, "ndim", None) == 0
    return is_pair or is_scalar or _is_record(texts) or not isinstance(texts, Iterable)


def as_list(texts: Texts, text_pair: str | None = None, named: ColumnNames = UNNAMED) -> list[Text]:
    """Return at least one text or pair. The tokenizer checks that they are strings."""
    return [row.text for row in as_rows(texts, text_pair, named)]


def as_rows(
    texts: Texts, text_pair: str | None = None, named: ColumnNames = UNNAMED, whole: bool = False
) -> list[Row]:
    """With `whole`, a table's rows have all of their cells."""
    if text_pair is not None:
        if not isinstance(texts, str):
            raise InputError("text_pair goes with one text: give several pairs as a list of tuples")
        texts = (texts, text_pair)
    if (names := column_names(texts)) is not None:
        if len(names) == 1 and named == UNNAMED:
            named = ColumnNames(str(names[0]))
        items = list(frame_rows(texts, named, "the table", whole=whole))
    else:
        inputs = [texts] if is_single(texts) else as_python(texts)
        items = [_one(item, f"item {number}", named) for number, item in enumerate(inputs, 1)]
    if not items:
        raise InputError("there are no inputs: give at least one text")
    return items


def _is_record(item: Any) -> bool:
    """A DataFrame's row is a Series, with the columns' names as its index."""
    is_series = getattr(item, "ndim", None) == 1 and hasattr(item, "keys")
    return isinstance(item, Mapping) or (is_series and any(map(is_text_name, item.keys())))


def _one(item: Any, place: str, named: ColumnNames) -> Row:
    if _is_record(item):
        return next(record_rows([(place, dict(item))], named, "the inputs"))
    if named != UNNAMED:
        raise ColumnError(
            "these texts have no columns: `text_column`, `pair_column` and `label_column` go with "
            "a table"
        )
    if hasattr(item, "tolist"):
        item = item.tolist()
    if isinstance(item, tuple | list) and len(item) in (1, 2):
        item = join_pair(item[0], *(second for second in item[1:] if not is_missing(second)))
    return Row(place, item, None)
