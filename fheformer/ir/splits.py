"""What a linear transform takes once its offsets are split into baby steps and giant steps."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fheformer import _native


class Counts(NamedTuple):
    terms: int
    decompositions: int  # inputs that have a baby step
    babies: int
    giants: int
    period: int
    distinct_babies: int  # with the step by 0
    stride: int  # the baby steps' greatest common divisor


@lru_cache(maxsize=4096)
def transform_counts(terms: bytes, inputs: int, outputs: int, giant_step: int) -> Counts:
    table = np.frombuffer(terms, np.int64).reshape(-1, 3)
    return Counts(*_native.transform_counts(table, inputs, outputs, giant_step))


@lru_cache(maxsize=4096)
def dense_counts(
    outputs: int,
    inputs: int,
    columns: int,
    cyclic: bool,
    folded: bool,
    giant_step: int,
    copies: int = 1,
) -> Counts:
    layout = columns, cyclic, folded
    return Counts(*_native.dense_counts(outputs, inputs, *layout, giant_step, copies))
