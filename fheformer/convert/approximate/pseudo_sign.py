"""GELU and tanh as a composite of short series (Park, Lee and Lee, "Powerformer", 2025).

An odd function that levels off at 1 is nearly a sign. A few odd polynomials drive all but a strip
around zero to ±1, and a last one gives that strip the function's shape. The composite is deeper
than one series, but takes fewer products where the domain is wide.
"""

from __future__ import annotations

import math
from itertools import product

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from fheformer.convert.approximate.fit import Function, minimax
from fheformer.convert.approximate.tensor import Budget, Tensor
from fheformer.ir.chebyshev import guard_depth, guard_slack, series_depth

_SIGN_DEGREE = 7
_MOST_SIGNS = 6
_LAST_DEGREES = (7, 15, 31)
_STRIPS = (1.0, 1.3, 1.7)  # in widths of the function's bend
_POINTS = 3000
# Each series but the last stays this far inside the next one's domain, for the noise.
_INSIDE = 0.995


def tanh(x: Tensor, budget: Budget) -> Tensor:
    return _pseudo_sign(x, np.tanh, np.ones_like, budget)


def gelu(x: Tensor, budget: Budget) -> Tensor:
    erf = _pseudo_sign(x, lambda v: special.erf(v / math.sqrt(2)), lambda v: (v + 1) / 2, budget)
    return x * (erf * 0.5 + 0.5)


def _pseudo_sign(x: Tensor, function: Function, weight: Function, budget: Budget) -> Tensor:
    """`weight` says how much an error counts at each positive input."""
    radius = max(map(abs, x.range(budget.margin)))
    for series in _composite(function, weight, radius, budget.error):
        x, radius = x.polynomial(series, (-radius, radius)), 1.0
    return x


def _composite(
    function: Function, weight: Function, radius: float, error: float
) -> list[np.ndarray]:
    """Return the shallowest chain of series that meets `error`, or else the closest one."""
    reach = 1 + guard_slack(guard_depth(1))  # as far as the first guard may stay silent
    unit = reach * np.linspace(0, 1, _POINTS) ** 2
    target, scale = function(unit * radius), 1 / weight(unit * radius)
    bend = min(unit[np.argmax(1 - target <= error * scale / 2)] or reach, reach / 2)

    chains = []
    for strip in _STRIPS:
        signs: list[np.ndarray] = []
        values, start, end = unit, strip * bend, reach
        for _ in range(_MOST_SIGNS + 1):
            chains.append((signs, values))
            flat = np.linspace(start, end, _POINTS // 10)
            series = _odd_fit(flat, np.ones_like(flat), np.ones_like(flat), _SIGN_DEGREE)
            series *= _INSIDE / chebyshev.chebval(np.linspace(0, end, _POINTS), series).max()
            signs, values = [*signs, series], chebyshev.chebval(values, series)
            start, end = min(chebyshev.chebval(flat, series).min(), 0.9), _INSIDE

    def depth(option: tuple[tuple[list[np.ndarray], np.ndarray], int]) -> int:
        return len(option[0][0]) * series_depth(_SIGN_DEGREE) + series_depth(option[1])

    best: tuple[float, list[np.ndarray]] = (math.inf, [])
    for (signs, values), degree in sorted(product(chains, _LAST_DEGREES), key=depth):
        last = _odd_fit(values, target, scale, degree)
        reached = float(np.max(np.abs(chebyshev.chebval(values, last) - target) / scale))
        if reached < best[0]:
            best = reached, [*signs, last]
        if reached <= error:
            break
    return best[1]


def _odd_fit(x: np.ndarray, target: np.ndarray, scale: np.ndarray, degree: int) -> np.ndarray:
    series = np.zeros(degree + 1)
    basis = chebyshev.chebvander(x, degree)[:, 1::2]
    series[1::2] = minimax(basis / scale[:, None], target / scale, math.inf)
    return series
