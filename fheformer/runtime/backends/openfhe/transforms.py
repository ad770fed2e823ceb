"""Sums of rotated ciphertexts times plaintexts, by baby steps and giant steps."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from fheformer.runtime.backends.openfhe.arithmetic import Arithmetic, Ciphertext

# (output, input, offset) to one period of the diagonal.
Terms = Mapping[tuple[int, int, int], np.ndarray]


def transform(
    arithmetic: Arithmetic, inputs: Sequence[Ciphertext], terms: Terms, level: int
) -> list[Ciphertext]:
    step = _giant_step(terms)
    rotated = [
        _rotations(arithmetic, arithmetic.lower(x, level + 1), babies)
        for index, x in enumerate(inputs)
        for babies in [{offset % step for _, source, offset in terms if source == index}]
    ]
    rows: dict[int, dict[int, list[tuple[Ciphertext, np.ndarray]]]] = defaultdict(dict)
    for (output, source, offset), diagonal in terms.items():
        giant = offset - offset % step
        term = rotated[source][offset % step], np.roll(diagonal, giant)
        rows[output].setdefault(giant, []).append(term)

    outputs = []
    for _, by_giant in sorted(rows.items()):
        total, pending = None, 0  # Horner's rule: `total` has yet to rotate by `pending`
        for giant in sorted(by_giant, reverse=True):
            row = arithmetic.combine(level, weighted=by_giant[giant])
            if total is not None:
                row = arithmetic.add(row, arithmetic.rotate(total, pending - giant))
            total, pending = row, giant
        outputs.append(arithmetic.rotate(total, pending))
    return outputs


def dense_terms(weights: np.ndarray, columns: int, cyclic: bool) -> Terms:
    """Each output has its main diagonal, even where all its weights are zero."""
    padded = np.pad(weights, [(0, -size % columns) for size in weights.shape])
    feature, terms = np.arange(columns), {}
    for output, source in product(*(range(size // columns) for size in padded.shape)):
        block = padded[output * columns :, source * columns :]
        for offset in range(0 if cyclic else 1 - columns, columns):
            inside = cyclic | ((feature + offset) // columns == 0)
            diagonal = block[feature, (feature + offset) % columns] * inside
            if diagonal.any() or source == offset == 0:
                terms[output, source, offset] = diagonal
    return terms


def _giant_step(terms: Terms) -> int:
    stride = math.gcd(*(offset for _, _, offset in terms)) or 1

    def rotations(step: int) -> int:
        babies = {(source, offset % step) for _, source, offset in terms}
        return len(babies) + len({(output, offset // step) for output, _, offset in terms})

    return min((stride << doublings for doublings in range(7)), key=rotations)


def _rotations(arithmetic: Arithmetic, x: Ciphertext, wanted: set[int]) -> dict[int, Ciphertext]:
    known = {0: x}
    for steps in sorted(wanted):
        nearest = min(known, key=lambda start: len(arithmetic.routes[steps - start]))
        known[steps] = arithmetic.rotate(known[nearest], steps - nearest)
    return known
