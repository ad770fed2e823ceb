"""Which columns of a table hold the texts and the label, be it a file or a Python object."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

from fheformer.errors import InputError

Text: TypeAlias = "str | tuple[str, str]"

_OURS = ("text", "text_pair")
_LAYOUTS = (
    _OURS,
    ("sentence1", "sentence2"),
    ("question", "sentence"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("#1 string", "#2 string"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("sentence_a", "sentence_b"),
    ("question", "context"),
    ("question", "passage"),
    ("question", "text"),
    ("query", "text"),
    ("query", "passage"),
    ("query", "document"),
    ("text",),
    ("sentence",),
)
_LABELS = ("label", "labels", "gold_label", "is_duplicate", "quality", "score")
_MOST_LISTED = 40


class ColumnError(InputError):
    """The columns that were named are absent, or none were named and they are in doubt."""


class ColumnNames(NamedTuple):
    """The columns that the user has named."""

    text_column: str | None = None
    pair_column: str | None = None
    label_column: str | None = None

    @property
    def given(self) -> list[str]:
        return [str(name) for name in self if name is not None]


UNNAMED = ColumnNames()


class Row(NamedTuple):
    place: str
    text: Text
    label: str | None  # empty where the table has labels but this row has none
    columns: Columns | None = None  # None for a text that is in no table
    cells: Sequence[Any] = ()

    @property
    def record(self) -> dict[str, Any]:
        """All of its cells, by the names of their columns."""
        if self.columns is None:
            texts = self.text if isinstance(self.text, tuple) else [self.text]
            return dict(zip(_OURS, texts, strict=False))
        names = self.columns.distinct_names
        return dict(zip_longest(names, self.cells[: len(names)]))

    @property
    def text_names(self) -> Sequence[str]:
        columns = self.columns
        return _OURS if columns is None else [columns.distinct_names[i] for i in columns.texts]


@dataclass(frozen=True)
class Columns:
    texts: list[int]
    label: int | None
    names: Sequence[str] = ()

    @cached_property
    def distinct_names(self) -> list[str]:
        distinct: dict[str, None] = {}
        for number, name in enumerate(self.names, 1):
            while name in distinct:
                name += f" ({number})"
            distinct[name] = None
        return list(distinct)

    @property
    def used(self) -> list[int]:
        return self.texts if self.label is None else [*self.texts, self.label]

    def row(self, place: str, cells: Sequence[str]) -> Row:
        label = None if self.label is None else cells[self.label].strip()
        return Row(place, join_pair(*(cells[column] for column in self.texts)), label, self, cells)


def join_pair(first: str, second: str | None = None) -> Text:
    """An empty second text is none, as in Transformers' pipelines and `tokenizer(first, "")`."""
    return first if second is None or second == "" else (first, second)


def choose_columns(names: Sequence[str], named: ColumnNames, source: str) -> Columns:
    """Take the columns that are `named`, and the others by their usual names."""
    plain = [_plain(name) for name in names]

    def position(name: str) -> int:
        found = [i for i, other in enumerate(plain) if other == _plain(name)]
        if name in named.given and names.count(name) == 1:
            return names.index(name)
        if not found:
            raise ColumnError(
                f"{source} has no column called {name!r:.60}: choose among {_listed(names)}"
            )
        if len(found) > 1:
            raise ColumnError(f"{source} has two columns called {name}: rename one")
        return found[0]

    text, pair, label = (None if name is None else position(str(name)) for name in named)
    taken = [column for column in (text, pair, label) if column is not None]
    if len(set(taken)) < len(taken):
        raise InputError(f"one column of {source} is named twice: give each option its own")
    free = {name for i, name in enumerate(plain) if i not in taken}
    if text is not None:
        texts = [text]
    elif layout := _layout(free & _TEXT_NAMES, has_pair=pair is not None):
        texts = [position(name) for name in layout]
    else:
        raise columns_in_doubt(names, source)
    if label is None:
        label = next((position(name) for name in _LABELS if _plain(name) in free), None)
    return Columns(texts if pair is None else [*texts, pair], label, names)


def find_column(names: Sequence[str], wanted: str) -> int | None:
    if wanted in names:
        return names.index(wanted)
    return next((i for i, name in enumerate(names) if _plain(name) == _plain(wanted)), None)


def columns_in_doubt(names: Sequence[str], source: str, advice: str = "") -> ColumnError:
    has_texts = any(_plain(name) in _TEXT_NAMES for name in names)
    return ColumnError(
        f"{source} has the columns {_listed(names)}, and which to read is in doubt: name them with "
        "`text_column`, and `pair_column` or `label_column` if you need those"
        f"{'' if has_texts else ', or add a column called text'}{advice}"
    )


def is_text_name(name: object) -> bool:
    return isinstance(name, str) and _plain(name) in _TEXT_NAMES


def are_usual(names: Iterable[str], named: ColumnNames) -> bool:
    """Say whether each is the name of a text, a label or an id, and so is unlikely to be data."""
    usual = _TEXT_NAMES | set(map(_plain, (*_LABELS, "id", "idx", "index", *named.given)))
    return all(_plain(name) in usual for name in names)


def _layout(present: set[str], has_pair: bool) -> Sequence[str] | None:
    """Return None unless one layout accounts for every column that is named like a text."""
    if has_pair:
        return list(present) if len(present) == 1 else None
    if present >= set(map(_plain, _OURS)):
        return _OURS
    return next((names for names in _LAYOUTS if set(map(_plain, names)) == present), None)


def _listed(names: Sequence[str]) -> str:
    shown = [f"{name.strip()!r:.40}" for name in names if name.strip()]
    return ", ".join(shown[:_MOST_LISTED]) + ", ..." * (len(shown) > _MOST_LISTED) or "none"


def _plain(name: str) -> str:
    return "".join(name.lower().replace("-", " ").replace("_", " ").split()).strip('"')


_TEXT_NAMES = frozenset(_plain(name) for layout in _LAYOUTS for name in layout)
