"""Computing on encrypted integers, without the secret key."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from fheformer import _native
from fheformer.errors import InputError
from fheformer.system.sharing import Shared
from fheformer.tfhe.keys import EvaluationKeys
from fheformer.tfhe.values import EncryptedIndices, EncryptedInt, EncryptedTable, expect
from fheformer.tfhe.widths import Width

Operand: TypeAlias = "EncryptedInt | int"
_BIT = Width(1)


class Evaluator(Shared):
    """Computes on encrypted integers. Results are exact, and can be used again without end.

    Args:
        keys: What `SecretKey.generate_keys` returned.
        threads: How many threads to use. The default is one for each core.
    """

    _instead_of_pickling = "make another from the keys"

    def __init__(self, keys: EvaluationKeys, *, threads: int | None = None) -> None:
        self.owner = expect(keys, EvaluationKeys).owner
        self._context = self.owner.context(threads)
        self.handle = _native.Integers(self._context, keys.blob)

    def __repr__(self) -> str:
        return f"tfhe.Evaluator(key_id={self.owner.key_id!r})"

    def add(self, a: Operand, b: Operand) -> EncryptedInt:
        """Add two integers.

        Args:
            a: An encrypted integer, or a plain one.
            b: Another of the same type, or a plain integer.

        Returns:
            Their sum, which wraps around as NumPy's does.

        Raises:
            InputError: The operands differ in type, or belong to another key.
        """
        width, left, right = self._operands(a, b)
        return self._result(width, self.handle.add(left, right, width.bits, width.signed))

    def maximum(self, a: Operand, b: Operand) -> EncryptedInt:
        """Pick the greater of two integers.

        Args:
            a: An encrypted integer, or a plain one.
            b: Another of the same type, or a plain integer.

        Returns:
            The greater one.

        Raises:
            InputError: The operands differ in type, or belong to another key.
        """
        width, left, right = self._operands(a, b)
        return self._result(width, self.handle.maximum(left, right, width.bits))

    def less(self, a: Operand, b: Operand) -> EncryptedInt:
        """Compare two integers.

        Args:
            a: An encrypted integer, or a plain one.
            b: Another of the same type, or a plain integer.

        Returns:
            One bit, which is set if a is less than b.

        Raises:
            InputError: The operands differ in type, or belong to another key.
        """
        width, left, right = self._operands(a, b)
        return self._result(_BIT, self.handle.less(left, right, width.bits))

    def equal(self, a: Operand, b: Operand) -> EncryptedInt:
        """Test two integers for equality.

        Args:
            a: An encrypted integer, or a plain one.
            b: Another of the same type, or a plain integer.

        Returns:
            One bit, which is set if they are equal.

        Raises:
            InputError: The operands differ in type, or belong to another key.
        """
        width, left, right = self._operands(a, b)
        return self._result(_BIT, self.handle.equal(left, right, width.bits))

    def relu(self, x: EncryptedInt) -> EncryptedInt:
        """Replace a negative integer by zero.

        Args:
            x: An encrypted integer.

        Returns:
            The greater of x and zero.

        Raises:
            InputError: It belongs to another key.
        """
        self._require_own(x)
        return self._result(x.width, self.handle.relu(x.digits, x.bits)) if x.signed else x

    def apply(
        self,
        table: Callable[[int], int] | Sequence[int] | np.ndarray,
        x: EncryptedInt,
        bits: int | None = None,
        *,
        signed: bool | None = None,
    ) -> EncryptedInt:
        """Apply any function to an integer of up to 24 bits.

        Args:
            table: A function, or its value for each possible x from the lowest on.
            x: An encrypted integer.
            bits: The result's width, by default x's.
            signed: Whether the result is signed, by default as x is.

        Returns:
            The function's value.

        Raises:
            InputError: x is too wide, or a value does not fit the result's type.
        """
        self._require_own(x)
        if x.bits > _native.TFHE_TABLE_BITS:
            raise InputError(f"a table takes up to {_native.TFHE_TABLE_BITS} bits, not {x.bits}")
        width = Width.of(x.bits if bits is None else bits, x.signed if signed is None else signed)
        offsets = width.offsets(list(map(table, x.width.values)) if callable(table) else table)
        if offsets.shape != (1 << x.bits,):
            raise InputError(
                f"a table for {x.width} is a function or a list of {1 << x.bits} values, but this "
                f"has the shape {offsets.shape}"
            )
        return self._result(width, self.handle.apply(x.digits, offsets, width.bits))

    def _operands(self, a: Operand, b: Operand) -> tuple[Width, np.ndarray, np.ndarray]:
        width = expect(a if isinstance(a, EncryptedInt) else b, EncryptedInt).width
        return width, self._digits(a, width), self._digits(b, width)

    def _digits(self, x: Operand, width: Width) -> np.ndarray:
        if isinstance(x, EncryptedInt):
            self._require_own(x)
            if x.width != width:
                raise InputError(f"the operands are {width} and {x.width}: give them one type")
            return x.digits
        if (offset := width.offsets(x)).ndim:
            raise InputError("an operand is one integer: call this for each")
        digits = np.zeros((width.digits, self._context.degree + 1), np.uint64)
        digits[:, -1] = [(int(offset) >> 2 * k) % 4 * _native.TFHE_UNIT for k in range(len(digits))]
        return digits

    def _require_own(self, x: EncryptedInt) -> None:
        self.owner.require_same(expect(x, EncryptedInt).owner)

    def _result(self, width: Width, digits: np.ndarray) -> EncryptedInt:
        return EncryptedInt(width, self.owner, digits)


def look_up(
    table: EncryptedTable, indices: EncryptedIndices, *, threads: int | None = None
) -> EncryptedInt:
    """Read one entry of an encrypted table. This needs no keys.

    Args:
        table: What `PublicKey.encrypt_table` returned.
        indices: One encrypted index for each of its axes.
        threads: How many threads to use. The default is one for each core.

    Returns:
        The encrypted entry, which can go into an `Evaluator`.

    Raises:
        InputError: The indices do not fit the table, or belong to another key.
    """
    owner = expect(table, EncryptedTable).owner
    owner.require_same(expect(indices, EncryptedIndices).owner)
    if (len(indices), indices.bits) != (table.axes, table.index_bits):
        raise InputError(
            f"the table takes {table.axes} indices of {table.index_bits} bits, but got "
            f"{len(indices)} of {indices.bits}"
        )
    digits = owner.context(threads).look_up(table.samples, indices.selectors[::-1], indices.bits)
    return EncryptedInt(table.width, owner, digits)
