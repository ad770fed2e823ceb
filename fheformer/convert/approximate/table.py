"""Activations by look-up table, for `--activation lut`.

A table reads its input modulo one turn, with noise of about a 8,000th of a turn, and is the same
for every feature. So that a few outliers neither wrap nor coarsen the rest, features are grouped by
their range, and each group gets an arc of the turn. The weights on either side take up the scales.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations, pairwise

import numpy as np

from fheformer import _native
from fheformer.convert.approximate.activation import feature_ranges
from fheformer.convert.approximate.tensor import Budget, Tensor
from fheformer.errors import ConversionError
from fheformer.ir.chebyshev import guard_depth, guard_slack
from fheformer.ir.graph import Op

_SIZE = _native.TABLE_SIZE
_REACH = 96  # of the noise, in entries: over ten deviations
_STRIP = 1 + guard_slack(guard_depth(1))  # the guard is silent up to this share of a domain
_MOST_GROUPS, _SPLITS = 4, 16
_LEAST_SHARE = 0.02  # of the turn, for a group that hardly matters
_NARROWINGS = 8


def by_table(function: Callable[[np.ndarray], np.ndarray], x: Tensor, budget: Budget) -> Tensor:
    """The guard is that of the affine map from each feature's domain onto its arc."""
    low, high = _finite_ranges(function, x, budget.margin)
    groups, shares = _group(low, high, np.broadcast_to(budget.importance**2, low.shape))
    # The entries around 0 stay 0, for the slots that hold no feature.
    ends = (_REACH + np.cumsum([0, *shares]) * (_SIZE - 2 * _REACH)).astype(int)
    table = np.zeros(_SIZE, np.int32)
    line, (offsets, gains) = np.empty((2, len(low))), np.empty((2, len(low)))
    for group, (start, end) in zip(groups, pairwise(ends), strict=True):
        low[group], high[group] = domain = low[group].min(), high[group].max()
        middle, half = (start + end - 1) / 2, ((end - start) / 2 - _REACH) / _STRIP
        line[:, group] = [[middle / _SIZE], [half / _SIZE]]
        unit = ((np.arange(start, end) - middle) / half).clip(-_STRIP, _STRIP)
        values = _values(function, *domain, unit)
        if not np.isfinite(values).all():
            raise _not_finite(x)
        offsets[group] = offset = np.clip(0, values.min(), values.max())
        size = np.abs(values - offset).max() or 1.0
        gains[group] = size / _native.TABLE_AMPLITUDE
        angles = np.arcsin((values - offset) / size)
        table[start:end] = np.rint(angles / (2 * np.pi) * _SIZE) % _SIZE

    slope = 2 * line[1] / (high - low)
    affine = np.array([slope, line[0] - slope * (low + high) / 2], np.float32)
    turns = x.series(line, (low, high), lambda samples: samples * affine[0] + affine[1])
    return turns.derive(Op.LOOK_UP, (), x.shape, table=table) * gains + offsets


def _values(
    function: Callable[[np.ndarray], np.ndarray], low: float, high: float, unit: np.ndarray
) -> np.ndarray:
    with np.errstate(all="ignore"):
        return function((low + high) / 2 + unit * (high - low) / 2)


def _finite_ranges(
    function: Callable[[np.ndarray], np.ndarray], x: Tensor, margin: float
) -> tuple[np.ndarray, np.ndarray]:
    """A margin shrinks on a side where it would leave the function's own domain, as log's."""
    centres, seen, radii = feature_ranges(x, margin)
    sides = []
    for sign in (-1, 1):
        for room in 0.5 ** np.arange(_NARROWINGS):
            side = centres + sign * (seen + room * (radii - seen))
            furthest = sign * np.max(sign * side) + sign * (_STRIP - 1) * radii.max()
            if np.isfinite(_values(function, centres.mean(), furthest, np.linspace(-1, 1))).all():
                break
        sides.append(side)
    return sides[0], sides[1]


def _group(
    low: np.ndarray, high: np.ndarray, weights: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the features of each group and its share of the turn, for the least squared error.

    A group's is its weight times (width / share)^2, so the best shares go by the cube root.
    """
    sizes = np.maximum(np.median(high) - low, high - np.median(low))
    order = np.argsort(sizes)
    marks = np.searchsorted(sizes[order], np.geomspace(sizes.min(), sizes.max(), _SPLITS))
    cuts = sorted({0, *marks[1:-1].tolist(), len(order)})
    roots = {
        (start, end): np.cbrt(weights[part].sum() * (high[part].max() - low[part].min()) ** 2)
        for start, end in combinations(cuts, 2)
        for part in [order[start:end]]
    }
    ways = (
        list(pairwise((0, *inner, len(order))))
        for count in range(_MOST_GROUPS)
        for inner in combinations(cuts[1:-1], count)
    )
    best = min(ways, key=lambda way: sum(map(roots.__getitem__, way)))
    shares = np.array([roots[span] for span in best])
    shares = np.maximum(shares / shares.sum(), _LEAST_SHARE)
    return [order[start:end] for start, end in best], shares / shares.sum()


def _not_finite(x: Tensor) -> ConversionError:
    return ConversionError(
        f"the activation after {x.node.path} is not finite near its calibrated inputs: clamp its "
        "input, so that it has a value a little beyond them too"
    )
