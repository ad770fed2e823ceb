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


def _context(
    depth: int,
    scale_bits: int,
    sparse: bool = False,
    first_bits: int = 60,
    rescales: bool = False,
    digits: int = 3,
) -> Any:
    settings = openfhe.CCParamsCKKSRNS()
    settings.SetRingDim(DEGREE)
    settings.SetSecurityLevel(openfhe.HEStd_128_classic)
    settings.SetMultiplicativeDepth(depth)
    settings.SetFirstModSize(first_bits)
    settings.SetScalingModSize(scale_bits)
    settings.SetNumLargeDigits(digits)
    settings.SetScalingTechnique(openfhe.FLEXIBLEAUTO if rescales else openfhe.FIXEDMANUAL)
    if sparse:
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
    context = _context(22, 50)
    keys = context.KeyGen()
    context.EvalRotateKeyGen(keys.secretKey, [1])
    x = _encrypt(context, keys)
    return _median(lambda: context.EvalRotate(x, 1), 11)


def multiply() -> float:
    context = _context(22, 50)
    keys = context.KeyGen()
    context.EvalMultKeyGen(keys.secretKey)
    x, y = _encrypt(context, keys), _encrypt(context, keys)
    return _median(lambda: context.Rescale(context.EvalMult(x, y)), 11)


def bootstrap() -> float:
    """Leaves two levels of 59 bits, the most that OpenFHE's own check allows in this ring."""
    budget = [4, 4]
    depth = 2 + openfhe.CryptoContext.GetBootstrapDepth(budget, openfhe.SPARSE_ENCAPSULATED)
    context = _context(depth, 59, sparse=True, rescales=True)
    context.EvalBootstrapSetup(budget, [0, 0], SLOTS)
    keys = context.KeyGen()
    context.EvalMultKeyGen(keys.secretKey)
    context.EvalBootstrapKeyGen(keys.secretKey, SLOTS)
    x = _encrypt(context, keys, depth - 1)
    return _median(lambda: context.EvalBootstrap(x), 1)


def lut() -> float:
    """The functional bootstrap of Alexandru, Kim and Polyakov (Crypto 2025), on 9 bits.

    It does 65,536 values at once, so half its time stands for 32,768.
    """
    bits, scale_bits, gain, budget = 9, 48, 45, [4, 4]
    size, modulus, secret = 1 << bits, 1 << scale_bits, openfhe.SPARSE_ENCAPSULATED
    series = openfhe.GetHermiteTrigCoefficients(lambda x: x * x % size - size // 2, size, 1, gain)
    depth = openfhe.CryptoContext.GetFBTDepth(budget, series, size, 1, secret)
    # With three digits, the special primes exceed OpenFHE's security limit for this ring.
    context = _context(depth, scale_bits, sparse=True, first_bits=scale_bits, digits=4)
    keys, rlwe = context.KeyGen(), openfhe.SchemeletRLWEMP
    context.EvalFBTSetup(series, SLOTS, size, size, modulus, keys.publicKey, [0, 0], budget)
    context.EvalBootstrapKeyGen(keys.secretKey, SLOTS)
    context.EvalMultKeyGen(keys.secretKey)

    values, ring = [x % size for x in range(DEGREE)], rlwe.GetElementParams(keys.secretKey, depth)
    sent = rlwe.EncryptCoeff(values, modulus, size, keys.secretKey, ring)
    x = rlwe.ConvertRLWEToCKKS(context, sent, keys.publicKey, modulus, SLOTS, depth)
    start = timeit.default_timer()
    y = context.EvalFBT(x, series, bits, ring.GetModulus(), gain)
    seconds = timeit.default_timer() - start
    back = rlwe.ConvertCKKSToRLWE(y, modulus)
    found = rlwe.DecryptCoeff(back, modulus, size, keys.secretKey, ring, SLOTS, DEGREE)
    if any((y - x * x + size // 2) % size for x, y in zip(values, found, strict=True)):
        sys.exit("its table came back wrong")
    return seconds / 2


def pbs() -> float:
    """BinFHE's EvalFunc, on the 3 bits that its 128-bit parameters hold."""
    context = openfhe.BinFHEContext()
    context.GenerateBinFHEContext(openfhe.STD128, True, 12)
    secret, size = context.KeyGen(), int(context.GetMaxPlaintextSpace())
    context.BTKeyGen(secret)
    table = context.GenerateLUTviaFunction(lambda x, modulus: x * x * x % modulus, size)
    x = context.Encrypt(secret, 3, openfhe.FRESH, size)
    if context.Decrypt(secret, context.EvalFunc(x, table), size) != 27 % size:
        sys.exit("its table came back wrong")
    return _median(lambda: context.EvalFunc(x, table), 5)


if __name__ == "__main__":
    timers = {timer.__name__: timer for timer in (rotate, multiply, bootstrap, lut, pbs)}
    print(timers[sys.argv[1]]())
