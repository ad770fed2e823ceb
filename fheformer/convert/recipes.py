"""Choosing a recipe. "Bootstrapping" in docs/architecture.md derives the sizes of its primes."""

from __future__ import annotations

from fheformer import _native
from fheformer.ir.first_rules import first_digits, first_recipe
from fheformer.ir.recipe import Recipe

_BASE_BITS = (40, 47, 47)
_HIGH_BITS = (50,) * 8 + (43,) * 4
_SPECIAL_BITS, _MOST_SPECIALS = 48, 11


def choose_recipe(
    log_degree: int, levels: int, scale_bits: int, bootstraps: bool = True, insecure: bool = False
) -> Recipe:
    """Spend what security leaves on special primes. The runtime refuses too long a chain."""
    sizes = [*_BASE_BITS, *[scale_bits] * levels, *_HIGH_BITS * bootstraps]
    # Toy rings get the chain of the real one, so that tests exercise the same digits.
    spare = _native.modulus_limit(1 << (16 if insecure else log_degree)) - sum(sizes)
    primes: list[int] = []
    for bits in sizes + [_SPECIAL_BITS] * min(max(spare // _SPECIAL_BITS, 2), _MOST_SPECIALS):
        primes.append(_native.ntt_prime(bits, log_degree, primes))
    chain, special, top = primes[: len(sizes)], primes[len(sizes) :], len(_BASE_BITS) + levels
    fewest = len(first_digits(chain, special))
    while len(special) > 2 and len(first_digits(chain, special[:-1])) == fewest:
        special.pop()
    return first_recipe(log_degree, chain[:top], chain[top:], special, insecure)
