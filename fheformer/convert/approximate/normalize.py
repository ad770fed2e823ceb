"""LayerNorm's inverse square root, on one ciphertext of variances as in MOAI (Zhang et al.)."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fheformer.convert.approximate.fit import fit, spare_room
from fheformer.convert.approximate.tensor import Budget, Tensor
from fheformer.ir.graph import Op

_ROUGH = 0.1
_MOST_ROOM = 2.0
_PRODUCT_NOISE = 0.2  # about what is left of the noise where the variance is not bootstrapped
# Past this ratio of variances, an estimate is built up in several steps. A bootstrap's noise in the
# worst slot would soon be too much for it, and its guard would take a twelfth level, which a
# decoder's stream cannot spare.
_STEP_RATIO = 23_000


def normalised(x: Tensor, epsilon: float, groups: int, root: Callable[[Tensor], Tensor]) -> Tensor:
    """Each of a row's `groups` over the root of its mean square. `root` takes 1 / sqrt."""
    squares, (rows, width) = (x * x).precise(), x.shape
    if groups == 1:
        return x * root(squares.sum() / width + epsilon)
    members = np.kron(np.eye(groups), np.ones(width // groups))
    means = {"weight": members * groups / width, "bias": np.full(groups, epsilon)}
    variances = squares.derive(Op.LINEAR, (), (rows, groups), **means)
    # One series serves all groups, so each is brought to the middle of its domain.
    seen = variances.samples.reshape(-1, groups).astype(float)
    typical = np.sqrt(seen.min(axis=0) * seen.max(axis=0)) + 1e-30
    back = {"weight": members.T / np.sqrt(typical), "bias": np.zeros(width)}
    return x * root(variances / typical).derive(Op.LINEAR, (), x.shape, **back)


def inverse_sqrt(variance: Tensor, budget: Budget) -> Tensor:
    """1 / sqrt(variance), to a relative error."""
    low, high = float(variance.samples.min()), float(variance.samples.max())
    room = (1 + budget.margin) ** 2
    domain = (low / room, high * room)
    noise = budget.noise * high / low
    if _PRODUCT_NOISE * noise <= budget.error and domain[1] <= domain[0] * _STEP_RATIO:
        roomy, reached = _roomy(domain, budget.error)
        if reached <= budget.error:
            result = variance.approximate(_inverse_sqrt, roomy, budget.error, relative=True)
            if noise > budget.error:  # only now, or its shifted copy would be open to a bootstrap
                variance.precise()
            return result

    # Each later step measures the estimate against a variance that was never bootstrapped.
    estimate, domain = _estimate(variance.precise(), domain)
    while domain[1] > 2 * domain[0]:
        correction, domain = _estimate(_residual(variance, estimate), domain)
        estimate = estimate * correction
    residual = _residual(variance, estimate)
    return estimate * residual.approximate(_inverse_sqrt, domain, budget.error, relative=True)


def _estimate(x: Tensor, domain: tuple[float, float]) -> tuple[Tensor, tuple[float, float]]:
    """Return a rough 1 / sqrt(x), and the range of x times its square."""
    floor = max(domain[1] / _STEP_RATIO - domain[0], 0.0)
    if not floor:
        domain, _ = _roomy(domain, _ROUGH, rough=True)
    lifted = (domain[0] + floor, domain[1] + floor)
    estimate = (x + floor).approximate(_inverse_sqrt, lifted, _ROUGH, relative=True, rough=True)
    least = (1 - 1.5 * _ROUGH) ** 2 * domain[0] / lifted[0]
    return estimate, (least, (1 + 1.5 * _ROUGH) ** 2)


def _residual(variance: Tensor, estimate: Tensor) -> Tensor:
    return (variance * estimate).precise() * estimate


def _roomy(
    domain: tuple[float, float], error: float, rough: bool = False
) -> tuple[tuple[float, float], float]:
    """Return the domain as wide as its degree allows, and the error that the degree reaches."""
    fitted = fit(_inverse_sqrt, *domain, error, relative=True, rough=rough)
    most = min(_MOST_ROOM, (_STEP_RATIO * domain[0] / domain[1]) ** 0.5)
    room = spare_room(domain[1] / domain[0], len(fitted.series) - 1, error, most, rough)
    return (domain[0] / room, domain[1] * room), fitted.error


def _inverse_sqrt(x: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(x)
