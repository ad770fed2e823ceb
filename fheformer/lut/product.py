"""LEAF's whole flow: a matrix product in coefficients, which is two GEMMs, and then a table.

With one ciphertext for each column of the input, a product with plain weights is the same product
on the bodies and on the masks (Bae, Cheon, Hanrot, Park and Stehle, Crypto 2024). Converted models
keep their products in slots: docs/architecture.md says why.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fheformer import _native
from fheformer.errors import InputError
from fheformer.lut.arrays import EncryptedArray, Samples
from fheformer.lut.evaluator import Evaluator, Table
from fheformer.lut.grid import POINTS, SPACING, Grid, finite
from fheformer.lut.keys import SecretKey
from fheformer.lut.ring import Ring

_MODULUS = _native.SAMPLE_MODULUS
# For entries of about 1, the inputs' noise and the weights' rounding then add about as much error.
_INPUT_SCALE = 2.0**10


@dataclass(frozen=True, eq=False)
class EncryptedColumns:
    ring: Ring
    bodies: np.ndarray  # [columns, rows]
    masks: np.ndarray  # [columns, the samples' degree]


def encrypt_columns(key: SecretKey, matrix: np.ndarray) -> EncryptedColumns:
    matrix, parameters = finite(matrix, "the matrix's entries"), key.ring.parameters
    n, stride = parameters.sample_degree, parameters.degree // parameters.sample_degree
    if matrix.ndim != 2 or not matrix.size or len(matrix) > n:
        raise InputError(f"the matrix must have 1 to {n} rows, but its shape is {matrix.shape}")
    rows, columns = matrix.shape
    phases = np.rint(matrix * _INPUT_SCALE) % _MODULUS
    padded = np.pad(phases.astype(np.int64), ((0, n - rows), (0, -columns % stride)))
    pairs = key.encrypt_phases(padded.reshape(n, -1, stride).swapaxes(0, 1))
    bodies, masks = pairs.reshape(-1, 2, n, stride).transpose(1, 0, 3, 2).reshape(2, -1, n)
    return EncryptedColumns(key.ring, bodies[:columns, :rows], masks[:columns])


def apply_to_product(
    evaluator: Evaluator, table: Table, x: EncryptedColumns, weights: np.ndarray, grid: Grid
) -> EncryptedArray:
    """Return table(weights @ x.T), for weights [outputs, columns]. Past `grid`, a product wraps."""
    evaluator.ring.require_same(x.ring)
    unit = _MODULUS * (SPACING * POINTS / _native.TABLE_SIZE) / (grid.high - grid.low)
    whole = np.rint(finite(weights, "the weights") * (unit / _INPUT_SCALE))
    if whole.ndim != 2 or whole.shape[1] != len(x.masks):
        raise InputError(f"the weights must have {len(x.masks)} columns, not shape {whole.shape}")
    if np.abs(whole).sum(axis=1).max(initial=0) * _MODULUS >= 2**53:  # float64 would round
        raise InputError(f"the weights are too large for {grid}: widen it")
    bodies = ((whole @ x.bodies.astype(float) - round(grid.low * unit)) % _MODULUS).astype(np.int64)
    masks = (whole @ x.masks.astype(float) % _MODULUS).astype(np.int64)
    batches = _batches(bodies, masks, x.ring.parameters.degree)
    return evaluator.apply_to_samples([table], [None], batches, bodies.shape, grid)[0]


def _batches(bodies: np.ndarray, masks: np.ndarray, degree: int) -> Iterator[Samples]:
    for start in range(0, bodies.size, degree):
        output, row = np.divmod(np.arange(start, min(start + degree, bodies.size)), bodies.shape[1])
        places = (output - output[0]) * masks.shape[1] + row
        yield Samples(masks[output[0] : output[-1] + 1], bodies[output, row], places)
