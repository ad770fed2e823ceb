"""Where to bootstrap, by a beam search from the output backwards.

A state says what level each tensor still to be computed must have. Going backwards, a node's level
is known when it is reached, so its cost is exact: it runs as low as its users allow, and a
bootstrap raises only as far as they need.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress, product
from typing import NamedTuple

import numpy as np

from fheformer.convert.pack.packer import PackedGraph, PackedNode
from fheformer.convert.schedule.cost import CostModel
from fheformer.ir.graph import Node
from fheformer.ir.program import REFRESHES, Instruction

_BEAM = 96

# (user, tensor): the tensor is bootstrapped just before that user, and later ones share the result.
Refresh = tuple[Node, Node]


@dataclass(frozen=True)
class Placement:
    time: float
    refreshes: tuple[Refresh, ...] = ()


class _Demand(NamedTuple):
    """A level, as a function of the node's own."""

    above: int = -(1 << 16)
    least: int = 0

    def at(self, level: int) -> int:
        return max(level + self.above, self.least)

    @classmethod
    def highest(cls, demands: Iterable[_Demand]) -> _Demand:
        return cls(*map(max, zip(*demands, strict=True)))


class _Outline:
    """One node's instructions by kind and level, of which a batch has few among thousands."""

    def __init__(self, packed: PackedNode, sources: list[PackedNode], whole: PackedGraph) -> None:
        level = packed.node.attrs.get("level")  # at which it is kept, or was
        self.most = math.inf if level is None or packed.node.inputs else level
        needed = defaultdict(_Demand, dict.fromkeys(packed.registers, _Demand(0, level or 0)))
        self.alike: dict[tuple[_Demand, object], list[Instruction]] = defaultdict(list)
        for step in reversed(packed.instructions):
            own = _Demand.highest(needed[result] for result in step.results)
            self.alike[own, step.kind].append(step)
            before = _Demand(own.above + step.depth, step.input_level(own.least))
            before = _Demand() if step.op in REFRESHES else before
            for register in step.inputs:
                if (known := needed.setdefault(register, before)) != before:
                    needed[register] = _Demand.highest((known, before))
        self.inputs = [_Demand.highest(needed[r] for r in source.registers) for source in sources]
        sent = [demand for register, demand in needed.items() if register in whole.inputs]
        self._sent, self._slots = _Demand.highest(sent) if sent else None, whole.grid.slots
        # Of one kind, only rotations differ in their keys.
        self._distinct = {
            kind: list({step.attrs.get("steps"): step for step in steps}.values())
            for kind, steps in self.alike.items()
        }

    def at(self, costs: CostModel, level: int) -> tuple[float, list[int]] | None:
        """Return the node's cost, and the levels that it asks of its inputs."""
        if level > self.most:
            return None
        if self._sent and not costs.allows_bootstrap(self._slots, self._sent.at(level), True):
            return None
        time = 0.0
        for (own, kind), steps in self.alike.items():
            if steps[0].input_level(own.at(level)) > costs.recipe.levels:
                return None
            if not costs.allows(self._distinct[own, kind], own.at(level)):
                return None
            time += len(steps) * costs.instruction(steps[0], own.at(level)).time
        return time, [demand.at(level) for demand in self.inputs]


def place_bootstraps(packed: PackedGraph, chains: Iterable[CostModel]) -> list[Placement | None]:
    """Return the cheapest refreshes found for each chain; None if it is too short for some node."""
    by_node = {entry.node: entry for entry in packed.nodes}
    outlines = {
        node: _Outline(entry, [by_node[source] for source in _computed_inputs(node)], packed)
        for node, entry in by_node.items()
    }
    return [_search(packed, outlines, costs) for costs in chains]


def _computed_inputs(node: Node) -> list[Node]:
    return [source for source in dict.fromkeys(node.inputs) if _has_a_price(source)]


def _has_a_price(node: Node) -> bool:
    """The client encrypts at any level, and an earlier program keeps what is asked of it."""
    return bool(node.inputs) or "level" in node.attrs


def _search(
    packed: PackedGraph, outlines: Mapping[Node, _Outline], costs: CostModel
) -> Placement | None:
    by_node = {entry.node: entry for entry in packed.nodes}
    levels = costs.recipe.levels

    @cache
    def refresh_time(node: Node, level: int) -> float:
        entry = by_node[node]
        pair, single = (costs.bootstrap(entry.period, level, n).time for n in (2, 1))
        return len(entry.registers) // entry.run * (entry.run // 2 * pair + entry.run % 2 * single)

    live = [packed.nodes[-1].node]
    beam: dict[tuple[int, ...], Placement] = {(0,): Placement(0.0)}
    for entry in reversed(packed.nodes):
        node = entry.node
        if not _has_a_price(node):
            continue
        sources, step = _computed_inputs(node), cache(partial(outlines[node].at, costs))
        cuts = _cuts([source for source in sources if by_node[source].refreshable])
        after, live = live, list(dict.fromkeys(n for n in live + sources if n is not node))

        found: dict[tuple[int, ...], Placement] = {}
        for demands, state in beam.items():
            needed = dict(zip(after, demands, strict=True))
            if (outcome := step(needed.pop(node))) is None:
                continue
            for source, level in zip(sources, outcome[1], strict=True):
                needed[source] = max(needed.get(source, 0), level)
            for cut in cuts:
                if not all(costs.allows_bootstrap(by_node[s].period, needed[s]) for s in cut):
                    continue
                time = state.time + outcome[0] + sum(refresh_time(s, needed[s]) for s in cut)
                key = tuple(0 if n in cut else needed[n] for n in live)
                if key not in found or time < found[key].time:
                    found[key] = Placement(time, state.refreshes + tuple((node, s) for s in cut))
        if not found:
            return None
        beam = _prune(found, [refresh_time(n, levels) / levels for n in live])
    return min(beam.values(), key=lambda state: state.time)


def _cuts(sources: list[Node]) -> list[list[Node]]:
    """Return the sets that may be refreshed before a node. Many inputs are parts of one tensor."""
    if len(sources) > 2:
        return [[], sources]
    return [list(compress(sources, way)) for way in product((0, 1), repeat=len(sources))]


def _prune(
    states: dict[tuple[int, ...], Placement], level_prices: list[float]
) -> dict[tuple[int, ...], Placement]:
    """Drop states that another beats in time and in every level, then keep the most promising."""
    keys = list(states)
    demands = np.array(keys, dtype=np.int8).reshape(len(keys), -1)
    times = np.array([state.time for state in states.values()])
    beaten = (times[:, None] >= times) & (demands[:, None] >= demands).all(axis=-1)
    survivors = np.flatnonzero(beaten.sum(axis=1) == 1)  # each ties with itself
    promise = (times + demands @ np.array(level_prices))[survivors]
    # The state that asks least stays too, so that a feasible schedule is not lost.
    modest = survivors[demands[survivors].sum(axis=1).argmin()]
    return {keys[i]: states[keys[i]] for i in [*survivors[promise.argsort()[:_BEAM]], modest]}
