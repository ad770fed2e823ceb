"""Choosing the grid, the modulus chain and the bootstraps of a polynomial graph, by cost."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fheformer import _native
from fheformer.convert.pack import PackedGraph, head_width, pack
from fheformer.convert.rewrite import power_of_two
from fheformer.convert.schedule.cost import CostModel
from fheformer.convert.schedule.forecast import forecast
from fheformer.convert.schedule.levels import assemble
from fheformer.convert.schedule.placement import place_bootstraps
from fheformer.errors import ConversionError, InputError
from fheformer.ir.graph import Graph
from fheformer.ir.program import Program
from fheformer.ir.wiring import Wiring
from fheformer.runtime.model_info import Forecast

LOG_DEGREE = 16  # the smallest ring in which a bootstrap fits within 128-bit security
_SCALE_BITS = 40
_LEVELS = (10, 12, 14, 16, 18)
# What a limb of key costs to make and hold, in NTTs of one evaluation.
_KEY_LIMB_PRICE = 3.0


@dataclass
class Plan:
    program: Program
    wiring: Wiring
    forecast: Forecast

    @property
    def price(self) -> float:
        limb = 8 << self.program.parameters.log_degree
        return self.forecast.work + _KEY_LIMB_PRICE * self.forecast.key_memory_bytes / limb


def schedule(graph: Graph, insecure_log_degree: int | None = None, packets: bool = True) -> Plan:
    """Return the cheapest plan. `packets` makes requests small, for a few more bootstraps."""
    insecure = insecure_log_degree is not None
    log_degree = LOG_DEGREE if insecure_log_degree is None else insecure_log_degree
    try:
        chains = [
            CostModel(_native.Parameters.choose(log_degree, levels, _SCALE_BITS, True, insecure))
            for levels in _LEVELS
        ]
    except (TypeError, ValueError) as error:
        raise InputError(f"insecure_log_degree must be from 10 to 17, not {log_degree}") from error

    plans = (
        _plan(packed, costs, packets)
        for packed in _packings(graph, 1 << (log_degree - 1))
        for costs in chains
    )
    best = min((plan for plan in plans if plan), key=lambda plan: plan.price, default=None)
    if best is None:
        raise ConversionError(
            f"no placement of bootstraps fits {_LEVELS[-1]} levels: raise --tolerance, or mark "
            "fewer tensors of a custom approximation as precise"
        )
    return best


def _packings(graph: Graph, slots: int) -> Iterator[PackedGraph]:
    """Wider rows mean fewer ciphertexts; narrower ones, sparser bootstraps."""
    widths = [node.shape[1] for node in graph.nodes() if len(node.shape) == 2]
    narrowest, most = max(head_width(graph), 2), slots // graph.tokens
    if most < narrowest:
        raise ConversionError(
            f"{graph.tokens} tokens with heads {narrowest} wide do not fit in {slots} slots: "
            f"use --max-length {slots // narrowest} or less"
        )
    for columns in sorted({min(power_of_two(width), most) for width in (widths[0], max(widths))}):
        yield pack(graph, max(columns, narrowest))


def _plan(packed: PackedGraph, costs: CostModel, packets: bool) -> Plan | None:
    refreshes = place_bootstraps(packed, costs)
    if refreshes is None:
        return None
    program = assemble(packed, refreshes, costs, packets)
    wiring = replace(
        packed.wiring, levels=program.input_levels, packet_bounds=program.packet_bounds
    )
    return Plan(program, wiring, forecast(program, costs))
