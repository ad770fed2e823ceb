"""Integer types. A value is held as its offset from the type's lowest."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from fheformer.errors import InputError

_MOST_BITS = 64


@dataclass(frozen=True)
class Width:
    bits: int
    signed: bool = False

    @classmethod
    def of(cls, bits: Any, signed: Any = False, most: int = _MOST_BITS) -> Width:
        if not isinstance(bits, Integral) or not 1 <= int(bits) <= most:
            raise InputError(f"bits must be a whole number from 1 to {most}, but is {bits!r:.40}")
        return cls(int(bits), bool(signed))

    @classmethod
    def stored(cls, fields: dict[str, Any], most: int = _MOST_BITS) -> Width:
        bits, signed = fields["bits"], fields["signed"]
        if type(bits) is not int or type(signed) is not bool or not 1 <= bits <= most:
            raise ValueError("its type is malformed")
        return cls(bits, signed)

    @property
    def digits(self) -> int:
        return (self.bits + 1) // 2

    @property
    def values(self) -> range:
        lowest = -(1 << self.bits - 1) * self.signed
        return range(lowest, lowest + (1 << self.bits))

    def offsets(self, values: Any) -> np.ndarray:
        """Return uint64 offsets, in the shape of the values."""
        array, span = values, self.values
        if not (isinstance(values, np.ndarray) and values.dtype.kind in "biu"):
            try:  # NumPy alone would round a list with numbers past 2^63
                array = np.array(np.frompyfunc(_whole, 1, 1)(np.array(values, object)), object)
            except (TypeError, ValueError) as error:
                raise InputError(f"expected whole numbers ({error}): round them first") from None
        for value in map(int, (array.min(), array.max()) if array.size else ()):
            if value not in span:
                raise InputError(
                    f"{self} holds {span[0]} to {span[-1]}, not {value}: give more bits"
                )
        words = array.astype(np.int64 if self.signed else np.uint64).astype(np.uint64)
        return np.add(words, np.uint64(-span.start))

    def __str__(self) -> str:
        return f"{'u' * (not self.signed)}int{self.bits}"


def _whole(value: Any) -> int:
    return int(value) if isinstance(value, np.bool_) else operator.index(value)
