"""A client's side of the two encrypted products: its vector for scores, and selectors for cells."""

from __future__ import annotations

import numpy as np

from fheformer import _native
from fheformer.ir.native import choose_kernel
from fheformer.search.cells import DEGREE, Layout

VECTOR_SCALE = 1 << 14  # of a document's vector of length 1, which is rounded to whole numbers
_SCORE_RANGE = 4  # a score lies within 1 of zero, and this much fits
SCORE_UNIT = 2**_native.SEARCH_RESPONSE_BITS / _SCORE_RANGE  # what a score of 1 decrypts to
_PRIME_BITS, _PLAIN_BITS = 50, _native.FETCH_PLAIN_BITS
_GROWTH = 2 * _native.SEARCH_RESPONSE_BITS // _PLAIN_BITS  # a response's bytes over its contents'


def search_ring(threads: int) -> _native.SmallRing:
    """With its special prime it has 100 bits, of the 106 that are secure."""
    prime = _native.ntt_prime(_PRIME_BITS, DEGREE.bit_length() - 1, [])
    return _native.SmallRing(DEGREE, prime, False, choose_kernel(), threads)


def encrypt_vector(secret: _native.SearchSecret, prime: int, vector: np.ndarray) -> bytes:
    """`vector` has length 1."""
    scaled = vector.astype(float) * (prime / _SCORE_RANGE / VECTOR_SCALE)
    return secret.encrypt(np.rint(scaled).astype(np.int64))


def encrypt_selectors(secret: _native.SearchSecret, prime: int, layout: Layout, cell: int) -> bytes:
    (rows, columns), parts = layout.grid, []
    for place, length in ((cell % rows, rows), (cell // rows, columns)):
        parts.append(secret.encrypt((np.arange(length) == place) * (prime >> _PLAIN_BITS)))
    return b"".join(parts)


def answer_bytes(layout: Layout) -> int:
    """Of the response for one cell."""
    return layout.cell_bytes * _GROWTH**2


def decrypt_cells(secret: _native.SearchSecret, layout: Layout, answers: bytes) -> list[bytes]:
    """An answer holds the bytes of a response, which holds those of the cell."""
    data, size = _contents(secret, _contents(secret, answers)), layout.cell_bytes
    return [data[start : start + size] for start in range(0, len(data), size)]


def _contents(secret: _native.SearchSecret, responses: bytes) -> bytes:
    spare = _native.SEARCH_RESPONSE_BITS - _PLAIN_BITS
    digits = (secret.decrypt(responses) + (1 << spare - 1) >> spare) % (1 << _PLAIN_BITS)
    pairs = (digits[::2] | digits[1::2] << _PLAIN_BITS).astype("<i4")
    return pairs.view(np.uint8).reshape(-1, 4)[:, :3].tobytes()
