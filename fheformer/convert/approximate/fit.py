"""Fitting Chebyshev series to functions, in the fewest levels that meet an error."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy import fft

from fheformer.ir.chebyshev import chebyshev_series, guard_depth, guard_slack

Function = Callable[[np.ndarray], np.ndarray]

MAX_DEPTH = 9
_LAWSON_ROUNDS = 10
_POINTS_PER_DEGREE = 6
_STRIP_SHARE = 0.5  # of the way from a positive domain to zero
_WIDEST_STRIP = 1 + guard_slack(guard_depth(1))


class Fit(NamedTuple):
    series: np.ndarray
    guard_depth: int
    error: float  # the largest, over the domain and the strip around it


def fit(
    function: Function, low: float, high: float, error: float, relative: bool, rough: bool = False
) -> Fit:
    """Return a series over [low, high]: the shallowest that meets `error`, or the deepest.

    The fit also covers the strip outside the domain where the guard may stay silent. A relative
    fit is for a positive domain, and has a guard that is sharp enough to keep clear of zero.
    A `rough` one is neither fitted nor guarded between zero and `low`, so a later step must check
    the result. That spares the guard about three levels.
    """
    for depth in range(1, MAX_DEPTH + 1):
        degree = 2**depth - 1
        guard, start, end = _guarded(low, high, degree, relative, rough)
        grid = _nodes(_POINTS_PER_DEGREE * (degree + 1))
        target = function(start + (grid + 1) * (end - start) / 2)
        series = _transform(target)[: degree + 1]
        scale = np.abs(target) if relative else np.ones_like(target)
        if relative:
            basis = chebyshev.chebvander(grid, degree)
            series = minimax(basis / scale[:, None], target / scale, error)
        reached = float(np.max(np.abs(chebyshev_series(grid, series) - target) / scale))
        if reached <= error:
            break
    share, centre = (high - low) / (end - start), (high + low - end - start) / (end - start)
    return Fit(_narrowed(series, share, centre), guard, reached)


def fit_each(
    function: Function, centres: np.ndarray, radii: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a long series for each of many domains, and its error when cut at each depth.

    They are [terms, domains] and [depths, domains]. `cut_each` finishes the fit.
    """
    points = _nodes(2 ** (MAX_DEPTH + 1))[:, None] * (radii * _WIDEST_STRIP) + centres
    series = _transform(function(points))
    tails = np.cumsum(series[::-1] ** 2, axis=0)[::-1]
    # Twice the root mean square over the domain, since inputs gather where the function bends.
    return series, np.sqrt(2 * tails[2 ** np.arange(1, MAX_DEPTH + 1)])


def cut_each(series: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Return `fit_each`'s series over their own domains, with zeros past each one's depth."""
    cut = np.zeros((2 ** depths.max(), len(depths)))
    for depth in np.unique(depths):
        chosen = depths == depth
        cut[: 2**depth, chosen] = _narrowed(series[: 2**depth, chosen], 1 / _WIDEST_STRIP)
    return cut


def inverse_error(ratio: float, degree: int, rough: bool = False) -> float:
    """Bound the relative error of a fit to 1 / x, and so to its root, which converges faster."""
    _, start, end = _guarded(1, ratio, degree, True, rough)
    root = math.sqrt(end / start)
    return float(2.2 * ((root - 1) / (root + 1)) ** (degree + 1))


def spare_room(ratio: float, degree: int, error: float, most: float, rough: bool = False) -> float:
    """Return the factor, up to `most`, by which each end of a relative fit moves out for free."""
    room = most
    while room > 1 and inverse_error(ratio * room**2, degree, rough) > error:
        room /= 1.05
    return max(room, 1.0)


def _guarded(
    low: float, high: float, degree: int, relative: bool, rough: bool
) -> tuple[int, float, float]:
    """Return the guard's depth, and the ends of what a series must be fitted over."""
    depth, radius = guard_depth(degree, wide=True), (high - low) / 2
    if rough:
        return depth, low, high + radius * guard_slack(depth)
    depth = guard_depth(degree)
    while relative and radius * guard_slack(depth) > _STRIP_SHARE * low:
        depth += 1
    strip = radius * guard_slack(depth)
    return depth, low - strip, high + strip


def _narrowed(series: np.ndarray, share: float, centre: float = 0.0) -> np.ndarray:
    """Return the same polynomials, as series over that `share` of their domain around `centre`."""
    points = centre + share * _nodes(len(series))
    return _transform(chebyshev.chebvander(points, len(series) - 1) @ series)


def _nodes(count: int) -> np.ndarray:
    return np.cos(np.pi * (np.arange(count) + 0.5) / count)


def _transform(values: np.ndarray) -> np.ndarray:
    """Return the series that takes `values` at the Chebyshev nodes."""
    series = fft.dct(values, axis=0) / len(values)
    series[0] /= 2
    return series


def minimax(basis: np.ndarray, wanted: np.ndarray, goal: float) -> np.ndarray:
    """Lawson's iteration: least squares, with weight moving to where the error is largest.

    It stops early once `goal` is out of reach.
    """
    orthonormal, triangle = np.linalg.qr(basis)  # keeps the normal equations well conditioned
    weights = np.full(len(basis), 1 / len(basis))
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
