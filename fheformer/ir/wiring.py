"""Where a model's inputs and outputs sit in a program's slots. The client needs nothing more."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from fheformer import _native
from fheformer.ir.program import ParameterSet


@dataclass
class Wiring:
    """The slots are drawn from one zero, the mask, the mask over its sum, and the embeddings.

    The program's last output holds the health value in every slot. With a result for each token,
    the output before it is the mask again, since nothing in the clear may tell the text's length.
    """

    rows: int  # tokens, padded to a power of two
    sources: np.ndarray = field(repr=False)  # [input ciphertexts, slots]: indices into the source
    levels: list[int]  # of the input ciphertexts
    packet_bounds: list[float]  # of the same; empty unless they travel in packets
    shapes: list[tuple[int, float]]  # the period and the bound of each output ciphertext
    results: np.ndarray = field(repr=False)  # [rows, outputs]: indices into the output slots
    health_limit: float

    @property
    def slots(self) -> int:
        return int(self.sources.shape[1])

    def validate(self, tokens: int, width: int, parameters: ParameterSet) -> None:
        """Raise ValueError unless every index points into its array, and the ring has room."""
        limits = (1 + self.rows * (2 + width), len(self.shapes) * self.slots)
        smallest, largest = _native.BOOTSTRAP_BOUNDS
        rules = [
            table.ndim == 2 and table.dtype.kind == "i" and 0 <= table.min() <= table.max() < limit
            for table, limit in zip((self.sources, self.results), limits, strict=True)
        ]
        rules += [
            len(self.levels) == len(self.sources),
            len(self.packet_bounds) in (0, len(self.sources)),
            max(self.levels) <= len(parameters.low) - _native.BASE_PRIMES,
            tokens <= self.rows <= self.slots < 1 << parameters.log_degree,
            self.slots.bit_count() == 1,
            len(self.results) == 1 or (len(self.results) == self.rows and len(self.shapes) > 1),
            *(smallest <= bound <= largest for bound in self.packet_bounds),
            *(period > 0 and self.slots % period == 0 for period, _ in self.shapes),
        ]
        if not all(rules):
            raise ValueError("the wiring does not fit the model")

    @staticmethod
    def mask_source(token: np.ndarray) -> np.ndarray:
        return 1 + token

    @staticmethod
    def share_source(token: np.ndarray, rows: int) -> np.ndarray:
        return 1 + rows + token

    @staticmethod
    def hidden_source(element: np.ndarray, rows: int) -> np.ndarray:
        return 1 + 2 * rows + element

    def scatter(self, hidden: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return [batch, input ciphertexts, slots]."""
        hidden, mask = pad_tokens(hidden, mask, self.rows)
        zero, shares = np.zeros((len(mask), 1)), mask / mask.sum(axis=1, keepdims=True)
        return np.hstack([zero, mask, shares, hidden.reshape(len(mask), -1)])[:, self.sources]

    def gather(self, slots: np.ndarray) -> list[np.ndarray | None]:
        """From [batch, output ciphertexts, slots] to each input's result; None if out of range."""
        return [self._result(one) for one in slots]

    def _result(self, slots: np.ndarray) -> np.ndarray | None:
        values = slots.reshape(-1)[self.results]
        # An overflow leaves noise far above the limit in every slot, so any slot may speak.
        if not ((np.abs(slots[-1]) <= self.health_limit).all() and np.isfinite(values).all()):
            return None
        return values[0] if len(values) == 1 else values[slots[-2, : self.rows] > 0.5]


def pad_tokens(hidden: np.ndarray, mask: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Add masked rows up to `rows`, and make every masked row a copy of the first token.

    No result reads a masked row, but it is computed. A copy stays in range whenever the text does,
    unless the server's half has constants for each position.
    """
    mask = np.pad(mask, ((0, 0), (0, rows - mask.shape[1])))
    return np.take_along_axis(hidden, (np.arange(rows) * (mask > 0))[..., None], axis=1), mask
