"""Fitting Chebyshev series to functions, in the fewest levels that meet an error."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev
from scipy import fft

from fheformer.ir.chebyshev import guard_slack

Function = Callable[[np.ndarray], np.ndarray]

MAX_DEPTH = 9
_LAWSON_ROUNDS = 20
_POINTS_PER_DEGREE = 6


def fit(function: Function, low: float, high: float, error: float, relative: bool) -> np.ndarray:
    """Return coefficients over [low, high]: the shallowest that meet `error`, or the deepest.

    The fit also covers the strip outside the domain where the guard may stay silent. A relative
    fit is for a positive domain, and keeps clear of zero.
    """
    middle, radius = (low + high) / 2, (high - low) / 2
    for depth in range(1, MAX_DEPTH + 1):
        degree = 2**depth - 1
        slack = radius * guard_slack(degree)
        start, end = (max(low - slack, 0.6 * low) if relative else low - slack), high + slack
        grid = _nodes(_POINTS_PER_DEGREE * (degree + 1))
        target = function(start + (grid + 1) * (end - start) / 2)
        series = _transform(target)[: degree + 1]
        scale = np.abs(target) if relative else np.ones_like(target)
        if relative:
            series = _minimax(grid, target, scale, degree, error)
        if np.max(np.abs(chebyshev.chebval(grid, series) - target) / scale) <= error:
            break
    points = middle + radius * _nodes(degree + 1)
    return _transform(chebyshev.chebval(2 * (points - start) / (end - start) - 1, series))


def _nodes(count: int) -> np.ndarray:
    return np.cos(np.pi * (np.arange(count) + 0.5) / count)


def _transform(values: np.ndarray) -> np.ndarray:
    """Return the series that takes `values` at the Chebyshev nodes."""
    series = fft.dct(values) / len(values)
    series[0] /= 2
    return series


def _minimax(
    grid: np.ndarray, target: np.ndarray, scale: np.ndarray, degree: int, goal: float
) -> np.ndarray:
    """Lawson's iteration: least squares, with weight moving to where the error is largest."""
    basis, wanted = chebyshev.chebvander(grid, degree) / scale[:, None], target / scale
    orthonormal, triangle = np.linalg.qr(basis)  # keeps the normal equations well conditioned
    weights = np.full(len(grid), 1 / len(grid))
    for _ in range(_LAWSON_ROUNDS):
        weighted = orthonormal.T * weights
        solution = np.linalg.solve(weighted @ orthonormal, weighted @ wanted)
        misfit = np.abs(orthonormal @ solution - wanted)
        # The weighted mean square bounds the best possible error from below.
        if np.sqrt(weights @ misfit**2) > goal or misfit.max() < 1e-12:
            break
        weights = weights * (misfit + 1e-3 * misfit.max())
        weights /= weights.sum()
    return np.linalg.solve(triangle, solution)
