"""Which columns hold the texts and the label."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fheformer.runtime.texts import Text

# Ours, then GLUE's. The first whose names are all in the header wins.
_TEXTS = (
    ("text", "text_pair"),
    ("sentence1", "sentence2"),
    ("question", "sentence"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("#1 string", "#2 string"),
    ("text",),
    ("sentence",),
)
_LABELS = ("label", "labels", "gold_label", "is_duplicate", "quality", "score")


class Row(NamedTuple):
    place: str
    text: Text
    label: str | None  # empty where the file has labels but this row has none


@dataclass(frozen=True)
class Columns:
    texts: list[int]
    label: int | None
    repeated: str | None  # one of these columns whose name another has too

    @property
    def used(self) -> list[int]:
        return self.texts if self.label is None else [*self.texts, self.label]

    def row(self, place: str, cells: Sequence[str]) -> Row:
        first, *rest = (cells[column] for column in self.texts)
        label = None if self.label is None else cells[self.label].strip()
        return Row(place, (first, rest[0]) if rest and rest[0] else first, label)


def find_columns(names: Iterable[str]) -> Columns | None:
    """Return None unless the names include those of a text or a pair."""
    found = [_normal(name) for name in names]
    for texts in _TEXTS:
        if all(_normal(name) in found for name in texts):
            labels = [name for name in _LABELS if _normal(name) in found][:1]
            return Columns(
                [found.index(_normal(name)) for name in texts],
                found.index(_normal(labels[0])) if labels else None,
                next((name for name in (*texts, *labels) if found.count(_normal(name)) > 1), None),
            )
    return None


def _normal(name: str) -> str:
    return "".join(name.lower().replace("-", " ").replace("_", " ").split()).strip('"')
