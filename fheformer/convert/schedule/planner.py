"""Choosing the grid, the modulus chain and the bootstraps of a polynomial graph, by cost."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from fheformer.convert.pack.arrange import slice_heads
from fheformer.convert.pack.packer import PackedGraph, head_width, pack
from fheformer.convert.recipes import FINE, MOST_LEVELS, Precision, choose_recipe
from fheformer.convert.rewrite import power_of_two
from fheformer.convert.schedule.batching import Batching
from fheformer.convert.schedule.cost import CostModel
from fheformer.convert.schedule.forecast import forecast, note_work
from fheformer.convert.schedule.levels import assemble
from fheformer.convert.schedule.placement import Placement, place_bootstraps
from fheformer.errors import ConversionError
from fheformer.ir.graph import Graph
from fheformer.ir.program import Program
from fheformer.ir.stages import Stages
from fheformer.ir.wiring import Wiring
from fheformer.storage.model_info import Forecast

LOG_DEGREE = 16  # the smallest ring in which a bootstrap fits within 128-bit security
# What a limb of key costs to make and hold, in NTTs of one evaluation.
_KEY_LIMB_PRICE = 3.0
TOO_DEEP = (
    f"no placement of bootstraps fits {MOST_LEVELS} levels: raise `tolerance`, or mark fewer "
    "tensors of a custom approximation as precise"
)
_Way = tuple[PackedGraph, Placement, CostModel]


@dataclass
class Plan:
    stages: Stages
    wiring: Wiring
    forecast: Forecast
    wirings: dict[str, Wiring] = field(default_factory=dict)  # of a decoder's other turns

    @property
    def program(self) -> Program:
        """The first stage, which has the model's layers."""
        return next(iter(self.stages.programs.values()))

    @property
    def price(self) -> float:
        limb = 8 << self.program.recipe.log_degree
        return self.forecast.work + _KEY_LIMB_PRICE * self.forecast.key_memory_bytes / limb


def schedule(
    graph: Graph,
    insecure_log_degree: int | None = None,
    packets: bool = True,
    batching: Batching | None = None,
    completed: Callable[[Plan], Plan] = lambda plan: plan,
    offered: list[CostModel] | None = None,
    heard: Callable[[float], None] = lambda share: None,
) -> Plan:
    """Return the cheapest plan. `packets` makes requests small, for a few more bootstraps.

    A batch size is judged by its plan as it will be once `completed` by the later passes.
    `offered` are the chains to choose from, and `heard` hears the share done.
    """
    batching, offered = batching or Batching(), offered or chains(insecure_log_degree)
    found: list[tuple[float, Plan]] = []
    sizes = batching.sizes(offered[0].recipe.slots, graph.tokens)
    for number, batch in enumerate(sizes):
        plans, ways = list[Plan](), candidates(graph, batch, offered)
        for way in ways:
            heard((number + (len(plans) + 1) / (len(ways) + 1)) / len(sizes))
            plans.append(_plan(*way, packets))
        plan = min(plans, key=lambda plan: plan.price)
        whole = completed(plan).forecast
        if found and not batching.fits(whole):
            break
        found.append((batching.cost(whole, batch), plan))
    heard(1)
    return min(found, key=lambda each: each[0])[1]


def chains(insecure_log_degree: int | None, precision: Precision = FINE) -> list[CostModel]:
    insecure = insecure_log_degree is not None
    log_degree = LOG_DEGREE if insecure_log_degree is None else insecure_log_degree
    rest = precision.scale, True, insecure, precision
    return [CostModel(choose_recipe(log_degree, levels, *rest)) for levels in precision.levels]


def candidates(graph: Graph, batch: int, offered: list[CostModel]) -> list[_Way]:
    found = []
    for packed in _packings(graph, offered[0].recipe.slots, batch):
        placed = zip(place_bootstraps(packed, offered), offered, strict=True)
        found += [(packed, placement, costs) for placement, costs in placed if placement]
        if batch > 1:  # whose programs are long, and whose keys hardly count
            found = sorted(found, key=lambda way: way[1].time)[:1]
    if not found:
        raise ConversionError(TOO_DEEP)
    return found


def plan_on(graph: Graph, columns: int, costs: CostModel, packets: bool) -> Plan | None:
    """Return the plan on this grid and chain, or None if the chain is too short."""
    packed = pack(graph, columns)
    (placement,) = place_bootstraps(packed, [costs])
    return None if placement is None else _plan(packed, placement, costs, packets)


def require_room(exact: Graph, insecure_log_degree: int | None) -> None:
    """Refuse, before any calibration, a graph whose heads no grid can hold."""
    heads = (
        node.shape[1] // node.attrs["heads"] for node in exact.nodes() if "heads" in node.attrs
    )
    _require_fit(exact.tokens, max([2, *heads]), 1 << (insecure_log_degree or LOG_DEGREE) - 1)


def _require_fit(tokens: int, width: int, slots: int) -> None:
    if tokens * width > slots:
        raise ConversionError(
            f"{tokens} tokens with heads {width} wide do not fit in {slots} slots: "
            f"use `max_length={slots // width}` or less"
        )


def _packings(graph: Graph, slots: int, batch: int) -> Iterator[PackedGraph]:
    """Wider rows mean fewer ciphertexts; narrower ones, sparser bootstraps."""
    widths = [node.shape[1] for node in graph.nodes() if len(node.shape) == 2]
    narrowest, most = max(head_width(graph), 2), slots // graph.tokens // batch
    if batch == 1:
        _require_fit(graph.tokens, narrowest, slots)
    for width in sorted({min(power_of_two(width), most) for width in (widths[0], max(widths))}):
        columns = min(max(width, narrowest), most)
        if columns >= narrowest:
            yield pack(graph, columns, batch)
        if batch > 1:
            yield pack(slice_heads(graph, columns), columns, batch, regroup=True)


def _plan(packed: PackedGraph, placement: Placement, costs: CostModel, packets: bool) -> Plan:
    program = assemble(packed, placement.refreshes, costs, packets)
    wiring = replace(packed.wiring, levels=program.sent_levels, packet_bounds=program.packet_bounds)
    return Plan(Stages.in_a_row(layers=program), wiring, forecast(program, costs))


def replanned(stages: Stages, wiring: Wiring) -> Plan:
    costs = CostModel(stages.start.recipe)
    for program in stages.programs.values():
        note_work(program, costs)
    return Plan(stages, wiring, forecast(stages.start, costs))
