"""What a decoder's conversion adds to an encoder's: four programs from one polynomial graph."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from fheformer.convert.decoder.argmax import picking_graph
from fheformer.convert.decoder.stages import head_graph, prefill_graph, step_graph
from fheformer.convert.schedule.cost import CostModel
from fheformer.convert.schedule.forecast import combined
from fheformer.convert.schedule.planner import TOO_DEEP, Plan, candidates, plan_on
from fheformer.errors import ConversionError
from fheformer.ir.evaluate import evaluate
from fheformer.ir.graph import Graph, Node
from fheformer.ir.program import Program
from fheformer.ir.stages import Stages, route_name
from fheformer.ir.wiring import Wiring

_SPREAD_TEXTS, _SPREAD_ROOM = 32, 1.5
# Of the chains within this of the fastest, the shortest wins: its keys can be half as large.
_NEARLY_AS_FAST = 1.05


def logit_spread(graph: Graph, hidden: np.ndarray, mask: np.ndarray) -> tuple[float, float]:
    """Return a bound on the distance between two logits, and the largest logit's size."""
    spread = peak = 1e-3
    for text, keep in zip(hidden[:_SPREAD_TEXTS], mask, strict=False):
        logits = evaluate(graph, text[None], keep[None])
        spread, peak = max(spread, np.ptp(logits, axis=-1).max()), max(peak, np.abs(logits).max())
    return float(_SPREAD_ROOM * spread), float(peak)


def schedule_decoder(
    body: Graph,
    head: Node,
    words: np.ndarray,
    spread: float,
    offered: list[CostModel],
    packets: bool,
) -> Plan:
    """Return the plan of a prompt and its logits, with the other stages beside it.

    They hand each other ciphertexts, so all take the grid and the chain that suit a step.
    `spread` bounds the distance between two logits, and `words` is the embedding table.
    """
    stepping = step_graph(body)
    ways = candidates(stepping, 1, offered)
    near = _NEARLY_AS_FAST * min(placement.time for _, placement, _ in ways)
    ways.sort(key=lambda way: (max(way[1].time, near), way[2].recipe.levels, way[1].time))
    for packed, _, costs in ways:
        plan = partial(plan_on, columns=packed.grid.columns, costs=costs, packets=packets)
        step = plan(stepping)
        levels = _carried_levels(step.program) if step else {}
        if step and (prefill := plan(prefill_graph(body, levels))):
            break
    else:
        raise ConversionError(TOO_DEEP)
    logits = plan(head_graph(head, body.tokens))
    pick = plan(picking_graph(head, words, spread, packed.grid, levels["token"]))
    if logits is None or pick is None:
        raise ConversionError(TOO_DEEP)
    _share_weights(prefill.program, step.program)
    plans = {"prefill": prefill, "step": step, "head": logits, "pick": pick}
    routes = {
        route_name(first, picks): ["prefill" if first else "step", "pick" if picks else "head"]
        for first, picks in product((True, False), (False, True))
    }
    stages = Stages({name: each.program for name, each in plans.items()}, routes)
    wirings = {
        "step": _joined(step.wiring, logits.wiring),
        "pick": _joined(step.wiring, pick.wiring),
    }
    forecast = combined({name: each.forecast for name, each in plans.items()}, step.program)
    first = _joined(prefill.wiring, logits.wiring)
    for wiring in (first, *wirings.values()):
        wiring.source_start = body.source_start
    return Plan(stages, first, forecast, wirings)


def _carried_levels(program: Program) -> dict[str, int]:
    return {name.partition("/")[0]: level for name, level in program.carried_levels.items()}


def _share_weights(first: Program, second: Program) -> None:
    """Equal matrices become one object, in memory and in the file."""
    known: dict[tuple[object, ...], np.ndarray] = {}
    for step in (*first.instructions, *second.instructions):
        if (weights := step.attrs.get("weights")) is not None:
            digest = hashlib.sha256(weights.data).digest()
            step.attrs["weights"] = known.setdefault((weights.shape, digest), weights)


def _joined(first: Wiring, then: Wiring) -> Wiring:
    """The inputs of one program, and the outputs of the next before its own health value."""
    shapes = then.shapes + first.shapes
    return replace(
        first,
        shapes=shapes,
        results=then.results,
        health_limit=max(first.health_limit, then.health_limit),
        health_outputs=first.health_outputs + then.health_outputs,
        lanes=np.zeros((len(shapes), 1), np.int64),
    )
