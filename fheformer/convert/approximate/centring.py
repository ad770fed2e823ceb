"""Bringing the rows of attention scores to a common height, for free.

Softmax ignores a shift of a whole row, but its cost follows how far apart the rows lie. Taking a
fixed vector from every key shifts each row by a linear function of its query, and goes into the
keys' bias. Each head's vector is fitted to predict the height of its rows.
"""

from __future__ import annotations

import numpy as np

from fheformer.convert.approximate.softmax import log_sum_exp

_ROOT = 2  # that of most layers; the fit hardly depends on it
_ROWS_PER_UNKNOWN = 30  # with fewer, the fit would follow the calibration texts too closely
_RIDGE = 1e-3


def centre_rows(
    queries: np.ndarray, scores: np.ndarray, visible: np.ndarray, text: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return slopes [heads, head width] and offsets [heads]: a row's height is about their sum.

    `queries` is [texts, rows, features], and `scores` and `visible` [texts, heads, rows, tokens].
    `text` says which rows are not padding.
    """
    heads = scores.shape[1]
    heights = log_sum_exp(np.where(visible, scores, -np.inf), _ROOT)
    y = heights.swapaxes(1, 2)[text].T[..., None].astype(float)  # [heads, samples, 1]
    x = queries[text].reshape(y.shape[1], heads, -1).swapaxes(0, 1).astype(float)
    width = x.shape[-1]

    slopes = np.zeros((heads, width, 1))
    if y.shape[1] >= _ROWS_PER_UNKNOWN * width:
        centred = x - x.mean(axis=1, keepdims=True)
        gram = centred.swapaxes(1, 2) @ centred
        ridge = _RIDGE * np.trace(gram, axis1=1, axis2=2) / width + 1e-9
        slopes = np.linalg.solve(
            gram + ridge[:, None, None] * np.eye(width), centred.swapaxes(1, 2) @ y
        )
        # Least squares minds the many rows, and the cost follows the extremes.
        slopes *= (np.ptp(y - x @ slopes, axis=1) < np.ptp(y, axis=1))[..., None]
    rest = (y - x @ slopes)[..., 0]
    return slopes[..., 0], (rest.min(axis=1) + rest.max(axis=1)) / 2
