"""True softmax by normalising and squaring (Cho, Hanrot, Kim, Park and Stehle, CCS 2024).

exp(x / 2^k) has a range that a polynomial inverse can cover. Each squaring restores one factor of
two. A row's normaliser cancels in the end, so every inverse but the last may be rough.
"""

from __future__ import annotations

import numpy as np

from fheformer.convert.approximate.tensor import Budget, Tensor

_ROUGH = 0.2
_MAX_SQUARINGS = 8
# The widest ratios of row sums that a precise and a rough inverse cover in six or seven levels.
_PRECISE_RATIO, _ROUGH_RATIO = 300, 5000


def softmax(scores: Tensor, mask: Tensor, budget: Budget) -> Tensor:
    """Softmax over the last axis, with no weight where `mask` is 0."""
    low, high = scores.range(budget.margin)
    drift = high - scores.range()[1]
    visible = np.where(mask.samples > 0, scores.samples - high, -np.inf)
    for squarings in range(_MAX_SQUARINGS + 1):
        root = 2**squarings
        sums = np.exp(visible / root).sum(axis=-1)
        room = np.exp(drift / root) * (1 + budget.margin)
        domain = (float(sums.min() / room), float(sums.max() * room))
        if domain[1] <= domain[0] * (_ROUGH_RATIO if squarings else _PRECISE_RATIO):
            break

    # Each squaring doubles a relative error, and the smallest row sets the absolute one.
    smallest_peak = np.exp((visible.max(axis=-1).min() - drift) / root)
    error = budget.error * smallest_peak / root
    powers = scores.approximate(lambda x: np.exp((x - high) / root), (low, high), error)
    weights = (powers.precise() * mask).precise()
    for _ in range(squarings):
        weights = _normalise(weights, domain, _ROUGH)
        weights = weights * weights
        # Numbers that add up to about 1 have squares that add up to between 1 / n and 1.
        domain = (0.98 * (1 - _ROUGH) ** 2 / scores.shape[-1], 1.02 * (1 + _ROUGH) ** 2)
    return _normalise(weights, domain, budget.error)


def _normalise(weights: Tensor, domain: tuple[float, float], error: float) -> Tensor:
    return weights * weights.sum().approximate(np.reciprocal, domain, error, relative=True)
