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
        self.owner.write(path, _KEYS, [self.blob])

    @classmethod
    def load(cls, path: PathLike) -> EvaluationKeys:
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
        """`values` has an axis for each index. Zeros fill them all to one power of two."""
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
        self.owner.write(path, _PUBLIC, [self.blob])

    @classmethod
    def load(cls, path: PathLike, *, allow_insecure: bool = False) -> PublicKey:
        with Owner.read(path, _PUBLIC) as (owner, (blob,), _):
            owner.require_secure(path, allow_insecure)
            if len(blob) != owner.context().public_key_bytes:
                raise ValueError("its key has the wrong size")
            return cls(owner, blob)


class SecretKey(Shared):
    """A new key, from the system's randomness. `insecure` is a toy size, for tests."""

    _instead_of_pickling = "use save and load"

    def __init__(self, *, insecure: bool = False) -> None:
        self.owner = Owner(secrets.token_hex(16), bool(insecure))
        self.handle = _native.TfheSecret(self.owner.context(None))

    def __repr__(self) -> str:
        return f"tfhe.SecretKey(key_id={self.owner.key_id!r})"

    def generate_keys(self) -> EvaluationKeys:
        return EvaluationKeys(self.owner, self.handle.make_keys())

    def public_key(self) -> PublicKey:
        return PublicKey(self.owner, self.handle.public_key())

    def encrypt(self, value: int, bits: int, *, signed: bool = False) -> EncryptedInt:
        width = Width.of(bits, signed)
        if (offset := width.offsets(value)).ndim:
            raise InputError("encrypt takes one integer: call it for each")
        return EncryptedInt(width, self.owner, self.handle.encrypt(int(offset), width.bits))

    def encrypt_indices(self, values: Any, bits: int) -> EncryptedIndices:
        """Encrypt a list of numbers from 0 to 2^bits - 1, to look tables up with."""
        width = Width.of(bits, most=_native.TFHE_TABLE_BITS)
        offsets = np.ravel(width.offsets(values))
        require_memory(len(offsets) * self.owner.context().index_bytes(width.bits), "the indices")
        selectors = [self.handle.encrypt_index(int(each), width.bits) for each in offsets]
        return EncryptedIndices(width, self.owner, selectors)

    def decrypt(self, x: EncryptedInt) -> int:
        self.owner.require_same(expect(x, EncryptedInt).owner)
        unit, phases = _native.TFHE_UNIT, self.handle.phases(x.digits, x.bits)
        digits = [(phase + unit // 2) % 2**64 // unit for phase in phases]
        offset = sum(digit << 2 * place for place, digit in enumerate(digits))
        if max(digits) > 3 or offset >> x.bits:
            raise FormatError("the integer is damaged: compute it again")
        return x.width.values[offset]

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """The file is readable by its owner alone. Only `force` replaces another secret key."""
        self.owner.write(path, SECRET_KIND, [self.handle.bits().astype(np.int8).tobytes()], force)

    @classmethod
    def load(cls, path: PathLike, *, allow_insecure: bool = False) -> SecretKey:
        key = cls.__new__(cls)
        with Owner.read(path, SECRET_KIND) as (key.owner, (blob,), _):
            key.owner.require_secure(path, allow_insecure)
            key.handle = _native.TfheSecret(key.owner.context(None), np.frombuffer(blob, np.int8))
        return key
