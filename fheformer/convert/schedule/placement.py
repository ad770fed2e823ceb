"""Where to bootstrap, by a beam search from the output backwards.

A state says what level each tensor still to be computed must have. Going backwards, a node's level
is known when it is reached, so its cost is exact: it runs as low as its users allow, and a
bootstrap raises only as far as they need.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from fheformer.convert.pack import PackedGraph, PackedNode
from fheformer.convert.schedule.cost import CostModel
from fheformer.ir.graph import Node

_BEAM = 96

# (user, tensor): the tensor is bootstrapped just before that user, and later ones share the result.
Refresh = tuple[Node, Node]


@dataclass(frozen=True)
class _State:
    time: float
    refreshes: tuple[Refresh, ...] = ()


class _Step:
    """One node's cost, and the levels that it asks of its inputs, as functions of its own level."""

    def __init__(self, packed: PackedNode, sources: list[PackedNode], costs: CostModel) -> None:
        self.packed, self.sources, self.costs = packed, sources, costs
        self.at = cache(self._at)

    def _at(self, level: int) -> tuple[float, list[int]] | None:
        needed, time = dict.fromkeys(self.packed.registers, level), 0.0
        for instruction in reversed(self.packed.instructions):
            own = max(needed.get(result, 0) for result in instruction.results)
            before = instruction.input_level(own)
            if before > self.costs.parameters.levels:
                return None
            time += self.costs.instruction(instruction, own).time
            for register in instruction.inputs:
                needed[register] = max(needed.get(register, 0), before)
        return time, [max(needed.get(r, 0) for r in source.registers) for source in self.sources]


def place_bootstraps(packed: PackedGraph, costs: CostModel) -> tuple[Refresh, ...] | None:
    """Return the cheapest refreshes found, or None if the chain is too short for some node."""
    by_node = {entry.node: entry for entry in packed.nodes}
    levels = costs.parameters.levels

    @cache
    def refresh_time(node: Node, level: int) -> float:
        pairs, odd = divmod(len(by_node[node].registers), 2)
        pair, single = (costs.bootstrap(by_node[node].period, level, n).time for n in (2, 1))
        return pairs * pair + odd * single

    live = [packed.nodes[-1].node]
    beam: dict[tuple[int, ...], _State] = {(0,): _State(0.0)}
    for entry in reversed(packed.nodes):
        node = entry.node
        if not node.inputs:
            continue  # the client encrypts at any level
        sources = [source for source in dict.fromkeys(node.inputs) if source.inputs]
        step = _Step(entry, [by_node[source] for source in sources], costs)
        choices = [(False, True) if source.refreshable else (False,) for source in sources]
        after, live = live, list(dict.fromkeys(n for n in live + sources if n is not node))

        found: dict[tuple[int, ...], _State] = {}
        for demands, state in beam.items():
            needed = dict(zip(after, demands, strict=True))
            if (outcome := step.at(needed.pop(node))) is None:
                continue
            for source, level in zip(sources, outcome[1], strict=True):
                needed[source] = max(needed.get(source, 0), level)
            for choice in product(*choices):
                cut = [source for source, chosen in zip(sources, choice, strict=True) if chosen]
                time = state.time + outcome[0] + sum(refresh_time(s, needed[s]) for s in cut)
                key = tuple(0 if n in cut else needed[n] for n in live)
                if key not in found or time < found[key].time:
                    found[key] = _State(time, state.refreshes + tuple((node, s) for s in cut))
        if not found:
            return None
        beam = _prune(found, [refresh_time(n, levels) / levels for n in live])
    return min(beam.values(), key=lambda state: state.time).refreshes


def _prune(
    states: dict[tuple[int, ...], _State], level_prices: list[float]
) -> dict[tuple[int, ...], _State]:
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
