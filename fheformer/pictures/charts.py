"""The numbers behind each picture. Places and lengths are percentages of a chart's width."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from fheformer.ir.program import REFRESHES, Program
from fheformer.runtime.execution.profile import layer_of
from fheformer.runtime.execution.routes import layer_ends
from fheformer.runtime.execution.spill_plan import SpillPlan
from fheformer.storage.model_files import ServerModel
from fheformer.storage.record import Domain, LayerError, Record

_COLUMNS = 1000  # however long the program
_WIDE = 20  # a positive domain that spans this factor is drawn by logarithms
_DECADES = 7  # of error, below 100%


@dataclass
class Levels:
    top: int
    runs: list[tuple[float, float, int, bool]]  # start, length, level, and whether it bootstraps
    bootstraps: list[float]
    layer_ends: list[float]


@dataclass
class LayerCost:
    seconds: float = 0.0
    bootstrap_seconds: float = 0.0
    bootstraps: int = 0
    working_bytes: float = 0.0
    constants: dict[int, int] = field(default_factory=dict)  # their bytes, by identity

    @property
    def weight_bytes(self) -> int:
        return sum(self.constants.values())


def levels(program: Program) -> Levels:
    """Each column shows the instruction that runs at that share of the predicted time."""
    steps = program.instructions
    work = np.array([max(step.work, 0) + 1e-9 for step in steps])
    ends = 100 * np.cumsum(work) / work.sum()
    shown = np.searchsorted(ends, (np.arange(_COLUMNS) + 0.5) * 100 / _COLUMNS) if steps else []
    runs, start = [], 0.0
    for kind, columns in groupby(shown, lambda i: (steps[i].level, steps[i].op in REFRESHES)):
        runs.append((start, length := len(list(columns)) * 100 / _COLUMNS, *kind))
        start += length
    middles = zip(steps, ends - 50 * work / work.sum(), strict=True)
    marks = {round(float(middle), 1) for step, middle in middles if step.op in REFRESHES}
    top = max(1, *(step.level for step in steps), 0)
    return Levels(top, runs, sorted(marks), [ends[done - 1] for done in layer_ends(program)])


def layer_costs(model: ServerModel, unit: float) -> dict[str, LayerCost]:
    program, costs = model.stages.start, defaultdict[str, LayerCost](LayerCost)
    usage = SpillPlan(program, model.info.forecast.table_bytes, 1).usage
    for step, used in zip(program.instructions, usage, strict=True):
        cost, refreshes = costs[layer_of(step.path)], step.op in REFRESHES
        cost.seconds += step.work * unit
        cost.bootstrap_seconds += step.work * unit * refreshes
        cost.bootstraps += refreshes
        cost.working_bytes = max(cost.working_bytes, used)
        cost.constants.update({id(x): getattr(x, "nbytes", 0) for x in step.attrs.values()})
    return dict(costs)


def domains(record: Record) -> dict[str, list[tuple[Domain, float, float, bool]]]:
    """By layer: each domain, the ends of its calibrated range, and whether they are logarithmic."""
    layers = defaultdict(list)
    for domain in record.domains:
        wide = 0 < _WIDE * domain.low < domain.high
        points = np.clip(
            [domain.low, domain.seen_low, domain.seen_high, domain.high], domain.low, domain.high
        )
        low, start, end, high = np.log(points) if wide else points
        places = (100 * float(x - low) / (float(high - low) or 1) for x in (start, end))
        layers[layer_of(domain.path)].append((domain, next(places), next(places), wide))
    return dict(layers)


def errors(record: Record) -> list[tuple[LayerError, float]]:
    """Each with its bar, on a logarithmic scale that ends at an error as large as the values."""
    decades = (math.log10(min(max(each.error, 10.0**-_DECADES), 1)) for each in record.errors)
    return [
        (each, 100 + 100 * x / _DECADES) for each, x in zip(record.errors, decades, strict=True)
    ]


def format_number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"
