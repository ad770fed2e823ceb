"""Scores between one token's content and another's distance, as in DeBERTa (He et al., 2021).

A score's column is its key's distance from the query, modulo the tokens, and so stands for two true
distances: one ahead and one behind. A weight matrix makes both, and a mask picks one for each row.
Scores that come from the key are made in its row, and then skewed into the query's.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fheformer.convert.pack import weights
from fheformer.convert.pack.builder import Builder
from fheformer.convert.pack.layout import STREAMED_BLOCKS, Layout
from fheformer.convert.pack.rows import by_powers_of_two


def scores(builder: Builder, x: list[int], attrs: dict[str, Any], layout: Layout) -> list[int]:
    grid, count, results = layout.grid, attrs["weight"].shape[1], []
    row = np.arange(grid.slots) // grid.stride
    for group in layout.index[:, :, 0]:  # the first query's keys are the distances
        head, ahead = np.divmod(np.maximum(group, 0), grid.rows**2)
        signed = np.stack([ahead, ahead - grid.rows], axis=1)
        place = head[:, None], (signed + count // 2).clip(0, count - 1)
        filled = (group >= 0)[:, None]
        weight, bias = attrs["weight"][place] * filled[..., None], attrs["bias"][place] * filled
        most = max(STREAMED_BLOCKS, len(group)), len(x)
        both = weights.product(builder, x, weight.reshape(bias.size, -1), layout, most)
        both = list(map(builder.add_plain, both, bias.reshape(-1, grid.columns)))
        for block, distance in enumerate(np.tile(ahead, grid.slots // grid.columns)):
            wraps = row < distance if attrs["by_key"] else row + distance >= grid.rows
            terms = {(0, 0, 0): ~wraps, (0, 1, 0): wraps}
            (picked,) = builder.transform(both[2 * block : 2 * block + 2], terms)
            results.append(_skewed(builder, picked, layout, block) if attrs["by_key"] else picked)
    return results


def _skewed(builder: Builder, x: int, layout: Layout, block: int) -> int:
    """Move each column up by its distance."""
    grid, span = layout.grid, layout.span
    x = by_powers_of_two(builder, x, block * span)
    if span == 1:
        return x
    place = np.arange(grid.columns) % span
    return builder.transform([x], {(0, 0, f * grid.stride): place == f for f in range(span)})[0]
