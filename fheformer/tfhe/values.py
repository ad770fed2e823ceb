"""What is encrypted: integers, the indices of a look-up, and its table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from fheformer import _native
from fheformer.errors import InputError
from fheformer.system.paths import PathLike
from fheformer.tfhe.owner import Owner
from fheformer.tfhe.widths import Width

_Kind = TypeVar("_Kind")
_INTEGER, _INDICES, _TABLE = "encrypted integer", "encrypted indices", "encrypted table"


@dataclass(frozen=True, eq=False)
class _Encrypted:
    width: Width
    owner: Owner

    @property
    def bits(self) -> int:
        return self.width.bits

    @property
    def signed(self) -> bool:
        return self.width.signed

    def _write(self, path: PathLike, kind: str, blobs: Sequence[bytes], **fields: Any) -> None:
        self.owner.write(path, kind, blobs, bits=self.bits, signed=self.signed, **fields)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.width})"


@dataclass(frozen=True, eq=False, repr=False)
class EncryptedInt(_Encrypted):
    """Its `bits` and whether it is `signed` are public. It takes 8 kB a bit."""

    digits: np.ndarray = field(repr=False)  # uint64 [digits, mask and body]

    def save(self, path: PathLike) -> None:
        """Write the integer.

        Args:
            path: The file to write. It appears only once it is whole.

        Raises:
            InputError: The file cannot be written.
        """
        self._write(path, _INTEGER, [self.digits.astype("<u8").tobytes()])

    @classmethod
    def load(cls, path: PathLike) -> EncryptedInt:
        """Read an integer that `save` wrote.

        Args:
            path: Its file.

        Returns:
            The encrypted integer.

        Raises:
            FormatError: The file is damaged, or is of another kind.
        """
        with Owner.read(path, _INTEGER) as (owner, (blob,), fields):
            width = Width.stored(fields)
            shape = width.digits, owner.context().degree + 1
            return cls(width, owner, np.frombuffer(blob, "<u8").reshape(shape))


@dataclass(frozen=True, eq=False, repr=False)
class EncryptedIndices(_Encrypted):
    """A list of unsigned numbers, at 74 kB a bit. `indices[[4, 0]]` picks some of them."""

    selectors: list[bytes] = field(repr=False)

    def __len__(self) -> int:
        return len(self.selectors)

    def __getitem__(self, places: int | slice | Sequence[int]) -> EncryptedIndices:
        chosen = np.ravel(np.arange(len(self))[places])
        return replace(self, selectors=[self.selectors[place] for place in chosen])

    def save(self, path: PathLike) -> None:
        """Write the indices.

        Args:
            path: The file to write. It appears only once it is whole.

        Raises:
            InputError: The file cannot be written.
        """
        self._write(path, _INDICES, [b"".join(self.selectors)])

    @classmethod
    def load(cls, path: PathLike) -> EncryptedIndices:
        """Read indices that `save` wrote.

        Args:
            path: Their file.

        Returns:
            The encrypted indices.

        Raises:
            FormatError: The file is damaged, or is of another kind.
        """
        with Owner.read(path, _INDICES) as (owner, (blob,), fields):
            width = Width.stored(fields, _native.TFHE_TABLE_BITS)
            parts = np.frombuffer(blob, np.uint8).reshape(
                -1, owner.context().index_bytes(width.bits)
            )
            return cls(width, owner, list(map(bytes, parts)))


@dataclass(frozen=True, eq=False, repr=False)
class EncryptedTable(_Encrypted):
    """It has `axes` of 2^`index_bits` entries each, and takes 4 bytes for each bit of an entry."""

    axes: int
    index_bits: int
    samples: np.ndarray = field(repr=False)  # uint32 [digits, polynomials, body and mask, degree]

    def save(self, path: PathLike) -> None:
        """Write the table.

        Args:
            path: The file to write. It appears only once it is whole.

        Raises:
            InputError: The file cannot be written.
        """
        blob = self.samples.astype("<u4", copy=False).tobytes()
        self._write(path, _TABLE, [blob], axes=self.axes, index_bits=self.index_bits)

    @classmethod
    def load(cls, path: PathLike) -> EncryptedTable:
        """Read a table that `save` wrote.

        Args:
            path: Its file.

        Returns:
            The encrypted table.

        Raises:
            FormatError: The file is damaged, or is of another kind.
        """
        with Owner.read(path, _TABLE) as (owner, (blob,), fields):
            width, degree = Width.stored(fields), owner.context().degree
            axes, bits = fields["axes"], fields["index_bits"]
            if not all(type(n) is int and n > 0 for n in (axes, bits)) or (
                axes * bits > _native.TFHE_TABLE_BITS
            ):
                raise ValueError("its shape is malformed")
            shape = width.digits, -(-(1 << axes * bits) // degree), 2, degree
            return cls(width, owner, axes, bits, np.frombuffer(blob, "<u4").reshape(shape))


def expect(value: object, kind: type[_Kind]) -> _Kind:
    if not isinstance(value, kind):
        raise InputError(f"expected {kind.__name__}, but got {type(value).__name__}")
    return value
