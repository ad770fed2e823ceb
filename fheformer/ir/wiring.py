"""Where a model's inputs and outputs sit in a program's slots. The client needs nothing more."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from fheformer import _native
from fheformer.ir.recipe import Recipe
from fheformer.ir.rounding import least_spacing, round_to, spacing_for
from fheformer.ir.schema import Count, NonNegative, Real

# A health value under this many limits has not wrapped around, and its polynomial has hardly
# strayed, so the input's errors stay in its own slots.
HARMLESS = 2**10
OUTPUT_ROOM = 64.0  # an output's bound, over its peak in calibration
NOMINAL_TOLERANCE = 0.05  # what to aim for when there is no tolerance to meet


@dataclass
class Wiring:
    """The slots are drawn from one zero, the mask, each token's share, and the embeddings.

    A share is the mask over its sum, or with `marks_last` a 1 at the last token. After the
    embeddings comes each token's row of `tables`, whose columns count only if their `table_keys`
    are tokens of the text. A wiring that `steps` gives every row the last token's values, apart
    from a source's, which begin at the feature `source_start`.

    The client finishes a result: by the matrix and the offset in `head`, and by a soft `cap`.

    The program's last outputs hold the health values. With a result for each token, the output
    before them is the mask again, since nothing in the clear may tell the text's length. If the
    server `decides`, they all stay with it, and one code comes back for each input, or one for
    `each_label`. A batch's last code is then 1 unless the batch is spoiled.
    """

    rows: Count  # tokens, padded to a power of two
    sources: np.ndarray = field(repr=False)  # [input ciphertexts, one input's slots]
    levels: list[Count]  # of the input ciphertexts
    packet_bounds: list[Real]  # of the same; empty unless they travel in packets
    shapes: list[tuple[Count, Real]]  # the period and the bound of each output ciphertext
    results: np.ndarray = field(repr=False)  # [rows, outputs]: indices into the output slots
    health_limit: Real
    health_outputs: Count = 1
    # [output ciphertexts, batch]: how far each input's slots lie from the first input's.
    lanes: np.ndarray = field(default_factory=lambda: np.zeros((1, 1), np.int64), repr=False)
    tables: np.ndarray | None = field(default=None, repr=False)  # [rows, columns]
    steps: bool = False
    decides: bool = False
    each_label: bool = False
    spacing: Real = 0.0  # of the grid that results are rounded to, once `rounded` has set it
    marks_last: bool = False
    table_keys: np.ndarray | None = field(default=None, repr=False)  # [columns]
    source_start: Count = 0
    head: list[np.ndarray] = field(default_factory=list, repr=False)
    cap: NonNegative = 0.0

    @property
    def output_shape(self) -> tuple[int, int]:
        """The rows and the width of a finished result."""
        return len(self.results), len(self.head[0]) if self.head else self.results.shape[1]

    @property
    def batch(self) -> int:
        return int(self.lanes.shape[1])

    @property
    def slots(self) -> int:
        return int(self.sources.shape[1]) * self.batch

    @property
    def codes(self) -> int:
        """How many come back from a server that decides."""
        return self.batch * (self.results.size if self.each_label else 1) + (self.batch > 1)

    def validate(self, tokens: int, width: int, recipe: Recipe) -> None:
        """Raise ValueError unless every index points into its array, and the ring has room."""
        columns = 0 if self.tables is None else self.tables.size // self.rows
        limits = (1 + self.rows * (2 + width + columns), len(self.shapes) * self.slots, self.slots)
        smallest, largest = _native.BOOTSTRAP_BOUNDS
        rules = [
            table.ndim == 2 and table.dtype.kind == "i" and 0 <= table.min() <= table.max() < limit
            for table, limit in zip((self.sources, self.results, self.lanes), limits, strict=True)
        ]
        if (keys := self.table_keys) is not None:
            rules.append(keys.shape == (columns,) and keys.dtype.kind == "i")
            rules.append(0 <= keys.min() <= keys.max() < self.rows)
        if self.head:
            shapes = [(len(self.head[0]), self.results.shape[1]), (len(self.head[0]),)]
            rules.append([x.shape for x in self.head if x.dtype.kind == "f"] == shapes)
        rules += [
            not self.source_start or self.source_start < width - 1,
            self.tables is None or self.tables.shape == (self.rows, columns),
            self.tables is None or self.tables.dtype.kind == "f",
            len(self.levels) == len(self.sources),
            len(self.packet_bounds) in (0, len(self.sources)),
            max(self.levels) <= recipe.levels,
            tokens <= self.rows <= self.sources.shape[1] and self.slots <= recipe.slots,
            self.slots.bit_count() == self.rows.bit_count() == 1,
            len(self.results) in (1, self.rows),
            0 < self.health_outputs < len(self.shapes) - (len(self.results) > 1),
            self.health_outputs <= len(self.lanes) and len(self.lanes) in (1, len(self.shapes)),
            self.results.max() + self.lanes[0].max() < limits[1],
            len(self.results) == 1 or self.lanes[0].max() < self.slots // self.rows,
            not self.decides or len(self.results) == 1,
            self.decides or not self.each_label,
            *(smallest <= bound <= largest for bound in self.packet_bounds),
            *(period > 0 and self.slots % period == 0 for period, _ in self.shapes),
            *(bound > 0 for _, bound in self.shapes),
        ]
        if not all(rules):
            raise ValueError("the wiring does not fit the model")

    def rounded(self, recipe: Recipe, tolerance: float | None, embeddings: bool = False) -> Wiring:
        """Return this wiring with the grid for its results, which depends on no query.

        `embeddings` may be scaled to length 1, so short ones get a grid relative to their size.
        """
        blocks = np.unique(np.add.outer(self.results, [0, self.lanes[0].max()]) // self.slots)
        shapes, shown = [self.shapes[i] for i in blocks], self.results.size * self.batch
        period, bound = map(max, zip(*shapes, strict=True))
        size = min(bound / OUTPUT_ROOM, 1) if embeddings else 1
        wanted = spacing_for(size * (tolerance or NOMINAL_TOLERANCE))
        least = least_spacing(recipe.low[0] / (2 * bound), period, shown / len(blocks))
        return replace(self, spacing=max(wanted, least))

    def finished(self, values: np.ndarray) -> np.ndarray:
        """Round first, so that nothing which the client shows holds the decryption's noise."""
        values = round_to(values, self.spacing) if self.spacing else values
        if self.head:
            values = values.astype(np.float32) @ self.head[0].T + self.head[1]
        return self.cap * np.tanh(values / self.cap) if self.cap else values

    @staticmethod
    def mask_source(token: np.ndarray) -> np.ndarray:
        return 1 + token

    @staticmethod
    def share_source(token: np.ndarray, rows: int) -> np.ndarray:
        return 1 + rows + token

    @staticmethod
    def hidden_source(element: np.ndarray, rows: int) -> np.ndarray:
        return 1 + 2 * rows + element

    @staticmethod
    def table_source(row: np.ndarray, column: np.ndarray, rows: int, width: int) -> np.ndarray:
        return 1 + (2 + width + column) * rows + row

    def scatter(self, hidden: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return [batches, input ciphertexts, slots]. Copies of the last input fill the last."""
        source = self._source(*pad_tokens(hidden, mask, self.rows, self.source_start))
        source = np.pad(source, ((0, -len(mask) % self.batch), (0, 0)), mode="edge")
        inputs = np.arange(len(source)).reshape(-1, 1, 1, self.batch, 1)
        slots = source[inputs, self.sources.reshape(len(self.sources), self.rows, 1, -1)]
        return slots.reshape(len(inputs), len(self.sources), self.slots)

    def gather(self, slots: np.ndarray) -> list[np.ndarray | None]:
        """From [batches, output ciphertexts, slots] to each input's rounded result, or None.

        A decision comes as one flag for each label, or for failing and passing a threshold.
        """
        if self.decides:
            codes = slots[:, : self.codes - (self.batch > 1), 0]
            return list(map(self._flags, codes.reshape(len(slots) * self.batch, -1)))
        return [
            self._result(batch, lane) if healthy else None
            for batch in slots
            for lane, healthy in enumerate(self._health(batch) <= self.health_limit)
        ]

    def is_spoiled(self, batch: np.ndarray) -> bool:
        """Say whether an input was so far out of range that it may have harmed the others."""
        if self.decides:
            return self.batch > 1 and bool(batch[-1, 0] != 1)
        return not (self._health(batch) <= HARMLESS * self.health_limit).all()

    def _source(self, hidden: np.ndarray, mask: np.ndarray) -> np.ndarray:
        row, lengths = np.arange(self.rows), mask.sum(axis=1, keepdims=True)
        positions = np.broadcast_to(lengths - 1, mask.shape) if self.steps else row * mask
        if self.steps:
            own, source = np.split(hidden, [self.source_start or hidden.shape[2]], axis=2)
            hidden = np.dstack([np.take_along_axis(own, positions[..., None], axis=1), source])
        parts = [
            0 * lengths,
            mask,
            row == lengths - 1 if self.marks_last else mask / lengths,
            hidden,
        ]
        if self.tables is not None:
            counts = 1 if self.table_keys is None else mask[:, None, self.table_keys]
            parts.append((self.tables[positions] * counts).swapaxes(1, 2))
        return np.hstack([part.reshape(len(mask), -1) for part in parts])

    def _flags(self, codes: np.ndarray) -> np.ndarray | None:
        """A code is 0 out of range, and else counts from 1. A threshold comes before its logit."""
        choices = 2 if self.each_label else max(self.results.size, 2)
        if codes.max() > choices:
            raise ValueError("it names no label")
        if not codes.all():
            return None
        return np.asarray(codes == (2 if self.each_label else np.arange(1, choices + 1)))

    def _health(self, batch: np.ndarray) -> np.ndarray:
        """An overflow leaves noise far above the limit in every slot, so any slot may speak."""
        count = self.health_outputs
        return np.abs(np.take_along_axis(batch[-count:], self.lanes[-count:], axis=1)).max(axis=0)

    def _result(self, batch: np.ndarray, lane: int) -> np.ndarray | None:
        offset = self.lanes[0, lane]
        values = batch.reshape(-1)[self.results + offset]
        if not np.isfinite(values).all():
            return None
        if len(values) == 1:
            return self.finished(values[0])
        step = 1 if self.batch == 1 else self.slots // self.rows
        is_text = batch[-1 - self.health_outputs, offset::step][: self.rows] > 0.5
        return self.finished(values[is_text])


def pad_tokens(
    hidden: np.ndarray, mask: np.ndarray, rows: int, source_start: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Add masked rows up to `rows`, and make every masked row a copy of the first token.

    No result reads a masked row, but it is computed. A copy stays in range whenever the text does,
    unless the server's half has constants for each position. A source follows its own mask.
    """
    if source_start:
        own, mask = pad_tokens(hidden[..., :source_start], mask, rows)
        return np.dstack(
            [own, *pad_tokens(hidden[..., source_start:-1], hidden[..., -1], rows)]
        ), mask
    mask = np.pad(mask, ((0, 0), (0, rows - mask.shape[1])))
    return np.take_along_axis(hidden, (np.arange(rows) * (mask > 0))[..., None], axis=1), mask
