"""A conversion: trace, calibrate, then spend depth until a simulation meets the tolerance."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from numbers import Real

import numpy as np

from fheformer.convert.approximate import Approximation, approximate, with_built_in
from fheformer.convert.blame import blame
from fheformer.convert.calibration import Calibration, calibrate
from fheformer.convert.checkpoint import Checkpoint
from fheformer.convert.fold import fold_constants
from fheformer.convert.rewrite import prepare
from fheformer.convert.schedule import Plan, schedule
from fheformer.convert.schedule.batching import Batching
from fheformer.convert.sensitivity import sensitivities
from fheformer.convert.tolerance import Target, mean_error, share_out
from fheformer.convert.trace import trace
from fheformer.errors import ConversionError, InputError
from fheformer.ir.wiring import pad_tokens
from fheformer.runtime.model_files import ClientModel, ServerModel, model_id
from fheformer.runtime.model_info import ModelInfo, SelfCheck
from fheformer.runtime.simulator import Simulator
from fheformer.runtime.texts import Text

_NOMINAL_TOLERANCE = 0.05  # what the budgets aim for when there is no tolerance to meet
_FIRST_MARGIN = 0.3
_ATTEMPTS = 4
# Real inputs differ from the held-out ones, so the first attempts must pass with room to spare.
_SAFETY = 1.5
_BLAMED_TEXTS = 4


def convert(
    checkpoint: Checkpoint,
    max_length: int | None,
    texts: list[Text] | None,
    tolerance: float | None,
    approximations: Mapping[str, Approximation | str] | None = None,
    insecure_log_degree: int | None = None,
    large_requests: bool = False,
    batching: Batching | None = None,
) -> tuple[ClientModel, ServerModel]:
    """Raises ConversionError if no attempt meets `tolerance`; None accepts the first."""
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 < tolerance < math.inf):
        raise InputError(f"--tolerance must be a positive number, but is {tolerance!r}")
    methods = with_built_in(approximations)
    if max_length is None:
        max_length = checkpoint.default_length
    embedder, traced = trace(checkpoint, max_length)
    graph, data = prepare(traced), calibrate(checkpoint, embedder, texts)
    embeddings = checkpoint.pooling is not None
    target = Target(tolerance or _NOMINAL_TOLERANCE, data.expected, embeddings)
    hidden, mask = pad_tokens(data.measured.hidden, data.measured.mask, graph.tokens)
    sensitivity = sensitivities(graph, hidden, mask)

    error, margin, passable = target.typical_error(), _FIRST_MARGIN, None
    for _ in range(_ATTEMPTS):
        budgets = share_out(sensitivity, error, margin)
        try:
            polynomial, sites = approximate(graph, hidden, mask, methods, budgets)
            folded = fold_constants(polynomial)
            plan = schedule(folded, insecure_log_degree, not large_requests, batching)
        except ConversionError:
            if passable is None:
                raise
            break
        errors = _simulated_errors(plan, data)
        if tolerance is None or target.met(errors, _SAFETY):
            passable = plan, errors
            break
        if passable is None and target.met(errors):
            passable = plan, errors
        if np.mean([each is None for each in errors]) > 0.01:
            margin *= 1.7
        else:
            error /= 4
    if passable is None:
        worst = np.argsort(-target.shares(errors))[:_BLAMED_TEXTS]
        inputs = pad_tokens(data.held_out.hidden[worst], data.held_out.mask[worst], graph.tokens)
        cause = blame(polynomial, sites, sensitivity, *inputs, target.tolerance)
        raise _failure(_summary(errors, data, tolerance), cause)

    plan, errors = passable
    local = os.path.isdir(checkpoint.source)
    info = ModelInfo(
        model_id=model_id(embedder, plan.wiring, plan.program),
        source=os.path.abspath(checkpoint.source) if local else checkpoint.source,
        revision=checkpoint.revision,
        task=checkpoint.task,
        labels=checkpoint.labels,
        score_function=checkpoint.score_function,
        max_length=embedder.max_length,
        parameters=plan.program.parameters,
        forecast=plan.forecast,
        self_check=_summary(errors, data, tolerance),
        pooling=checkpoint.pooling,
        normalize=checkpoint.normalize,
        in_memory=checkpoint.in_memory,
        given_tokenizer=checkpoint.given_tokenizer,
        batch_size=plan.wiring.batch,
    )
    return ClientModel(info, embedder, plan.wiring), ServerModel(info, plan.program)


def _simulated_errors(plan: Plan, data: Calibration) -> list[np.ndarray | None]:
    results = Simulator(plan.program).infer(plan.wiring, data.held_out.hidden, data.held_out.mask)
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
        f"no conversion meets --tolerance {check.tolerance:g}: in the last simulation {found}. "
        f"{cause}. Raise --tolerance, or give more texts like your inputs with --calibration"
    )
