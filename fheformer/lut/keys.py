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
        self.ring.write(path, _KIND, self.blob)

    @classmethod
    def load(cls, path: PathLike) -> EvaluationKeys:
        with Ring.read(path, _KIND) as (ring, blob, _):
            if len(blob) != ring.parameters.key_bytes:
                raise ValueError("its keys have the wrong size")
            return cls(ring, blob)


class SecretKey(Shared):
    """A new key, from the system's randomness. `insecure_log_degree` is a toy ring, for tests."""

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
        return EvaluationKeys(self.ring, self._secret.make_keys())

    def encrypt(self, values: ArrayLike, grid: Grid) -> EncryptedArray:
        """Round each value to the grid. The grid is public, so choose it without the values."""
        if not isinstance(grid, Grid):
            raise InputError(f"grid must be a Grid(low, high), not {grid!r:.40}")
        indices = grid.nearest(values)
        return EncryptedArray(
            indices.shape, grid, self.ring, self.encrypt_phases(phases_of(indices))
        )

    def decrypt(self, x: EncryptedArray) -> np.ndarray:
        indices = indices_of(self._residues(x))
        return np.asarray(x.grid.points[indices])

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """The file is readable by its owner alone. Only `force` replaces another secret key."""
        blob = self._secret.coefficients().astype(np.int8).tobytes()
        self.ring.write(path, SECRET_KIND, blob, force)

    @classmethod
    def load(cls, path: PathLike, *, allow_insecure: bool = False) -> SecretKey:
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
