"""Metrics, by Hugging Face's names for them. A multi-label example is a row of flags."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np


def accuracy(predictions: np.ndarray, targets: np.ndarray) -> float:
    return float(np.mean((predictions == targets).reshape(len(targets), -1).all(axis=1)))


def f1(predictions: np.ndarray, targets: np.ndarray) -> float:
    """Of class 1."""
    said, true = predictions == 1, targets == 1
    return float(2 * np.sum(said & true) / max(said.sum() + true.sum(), 1))


def f1_macro(predictions: np.ndarray, targets: np.ndarray) -> float:
    """The mean over every label of a multi-label task, or over the classes that occur."""
    if targets.ndim == 2:
        return float(np.mean(list(map(f1, predictions.T, targets.T))))
    classes = np.union1d(predictions, targets)
    return float(np.mean([f1(predictions == each, targets == each) for each in classes]))


def mse(predictions: np.ndarray, targets: np.ndarray) -> float:
    return float(np.mean(np.square(predictions - targets)))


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
    "f1_micro": f1,
    "f1_macro": f1_macro,
    "mse": mse,
    "matthews_correlation": partial(_correlation, "pearsonr"),  # the same, on two classes
    "pearson": partial(_correlation, "pearsonr"),
    "spearmanr": partial(_correlation, "spearmanr"),
}
