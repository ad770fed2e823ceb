"""Everything about the arithmetic that a key or a stored program depends on, in plain data.

The converter chooses a recipe, and a model or a key file states it whole. The runtime checks it
(csrc/ckks/recipe.cpp) and runs it. docs/architecture.md explains today's values.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from fheformer.ir.chebyshev import series_depth
from fheformer.ir.schema import Count, Real


@dataclass(frozen=True)
class DftStage:
    """Layers of a bootstrap's FFT, merged into one linear transform that takes one product."""

    butterflies: Count
    baby_steps: Count  # in each giant step; an odd number of them lies evenly around 0
    # The same where a short period ends the FFT after 1, 2, ... of this stage's butterflies.
    last_baby_steps: tuple[Count, ...]


@dataclass(frozen=True)
class Recipe:
    log_degree: Count
    low: tuple[Count, ...]  # the base primes, and then one for each level
    high: tuple[Count, ...]  # EvalMod's, and then one for each raising stage; or none
    special: tuple[Count, ...]
    insecure: bool  # lifts the security limits, for tests on toy rings
    base_primes: Count  # at level 0: q0, and those that the lowering stages share
    base_specials: Count  # of a key for level 0, which has one digit unless it has them all
    digits: tuple[Count, ...]  # of the other keys: how many of the low and high primes are in each
    response_degree: Count  # of the subring that holds the secret of responses
    sparse_weight: Count  # of the secret under which a bootstrap raises the modulus
    # q0 over the largest message. The sine's error falls with its square, and noise grows with it.
    message_ratio: Real
    eval_mod_range: Real  # in multiples of q0
    eval_mod_degree: Count  # of the cosine's series in T_2
    doublings: Count  # of the cosine's angle
    # From slots to coefficients and back, each from its shortest span up.
    lowering: tuple[DftStage, ...]
    raising: tuple[DftStage, ...]
    trims_keys: bool = False  # a key for a low level leaves out the special primes that it can

    @property
    def slots(self) -> int:
        return 1 << self.log_degree - 1

    @property
    def levels(self) -> int:
        return len(self.low) - self.base_primes

    @property
    def primes(self) -> tuple[int, ...]:
        return self.low + self.high + self.special

    @property
    def log_qp(self) -> int:
        """The bits of the largest modulus that any key can have."""
        return math.ceil(sum(map(math.log2, self.primes)))

    @property
    def eval_mod_primes(self) -> int:
        return 1 + series_depth(self.eval_mod_degree) + self.doublings
