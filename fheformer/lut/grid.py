"""The values that an encrypted array can hold, and the residues that stand for them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from fheformer import _native
from fheformer.errors import InputError

POINTS = 512
# Residues from one point to the next. Noise of under half that is rounded away.
SPACING = _native.TABLE_SIZE // POINTS
_LARGEST = 1e300


@dataclass(frozen=True)
class Grid:
    """512 evenly spaced points, from `low` to one step short of `high`."""

    low: float
    high: float

    def __post_init__(self) -> None:
        numbers = isinstance(self.low, Real) and isinstance(self.high, Real)
        if not (numbers and -_LARGEST < self.low < self.high < _LARGEST):
            raise InputError(f"a grid needs two finite numbers with low < high, not {self!r:.80}")
        for name in ("low", "high"):
            object.__setattr__(self, name, float(getattr(self, name)))
        if not (np.diff(self.points) > 0).all():
            raise InputError(f"the points of {self} are too close for a float: widen it")

    @classmethod
    def covering(cls, values: ArrayLike) -> Grid:
        """Choose a grid for some values.

        Args:
            values: The numbers that it must span.

        Returns:
            The finest grid of multiples of a power of two that does. It holds whole numbers exactly
            if they differ by at most 511.

        Raises:
            InputError: A value is not finite.
        """
        array = finite(values, "the values")
        low, high = (float(array.min()), float(array.max())) if array.size else (0.0, 0.0)
        span = max(high - low or 1.0, 1e-12 * max(-low, high), 1 / _LARGEST)
        step = 2.0 ** math.floor(math.log2(span / (POINTS - 1)))
        while math.ceil(high / step) - math.floor(low / step) >= POINTS:
            step *= 2
        start = math.floor(low / step) * step
        return cls(start, start + POINTS * step)

    @property
    def step(self) -> float:
        return (self.high - self.low) / POINTS

    @property
    def points(self) -> np.ndarray:
        return self.low + self.step * np.arange(POINTS)

    def nearest(self, values: ArrayLike, name: str = "the values") -> np.ndarray:
        """Return the index of each value's nearest point. Raises InputError outside the grid."""
        array = finite(values, name)
        if (outside := (array < self.low) | (array > self.high)).any():
            raise InputError(
                f"{name} include {array[outside][0]:g}, which is outside {self}: widen the grid"
            )
        return np.minimum(np.rint((array - self.low) / self.step), POINTS - 1).astype(np.int64)


def finite(values: ArrayLike, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biuf" and (np.abs(array := array.astype(float)) < _LARGEST).all():
            return array
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must all be finite real numbers")


def phases_of(indices: np.ndarray) -> np.ndarray:
    """From points' indices to residues of the samples' prime."""
    return np.rint(indices * (SPACING * _native.SAMPLE_MODULUS / _native.TABLE_SIZE)).astype(int)


def indices_of(residues: np.ndarray) -> np.ndarray:
    """From noisy residues of the plaintext modulus, whole or not, to the nearest points."""
    shifted = (residues + SPACING // 2) % _native.TABLE_SIZE
    return np.minimum(shifted // SPACING, POINTS - 1).astype(np.int64)
