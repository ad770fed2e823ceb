"""The grid to which decrypted values are rounded.

With all its digits, a decrypted value is an exact linear equation for the secret key (Li and
Micciancio, Eurocrypt 2021). Rounded, it is an equation with an error, as an LWE sample is.
"""

from __future__ import annotations

import math

import numpy as np

_DEVIATION = 4.0  # a quarter over the 3.2 that our limits on moduli assume
_STEPS = 256  # of the grid within a tolerance, at least


def spacing_for(tolerance: float) -> float:
    """Return the largest power of two that is far under `tolerance`."""
    return math.ldexp(0.5, math.frexp(tolerance / _STEPS)[1])


def least_spacing(scale: float, period: int, shown: float) -> float:
    """Return a power of two whose rounding leaves `_DEVIATION` in a plaintext's coefficients.

    Each of the `shown` slots in a `period` gets an error of variance spacing² / 12, and adds it to
    a coefficient times scale / period and a cosine, whose mean square is a half.
    """
    least = _DEVIATION * period * math.sqrt(24 / min(shown, period)) / scale
    return math.ldexp(1, math.frexp(least)[1])


def round_to(values: np.ndarray, spacing: float) -> np.ndarray:
    return np.rint(values / spacing) * spacing + 0.0  # the sign of a zero would be one more bit
