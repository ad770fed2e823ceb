"""A student's BPMax, which is a polynomial already and only needs its guard."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numpy.polynomial import Chebyshev

from fheformer.convert.approximate.tensor import Budget, Tensor

_ROOM = 2  # in margins; a wider domain costs only a little precision


def bpmax(scores: Tensor, attrs: Mapping[str, Any], budget: Budget) -> Tensor:
    """(scores + offset)^power over each head's denominator. The caller masks the padding."""
    power = attrs["power"]
    # Dividing before the power gives every head weights of the same size.
    roots = attrs["denominators"][:, None, None] ** (1 / power)
    base = (scores + attrs["offset"]) / roots
    domain = base.range(_ROOM * budget.margin)
    series = Chebyshev.interpolate(lambda x: x**power, power, domain).coef
    return base.series(series, domain, lambda x: x**power)
