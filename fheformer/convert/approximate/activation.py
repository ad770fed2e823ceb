"""Activations, with a domain and a degree for each feature.

Outliers are a few features of thousands. The rest get short series, and the weights on either side
take up each feature's scale.
"""

from __future__ import annotations

import numpy as np
import torch

from fheformer.convert import torch_ops
from fheformer.convert.approximate.fit import MAX_DEPTH, cut_each, fit_each
from fheformer.convert.approximate.step import step_series
from fheformer.convert.approximate.tensor import Budget, Tensor
from fheformer.ir.functions import ACTIVATIONS

# In margins. A feature that was quiet in calibration may fire on an unseen word, so each also gets
# room in proportion to the typical feature's range.
_OWN_ROOM, _SHARED_ROOM = 2, 8
_MOST_SHORTFALL = 2.0  # of the longest series, before ReLU pays for bootstraps between short ones
# The resolutions of three series and of four. ReLU is then off by at most 1/25 of that.
_COARSE_STEP, _FINE_STEP = 1e-3, 5e-5


def feature_ranges(x: Tensor, margin: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each feature's centre, its calibrated radius, and that with room for other texts."""
    low, high = (extreme(x.samples, axis=(0, 1)).astype(float) for extreme in (np.min, np.max))
    centres, radii = (low + high) / 2, (high - low) / 2
    typical = max(np.median(radii), centres.std(), 1e-3)  # even if the texts are all alike
    return centres, radii, radii + margin * (_OWN_ROOM * radii + _SHARED_ROOM * typical)


def activation(name: str, x: Tensor, budget: Budget) -> Tensor:
    """The function `name`, to an absolute error."""
    centres, _, radii = feature_ranges(x, budget.margin)
    series, errors = fit_each(ACTIVATIONS[name], centres, radii)
    squared_errors = (errors * budget.importance / budget.error) ** 2
    if name == "relu" and squared_errors[-1].mean() > _MOST_SHORTFALL**2:
        return _relu_by_steps(x, np.abs(centres) + radii, budget)
    depths = _depths(squared_errors)

    def exact(samples: np.ndarray) -> np.ndarray:
        return torch_ops.ACTIVATIONS[name](torch.from_numpy(samples)).numpy()

    return x.series(cut_each(series, depths), (centres - radii, centres + radii), exact, wide=True)


def _relu_by_steps(x: Tensor, sizes: np.ndarray, budget: Budget) -> Tensor:
    """One series gains only a bit with each level at a kink. x times its step goes on further."""
    wanted = budget.error / np.sqrt(np.mean((sizes * budget.importance) ** 2))
    first, *others = step_series(_COARSE_STEP if 100 * wanted > _COARSE_STEP else _FINE_STEP)
    step = x.series(first, (-sizes, sizes))
    for series in others:
        step = step.series(series, (-1, 1))
    return x * step


def _depths(squared_errors: np.ndarray) -> np.ndarray:
    """From [depths, features] to each feature's depth, for a mean squared error of at most 1.

    The deepest feature sets the levels, so that depth is the least that can meet the mean. Under
    it, the features share out what remains, and each stops at the first depth within its share.
    """
    features = np.arange(squared_errors.shape[1])
    enough = squared_errors.mean(axis=1) <= 0.5
    deepest = int(enough.argmax()) if enough.any() else MAX_DEPTH - 1
    for share in 2.0 ** np.arange(8, -2, -1):
        within = squared_errors[: deepest + 1] <= share
        chosen = np.where(within.any(axis=0), within.argmax(axis=0), deepest)
        if squared_errors[chosen, features].mean() <= 1:
            break
    return chosen + 1
