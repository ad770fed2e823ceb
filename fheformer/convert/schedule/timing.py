"""From the cost model's units to seconds on this machine."""

from __future__ import annotations

import numpy as np

from fheformer.convert.schedule.cost import CostModel
from fheformer.ir.native import make_context
from fheformer.ir.recipe import Recipe

_TIMINGS = 128  # a second or two in all, which outlasts most stalls of a shared machine


def seconds_per_work(recipe: Recipe, threads: int | None) -> float:
    context = make_context(recipe, threads)
    # A stall costs a timing of milliseconds far more than it costs a run, so the quiet ones count.
    division = float(np.quantile([context.division_seconds() for _ in range(_TIMINGS)], 0.25))
    return division / CostModel(recipe).division()
