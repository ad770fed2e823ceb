"""OpenFHE's operations at the program's own levels, with evaluation keys alone.

Left alone, OpenFHE rescales late and keeps every prime. Here each result is rescaled at once and
cut to its level, which makes most key switches several times cheaper.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from fheformer.runtime.backends.openfhe.chain import BASE_PRIMES, WORD_BITS, Chain
from fheformer.runtime.backends.openfhe.routes import Routes

Ciphertext: TypeAlias = Any

_NEGLIGIBLE = 2.0**-40  # OpenFHE refuses a plaintext that rounds to zero
# Between a bootstrap's bound and its modulus. Each bit more doubles the noise, and quarters the
# sine's bend.
_HEADROOM_BITS = 6


class Arithmetic:
    def __init__(self, context: Any, chain: Chain, key_tag: str, routes: Routes) -> None:
        self.routes = routes
        self.key_switches = 0  # outside bootstraps
        self._context, self._chain, self._key_tag = context, chain, key_tag

    def level(self, x: Ciphertext) -> int:
        return int(self._chain.primes - BASE_PRIMES - x.GetLevel())

    def encode(self, period: np.ndarray, level: int) -> Any:
        slots, used = self._chain.slots, self._chain.primes - BASE_PRIMES - level
        values = np.resize(period, slots).astype(np.complex128)
        return self._context.MakeCKKSPackedPlaintext(values, 1, used, None, slots)

    def lower(self, x: Ciphertext, level: int) -> Ciphertext:
        """Also rescales a product. The levels' scales differ by too little to matter."""
        if self.level(x) == level and x.GetNoiseScaleDeg() == 1:
            return x
        x = self._context.Compress(x, BASE_PRIMES + level)
        x.SetScalingFactor(self._context.GetScalingFactorReal(x.GetLevel()))
        return x

    def add(self, *terms: Ciphertext) -> Ciphertext:
        return reduce(self._context.EvalAdd, terms)

    def add_plain(self, x: Ciphertext, constant: np.ndarray) -> Ciphertext:
        if np.abs(constant).max() < _NEGLIGIBLE:
            return x
        return self._context.EvalAdd(x, self._plain(constant, self.level(x)))

    def combine(
        self,
        level: int,
        products: Sequence[Sequence[Ciphertext]] = (),
        weighted: Iterable[tuple[Ciphertext, np.ndarray]] = (),
    ) -> Ciphertext:
        """The sum of products and of weighted terms, at `level`: one relinearisation in all."""
        context, total = self._context, None
        if products:
            pairs = ([self.lower(x, level + 1) for x in pair] for pair in products)
            sums = reduce(context.EvalAdd, (context.EvalMultNoRelin(*pair) for pair in pairs))
            total = context.Relinearize(sums)
            self.key_switches += 1
        for x, weights in weighted:
            if np.abs(weights).max() < _NEGLIGIBLE:
                if total is not None:
                    continue
                weights = np.zeros(1)
            term = context.EvalMult(self.lower(x, level + 1), self._plain(weights, level + 1))
            total = term if total is None else context.EvalAdd(total, term)
        return self.lower(total, level)

    def join(self, real: Ciphertext, imaginary: Ciphertext) -> Ciphertext:
        return self.add(real, self._times_i(imaginary))

    def rotate(self, x: Ciphertext, steps: int) -> Ciphertext:
        self.key_switches += len(self.routes[steps])
        return reduce(self._context.EvalRotate, self.routes[steps], x)

    def conjugate(self, x: Ciphertext) -> Ciphertext:
        self.key_switches += 1
        keys = self._context.GetEvalAutomorphismKeyMap(self._key_tag)
        return self._context.EvalAutomorphism(x, 2 * self._chain.degree - 1, keys)

    def bootstrap(self, inputs: Sequence[Ciphertext], bound: float, level: int) -> list[Ciphertext]:
        """A second input rides in the imaginary part."""
        joined = self.lower(self.join(*inputs) if len(inputs) == 2 else inputs[0], 0).Clone()
        # The bootstrap divides by the square of this ratio, and a part is the sum of two halves.
        joined.SetScalingFactor(joined.GetScalingFactor() * math.sqrt(2))
        shrinking = math.ceil(math.log2(bound)) + _HEADROOM_BITS
        self._context.SetCKKSBootCorrectionFactor(
            max(shrinking, WORD_BITS - self._chain.scale_bits)
        )
        fresh = self.lower(self._context.EvalBootstrap(joined), level)
        mirror = self.conjugate(fresh)
        results = [self.add(fresh, mirror)]
        if len(inputs) == 2:
            results.append(self._times_i(self._context.EvalSub(mirror, fresh)))
        return results

    def _times_i(self, x: Ciphertext) -> Ciphertext:
        """At a scale of 1, i is a monomial, which costs no level."""
        scale = self._context.GetScalingFactorReal(x.GetLevel())
        product = self._context.EvalMult(x, self.encode(np.array([1j / scale]), self.level(x)))
        product.SetNoiseScaleDeg(1)
        product.SetScalingFactor(scale)
        return product

    def _plain(self, period: np.ndarray, level: int) -> Any:
        """A real number needs no encoding."""
        is_number = len(period) == 1 and np.isrealobj(period)
        return float(period[0]) if is_number else self.encode(period, level)
