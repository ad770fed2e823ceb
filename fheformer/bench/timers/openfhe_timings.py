"""Prints the seconds of one OpenFHE operation. It runs in another Python, without fheformer."""

from __future__ import annotations

import statistics
import sys
import timeit
from collections.abc import Callable
from typing import Any

import openfhe

DEGREE = 1 << 16
SLOTS = DEGREE // 2


def _context(depth: int, scale_bits: int, bootstraps: bool) -> Any:
    settings = openfhe.CCParamsCKKSRNS()
    settings.SetRingDim(DEGREE)
    settings.SetSecurityLevel(openfhe.HEStd_128_classic)
    settings.SetMultiplicativeDepth(depth)
    settings.SetFirstModSize(60)
    settings.SetScalingModSize(scale_bits)
    settings.SetNumLargeDigits(3)
    settings.SetScalingTechnique(openfhe.FLEXIBLEAUTO if bootstraps else openfhe.FIXEDMANUAL)
    if bootstraps:
        settings.SetSecretKeyDist(openfhe.SPARSE_ENCAPSULATED)
    context = openfhe.GenCryptoContext(settings)
    for feature in ("PKE", "KEYSWITCH", "LEVELEDSHE", "ADVANCEDSHE", "FHE"):
        context.Enable(getattr(openfhe.PKESchemeFeature, feature))
    return context


def _encrypt(context: Any, keys: Any, used_levels: int = 0) -> Any:
    plaintext = context.MakeCKKSPackedPlaintext([0.5] * SLOTS, 1, used_levels)
    return context.Encrypt(keys.publicKey, plaintext)


def _median(operation: Callable[[], object], repeats: int) -> float:
    return statistics.median(timeit.repeat(operation, number=1, repeat=repeats + 1)[1:])


def rotate() -> float:
    """With 22 levels of 50 bits: log Q = 1160."""
    context = _context(22, 50, bootstraps=False)
    keys = context.KeyGen()
    context.EvalRotateKeyGen(keys.secretKey, [1])
    x = _encrypt(context, keys)
    return _median(lambda: context.EvalRotate(x, 1), 11)


def multiply() -> float:
    context = _context(22, 50, bootstraps=False)
    keys = context.KeyGen()
    context.EvalMultKeyGen(keys.secretKey)
    x, y = _encrypt(context, keys), _encrypt(context, keys)
    return _median(lambda: context.Rescale(context.EvalMult(x, y)), 11)


def bootstrap() -> float:
    """Leaves two levels of 59 bits, the most that OpenFHE's own check allows in this ring."""
    budget = [4, 4]
    depth = 2 + openfhe.CryptoContext.GetBootstrapDepth(budget, openfhe.SPARSE_ENCAPSULATED)
    context = _context(depth, 59, bootstraps=True)
    context.EvalBootstrapSetup(budget, [0, 0], SLOTS)
    keys = context.KeyGen()
    context.EvalMultKeyGen(keys.secretKey)
    context.EvalBootstrapKeyGen(keys.secretKey, SLOTS)
    x = _encrypt(context, keys, depth - 1)
    return _median(lambda: context.EvalBootstrap(x), 1)


if __name__ == "__main__":
    print({"rotate": rotate, "multiply": multiply, "bootstrap": bootstrap}[sys.argv[1]]())
