"""Chebyshev series in the clear, and the guard that tells when one's input has left [-1, 1].

The guard is T_m of the input, for a large even m. It is at most 1 in size inside the range and
explodes outside. The guards of all slots and polynomials are added up into one health value.
"""

from __future__ import annotations

import math

import numpy as np

# A guard of cosh(19) > 2^26 stands out from 2^24 others, which is more than BERT-base has.
_GUARD_EXPONENT = 19
_MIN_GUARD_DEPTH = 7
_BLOCK = 8192  # values whose three work arrays stay in cache


def series_depth(degree: int) -> int:
    """Return the levels that a series of this degree takes."""
    return degree.bit_length()


def guard_depth(degree: int) -> int:
    """Return log2 of the guard's degree. Series of higher degree diverge sooner."""
    return max(series_depth(degree) + 2, _MIN_GUARD_DEPTH)


def guard_slack(degree: int) -> float:
    """Return how far past 1 an input can be before it is certain to be flagged."""
    return math.cosh(_GUARD_EXPONENT / 2 ** guard_depth(degree)) - 1


def chebyshev_series(x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return the sum of coefficients[k] * T_k(x). Each coefficient broadcasts to x[0]."""
    if coefficients[0].size > 1:
        return np.stack([_clenshaw(part, coefficients) for part in x])
    flat, scalars = x.reshape(-1), coefficients.reshape(-1)
    blocks = [_clenshaw(flat[i : i + _BLOCK], scalars) for i in range(0, flat.size, _BLOCK)]
    return np.concatenate(blocks).reshape(x.shape)


def _clenshaw(x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    twice = 2 * x
    nearer, farther, spare = np.zeros_like(x), np.zeros_like(x), np.empty_like(x)
    for coefficient in coefficients[:0:-1]:
        np.multiply(twice, nearer, out=spare)
        spare -= farther
        spare += coefficient
        nearer, farther, spare = spare, nearer, farther
    return x * nearer - farther + coefficients[0]
