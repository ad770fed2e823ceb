"""GLUE's metrics, under the names that Hugging Face reports them by."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np


def accuracy(predictions: np.ndarray, targets: np.ndarray) -> float:
    return float(np.mean(predictions == targets))


def f1(predictions: np.ndarray, targets: np.ndarray) -> float:
    """Of class 1."""
    said, true = predictions == 1, targets == 1
    return float(2 * np.sum(said & true) / max(said.sum() + true.sum(), 1))


def _correlation(kind: str, predictions: np.ndarray, targets: np.ndarray) -> float:
    """Zero where it is undefined, as is usual for a model that always gives one answer."""
    from scipy import stats  # slow to import, and most commands never need it

    if np.ptp(predictions) == 0 or np.ptp(targets) == 0:
        return 0.0
    value = float(getattr(stats, kind)(predictions, targets).statistic)
    return value if math.isfinite(value) else 0.0


METRICS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "accuracy": accuracy,
    "f1": f1,
    "matthews_correlation": partial(_correlation, "pearsonr"),  # the same, on two classes
    "pearson": partial(_correlation, "pearsonr"),
    "spearmanr": partial(_correlation, "spearmanr"),
}
