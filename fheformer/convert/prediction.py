"""What a model would cost, from its configuration alone.

One layer of the real width is converted with random weights and a short vocabulary, and its plan is
multiplied up. Ranges decide the polynomials, so they are stretched to those of real checkpoints.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fheformer.convert.approximate.tensor import Budget
from fheformer.convert.checkpoint.stand_in import StandIn
from fheformer.convert.converter import PLAN, TRACE, precisions
from fheformer.convert.decoder.passes import separate_head
from fheformer.convert.options import ConversionOptions
from fheformer.convert.schedule.cost import CostModel
from fheformer.convert.state import Conversion, only
from fheformer.ir.evaluate import apply, attention_scores
from fheformer.ir.features import Feature
from fheformer.ir.graph import Graph, Node, Op
from fheformer.ir.program import REFRESHES, Instruction, Program
from fheformer.ir.recipe import Recipe
from fheformer.runtime.execution.footprints import run_bytes
from fheformer.runtime.execution.profile import numbered_layer

# Near those of GPT-2's and SmolLM2's layers at the default tolerance.
_SCORE_PEAK, _ACTIVATION_PEAK, _VARIANCE_RATIO = 30.0, 20.0, 100.0
_ERROR, _MARGIN = 1e-4, 0.3
_TOKENS = 512  # on which the ranges are measured
_FUNCTIONS = (Op.NORMALIZE, Op.ACTIVATION, Op.ATTENTION)


@dataclass
class Prediction:
    """A decoder's figures are for a prompt and its logits, and `token_work` for a later token."""

    task: str
    max_length: int
    recipe: Recipe
    bootstraps: int
    key_switches: int
    work: float
    token_work: float | None
    key_bytes: int
    request_bytes: int
    response_bytes: int
    memory_bytes: int


def plan_with_invented_ranges(model: StandIn, options: ConversionOptions) -> Conversion:
    invent = [_invent_ranges, only(Feature.DECODER, separate_head), _share_errors_evenly]
    return Conversion(model.checkpoint, options).after([*TRACE, *invent, *PLAN])


def predict(model: StandIn, options: ConversionOptions, threads: int) -> Prediction:
    state = plan_with_invented_ranges(model, options)
    plan = state.plan
    costs, forecast = CostModel(plan.program.recipe), plan.forecast
    added = model.missing_layers * _totals(_first_layer(plan.program), costs)
    token_work, response, cache = None, float(forecast.response_bytes), 0
    if step := plan.stages.programs.get("step"):
        factor = model.vocabulary_factor
        head = _totals(plan.stages.programs["head"].instructions, costs)
        added += (factor - 1) * head * (1, 1, 1, 3)  # the pick holds its weights twice more
        token_work = forecast.stage_work["step"] + factor * head[0]
        token_work += model.missing_layers * _totals(_first_layer(step), costs)[0]
        response *= factor
        cache = 3 * model.missing_layers * step.carried_bytes  # as `combined` counts it
    work, bootstraps, key_switches, weights = added
    whole = replace(forecast, weight_bytes=forecast.weight_bytes + int(weights))
    return Prediction(
        task=model.checkpoint.task,
        max_length=state.embedder.max_length,
        recipe=plan.program.recipe,
        bootstraps=forecast.bootstraps + int(bootstraps),
        key_switches=forecast.key_switches + int(key_switches),
        work=forecast.work + work,
        token_work=token_work,
        key_bytes=forecast.key_bytes,
        request_bytes=forecast.request_bytes,
        response_bytes=int(response),
        memory_bytes=run_bytes(whole, plan.program.recipe, threads) + cache,
    )


def _invent_ranges(c: Conversion) -> None:
    random, length = np.random.default_rng(0), c.embedder.max_length
    shape = max(_TOKENS // length, 2), length
    sizes = _VARIANCE_RATIO ** random.uniform(0, 0.5, (*shape, 1))
    hidden = (sizes * random.normal(size=(*shape, c.embedder.width))).astype(np.float32)
    c.hidden, c.mask = c.padded(hidden, np.ones(shape, np.int64))
    c.graph = _stretched(c.graph, c.hidden, c.mask > 0)


def _share_errors_evenly(c: Conversion) -> None:
    c.precision = precisions(c)[0]
    budget = Budget(_ERROR, _MARGIN, noise=c.precision.noise)
    c.budgets = {node: budget for node in c.graph.nodes() if node.op in _FUNCTIONS}


def _stretched(graph: Graph, hidden: np.ndarray, keep: np.ndarray) -> Graph:
    new: dict[Node, Node] = {}
    values: dict[Node, np.ndarray] = {}
    for node in graph.nodes():
        inputs = [values[source] for source in node.inputs]
        own = new[node] = replace(node, inputs=tuple(new[source] for source in node.inputs))
        if node.op is Op.ATTENTION:
            gain = _SCORE_PEAK / np.abs(attention_scores(node, *inputs[:2])).max()
            own.attrs = {**node.attrs, "scale": float(gain) * node.attrs["scale"]}
        elif node.op is Op.ACTIVATION:
            gain = _ACTIVATION_PEAK / np.abs(inputs[0]).max()
            attrs = {"scale": np.full(node.shape[1], gain), "shift": np.zeros(node.shape[1])}
            own.inputs = (Node(Op.AFFINE, own.inputs, node.shape, attrs, node.path),)
            inputs = [gain * inputs[0]]
        values[node] = hidden if node.op is Op.INPUT else apply(own, inputs, keep)
    return Graph(new[graph.output], graph.tokens)


def _first_layer(program: Program) -> list[Instruction]:
    layers = [numbered_layer(step.path) for step in program.instructions]
    first = next(filter(None, layers), "")
    return [step for step, own in zip(program.instructions, layers, strict=True) if own == first]


def _totals(steps: list[Instruction], costs: CostModel) -> np.ndarray:
    """Return the work, the bootstraps, the key switches and the bytes of constants."""
    constants = {id(value): value for step in steps for value in step.attrs.values()}
    return np.array(
        [
            sum(step.work for step in steps),
            sum(step.op in REFRESHES for step in steps),
            sum(costs.instruction(step, step.level).key_switches for step in steps),
            sum(getattr(value, "nbytes", 0) for value in constants.values()),
        ],
        dtype=float,
    )
