"""OpenFHE's modulus chain for a program, within our security table.

Its sparse secrets have weight 192, which leaves too few bits. A dense one makes the bootstrap
up to 24 levels deep, and so the ring is twice the size of ours.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import Any

from fheformer import _native
from fheformer.errors import BackendError
from fheformer.ir.program import Code, Program

BASE_PRIMES = 2  # at level 0: what a bootstrap takes, and room for the health value
_LOG_DEGREE = 17
WORD_BITS = 60  # of the first prime and of each special one
_SCALE_BITS = (59, 58, 57, 56)  # each bit less is a bit of the bootstrap's precision
_LAYERS_PER_STAGE = 3  # of a bootstrap's FFTs; one more doubles a stage's diagonals
_BABY_STEPS = 4  # the fewest keys for a stage's 15 diagonals


@dataclass(frozen=True)
class Chain:
    degree: int
    slots: int
    primes: int
    scale_bits: int
    digits: int
    stages: list[int]  # empty if the program never bootstraps
    insecure: bool

    @classmethod
    def choose(cls, library: Any, program: Program) -> Chain:
        """The fewest digits, which make the smallest keys, and then the widest scale."""
        steps, ours = program.instructions, program.recipe
        primes = BASE_PRIMES + max(max(s.level, s.input_level(s.level)) for s in steps)
        stages = []
        if any(step.op is Code.BOOTSTRAP for step in steps):
            stages = [-(-(program.slots.bit_length() - 1) // _LAYERS_PER_STAGE)] * 2
            primes += library.CryptoContext.GetBootstrapDepth(stages, library.UNIFORM_TERNARY)
        degree = 1 << (ours.log_degree if ours.insecure else _LOG_DEGREE)
        for digits, bits in product((2, 3, 4), _SCALE_BITS):
            chain = cls(degree, program.slots, primes, bits, digits, stages, ours.insecure)
            if chain.log_qp <= _native.modulus_limit(1 << _LOG_DEGREE):
                return chain
        raise BackendError("this model is too deep for OpenFHE at 128 bits: use `backend='native'`")

    @property
    def specials(self) -> int:
        digit = WORD_BITS + (-(-self.primes // self.digits) - 1) * self.scale_bits
        return digit // WORD_BITS + 1

    @property
    def log_qp(self) -> int:
        """An upper bound. The last bit covers primes that lie just above their power of two."""
        return WORD_BITS * (1 + self.specials) + (self.primes - 1) * self.scale_bits + 1

    def polynomial_bytes(self, level: int) -> int:
        return 8 * self.degree * (BASE_PRIMES + level)

    @property
    def key_bytes(self) -> int:
        return 2 * self.digits * self._extended_bytes

    @property
    def table_bytes(self) -> int:
        """The diagonals of the bootstrap's transforms, which average 80% of the full chain."""
        return sum(self.stages) * (2 << _LAYERS_PER_STAGE) * self._extended_bytes * 4 // 5

    @property
    def _extended_bytes(self) -> int:
        return 8 * self.degree * (self.primes + self.specials)

    def make_context(self, library: Any) -> Any:
        """OpenFHE then checks the real moduli against the same limit."""
        settings = library.CCParamsCKKSRNS()
        settings.SetSecurityLevel(
            library.HEStd_NotSet if self.insecure else library.HEStd_128_classic
        )
        settings.SetRingDim(self.degree)
        settings.SetSecretKeyDist(library.UNIFORM_TERNARY)
        settings.SetBatchSize(self.slots)
        settings.SetCKKSDataType(library.COMPLEX)
        settings.SetMultiplicativeDepth(self.primes - 1)
        settings.SetFirstModSize(WORD_BITS)
        settings.SetScalingModSize(self.scale_bits)
        settings.SetNumLargeDigits(self.digits)
        settings.SetScalingTechnique(library.FLEXIBLEAUTO)  # a fixed scale loses 7 bits
        context = library.GenCryptoContext(settings)
        for feature in ("PKE", "KEYSWITCH", "LEVELEDSHE", "ADVANCEDSHE", "FHE"):
            context.Enable(getattr(library.PKESchemeFeature, feature))
        if self.stages:
            context.EvalBootstrapSetup(self.stages, [_BABY_STEPS] * 2, self.slots)
        return context
