"""An input's answer with all that it takes to read it, merged from its windows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from fheformer.inputs.tokens import Piece, Tokens
from fheformer.inputs.windows import Split, Windows, pieces_of
from fheformer.ir.scores import unit_length
from fheformer.runtime.outputs import OnOutOfRange, Outputs, status_of
from fheformer.runtime.recovery import Answer
from fheformer.storage.model_files import ClientModel
from fheformer.storage.model_info import ModelInfo


class Window(NamedTuple):
    values: np.ndarray
    pieces: list[Piece]


@dataclass
class Reading:
    """`values`, `ids` and `pieces` are as if the model had taken the whole input at once."""

    values: np.ndarray | None  # None if any window has no answer
    spoiled: bool = False
    truncated: bool = False
    ids: np.ndarray | None = None
    pieces: Sequence[Piece] = ()
    windows: Sequence[Window] = ()

    @property
    def status(self) -> str:
        return status_of(self.values, self.spoiled)


def read(info: ModelInfo, inputs: Windows, answers: Iterable[Answer]) -> Iterator[Reading]:
    """Yield each input's reading as soon as its rows have their `answers`."""
    rows, answers, cut = inputs.rows, iter(answers), inputs.rows.truncated
    for number, span in enumerate(inputs.spans()):
        own = list(islice(answers, len(span)))
        reading = Reading(None, any(each.spoiled for each in own), bool(cut[span[0]]))
        found = [each.values for each in own if each.values is not None]
        if len(found) == len(span):
            pieces = (pieces_of(rows, row) for row in span)
            reading.values, reading.windows = found[0], list(map(Window, found, pieces))
        if (split := inputs.splits.get(number)) is not None:
            reading.ids, reading.pieces = split.whole.ids, list(split.whole.pieces.values())
            reading.values = _merged(info, split, found) if reading.windows else None
        elif isinstance(rows, Tokens):
            reading.ids, reading.pieces = rows.input_ids[span[0]], pieces_of(rows, span[0])
        yield reading
    for _ in answers:  # a server must see the padding rows evaluated too
        pass


def as_outputs(
    half: ClientModel, readings: Iterable[Reading], on_out_of_range: OnOutOfRange = "raise"
) -> Outputs:
    results, spoiled, truncated = [], [], []
    for reading in readings:
        results.append(reading.values)
        spoiled.append(reading.spoiled)
        truncated.append(reading.truncated)
    shape = half.wiring.output_shape
    return Outputs(results, shape, on_out_of_range, half.info, spoiled, truncated)


def _merged(info: ModelInfo, split: Split, values: list[np.ndarray]) -> np.ndarray:
    if values[0].ndim == 2:
        return _stitched(split, values)
    is_pair = any(piece.segment for piece in split.whole.pieces.values())
    # A label applies, or a passage answers a query, if any part of the text does.
    if info.multi_label or (is_pair and len(values[0]) == 1):
        return np.max(values, axis=0)
    mean = np.average(values, axis=0, weights=[len(places) for places in split.windows])
    return unit_length(mean) if info.normalize else mean


def _stitched(split: Split, values: list[np.ndarray]) -> np.ndarray:
    """Each token's row comes from the window in which it lies nearest the middle."""
    rows = np.zeros((len(split.whole.ids), values[0].shape[1]), values[0].dtype)
    margins = np.full(len(rows), -1)
    for places, own in zip(split.windows, values, strict=True):
        before = np.arange(len(places))
        margin = np.minimum(before, before[::-1])
        better = margin + (margin < before) > margins[places]  # the last window has the last rows
        rows[places[better]], margins[places[better]] = own[better], margin[better]
    return rows
