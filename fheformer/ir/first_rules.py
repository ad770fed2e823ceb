"""The rules by which the first release chose a recipe and splits. Never change them.

Format 1 stores neither, so its upgrade needs these rules, and stored keys fit only their results.
The converter starts from some of them, and states where it departs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from fheformer.ir.recipe import DftStage, Recipe
from fheformer.ir.splits import Counts

_DIGIT_SLACK_BITS = 4


def first_recipe(
    log_degree: int,
    low: Sequence[int],
    high: Sequence[int],
    special: Sequence[int],
    insecure: bool,
) -> Recipe:
    """Return the recipe around these primes, unchecked."""
    if log_degree not in range(10, 18):
        raise ValueError("log_degree must be from 10 to 17")
    return Recipe(
        log_degree,
        tuple(low),
        tuple(high),
        tuple(special),
        insecure,
        base_primes=3,
        base_specials=min(3, len(special)),
        digits=first_digits([*low, *high], special),
        response_degree=1 << min(12, log_degree - 4 if insecure else log_degree),
        sparse_weight=32,
        message_ratio=724.0,
        eval_mod_range=12.5,
        eval_mod_degree=15,
        doublings=3,
        lowering=first_stages(log_degree, 5),
        raising=first_stages(log_degree, 4),
    )


def first_digits(chain: Sequence[int], special: Sequence[int]) -> tuple[int, ...]:
    """Each digit takes as many primes as the special ones can cover."""
    budget, room, digits = sum(map(math.log2, special)) - _DIGIT_SLACK_BITS, -math.inf, []
    for bits in map(math.log2, chain):
        if bits > room:
            digits.append(0)
            room = budget
        digits[-1] += 1
        room -= bits
    return tuple(digits)


def first_stages(log_degree: int, butterflies: int) -> tuple[DftStage, ...]:
    sizes = (min(butterflies, left) for left in range(log_degree - 1, 0, -butterflies))
    return tuple(DftStage(size, min(8, 1 << size), (2, 2, 4, 4, 8)[:size]) for size in sizes)


def first_giant_step(count: Callable[[int], Counts]) -> int:
    """`count` describes a transform with a given giant step, or with none for 0."""

    def weight(step: int) -> float:
        split = count(step)
        return (
            split.babies + split.distinct_babies + 1.5 * split.decompositions + 3.5 * split.giants
        )

    stride = count(0).stride
    return min((0, *(stride << doublings for doublings in range(7))), key=weight)
