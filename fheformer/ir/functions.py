"""The exact functions that an ACTIVATION node may name."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np


def _special(name: str, x: np.ndarray) -> np.ndarray:
    from scipy import special  # which is slow to import, and which a query does not need

    return np.asarray(getattr(special, name)(x))


def _gelu(x: np.ndarray) -> np.ndarray:
    return x * _special("ndtr", x)


def _gelu_tanh(x: np.ndarray) -> np.ndarray:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _quick_gelu(x: np.ndarray) -> np.ndarray:
    return x * _special("expit", 1.702 * x)


def _relu(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0.0)


def _silu(x: np.ndarray) -> np.ndarray:
    return x * _special("expit", x)


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "quick_gelu": _quick_gelu,
    "erf": partial(_special, "erf"),
    "relu": _relu,
    "tanh": np.tanh,
    "silu": _silu,
    "sigmoid": partial(_special, "expit"),
}


def function_of(attrs: Mapping[str, Any]) -> Callable[[np.ndarray], np.ndarray]:
    """Return what an ACTIVATION node with these attributes computes."""
    return attrs.get("curve") or ACTIVATIONS[attrs["function"]]
