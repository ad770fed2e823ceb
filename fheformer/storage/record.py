"""What a conversion saw, kept with the server's half for `inspect --html`."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from fheformer.ir.schema import Count, Real

_HOPELESS = 1e9  # stands for any larger error, and for one that is no number


@dataclass(frozen=True)
class Domain:
    """A polynomial's domain, and what calibration saw. By feature, it is the fullest one's."""

    path: str
    function: str
    degree: Count
    low: Real
    high: Real
    seen_low: Real
    seen_high: Real


@dataclass(frozen=True)
class LayerError:
    """After one function, on held-out texts, from all the polynomials so far and no noise."""

    path: str
    function: str
    error: Real


@dataclass(frozen=True)
class Record:
    domains: list[Domain] = field(default_factory=list)
    errors: list[LayerError] = field(default_factory=list)


def root_mean_square(values: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        size = np.sqrt(np.mean(np.square(values, dtype=np.float64)))
    return float(np.fmin(size, _HOPELESS**2))


def relative_error(ours: np.ndarray, plain: np.ndarray) -> float:
    """The root mean square of the difference, over that of `plain`."""
    with np.errstate(all="ignore"):
        return min(root_mean_square(ours - plain) / (root_mean_square(plain) + 1e-30), _HOPELESS)


def format_share(error: float) -> str:
    if not 1e-6 <= error < 10:
        return ">1000%" if error >= 10 else "<0.0001%"
    return f"{error:.0%}" if error >= 0.1 else f"{error:.1%}" if error >= 0.01 else f"{error:.4%}"
