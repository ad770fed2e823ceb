"""The passes of a conversion. `converter.py` has their order, and `decoder/passes.py` more."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fheformer.convert.approximate.rebuild import approximate
from fheformer.convert.calibration import calibrate, calibrate_images
from fheformer.convert.checkpoint.images import ImageCheckpoint
from fheformer.convert.fold import fold_constants
from fheformer.convert.label import with_decision
from fheformer.convert.recording import record
from fheformer.convert.rewrite import prepare
from fheformer.convert.schedule.batching import Batching
from fheformer.convert.schedule.planner import Plan, require_room, schedule
from fheformer.convert.sensitivity import sensitivities
from fheformer.convert.server_embeddings import embedding_table, with_look_ups
from fheformer.convert.state import Conversion, only
from fheformer.convert.stream import centre_stream, scale_first_token, scale_streams
from fheformer.convert.tolerance import Target
from fheformer.convert.trace.tracer import trace, trace_images
from fheformer.errors import ConversionError, UnsupportedModelError
from fheformer.ir.features import Feature
from fheformer.ir.graph import Graph, Op
from fheformer.ir.program import covers
from fheformer.ir.tasks import FILL_MASK
from fheformer.ir.wiring import NOMINAL_TOLERANCE
from fheformer.runtime.simulator import Simulator

NEEDS_OTHER_KEYS = (
    "this model cannot run on the keys of `like`, since its layers or its options differ too much: "
    "give it the same options, or leave `like` out, and its clients make new keys"
)


def trace_model(c: Conversion) -> None:
    tables = Feature.TABLES in c.features
    if isinstance(c.checkpoint, ImageCheckpoint):
        c.adapter, c.graph = trace_images(c.checkpoint, tables)
    else:
        c.adapter, c.graph = trace(c.checkpoint, c.max_length, tables)


def centre_residuals(c: Conversion) -> None:
    c.graph = centre_stream(c.graph)


def rewrite_exactly(c: Conversion) -> None:
    c.graph = prepare(c.graph)


def check_room(c: Conversion) -> None:
    if c.options.fixed_batch_size == 1:
        require_room(c.graph, c.options.insecure_log_degree)


def leave_vocabulary_to_client(c: Conversion) -> None:
    """A masked language model's last matrix is most often the client's table of embeddings."""
    tail = [c.graph.output]
    while tail[0].op is Op.AFFINE and tail[0].attrs["shift"].ndim == 1:
        tail.insert(0, tail[0].inputs[0])
    if tail[0].op is not Op.LINEAR:
        raise UnsupportedModelError("to fill masks, a model's logits must come from a linear layer")
    c.head, c.graph = tail[0], Graph(tail[0].inputs[0], c.graph.tokens)
    for scale, shift in ((node.attrs["scale"], node.attrs["shift"]) for node in tail[1:]):
        weight, bias = c.head.attrs["weight"], c.head.attrs["bias"]
        c.head = replace(
            c.head, attrs={"weight": weight * scale[:, None], "bias": bias * scale + shift}
        )


def give_client_head(c: Conversion) -> None:
    weight, bias = (c.head.attrs[name].astype(np.float32) for name in ("weight", "bias"))
    is_tied = np.array_equal(weight, c.embedder.words)
    c.plan.wiring.head = [c.embedder.words if is_tied else weight, bias]


def tabulate_embeddings(c: Conversion) -> None:
    c.table = embedding_table(c.embedder)


def embed_calibration(c: Conversion) -> None:
    if Feature.IMAGES in c.features:
        c.data = calibrate_images(c.checkpoint, c.adapter, c.inputs)
    else:
        texts = [text for text in c.inputs if c.checkpoint.has_room_for(text, c.adapter.max_length)]
        c.data = calibrate(c.checkpoint, c.embedder, texts)
    pooled, per_token = c.checkpoint.pooling is not None, c.graph.output.shape[0] > 1
    c.target = Target(c.options.tolerance or NOMINAL_TOLERANCE, c.data.expected, pooled, per_token)
    c.hidden, c.mask = c.padded(c.data.measured.hidden, c.data.measured.mask)
    c.embedding_limits = c.adapter.limits()


def scale_residuals(c: Conversion) -> None:
    c.graph = scale_streams(c.graph, c.hidden, c.mask)
    if c.graph.is_causal:
        c.graph = scale_first_token(c.graph, c.hidden, c.mask)


def measure_sensitivity(c: Conversion) -> None:
    graph = c.graph
    if c.checkpoint.task == FILL_MASK:
        graph = Graph(replace(c.head, inputs=(graph.output,)), graph.tokens)
    c.sensitivity = sensitivities(graph, c.hidden, c.mask)


def fit_polynomials(c: Conversion) -> None:
    with c.bar("Fitting polynomials") as heard:
        c.polynomial, c.sites = approximate(
            c.graph, c.hidden, c.mask, c.methods, c.budgets, c.embedding_limits, heard
        )


def pack_and_schedule(c: Conversion) -> None:
    options, graph = c.options, fold_constants(c.polynomial)
    inputs = int(options.expected_inputs or 0) or None
    batching = Batching(options.fixed_batch_size, options.memory_bytes, inputs)

    def completed(plan: Plan) -> Plan:
        ends = (
            only(Feature.SERVER_EMBEDDINGS, look_up_embeddings),
            only(Feature.LABEL, decide_label),
        )
        return c.after(ends, plan=plan).plan

    packets, toy_ring = not options.large_requests, options.insecure_log_degree
    with c.bar("Placing bootstraps") as heard:
        c.plan = schedule(graph, toy_ring, packets, batching, completed, c.chains(), heard)


def look_up_embeddings(c: Conversion) -> None:
    c.plan = with_look_ups(c.plan, c.table)


def choose_rounding(c: Conversion) -> None:
    features = c.target.embeddings or c.checkpoint.normalize
    c.plan.wiring = c.plan.wiring.rounded(c.plan.program.recipe, c.options.tolerance, features)


def simulate(c: Conversion) -> None:
    texts, simulator = c.data.held_out, Simulator(c.plan.program)
    with c.bar("Checking") as heard:
        inputs = texts.hidden, texts.mask, None, texts.entries
        results = simulator.infer(c.plan.wiring, *inputs, heard)
    c.errors = c.target.errors(results)


def record_layers(c: Conversion) -> None:
    c.record = record(c.graph, c.polynomial, c.sites, c.data.held_out.hidden, c.data.held_out.mask)


def decide_label(c: Conversion) -> None:
    c.plan = with_decision(c.plan, c.meaning, c.options.threshold, c.options.tolerance)


def adopt_keys(c: Conversion) -> None:
    """State the earlier model's keys whole, so that the next one can be like this one."""
    if (like := c.options.like) is None:
        return
    if not covers(like.forecast.key_specs, c.plan.forecast.key_specs):
        raise ConversionError(NEEDS_OTHER_KEYS)
    sizes = {name: getattr(like.forecast, name) for name in ("key_bytes", "key_memory_bytes")}
    forecast = replace(c.plan.forecast, key_specs=like.forecast.key_specs, **sizes)
    c.plan = replace(c.plan, forecast=forecast)


def drop_client_table(c: Conversion) -> None:
    c.adapter = c.embedder.emptied()
