"""Getting the other answers out of a batch that one input has spoiled.

The requests that this takes show a server which inputs were flagged. So it is done only within one
process, or when the user asks for it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fheformer.inputs.adapter import Prepared
from fheformer.runtime.outputs import Outputs

Evaluate = Callable[[Prepared], Outputs]


class Answer(NamedTuple):
    values: np.ndarray | None  # None for an input that is out of range, or spoiled
    spoiled: bool = False


def recover(
    batch: Prepared, encrypted: Evaluate, simulated: Evaluate | None = None
) -> list[np.ndarray | None]:
    """Return each input's result. Every answer comes from an encrypted run.

    An overflow does not say whose it was, and each try costs a whole batch. So a simulation, where
    the weights are at hand, names the inputs at fault. The rest are halved while they are spoiled.
    """
    results: list[np.ndarray | None] = [None] * len(batch)
    rest: np.ndarray = np.arange(len(results))
    if simulated is not None:
        rest = np.flatnonzero([result is not None for result in simulated(batch).results])
    parts = np.array_split(rest, 2) if len(rest) == len(results) else [rest]
    while parts:
        if not len(rows := parts.pop()):
            continue
        outputs = encrypted(batch.take(rows))
        if any(outputs.spoiled):
            parts += np.array_split(rows, 2)
        for row, result in zip(rows, outputs.results, strict=True):
            results[row] = result
    return results
