"""Encrypted arrays, with one value in each coefficient."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fheformer import _native
from fheformer.errors import InputError
from fheformer.lut.grid import Grid
from fheformer.lut.ring import Ring
from fheformer.system.paths import PathLike

_KIND = "encrypted array"


class Samples(NamedTuple):
    """One batch of LWE samples, as csrc/bfv/samples.hpp has them."""

    masks: np.ndarray
    bodies: np.ndarray
    places: np.ndarray


@dataclass(frozen=True, eq=False)
class EncryptedArray:
    """Its shape and its grid are public. It takes 8 bytes a value, in batches of 32,768."""

    shape: tuple[int, ...]
    grid: Grid
    ring: Ring = field(repr=False)
    pairs: np.ndarray = field(repr=False)  # uint32 [batches, body and mask, ring degree]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def save(self, path: PathLike) -> None:
        """Write the array.

        Args:
            path: The file to write. It appears only once it is whole.

        Raises:
            InputError: The file cannot be written.
        """
        fields = {"shape": self.shape, "grid": (self.grid.low, self.grid.high)}
        self.ring.write(path, _KIND, self.pairs.astype("<u4").tobytes(), False, **fields)

    @classmethod
    def load(cls, path: PathLike) -> EncryptedArray:
        """Read an array that `save` wrote.

        Args:
            path: Its file.

        Returns:
            The array.

        Raises:
            FormatError: The file is damaged, or is of another kind.
        """
        with Ring.read(path, _KIND) as (ring, blob, fields):
            degree, shape = ring.parameters.degree, tuple(fields["shape"])
            pairs = np.frombuffer(blob, "<u4").reshape(-1, 2, degree)
            size = np.broadcast_to(False, shape).size  # which refuses what is no shape
            if len(pairs) != -(-size // degree) or (pairs >= _native.SAMPLE_MODULUS).any():
                raise ValueError("its ciphertexts do not fit its shape or its modulus")
            try:
                return cls(shape, Grid(*fields["grid"]), ring, pairs)
            except InputError as error:
                raise ValueError("its grid is malformed") from error


def require_array(x: object, ring: Ring) -> None:
    if not isinstance(x, EncryptedArray):
        raise InputError(
            f"expected an EncryptedArray from SecretKey.encrypt, not {type(x).__name__}"
        )
    ring.require_same(x.ring)


def as_samples(pair: np.ndarray, n: int) -> Samples:
    """The secret lies in a subring of degree n, so every (N / n)th coefficient makes one mask."""
    body, mask = pair
    return Samples(mask.reshape(n, -1).T, body, np.arange(len(body)).reshape(-1, n).T.ravel())
