"""What a response makes of outputs that are past its bound."""

from __future__ import annotations

import numpy as np


def wrapped_slots(slots: np.ndarray, bound: float) -> np.ndarray:
    """Wrap each row's polynomial, coefficient by coefficient, into [-bound, bound).

    Slot j of a period p is the polynomial's value at ζ^(5^j), for ζ = exp(iπ / 2p).
    """
    period, beyond = slots.shape[1], np.abs(slots).max(axis=1) > bound
    if not beyond.any():  # no coefficient is larger than the largest slot
        return slots
    places = np.array([pow(5, j, 4 * period) // 2 for j in range(period)])
    twist = np.exp(0.5j * np.pi * np.arange(2 * period) / period)
    values = np.empty((beyond.sum(), 2 * period))
    values[:, places] = values[:, -1 - places] = slots[beyond]
    coefficients = (np.fft.fft(values, norm="forward") / twist).real
    coefficients = (coefficients + bound) % (2 * bound) - bound
    result = slots.copy()
    result[beyond] = np.fft.ifft(coefficients * twist, norm="forward").real[:, places]
    return result
