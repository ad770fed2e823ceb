"""LayerNorm's inverse square root, on one ciphertext of variances as in MOAI (Zhang et al.)."""

from __future__ import annotations

import numpy as np

from fheformer.convert.approximate.tensor import Budget, Tensor

_ROUGH = 0.1
# Past this ratio of variances, one polynomial is deeper than two and drowns in bootstrap noise.
_ONE_STEP_RATIO = 300


def inverse_sqrt(variance: Tensor, budget: Budget) -> Tensor:
    """1 / sqrt(variance), to a relative error."""
    room = (1 + budget.margin) ** 2
    domain = (float(variance.samples.min()) / room, float(variance.samples.max()) * room)
    if domain[1] <= domain[0] * _ONE_STEP_RATIO:
        return variance.approximate(_inverse_sqrt, domain, budget.error, relative=True)
    # The second step measures the estimate against a variance that was never bootstrapped.
    estimate = variance.precise().approximate(_inverse_sqrt, domain, _ROUGH, relative=True)
    residual = (variance * estimate).precise() * estimate
    near_one = ((1 - 1.5 * _ROUGH) ** 2, (1 + 1.5 * _ROUGH) ** 2)
    return estimate * residual.approximate(_inverse_sqrt, near_one, budget.error, relative=True)


def _inverse_sqrt(x: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(x)
