"""The key that decrypts, the one that only encrypts tables, and those that only compute."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fheformer import _native
from fheformer.errors import FormatError, InputError
from fheformer.storage.container import SECRET_KIND
from fheformer.system.memory import format_size, require_memory
from fheformer.system.paths import PathLike
from fheformer.system.sharing import Shared
from fheformer.tfhe.owner import Owner
from fheformer.tfhe.values import EncryptedIndices, EncryptedInt, EncryptedTable, expect
from fheformer.tfhe.widths import Width

_KEYS, _PUBLIC = "integer keys", "public key"


@dataclass(frozen=True, eq=False)
class EvaluationKeys:
    """All that an Evaluator is given. They cannot decrypt."""

    owner: Owner = field(repr=False)
    blob: bytes = field(repr=False)

    def __repr__(self) -> str:
        return f"tfhe.EvaluationKeys(key_id={self.owner.key_id!r}, {format_size(len(self.blob))})"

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
        self.owner.write(path, _KEYS, [self.blob])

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
        with Owner.read(path, _KEYS) as (owner, (blob,), _):
            if len(blob) != owner.context().key_bytes:
                raise ValueError("its keys have the wrong size")
            return cls(owner, blob)


@dataclass(frozen=True, eq=False)
class PublicKey:
    """Lets a table's owner hide it from the evaluator."""

    owner: Owner = field(repr=False)
    blob: bytes = field(repr=False)

    def __repr__(self) -> str:
        return f"tfhe.PublicKey(key_id={self.owner.key_id!r}, {format_size(len(self.blob))})"

    def encrypt_table(
        self, values: Any, bits: int, *, signed: bool = False, threads: int | None = None
    ) -> EncryptedTable:
        """Encrypt a table of integers, of up to 2^24 entries.

        Args:
            values: An array with an axis for each index. Zeros fill all axes to one power of two.
            bits: The width of an entry.
            signed: Whether entries may be negative.
            threads: How many threads to use. The default is one for each core.

        Returns:
            The table, for `look_up`.

        Raises:
            InputError: The table is too large, or a value does not fit the type.
        """
        width = Width.of(bits, signed)
        offsets = width.offsets(values)
        index_bits = (max(2, *offsets.shape, 0) - 1).bit_length()
        if not offsets.size or not 0 < offsets.ndim * index_bits <= _native.TFHE_TABLE_BITS:
            raise InputError(
                f"a table is an array of up to 2^{_native.TFHE_TABLE_BITS} entries once its axes "
                f"are filled, but this has the shape {offsets.shape}"
            )
        require_memory(8 * (width.digits + 1) << offsets.ndim * index_bits, "this table")
        filled = np.full([1 << index_bits] * offsets.ndim, width.offsets(0))
        filled[tuple(map(slice, offsets.shape))] = offsets
        samples = self.owner.context(threads).encrypt_table(self.blob, filled, width.bits)
        return EncryptedTable(width, self.owner, offsets.ndim, index_bits, samples)

    def save(self, path: PathLike) -> None:
        """Write the key, to be sent to a table's owner.

        Args:
            path: The file to write. It appears only once it is whole.

        Raises:
            InputError: The file cannot be written.
        """
        self.owner.write(path, _PUBLIC, [self.blob])

    @classmethod
    def load(cls, path: PathLike, *, allow_insecure: bool = False) -> PublicKey:
        """Read a key that `save` wrote.

        Args:
            path: Its file.
            allow_insecure: Whether to accept toy parameters, which protect nothing.

        Returns:
            The key.

        Raises:
            FormatError: The file is damaged, is of another kind, or holds a toy key.
        """
        with Owner.read(path, _PUBLIC) as (owner, (blob,), _):
            owner.require_secure(path, allow_insecure)
            if len(blob) != owner.context().public_key_bytes:
                raise ValueError("its key has the wrong size")
            return cls(owner, blob)


class SecretKey(Shared):
    """A new key, from the system's randomness.

    Args:
        insecure: Picks a toy size that protects nothing, for tests.
    """

    _instead_of_pickling = "use save and load"

    def __init__(self, *, insecure: bool = False) -> None:
        self.owner = Owner(secrets.token_hex(16), bool(insecure))
        self.handle = _native.TfheSecret(self.owner.context(None))

    def __repr__(self) -> str:
        return f"tfhe.SecretKey(key_id={self.owner.key_id!r})"

    def generate_keys(self) -> EvaluationKeys:
        """Make what an `Evaluator` needs.

        Returns:
            The evaluation keys, which cannot decrypt.
        """
        return EvaluationKeys(self.owner, self.handle.make_keys())

    def public_key(self) -> PublicKey:
        """Make what a table's owner needs.

        Returns:
            A key that encrypts tables, and cannot decrypt.
        """
        return PublicKey(self.owner, self.handle.public_key())

    def encrypt(self, value: int, bits: int, *, signed: bool = False) -> EncryptedInt:
        """Encrypt an integer. Its type is public.

        Args:
            value: The integer.
            bits: Its width, from 1 to 64.
            signed: Whether it may be negative.

        Returns:
            The encrypted integer.

        Raises:
            InputError: The value does not fit the type.
        """
        width = Width.of(bits, signed)
        if (offset := width.offsets(value)).ndim:
            raise InputError("encrypt takes one integer: call it for each")
        return EncryptedInt(width, self.owner, self.handle.encrypt(int(offset), width.bits))

    def encrypt_indices(self, values: Any, bits: int) -> EncryptedIndices:
        """Encrypt numbers to look tables up with.

        Args:
            values: A list of numbers from 0 to 2^bits - 1.
            bits: The width of each, which must be that of the table's indices.

        Returns:
            The indices, for `look_up`.

        Raises:
            InputError: A value does not fit.
        """
        width = Width.of(bits, most=_native.TFHE_TABLE_BITS)
        offsets = np.ravel(width.offsets(values))
        require_memory(len(offsets) * self.owner.context().index_bytes(width.bits), "the indices")
        selectors = [self.handle.encrypt_index(int(each), width.bits) for each in offsets]
        return EncryptedIndices(width, self.owner, selectors)

    def decrypt(self, x: EncryptedInt) -> int:
        """Decrypt an integer.

        Args:
            x: The encrypted integer.

        Returns:
            Its value.

        Raises:
            InputError: It belongs to another key.
            FormatError: It is damaged.
        """
        self.owner.require_same(expect(x, EncryptedInt).owner)
        unit, phases = _native.TFHE_UNIT, self.handle.phases(x.digits, x.bits)
        digits = [(phase + unit // 2) % 2**64 // unit for phase in phases]
        offset = sum(digit << 2 * place for place, digit in enumerate(digits))
        if max(digits) > 3 or offset >> x.bits:
            raise FormatError("the integer is damaged: compute it again")
        return x.width.values[offset]

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the secret key. Never send this file to an evaluator.

        Args:
            path: The file to write, which only its owner can read.
            force: Whether to replace another secret key that is there.

        Raises:
            InputError: The file holds another secret key, or cannot be written.
        """
        self.owner.write(path, SECRET_KIND, [self.handle.bits().astype(np.int8).tobytes()], force)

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
        with Owner.read(path, SECRET_KIND) as (key.owner, (blob,), _):
            key.owner.require_secure(path, allow_insecure)
            key.handle = _native.TfheSecret(key.owner.context(None), np.frombuffer(blob, np.int8))
        return key
