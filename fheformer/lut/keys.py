"""The key that encrypts and decrypts arrays, and the keys that only compute on them."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from fheformer import _native
from fheformer.errors import FormatError, InputError
from fheformer.lut.arrays import EncryptedArray, require_array
from fheformer.lut.grid import Grid, indices_of, phases_of
from fheformer.lut.ring import Ring
from fheformer.storage.container import SECRET_KIND
from fheformer.system.memory import format_size
from fheformer.system.paths import PathLike
from fheformer.system.sharing import Shared

_KIND = "table keys"


@dataclass(frozen=True, eq=False)
class EvaluationKeys:
    """All that an Evaluator is given. They cannot decrypt."""

    ring: Ring = field(repr=False)
    blob: bytes = field(repr=False)

    def __repr__(self) -> str:
        return f"lut.EvaluationKeys(key_id={self.ring.key_id!r}, {format_size(len(self.blob))})"

    @property
    def nbytes(self) -> int:
        return len(self.blob)

    def save(self, path: PathLike) -> None:
        """Write the keys, to be sent to an evaluator.

        Args:
            path: The file to write. It appears only once it is whole.

        Raises:
            InputError: The file cannot be written.
        """
        self.ring.write(path, _KIND, self.blob)

    @classmethod
    def load(cls, path: PathLike) -> EvaluationKeys:
        """Read keys that `save` wrote.

        Args:
            path: Their file.

        Returns:
            The keys.

        Raises:
            FormatError: The file is damaged, or is of another kind.
        """
        with Ring.read(path, _KIND) as (ring, blob, _):
            if len(blob) != ring.parameters.key_bytes:
                raise ValueError("its keys have the wrong size")
            return cls(ring, blob)


class SecretKey(Shared):
    """A new key, from the system's randomness.

    Args:
        insecure_log_degree: Picks a toy ring that protects nothing, for tests.
    """

    _instead_of_pickling = "use save and load"

    def __init__(self, *, insecure_log_degree: int | None = None) -> None:
        log_degree = (
            _native.TABLE_LOG_DEGREE if insecure_log_degree is None else insecure_log_degree
        )
        self.ring = Ring(log_degree, secrets.token_hex(16))
        try:
            self._secret = _native.SampleKey(self.ring.context(None))
        except (TypeError, ValueError) as error:
            raise InputError(f"insecure_log_degree must be 9 to 15, not {log_degree!r}") from error

    def __repr__(self) -> str:
        return f"lut.SecretKey(key_id={self.ring.key_id!r})"

    def generate_keys(self) -> EvaluationKeys:
        """Make what an `Evaluator` needs.

        Returns:
            The evaluation keys, which cannot decrypt.
        """
        return EvaluationKeys(self.ring, self._secret.make_keys())

    def encrypt(self, values: ArrayLike, grid: Grid) -> EncryptedArray:
        """Encrypt an array, with each value rounded to a grid.

        Args:
            values: The numbers, in any shape.
            grid: The grid. It is public, so choose it without looking at the values.

        Returns:
            The encrypted array.

        Raises:
            InputError: A value is outside the grid.
        """
        if not isinstance(grid, Grid):
            raise InputError(f"grid must be a Grid(low, high), not {grid!r:.40}")
        indices = grid.nearest(values)
        return EncryptedArray(
            indices.shape, grid, self.ring, self.encrypt_phases(phases_of(indices))
        )

    def decrypt(self, x: EncryptedArray) -> np.ndarray:
        """Decrypt an array.

        Args:
            x: The encrypted array.

        Returns:
            Its values, which are points of its grid.

        Raises:
            InputError: The array is under another key.
        """
        indices = indices_of(self._residues(x))
        return np.asarray(x.grid.points[indices])

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the secret key. Never send this file to an evaluator.

        Args:
            path: The file to write, which only its owner can read.
            force: Whether to replace another secret key that is there.

        Raises:
            InputError: The file holds another secret key, or cannot be written.
        """
        blob = self._secret.coefficients().astype(np.int8).tobytes()
        self.ring.write(path, SECRET_KIND, blob, force)

    @classmethod
    def load(cls, path: PathLike, *, allow_insecure: bool = False) -> SecretKey:
        """Read a key that `save` wrote.

        Args:
            path: Its file.
            allow_insecure: Whether to accept toy parameters, which protect nothing.

        Returns:
            The key.

        Raises:
            FormatError: The file is damaged, is of another kind, or holds a toy key.
        """
        key = cls.__new__(cls)
        with Ring.read(path, SECRET_KIND) as (key.ring, blob, _):
            if key.ring.insecure and not allow_insecure:
                raise FormatError(f"{path} is a toy key that protects nothing: make a new one")
            key._secret = _native.SampleKey(key.ring.context(None), np.frombuffer(blob, np.int8))
        return key

    def encrypt_phases(self, phases: np.ndarray) -> np.ndarray:
        degree = self.ring.parameters.degree
        batches = np.pad(np.ravel(phases), (0, -np.size(phases) % degree)).reshape(-1, degree)
        pairs = [self._secret.encrypt(batch) for batch in batches]
        return np.array(pairs, np.uint32).reshape(-1, 2, degree)

    def _residues(self, x: EncryptedArray) -> np.ndarray:
        """Of the plaintext modulus, with their noise."""
        require_array(x, self.ring)
        phases = np.ravel([self._secret.decrypt(*pair) for pair in x.pairs])[: x.size]
        return phases.reshape(x.shape) * (_native.TABLE_SIZE / _native.SAMPLE_MODULUS)
