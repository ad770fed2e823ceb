"""Choosing a recipe. "Bootstrapping" in docs/architecture.md derives the sizes of its primes."""

from __future__ import annotations

from dataclasses import dataclass, replace

from fheformer import _native
from fheformer.ir.first_rules import first_digits, first_recipe
from fheformer.ir.recipe import DftStage, Recipe

MOST_LEVELS = 18
_SPECIAL_BITS, _MOST_SPECIALS = 48, 12
_EVAL_MOD_PRIMES, _RAISING_PRIMES, _RAISING_BITS = 8, 5, 38
_EVAL_MOD_RANGE = 15.5  # exceeded once in 2^132 bootstraps


@dataclass(frozen=True)
class Precision:
    """The bits of each kind of prime."""

    base: tuple[int, ...]
    scale: int
    eval_mod: int
    noise: float  # the deviation that a bootstrap then adds, over its bound, in the ring of 2^16
    levels: tuple[int, ...] = (10, 12, 14, 16, MOST_LEVELS)  # that the scheduler is offered


FINE = Precision(base=(40, 44, 44), scale=40, eval_mod=50, noise=8e-7)
MEDIUM = Precision(base=(40, 38, 38), scale=36, eval_mod=50, noise=8e-7)
# Up to 15 levels, its keys have two digits.
COARSE = Precision(
    base=(48, 48), scale=33, eval_mod=48, noise=3e-6, levels=(11, 13, 15, MOST_LEVELS)
)


def choose_recipe(
    log_degree: int,
    levels: int,
    scale_bits: int,
    bootstraps: bool = True,
    insecure: bool = False,
    precision: Precision = FINE,
) -> Recipe:
    """Spend what security leaves on special primes. The runtime refuses too long a chain."""
    raising = _raising_stages(log_degree)
    high = [precision.eval_mod] * _EVAL_MOD_PRIMES
    high += [_RAISING_BITS] * max(len(raising), _RAISING_PRIMES)
    sizes = [*precision.base, *[scale_bits] * levels, *high * bootstraps]
    # Toy rings get the chain of the real one, so that tests exercise the same digits.
    spare = _native.modulus_limit(1 << (16 if insecure else log_degree)) - sum(sizes)
    primes: list[int] = []
    for bits in sizes + [_SPECIAL_BITS] * min(max(spare // _SPECIAL_BITS, 2), _MOST_SPECIALS):
        primes.append(_native.ntt_prime(bits, log_degree, primes))
    chain, special, top = primes[: len(sizes)], primes[len(sizes) :], len(precision.base) + levels
    switched = chain[: len(chain) - bootstraps]  # a bootstrap's first stage needs no special primes
    fewest = len(first_digits(switched, special))
    while len(special) > 2 and len(first_digits(switched, special[:-1])) == fewest:
        special.pop()
    return replace(
        first_recipe(log_degree, chain[:top], chain[top:], special, insecure),
        base_primes=len(precision.base),
        eval_mod_range=_EVAL_MOD_RANGE,
        raising=raising,
        trims_keys=True,
    )


def _raising_stages(log_degree: int) -> tuple[DftStage, ...]:
    """Three butterflies have 15 diagonals, which take four baby steps and two giant ones."""
    sizes = (min(3, left) for left in range(log_degree - 1, 0, -3))
    steps = (2, 2, 5)
    return tuple(DftStage(size, steps[size - 1], steps[:size]) for size in sizes)
