"""A conversion: trace, calibrate, then spend depth until a simulation meets the tolerance."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from numbers import Real

import numpy as np

from fheformer.convert.approximate.overflow import embedding_limits
from fheformer.convert.approximate.rebuild import Approximation, approximate, with_built_in
from fheformer.convert.blame import blame
from fheformer.convert.calibration import Calibration, calibrate
from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.convert.decoder.plan import logit_spread, schedule_decoder
from fheformer.convert.decoder.stages import split_off_head
from fheformer.convert.decoder.stream import centre_stream, scale_first_token
from fheformer.convert.ends import Ends
from fheformer.convert.fold import fold_constants
from fheformer.convert.label import with_decision
from fheformer.convert.recording import record
from fheformer.convert.rewrite import prepare
from fheformer.convert.schedule.batching import Batching
from fheformer.convert.schedule.planner import Plan, schedule
from fheformer.convert.sensitivity import sensitivities
from fheformer.convert.server_embeddings import embedding_table, with_look_ups
from fheformer.convert.tolerance import Target, mean_error, share_out
from fheformer.convert.trace.tracer import trace
from fheformer.errors import ConversionError, InputError
from fheformer.inputs.columns import Text
from fheformer.ir.tasks import GENERATION
from fheformer.ir.wiring import NOMINAL_TOLERANCE, pad_tokens
from fheformer.runtime.generation.positions import logits_at_every_position
from fheformer.runtime.reading import with_rounding
from fheformer.runtime.simulator import Simulator
from fheformer.storage.model_files import ClientModel, ServerModel, model_id
from fheformer.storage.model_info import ModelInfo, SelfCheck

_FIRST_MARGIN = 0.3
_ATTEMPTS = 4
# Real inputs differ from the held-out ones, so the first attempts must pass with room to spare.
_SAFETY = 1.5
_LEAST_GAIN = 0.8
_BLAMED_TEXTS = 4
_DECODER_TOKENS = 2048  # for the sensitivities, to which every position adds its own logits


def convert(
    checkpoint: Checkpoint,
    max_length: int | None,
    texts: list[Text] | None,
    tolerance: float | None,
    approximations: Mapping[str, Approximation | str] | None = None,
    insecure_log_degree: int | None = None,
    large_requests: bool = False,
    batching: Batching | None = None,
    activation: str = "poly",
    ends: Ends | None = None,
) -> tuple[ClientModel, ServerModel]:
    """Raises ConversionError if no attempt meets `tolerance`. None accepts the first attempt."""
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 < tolerance < math.inf):
        raise InputError(f"`tolerance` must be a positive number, but is {tolerance!r}")
    if checkpoint.task == GENERATION and batching and not batching.allows(1):
        raise InputError("a decoder takes one prompt at a time: leave `batch_size` out")
    ends = ends or Ends()
    meaning = checkpoint.info_fields()
    ends.require_fit(meaning, batching or Batching(), not large_requests)
    if ends.decides or ends.looks_up:
        batching = None
    methods = with_built_in(approximations, tables := activation == "lut")
    if max_length is None:
        max_length = checkpoint.default_length
    embedder, traced = trace(checkpoint, max_length, tables)
    table = embedding_table(embedder) if ends.looks_up else None
    generates, packets = checkpoint.task == GENERATION, not large_requests
    graph = prepare(centre_stream(traced) if generates else traced)
    data = calibrate(checkpoint, embedder, texts)
    embeddings = checkpoint.pooling is not None
    target = Target(
        tolerance or NOMINAL_TOLERANCE, data.expected, embeddings, graph.output.shape[0] > 1
    )
    hidden, mask = pad_tokens(data.measured.hidden, data.measured.mask, graph.tokens)
    if generates:
        graph = scale_first_token(graph, hidden, mask)
    some = slice(max(_DECODER_TOKENS // graph.tokens, 1) if generates else None)
    sensitivity = sensitivities(graph, hidden[some], mask[some])
    plan_for = partial(schedule, packets=packets, batching=batching)
    if generates:
        spread, peak = logit_spread(graph, hidden, mask)
        graph, head = split_off_head(graph)
        head.peak = peak
        plan_for = partial(
            schedule_decoder, head=head, words=embedder.words, spread=spread, packets=packets
        )

    error, margin, passable = target.typical_error(), _FIRST_MARGIN, None
    errors: list[np.ndarray | None] = []
    last_error, limits = math.inf, embedding_limits(embedder)
    for _ in range(_ATTEMPTS):
        budgets = share_out(sensitivity, error, margin)
        try:
            polynomial, sites = approximate(graph, hidden, mask, methods, budgets, limits)
            plan = plan_for(fold_constants(polynomial), insecure_log_degree=insecure_log_degree)
        except ConversionError:
            if not errors:  # otherwise an earlier attempt has more to say
                raise
            break
        plan = plan if table is None else with_look_ups(plan, table)
        features = embeddings or meaning["normalize"]
        plan.wiring = plan.wiring.rounded(plan.program.recipe, tolerance, features)
        errors = _simulated_errors(plan, data)
        noted = record(graph, polynomial, sites, data.held_out.hidden, data.held_out.mask)
        if tolerance is None or target.met(errors, _SAFETY):
            passable = plan, errors, noted
            break
        if passable is None and target.met(errors):
            passable = plan, errors, noted
        if np.mean([each is None for each in errors]) > 0.01:
            margin *= 1.7
        elif tables and mean_error(errors) > _LEAST_GAIN * last_error:
            break  # what is left is the tables' noise, which no depth lessens
        else:
            error, last_error = error / 4, mean_error(errors)
    if passable is None:
        worst = data.owners[np.argsort(-target.shares(errors))[:_BLAMED_TEXTS]]
        inputs = pad_tokens(data.held_out.hidden[worst], data.held_out.mask[worst], graph.tokens)
        cause = blame(polynomial, sites, sensitivity, *inputs, target.tolerance)
        raise _failure(_summary(errors, data, tolerance), cause)

    plan, errors, noted = passable
    plan = with_decision(plan, meaning, ends.threshold, tolerance) if ends.decides else plan
    embedder = embedder.emptied() if ends.looks_up else embedder
    info = ModelInfo(
        model_id=model_id(embedder, plan.wiring, plan.wirings, plan.stages),
        max_length=embedder.max_length,
        recipe=plan.program.recipe,
        forecast=plan.forecast,
        self_check=_summary(errors, data, tolerance),
        batch_size=plan.wiring.batch,
        activation=activation,
        output_type=ends.output_type or "logits",
        threshold=None if ends.threshold is None else float(ends.threshold),
        embeddings=ends.embeddings or "client",
        **meaning,
    )
    client = with_rounding(ClientModel(info, embedder, plan.wiring, plan.wirings)).identified()
    return client, ServerModel(client.info, plan.stages, noted)


def _simulated_errors(plan: Plan, data: Calibration) -> list[np.ndarray | None]:
    hidden, mask = data.held_out.hidden, data.held_out.mask
    if plan.wirings:
        texts = logits_at_every_position(plan.stages, plan.wiring, hidden, mask)
        pairs = zip(texts, mask.sum(axis=1), strict=True)
        results = [
            row for rows, count in pairs for row in ([None] * count if rows is None else rows)
        ]
    else:
        results = Simulator(plan.program).infer(
            plan.wiring, hidden, mask, None, data.held_out.entries
        )
    return [
        None if result is None else np.abs(result - expected)
        for result, expected in zip(results, data.expected, strict=True)
    ]


def _summary(
    errors: list[np.ndarray | None], data: Calibration, tolerance: float | None
) -> SelfCheck:
    answered = [error for error in errors if error is not None]
    return SelfCheck(
        tolerance=None if tolerance is None else float(tolerance),
        user_texts=data.user_texts,
        builtin_texts=data.builtin_texts,
        held_out=len(errors),
        flagged=len(errors) - len(answered),
        mean_error=mean_error(errors) if answered else None,
        worst_error=max((float(error.max()) for error in answered), default=None),
    )


def _failure(check: SelfCheck, cause: str) -> ConversionError:
    found = f"{check.flagged} of {check.held_out} held-out texts were out of range"
    if check.worst_error is not None:
        found += f", and the rest were off by {check.mean_error:.2g} on average and by "
        found += f"{check.worst_error:.2g} at worst"
    return ConversionError(
        f"no conversion meets `tolerance={check.tolerance:g}`: in the last simulation {found}. "
        f"{cause}. Raise `tolerance`, or give more texts like your inputs with `calibration`"
    )
