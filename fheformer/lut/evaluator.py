"""The side that applies tables. It never holds the secret key."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fheformer import _native
from fheformer.errors import FormatError, InputError
from fheformer.lut.arrays import EncryptedArray, Samples, as_samples, require_array
from fheformer.lut.grid import POINTS, SPACING, Grid, finite, indices_of
from fheformer.lut.keys import EvaluationKeys
from fheformer.system.memory import require_memory
from fheformer.system.sharing import Shared

# A function of one number, or its value at each of a grid's points.
Table: TypeAlias = "Callable[[float], float] | ArrayLike"


class Evaluator(Shared):
    """Applies tables to encrypted arrays, without the secret key.

    Args:
        keys: What `SecretKey.generate_keys` returned.
        threads: How many threads to use. The default is one for each core.

    Raises:
        FormatError: The keys are damaged.
    """

    _instead_of_pickling = "make another from the keys"

    def __init__(self, keys: EvaluationKeys, *, threads: int | None = None) -> None:
        if not isinstance(keys, EvaluationKeys):
            raise InputError("an Evaluator takes the keys from lut.SecretKey.generate_keys()")
        self.ring = keys.ring
        require_memory(8 * self.ring.parameters.degree * _native.TABLE_LIMBS, "a look-up")
        context = self.ring.context(threads)
        try:
            self._native = _native.LookUp(context, keys.blob)
        except ValueError as error:
            raise FormatError(f"the keys are damaged ({error}): make them again") from error

    def __repr__(self) -> str:
        return f"lut.Evaluator(key_id={self.ring.key_id!r})"

    def apply(self, table: Table, x: EncryptedArray, output: Grid | None = None) -> EncryptedArray:
        """Look each element up in a table. The result has fresh noise.

        Args:
            table: A function of one number, or its values at the 512 points of x's grid.
            x: The encrypted array.
            output: The grid that the results are rounded to. The default covers the table's values.

        Returns:
            An encrypted array of x's shape.

        Raises:
            InputError: A value is not finite or is outside `output`, or x is under another key.
        """
        return self.apply_many([table], x, [output])[0]

    def apply_many(
        self,
        tables: Sequence[Table],
        x: EncryptedArray,
        outputs: Sequence[Grid | None] | None = None,
    ) -> list[EncryptedArray]:
        """Apply several tables to one array. They share most of the work.

        Args:
            tables: The tables, each as for `apply`.
            x: The encrypted array.
            outputs: A grid or None for each table.

        Returns:
            An encrypted array for each table.

        Raises:
            InputError: A table is not usable, or x is under another key.
        """
        require_array(x, self.ring)
        if not isinstance(tables, Sequence | np.ndarray):
            raise InputError("apply_many takes a list of tables: for one, use apply")
        outputs = [None] * len(tables) if outputs is None else outputs
        if not isinstance(outputs, Sequence) or len(outputs) != len(tables):
            raise InputError("give one output grid, or None, for each table")
        samples = (as_samples(pair, self.ring.parameters.sample_degree) for pair in x.pairs)
        return self.apply_to_samples(tables, outputs, samples, x.shape, x.grid)

    def apply_to_samples(
        self,
        tables: Sequence[Table],
        outputs: Sequence[Grid | None],
        batches: Iterable[Samples],
        shape: tuple[int, ...],
        grid: Grid,
    ) -> list[EncryptedArray]:
        """As `apply_many`, for values that are LWE samples already."""
        if not len(tables):
            return []
        entries, grids = zip(*map(_entries, tables, [grid] * len(tables), outputs), strict=True)
        found = [np.array(self._native.apply(*batch, entries), np.uint32) for batch in batches]
        pairs = np.array(found, np.uint32).reshape(-1, len(tables), 2, self.ring.parameters.degree)
        return [EncryptedArray(shape, own, self.ring, pairs[:, i]) for i, own in enumerate(grids)]


def _at(function: Callable[[float], float], point: float) -> float:
    try:
        return function(point)
    except (ArithmeticError, ValueError) as error:
        raise InputError(
            f"the function has no value at {point:g} ({error}): it needs one at every point of the "
            "grid, so narrow that"
        ) from error


def _entries(table: Table, grid: Grid, output: Grid | None) -> tuple[np.ndarray, Grid]:
    """Return an entry for every residue, so that noise is rounded away, and the result's grid."""
    name = f"a table's values on {grid}"
    values = finite(
        [_at(table, x) for x in grid.points.tolist()] if callable(table) else table, name
    )
    if values.shape != (POINTS,):
        raise InputError(f"a table has one number for each of {POINTS} points, not {values.shape}")
    if not isinstance(output, Grid | None):
        raise InputError(f"output must be a Grid(low, high), not {output!r:.40}")
    output = output or Grid.covering(values)
    return SPACING * output.nearest(values, name)[indices_of(np.arange(_native.TABLE_SIZE))], output
