"""What a tolerance asks of a model's outputs, and of each layer."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from fheformer.convert.approximate.tensor import Budget
from fheformer.ir.graph import Node

# The tolerance bounds the worst output of nearly every input, and the budgets a typical one.
# With an output for each token, a few tokens are far more sensitive than the rest.
_WORST_OVER_TYPICAL, _WORST_OVER_TYPICAL_TOKEN = 12.0, 30.0
# An embedding's error over its length stays under this share of the tolerance. By default, that is
# a cosine of 0.9999.
_EMBEDDING_SHARE = 0.25
_EMBEDDING_SPREAD = 3.0
# Past these, errors no longer add up linearly, or are lost in the encryption's noise.
_MOST_ERROR, _LEAST_ERROR = 0.01, 1e-7


@dataclass
class Target:
    tolerance: float
    expected: list[np.ndarray]  # the float32 model's outputs on the held-out texts
    embeddings: bool
    per_token: bool

    def typical_error(self) -> float:
        """Return the root mean square error to aim for."""
        aim = self.tolerance / (
            _WORST_OVER_TYPICAL_TOKEN if self.per_token else _WORST_OVER_TYPICAL
        )
        if not self.embeddings:
            return aim
        size = float(np.median([np.sqrt(np.mean(np.square(one))) for one in self.expected]))
        return min(aim, size * self.tolerance * _EMBEDDING_SHARE / _EMBEDDING_SPREAD)

    def errors(self, results: Iterable[np.ndarray | None]) -> list[np.ndarray | None]:
        """None stands for an input that was flagged."""
        pairs = zip(results, self.expected, strict=True)
        return [None if result is None else np.abs(result - exact) for result, exact in pairs]

    def shares(self, errors: list[np.ndarray | None]) -> np.ndarray:
        """Return the share of the tolerance that each input uses; infinite if it was flagged."""
        shares = []
        for error, expected in zip(errors, self.expected, strict=True):
            share = math.inf if error is None else float(error.max())
            if self.embeddings and error is not None:
                relative = np.linalg.norm(error) / (np.linalg.norm(expected) + 1e-30)
                share = max(share, float(relative) / _EMBEDDING_SHARE)
            shares.append(share / self.tolerance)
        return np.array(shares)

    def met(self, errors: list[np.ndarray | None], safety: float = 1.0) -> bool:
        """99% of inputs are within the tolerance, and the mean error is under a fifth of it."""
        within = np.mean(self.shares(errors) * safety <= 1)
        return bool(within >= 0.99 and mean_error(errors) * safety < self.tolerance / 5)


def mean_error(errors: list[np.ndarray | None]) -> float:
    return float(np.mean([error.mean() for error in errors if error is not None]))


def share_out(
    sensitivity: Mapping[Node, np.ndarray], error: float, margin: float, noise: float
) -> dict[Node, Budget]:
    """Give every function an equal part of the output's squared error.

    A series costs about the logarithm of its accuracy, and for such costs equal parts are cheapest.
    """
    budgets = {}
    for node, effects in sensitivity.items():
        total = float(effects.sum()) + 1e-300
        allowed = min(max(error / math.sqrt(len(sensitivity) * total), _LEAST_ERROR), _MOST_ERROR)
        # A feature that calibration found to matter little may matter more on other texts.
        importance = np.sqrt((effects * len(effects) / total + 0.25) / 1.25)
        budgets[node] = Budget(allowed, margin, importance, noise)
    return budgets
