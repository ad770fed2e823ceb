"""Tokenised texts, dealt into batches of one length, so that no work goes on padding."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch

Batch = dict[str, torch.Tensor]

_SCORED_TOKENS = 2048


class Texts:
    def __init__(self, tables: Mapping[str, np.ndarray], device: torch.device) -> None:
        """`tables` has the model's inputs by name, each [texts, tokens]."""
        self.lengths, self.device = tables["attention_mask"].sum(axis=1), device
        self._tables = {
            name: torch.from_numpy(table.astype(np.int32)).to(device)
            for name, table in tables.items()
        }

    def take(self, rows: np.ndarray) -> Batch:
        longest = int(self.lengths[rows].max())
        return {name: table[rows, :longest].long() for name, table in self._tables.items()}

    def counts(self) -> torch.Tensor:
        """Return how often each token id occurs. Padding counts for nothing."""
        ids, mask = self._tables["input_ids"], self._tables["attention_mask"]
        return ids[mask != 0].bincount(minlength=int(ids.max()) + 1)

    def first(self, rows: np.ndarray, tokens: int) -> np.ndarray:
        """Return the fewest leading rows that hold this many tokens, or all."""
        return rows[: np.searchsorted(np.cumsum(self.lengths[rows]), tokens) + 1]

    def shuffled(self, rows: np.ndarray, size: int, seed: tuple[int, ...]) -> list[np.ndarray]:
        """Return batches of `size` texts on average. Their number does not depend on the seed."""
        random = np.random.default_rng(seed)
        batches = self.ordered(random.permutation(rows), round(size * self.lengths[rows].mean()))
        return [batches[number] for number in random.permutation(len(batches))]

    def ordered(self, rows: np.ndarray, tokens: int = _SCORED_TOKENS) -> list[np.ndarray]:
        """Return batches of about that many tokens, from the shortest texts to the longest."""
        rows = rows[np.argsort(self.lengths[rows], kind="stable")]
        totals = np.cumsum(self.lengths[rows])
        numbers = (totals - 1) * -(-totals[-1] // tokens) // totals[-1]
        return np.split(rows, np.flatnonzero(np.diff(numbers)) + 1)


def text_rows(x: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
    """From [batch, rows, ...] to [rows of text, ...]."""
    return x[keep[:, : x.shape[1]]]
