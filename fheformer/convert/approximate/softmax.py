"""True softmax by normalising and squaring (Cho, Hanrot, Kim, Park and Stehle, CCS 2024).

exp(x / 2^k) has a range that a polynomial inverse can cover. Each squaring restores one factor of
two. A row's normaliser cancels in the end, so every inverse but the last may be rough. A row
whose first sum is under its domain stays too small, so the next inverse's guard flags it.
"""

from __future__ import annotations

import math

import numpy as np

from fheformer.convert.approximate.fit import MAX_DEPTH, Function, fit, inverse_error, spare_room
from fheformer.convert.approximate.tensor import Budget, Tensor

_ROUGH = 0.15
# A smaller error of the first inverse leaves the next a narrower domain, and so less depth.
_FIRST_ERRORS = (_ROUGH, 0.08, 0.3, 0.03)
_MAX_SQUARINGS = 8
_ROUGH_RATIO = 15_000  # the widest ratio of row sums that a rough inverse covers in eight levels
_MOST_ROOM = 3.0
# Above a rough inverse's domain. A token that repeats gives a row many of its highest score.
_HEADROOM = 2.0
# In margins: how far an unseen row's largest score may drift, besides a share of their spread.
_DRIFT = 5.0
# The largest row sum. It balances the rounding noise of the powers against that of the inverse.
_TOP = 256.0
# Weights that add up to 1 have squares near 1 / n^2, which rounding would swamp. So they are made
# to add up to n to this power, at which the squares' noise equals that of their sum's inverse.
_GAIN_POWER = 0.375
_MOST_SQUARES_NOISE = 8.0  # in budgets, since few rows are flat


def softmax(scores: Tensor, mask: Tensor, budget: Budget) -> Tensor:
    """Softmax over the last axis, with no weight where `mask` is 0."""
    tokens = scores.shape[-1]
    visible = np.where(mask.samples > 0, scores.samples, -np.inf)
    for squarings in range(_MAX_SQUARINGS + 1):
        root = 2**squarings
        sums = log_sum_exp(visible, root)
        lowest, highest = float(sums.min()), float(sums.max())
        drift = budget.margin * ((highest - lowest) / 3 + _DRIFT)
        log_ratio = (highest - lowest + 2 * drift) / root
        precise_ratio = min(budget.error / budget.noise / 4, _ROUGH_RATIO / 4)
        if log_ratio <= math.log(_ROUGH_RATIO if squarings else precise_ratio):
            break

    ratio = min(math.exp(min(log_ratio, 50)), _ROUGH_RATIO)
    headroom = min(_HEADROOM, _ROUGH_RATIO / ratio) if squarings else 1
    ratio *= headroom
    errors = [*[_ROUGH] * squarings, budget.error]
    if squarings:
        errors[0] = min(
            _FIRST_ERRORS,
            key=lambda error: (
                _depth(ratio, error, rough=True)
                + _depth(
                    _ratio(_squares_domain(error, ratio, tokens, budget)), errors[1], rough=False
                )
            ),
        )
    degree = 2 ** _depth(ratio, errors[0], rough=squarings > 0) - 1
    most = min(_MOST_ROOM, math.sqrt(_ROUGH_RATIO / ratio))
    room = spare_room(ratio, degree, errors[0], most, rough=squarings > 0)
    gain = tokens**_GAIN_POWER if squarings else 1.0
    domain = (gain * _TOP / (ratio * room**2), gain * _TOP)
    top = highest + drift + root * math.log(room * headroom)

    weights = (_powers(scores, top, root, domain, budget).precise() * mask).precise()
    for done, error in enumerate(errors[:-1]):
        weights = _normalise(weights, domain, error, not done, gain)
        low, high = _squares_domain(error, _ratio(domain), tokens, budget)
        weights, domain = weights * weights, (gain**2 * low, gain**2 * high)
        # A bootstrap's noise follows the largest square, which is n^2 times those of a flat row.
        if budget.noise * tokens**1.5 > _MOST_SQUARES_NOISE * budget.error:
            weights.precise()
    return _normalise(weights, domain, budget.error, rough=False)


def _squares_domain(error: float, ratio: float, tokens: int, budget: Budget) -> tuple[float, float]:
    """Numbers that add up to about 1 have squares that add up to between 1 / n and 1."""
    # A bootstrap before or after the inverse adds this much in its worst slot.
    slip = error + 5 * budget.noise * ratio
    return (1 - slip) ** 2 / tokens, (1 + slip) ** 2


def _ratio(domain: tuple[float, float]) -> float:
    return domain[1] / domain[0]


def _depth(ratio: float, error: float, rough: bool) -> int:
    depths = range(1, MAX_DEPTH)
    return next((d for d in depths if inverse_error(ratio, 2**d - 1, rough) <= error), MAX_DEPTH)


def log_sum_exp(visible: np.ndarray, root: int) -> np.ndarray:
    """Return the one score whose exp(x / root) is a row's sum of them."""
    peaks = visible.max(axis=-1, keepdims=True)
    powers = visible - peaks
    powers /= root
    return peaks[..., 0] + root * np.log(np.exp(powers, out=powers).sum(axis=-1))


def _powers(
    scores: Tensor, top: float, root: int, sums: tuple[float, float], budget: Budget
) -> Tensor:
    """exp((x - top) / root) times the largest of the rows' `sums`, close enough for the least."""
    (low, high), least = scores.range(), sums[0] / scores.shape[-1]
    domain = (low - budget.margin * (high - low), max(top, high + budget.margin * _DRIFT))

    def power(squarings: int) -> Function:
        share = 0.5**squarings
        return lambda x: np.exp(((x - top) / root + math.log(sums[1])) * share)

    # Each squaring doubles a relative error, but halves the exponent that the series must follow.
    fits = [
        fit(power(n), *domain, budget.error / (root << n) * least ** (0.5**n), relative=False)
        for n in range(3)
    ]
    # At equal depth, more squarings mean fewer products and less noise.
    n = min(reversed(range(3)), key=lambda n: len(fits[n].series) << n)
    result = scores.series(fits[n].series, domain, power(n))
    for _ in range(n):
        result = result.precise() * result
    return result


def _normalise(
    weights: Tensor, domain: tuple[float, float], error: float, rough: bool, total: float = 1.0
) -> Tensor:
    return weights * weights.sum().approximate(lambda x: total / x, domain, error, True, rough)
