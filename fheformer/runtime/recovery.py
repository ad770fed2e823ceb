"""Getting the other answers out of a batch that one input has spoiled."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fheformer.runtime.embedder import Tokens
from fheformer.runtime.outputs import Outputs


def recover(
    batch: Tokens, encrypted: Callable[[Tokens], Outputs], simulated: Callable[[Tokens], Outputs]
) -> list[np.ndarray | None]:
    """Return each input's result. Every answer comes from an encrypted run.

    An overflow does not say whose it was, and each try costs a whole batch. So a simulation names
    the inputs at fault, and the rest are halved only if they spoil their batch again.
    """
    results: list[np.ndarray | None] = [None] * len(batch.input_ids)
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
