"""Chebyshev series in the clear, and the guard that tells when one's input has left [-1, 1].

The guard is T_m of the input, for a large even m. It is at most 1 in size inside the range and
explodes outside. The guards of all slots and polynomials are added up into one health value.
"""

from __future__ import annotations

import math

import numpy as np

from fheformer import _native

# A guard of cosh(19) > 2^26 stands out from 2^24 others, as in BERT-base at 128 tokens. At 512,
# the silent strip is 7% wider than the fitted one, too little for a series to stray.
_GUARD_EXPONENT = 19
_MIN_GUARD_DEPTH = 7


def series_depth(degree: int) -> int:
    """Return the levels that a series of this degree takes."""
    return degree.bit_length()


def guard_depth(degree: int, wide: bool = False) -> int:
    """Return log2 of the guard's degree. Series of higher degree diverge sooner.

    A `wide` series was fitted as far out as the bluntest guard stays silent, and saves a level.
    """
    return max(series_depth(degree) + (1 if wide else 2), _MIN_GUARD_DEPTH)


def guard_slack(depth: int) -> float:
    """Return how far past 1 an input can be before a guard of this depth is certain to flag it."""
    return math.cosh(_GUARD_EXPONENT / 2**depth) - 1


def chebyshev_series(x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return the sum of coefficients[k] * T_k(x). Each coefficient broadcasts to x[0]."""
    period = x.shape[x.ndim - coefficients.ndim + 1 :]
    table = np.broadcast_to(coefficients, (len(coefficients), *period))
    values = _native.chebyshev_series(x, table.reshape(len(table), -1))
    return values.reshape(x.shape).astype(x.dtype, copy=False)
