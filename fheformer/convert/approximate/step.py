"""The step function on [-1, 1], as a composite of short series (Lee, Lee, No and Kim, 2022)."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.polynomial import chebyshev
from scipy import optimize

from fheformer.convert.approximate.fit import minimax
from fheformer.ir.chebyshev import guard_depth, guard_slack

_DEGREE = 31
_INSIDE = 0.995  # each series stays this far inside the next one's domain, for the noise


@cache
def step_series(resolution: float) -> list[np.ndarray]:
    """Return series whose composite is 0 under -`resolution` and 1 over it."""
    chain: list[np.ndarray] = []
    reach, low = 1 + guard_slack(guard_depth(_DEGREE)), resolution
    while True:
        x = low + (reach - low) * (1 - np.cos(np.linspace(0, np.pi, 4000))) / 2
        basis, series = chebyshev.chebvander(x, _DEGREE)[:, 1::2], np.zeros(_DEGREE + 1)
        if low > 0.35:  # from here one series is flat to under the noise
            series[0], series[1::2] = 0.5, minimax(basis, np.full(len(x), 0.5), np.inf)
            return [*chain, series]
        # The odd series under 1 whose least value is greatest.
        ones = np.ones((len(x), 1))
        rules = np.block([[basis, 0 * ones], [-basis, ones]]), np.append(_INSIDE * ones, 0 * ones)
        goal = -np.eye(basis.shape[1] + 1)[-1]
        series[1::2] = optimize.linprog(goal, *rules, bounds=(None, None)).x[:-1]
        chain.append(series)
        low, reach = 0.98 * chebyshev.chebval(np.linspace(low, reach, 10**5), series).min(), 1.0
