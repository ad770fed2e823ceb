"""A conversion: trace, calibrate, then spend depth until a simulation meets the tolerance."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from numbers import Real

import numpy as np

from fheformer.convert.approximate import Approximation, approximate, with_built_in
from fheformer.convert.approximate.tensor import Budget
from fheformer.convert.calibration import Calibration, calibrate
from fheformer.convert.checkpoint import Checkpoint
from fheformer.convert.fold import fold_constants
from fheformer.convert.rewrite import prepare
from fheformer.convert.schedule import Plan, schedule
from fheformer.convert.trace import trace
from fheformer.errors import ConversionError, InputError
from fheformer.ir.evaluate import evaluate
from fheformer.ir.graph import Graph, Node
from fheformer.ir.wiring import pad_tokens
from fheformer.runtime.model_files import ClientModel, ServerModel, model_id
from fheformer.runtime.model_info import ModelInfo, SelfCheck
from fheformer.runtime.simulator import Simulator
from fheformer.runtime.texts import Text

DEFAULT_MAX_LENGTH = 128
_DEFAULT_ERROR = 0.003
_ERROR_PER_TOLERANCE = 0.06
_FIRST_MARGIN = 0.3
_ATTEMPTS = 4
# Real inputs differ from the held-out ones, so the first attempts must pass with room to spare.
_SAFETY = 2.0
_PEAK_TEXTS = 64


def convert(
    checkpoint: Checkpoint,
    max_length: int | None,
    texts: list[Text] | None,
    tolerance: float | None,
    approximations: Mapping[str, Approximation] | None = None,
    insecure_log_degree: int | None = None,
) -> tuple[ClientModel, ServerModel]:
    """Raises ConversionError if no attempt meets `tolerance`; None accepts the first."""
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 < tolerance < math.inf):
        raise InputError(f"--tolerance must be a positive number, but is {tolerance!r}")
    methods = with_built_in(approximations)
    if max_length is None:
        max_length = min(DEFAULT_MAX_LENGTH, checkpoint.max_positions)
    embedder, traced = trace(checkpoint, max_length)
    graph, data = prepare(traced), calibrate(checkpoint, embedder, texts)
    hidden, mask = pad_tokens(data.measured.hidden, data.measured.mask, graph.tokens)

    error = _DEFAULT_ERROR if tolerance is None else min(_ERROR_PER_TOLERANCE * tolerance, 0.03)
    budget, passable = Budget(error, _FIRST_MARGIN), None
    for _ in range(_ATTEMPTS):
        polynomial = fold_constants(approximate(graph, hidden, mask, methods, budget))
        peaks = _peaks(polynomial, hidden[:_PEAK_TEXTS], mask[:_PEAK_TEXTS])
        plan = schedule(polynomial, peaks, insecure_log_degree)
        errors = _simulated_errors(plan, data)
        if tolerance is None or _meets(errors, tolerance / _SAFETY):
            passable = plan, errors
            break
        if passable is None and _meets(errors, tolerance):
            passable = plan, errors
        if np.mean([error is None for error in errors]) > 0.01:
            budget = Budget(budget.error, 2 * budget.margin)
        else:
            budget = Budget(budget.error / 6, budget.margin)
    if passable is None:
        raise _failure(_summary(errors, data, tolerance))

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
    )
    return ClientModel(info, embedder, plan.wiring), ServerModel(info, plan.program)


def _peaks(graph: Graph, hidden: np.ndarray, mask: np.ndarray) -> dict[Node, float]:
    peaks: dict[Node, float] = {}
    evaluate(graph, hidden, mask, lambda node, x: peaks.update({node: float(np.abs(x).max())}))
    return peaks


def _simulated_errors(plan: Plan, data: Calibration) -> list[np.ndarray | None]:
    results = Simulator(plan.program).infer(plan.wiring, data.held_out.hidden, data.held_out.mask)
    return [
        None if result is None else np.abs(result - expected)
        for result, expected in zip(results, data.expected, strict=True)
    ]


def _meets(errors: list[np.ndarray | None], tolerance: float) -> bool:
    """99% of inputs have every output within the tolerance, and the mean is under a fifth of it."""
    answered = [error for error in errors if error is not None]
    within = sum(error.max() <= tolerance for error in answered)
    return within >= 0.99 * len(errors) and _mean(answered) < tolerance / 5


def _mean(errors: list[np.ndarray]) -> float:
    return float(np.mean([error.mean() for error in errors]))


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
        mean_error=_mean(answered) if answered else None,
        worst_error=max((float(error.max()) for error in answered), default=None),
    )


def _failure(check: SelfCheck) -> ConversionError:
    found = f"{check.flagged} of {check.held_out} held-out texts were out of range"
    if check.worst_error is not None:
        found += f", and the rest were off by {check.mean_error:.2g} on average and by "
        found += f"{check.worst_error:.2g} at worst"
    return ConversionError(
        f"no conversion meets --tolerance {check.tolerance:g}: in the last simulation {found}. "
        "Raise --tolerance, or give more texts like your inputs with --calibration"
    )
