"""Texts that are longer than the model takes: refused, cut, or split into overlapping windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.adapter import InputAdapter, Prepared
from fheformer.inputs.columns import ColumnNames, Text
from fheformer.inputs.embedder import Embedder
from fheformer.inputs.texts import as_list
from fheformer.inputs.tokens import Piece, Tokens, Whole

LONG_TEXTS = ("refuse", "truncate", "window")
MOST_WINDOWS = 4096  # of one text


class Split(NamedTuple):
    """A text's tokens, and the positions of those that each of its windows holds."""

    whole: Whole
    windows: list[np.ndarray]


@dataclass
class Windows:
    """Some inputs, each of which takes one row of `rows`, or several if it is split."""

    rows: Prepared
    splits: dict[int, Split] = field(default_factory=dict)  # by the input's number
    may_split: bool = False

    def __len__(self) -> int:
        return len(self.rows) - sum(len(split.windows) - 1 for split in self.splits.values())

    def spans(self) -> list[range]:
        """Return each input's rows."""
        spans, start = [], 0
        for number in range(len(self)):
            count = len(self.splits[number].windows) if number in self.splits else 1
            spans.append(range(start, start := start + count))
        return spans

    def padded(self) -> Prepared:
        """Return the rows that a server may see. Their number would tell how long the texts are.

        The last is repeated, since any other input could be out of range where that one is not.
        """
        if not self.may_split:
            return self.rows
        count = len(self.rows)
        return self.rows.take(np.minimum(np.arange(1 << (count - 1).bit_length()), count - 1))


@dataclass(kw_only=True)
class TextOptions:
    """How to read a call's texts.

    `long_texts` is "refuse", "truncate" (as `truncate=True`) or "window". Neighbouring windows
    share `stride` tokens, by default a quarter of one, and giving it implies "window".
    `text_column` and `pair_column` name a table's columns.
    """

    truncate: bool = False
    long_texts: str | None = None
    stride: int | None = None
    text_column: str | None = None
    pair_column: str | None = None

    def __post_init__(self) -> None:
        way, stride = self.long_texts, self.stride
        if way not in (None, *LONG_TEXTS):
            raise InputError(f"`long_texts` is {', '.join(LONG_TEXTS)}, and not {way!r:.40}")
        is_count = isinstance(stride, Integral) and not isinstance(stride, bool) and stride >= 0
        if stride is not None and not is_count:
            raise InputError(f"`stride` must be a whole number from 0 up, but is {stride!r:.40}")
        if self.truncate and way not in (None, "truncate"):
            raise InputError(f"`truncate=True` contradicts `long_texts='{way}'`: leave one out")
        if stride is not None and way not in (None, "window"):
            raise InputError("`stride` goes with `long_texts='window'`: leave one out")
        if way is None:
            way = "window" if stride is not None else "truncate" if self.truncate else "refuse"
        self.long_texts, self.truncate = way, way == "truncate"

    def texts(self, given: Any, pair: str | None = None) -> list[Text]:
        return as_list(given, pair, ColumnNames(self.text_column, self.pair_column))

    def prepare(
        self, adapter: InputAdapter, given: Any, pair: str | None = None, first: int = 1
    ) -> Windows:
        """Take inputs in any way that a caller spells them. Errors number them from `first`."""
        if isinstance(given, Windows):
            return given
        if isinstance(given, Tokens) or not isinstance(adapter, Embedder):
            return Windows(adapter.prepare(given, pair, self.truncate))
        return self.tokenize(adapter, self.texts(given, pair), first=first)

    def tokenize(
        self, embedder: Embedder, texts: Sequence[Text], cuts_first: bool = False, first: int = 1
    ) -> Windows:
        """With `cuts_first`, a pair keeps all of its second text."""
        if self.long_texts != "window" or embedder.has_source:
            return Windows(embedder.tokenize(texts, self.truncate, cuts_first, first))
        rows: list[Whole] = []
        splits = {}
        for number, text in enumerate(texts):
            whole = embedder.whole(text, name := f"input {first + number}")
            if len(whole.ids) <= embedder.max_length:
                rows.append(whole)
                continue
            body = embedder.body(whole, cuts_first)
            windows = _windows(len(whole.ids), body, embedder.max_length, self.stride, name)
            splits[number] = Split(whole, windows)
            rows += (_part(whole, places) for places in windows)
        tokens = embedder.from_wholes(rows)
        # The plain model reads texts with its own tokenizer, which knows nothing of windows.
        return Windows(replace(tokens, texts=[] if splits else list(texts)), splits, True)


def pieces_of(rows: Prepared, row: int) -> list[Piece]:
    pieces = rows.pieces if isinstance(rows, Tokens) else []
    return pieces[row] if pieces else []


def _windows(
    length: int, body: range, max_length: int, stride: int | None, name: str
) -> list[np.ndarray]:
    """Each has a part of `body` and all around it. They fall where Transformers' `stride` does."""
    width = max_length - (length - len(body))
    if width < 1:
        raise InputError(
            f"one text of {name} leaves the other no room in `max_length={max_length}`: shorten "
            "it, or convert with a larger `max_length`"
        )
    if (stride := width // 4 if stride is None else stride) >= width:
        raise InputError(
            f"a window of {name} holds {width} of its tokens, so `stride` must be less than that"
        )
    starts = range(body.start, body.stop - stride, width - stride)
    if len(starts) > MOST_WINDOWS:
        raise InputError(
            f"{name} makes {len(starts):,} windows, and {MOST_WINDOWS:,} is the limit: split it, "
            "or lower `stride`"
        )
    return [
        np.r_[: body.start, start : min(start + width, body.stop), body.stop : length]
        for start in starts
    ]


def _part(whole: Whole, places: np.ndarray) -> Whole:
    pieces = {
        row: whole.pieces[place]._replace(row=row)
        for row, place in enumerate(places.tolist())
        if place in whole.pieces
    }
    return Whole(whole.ids[places], whole.type_ids[places], pieces)
