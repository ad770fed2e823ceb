"""NEXUS's offline/online product of a client's matrix and a server's weights, in fixed point.

csrc/ckks/offline_product.hpp has the protocol. Converted models do not use it: docs/architecture.md
says why.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from fheformer import _native
from fheformer.errors import InputError
from fheformer.ir.native import choose_kernel, choose_threads
from fheformer.ir.rounding import round_to

# In a product's integers. It is far under the error of fixed point, and far over LWE's noise.
_SPACING = 2.0**16


@dataclass(frozen=True)
class Terms:
    """What the server tells its clients."""

    rows: int
    inputs: int
    outputs: int
    bound: float  # on the size of the client's entries
    input_scale: float
    weight_scale: float


class ProductServer:
    """Holds `weights`, which are [inputs, outputs]."""

    def __init__(
        self, weights: np.ndarray, rows: int, bound: float, *, threads: int | None = None
    ) -> None:
        weights = np.asarray(weights, dtype=np.float64)
        if weights.ndim != 2 or not np.isfinite(weights).all() or not weights.any():
            raise InputError("the weights must be a matrix of finite numbers, not all zero")
        if not 0 < bound < np.inf:
            raise InputError(f"the bound must be a positive number, not {bound!r}")
        # Both roundings then add about as much error, and no product wraps around.
        room = 2.0**_native.PRODUCT_BITS / (bound * np.abs(weights).sum(axis=0).max())
        input_scale = float(np.sqrt(room * np.abs(weights).max() / bound))
        self.terms = Terms(
            rows, len(weights), weights.shape[1], bound, input_scale, room / input_scale
        )
        self._party = _party(self.terms, threads)
        whole = np.rint(weights * self.terms.weight_scale).astype(np.int64)
        self.encrypted_weights = self._party.encrypt_weights(whole)

    def accept(self, prepared: bytes) -> bytes:
        """Offline: return what to keep for one call of `multiply`."""
        with _checked("the preparation"):
            return self._party.strip(prepared)

    def multiply(self, accepted: bytes, masked: bytes) -> bytes:
        """Online: return the product, encrypted under the client's key."""
        with _checked("the masked input"):
            return self._party.multiply(accepted, masked)


class ProductClient:
    def __init__(self, terms: Terms, *, threads: int | None = None) -> None:
        self.terms, self._party = terms, _party(terms, threads)

    def prepare(self, encrypted_weights: bytes) -> bytes:
        """Offline: make the pad for the next call of `mask`, in place of any unused one."""
        with _checked("the encrypted weights"):
            return self._party.prepare(encrypted_weights)

    def mask(self, matrix: np.ndarray) -> bytes:
        """Online: hide a [rows, inputs] matrix under the pad, which is then forgotten."""
        terms, matrix = self.terms, np.asarray(matrix, dtype=np.float64)
        if matrix.shape != (terms.rows, terms.inputs) or not (np.abs(matrix) <= terms.bound).all():
            raise InputError(
                f"the input must be {terms.rows} by {terms.inputs}, with no entry larger than "
                f"{terms.bound:g}"
            )
        with _checked("the input"):
            return self._party.mask(np.rint(matrix * terms.input_scale).astype(np.int64))

    def decrypt(self, product: bytes) -> np.ndarray:
        with _checked("the product"):
            whole = self._party.decrypt(product).reshape(self.terms.rows, -1)
        return round_to(whole, _SPACING) / (self.terms.input_scale * self.terms.weight_scale)


def _party(terms: Terms, threads: int | None) -> _native.OfflineProduct:
    kernel, threads = choose_kernel(), choose_threads(threads)
    with _checked("the shape"):
        rows = max(terms.rows, 0)
        return _native.OfflineProduct(rows, terms.inputs, terms.outputs, kernel, threads)


@contextmanager
def _checked(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"cannot use {name}: {error}") from error
