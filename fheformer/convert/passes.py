"""The passes of a conversion. `converter.py` has their order, and `decoder/passes.py` more."""

from __future__ import annotations

from fheformer.convert.approximate.overflow import embedding_limits
from fheformer.convert.approximate.rebuild import approximate
from fheformer.convert.calibration import calibrate
from fheformer.convert.fold import fold_constants
from fheformer.convert.label import with_decision
from fheformer.convert.recording import record
from fheformer.convert.rewrite import prepare
from fheformer.convert.schedule.batching import Batching
from fheformer.convert.schedule.planner import Plan, schedule
from fheformer.convert.sensitivity import sensitivities
from fheformer.convert.server_embeddings import embedding_table, with_look_ups
from fheformer.convert.state import Conversion, only
from fheformer.convert.tolerance import Target
from fheformer.convert.trace.tracer import trace
from fheformer.ir.features import Feature
from fheformer.ir.wiring import NOMINAL_TOLERANCE, pad_tokens
from fheformer.runtime.simulator import Simulator


def trace_model(c: Conversion) -> None:
    c.embedder, c.graph = trace(c.checkpoint, c.max_length, Feature.TABLES in c.features)


def rewrite_exactly(c: Conversion) -> None:
    c.graph = prepare(c.graph)


def tabulate_embeddings(c: Conversion) -> None:
    c.table = embedding_table(c.embedder)


def embed_calibration(c: Conversion) -> None:
    texts = [text for text in c.texts if c.checkpoint.has_room_for(text, c.embedder.max_length)]
    c.data = calibrate(c.checkpoint, c.embedder, texts)
    pooled, per_token = c.checkpoint.pooling is not None, c.graph.output.shape[0] > 1
    c.target = Target(c.options.tolerance or NOMINAL_TOLERANCE, c.data.expected, pooled, per_token)
    c.hidden, c.mask = pad_tokens(c.data.measured.hidden, c.data.measured.mask, c.graph.tokens)
    c.embedding_limits = embedding_limits(c.embedder)


def measure_sensitivity(c: Conversion) -> None:
    c.sensitivity = sensitivities(c.graph, c.hidden, c.mask)


def fit_polynomials(c: Conversion) -> None:
    c.polynomial, c.sites = approximate(
        c.graph, c.hidden, c.mask, c.methods, c.budgets, c.embedding_limits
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

    packets = not options.large_requests
    c.plan = schedule(graph, options.insecure_log_degree, packets, batching, completed, c.precision)


def look_up_embeddings(c: Conversion) -> None:
    c.plan = with_look_ups(c.plan, c.table)


def choose_rounding(c: Conversion) -> None:
    features = c.target.embeddings or c.checkpoint.normalize
    c.plan.wiring = c.plan.wiring.rounded(c.plan.program.recipe, c.options.tolerance, features)


def simulate(c: Conversion) -> None:
    texts, simulator = c.data.held_out, Simulator(c.plan.program)
    results = simulator.infer(c.plan.wiring, texts.hidden, texts.mask, None, texts.entries)
    c.errors = c.target.errors(results)


def record_layers(c: Conversion) -> None:
    c.record = record(c.graph, c.polynomial, c.sites, c.data.held_out.hidden, c.data.held_out.mask)


def decide_label(c: Conversion) -> None:
    c.plan = with_decision(c.plan, c.meaning, c.options.threshold, c.options.tolerance)


def drop_client_table(c: Conversion) -> None:
    c.embedder = c.embedder.emptied()
