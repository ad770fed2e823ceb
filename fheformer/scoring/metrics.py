"""GLUE's metrics, under the names that Hugging Face reports them by."""

from __future__ import annotations

import math

import numpy as np


def accuracy(predictions: np.ndarray, targets: np.ndarray) -> float:
    return float(np.mean(predictions == targets))


def f1(predictions: np.ndarray, targets: np.ndarray) -> float:
    """Of class 1."""
    said, true = predictions == 1, targets == 1
    return float(2 * np.sum(said & true) / max(said.sum() + true.sum(), 1))


def pearson(predictions: np.ndarray, targets: np.ndarray) -> float:
    return _correlation("pearsonr", predictions, targets)


def spearman(predictions: np.ndarray, targets: np.ndarray) -> float:
    return _correlation("spearmanr", predictions, targets)


def _correlation(kind: str, predictions: np.ndarray, targets: np.ndarray) -> float:
    """Zero where it is undefined, as is usual for a model that always gives one answer."""
    from scipy import stats  # slow to import, and most commands never need it

    if np.ptp(predictions) == 0 or np.ptp(targets) == 0:
        return 0.0
    value = float(getattr(stats, kind)(predictions, targets).statistic)
    return value if math.isfinite(value) else 0.0


METRICS = {
    "accuracy": accuracy,
    "f1": f1,
    "matthews_correlation": pearson,  # on two classes they are the same number
    "pearson": pearson,
    "spearmanr": spearman,
}
