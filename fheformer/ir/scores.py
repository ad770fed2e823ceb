"""The functions that a client applies to the logits that it has decrypted."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fheformer.errors import InputError


def log_softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=axis, keepdims=True)


def softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.exp(log_softmax(logits, axis))


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """Scale each vector along the last axis to length 1. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": lambda logits: logits,
    "sigmoid": lambda logits: np.exp(-np.logaddexp(0, -logits)),
    "softmax": softmax,
    "log_softmax": log_softmax,
}


def logit_threshold(threshold: float, output_function: str) -> float:
    """Return the logit at which a model's output passes `threshold`."""
    if output_function != "sigmoid":
        return threshold
    if not 0 < threshold < 1:
        raise InputError(
            "this model ends in a sigmoid, so `threshold` must lie between 0 and 1, but is "
            f"{threshold:g}"
        )
    return float(np.log(threshold / (1 - threshold)))
