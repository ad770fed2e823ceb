"""A look-up table in the clear, as csrc/ckks/table_bootstrap.hpp evaluates it."""

from __future__ import annotations

import numpy as np

from fheformer import _native


def look_up(turns: np.ndarray, table: np.ndarray) -> np.ndarray:
    """A table's entries span one turn, and wrap. Each is an angle, which comes out as a sine."""
    size = _native.TABLE_SIZE
    values = _native.TABLE_AMPLITUDE * np.sin(2 * np.pi / size * table)
    with np.errstate(invalid="ignore"):  # what is that far out of range is flagged
        residues = np.rint(turns * size).astype(np.int32) % size
    return np.asarray(values.astype(turns.dtype)[residues])
