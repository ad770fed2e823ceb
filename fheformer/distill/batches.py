"""Tokenised texts, dealt into batches of similar length."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import torch

Batch = dict[str, torch.Tensor]

_SORTED_BATCHES = 16  # more would save padding, but make each batch less like the whole set
_SCORED_TOKENS = 8192


class Texts:
    def __init__(self, tables: Mapping[str, np.ndarray], device: torch.device) -> None:
        """`tables` has the model's inputs by name, each [texts, tokens]."""
        self.lengths = tables["attention_mask"].sum(axis=1)
        self._tables = {
            name: torch.from_numpy(table.astype(np.int32)).to(device)
            for name, table in tables.items()
        }

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: np.ndarray) -> Batch:
        longest = int(self.lengths[rows].max())
        return {name: table[rows, :longest].long() for name, table in self._tables.items()}

    def shuffled(self, rows: np.ndarray, size: int, seed: tuple[int, ...]) -> list[np.ndarray]:
        """Return ceil(len(rows) / size) batches that hold each of `rows` once."""
        random, batches = np.random.default_rng(seed), []
        order, span = random.permutation(rows), size * _SORTED_BATCHES
        for start in range(0, len(order), span):
            part = self._by_length(order[start : start + span])
            batches += np.split(part, range(size, len(part), size))
        return [batches[number] for number in random.permutation(len(batches))]

    def ordered(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        size = max(1, _SCORED_TOKENS // int(self.lengths.max()))
        yield from np.split(self._by_length(rows), range(size, len(rows), size))

    def _by_length(self, rows: np.ndarray) -> np.ndarray:
        return rows[np.argsort(self.lengths[rows], kind="stable")]
