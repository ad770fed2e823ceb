"""Between one batch's slots and the ciphertexts that travel."""

from __future__ import annotations

import struct

import numpy as np

from fheformer import _native
from fheformer.ir.rounding import least_spacing, round_to
from fheformer.ir.wiring import Wiring

_DECRYPTED_PRIMES = 2  # as in csrc/ckks/serialization.hpp


def seal(secret: _native.SecretKey, wiring: Wiring, slots: np.ndarray, degree: int) -> list[bytes]:
    """`slots` is [input ciphertexts, slots], and `degree` the ring's."""
    if not wiring.packet_bounds:
        return list(map(secret.encrypt, slots, wiring.levels))
    each = degree // wiring.slots
    parts = (slice(start, start + each) for start in range(0, len(slots), each))
    return [secret.encrypt_packet(slots[part], wiring.packet_bounds[part]) for part in parts]


def unseal(secret: _native.SecretKey, wiring: Wiring, blobs: list[bytes]) -> np.ndarray:
    """Return [output ciphertexts, slots]. Raises ValueError for blobs of the wrong form.

    The slots still have their noise and the health values, so only `Wiring.gather` may pass any on.
    """
    if len(blobs) != (wiring.codes if wiring.decides else len(wiring.shapes)):
        raise ValueError("the number of ciphertexts is wrong")
    if wiring.decides:
        return np.array([[secret.decrypt_label(blob)] for blob in blobs])
    periods = (secret.decrypt_shrunk(b, *s) for b, s in zip(blobs, wiring.shapes, strict=True))
    return np.stack([np.resize(period, wiring.slots) for period in periods])


def open_register(
    secret: _native.SecretKey, parameters: _native.Parameters, saved: bytes, slots: int
) -> np.ndarray:
    """Decrypt a register as a progress file holds it. Its lowest primes are enough for that."""
    (scale,), polys = struct.unpack_from("<d", saved), saved[8:]
    size, middle = parameters.ciphertext_bytes(_DECRYPTED_PRIMES, False) // 2, len(polys) // 2
    lowest = polys[:size] + polys[middle : middle + size]
    values = secret.decrypt(lowest, 0, slots) * (parameters.scale(0) / scale)
    return round_to(values, least_spacing(scale, slots, slots))
