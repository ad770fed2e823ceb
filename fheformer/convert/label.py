"""A last stage that decides under TFHE, so that the client gets a label and no logits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fheformer.convert.schedule.planner import Plan, replanned
from fheformer.errors import ConversionError
from fheformer.ir.native import native_parameters
from fheformer.ir.program import Code, Instruction, Program
from fheformer.ir.scores import logit_threshold
from fheformer.ir.stages import Stages
from fheformer.ir.wiring import HARMLESS

_QUESTION = ("threshold", "places", "health_limit", "health_places")
_DEVIATIONS = 9.2  # which a normal number passes once in 2^64 times


def with_decision(
    plan: Plan, meaning: Mapping[str, Any], threshold: float | None, tolerance: float | None
) -> Plan:
    """The layers keep their outputs for a stage that decides: each input, or each of its labels."""
    program, wiring = plan.program, plan.wiring
    shrunk = {s.outputs[0]: s.inputs[0] for s in program.instructions if s.op is Code.SHRINK}
    steps = [step for step in program.instructions if step.op is not Code.SHRINK]
    names = [f"output/{number}" for number in range(len(program.outputs))]
    outputs = [shrunk[register] for register in program.outputs]
    layers = replace(program, instructions=steps, outputs=outputs, kept=names)

    several, threshold = meaning["multi_label"], logit_limit(meaning, threshold)
    period, bound = wiring.shapes[0]
    bound = max(bound, 4 * abs(threshold or 0))
    rivals = 2 if several else max(wiring.results.size, 2)
    noise = 2 * bound * native_parameters(program.recipe).decision_noise(rivals)
    if tolerance is not None and _DEVIATIONS * noise > tolerance / 2:
        raise ConversionError(
            f"`output_type='label'` tells this model's outputs apart to {_DEVIATIONS * noise:.2g}: "
            "make `tolerance` over twice that, or leave it out"
        )
    inputs, count = list(range(len(names))), wiring.health_outputs
    health_period = max(period for period, _ in wiring.shapes[-count:])
    healths = wiring.lanes[-count:].T + np.array(inputs[-count:]) * health_period
    blocks, slots = np.divmod(wiring.lanes[0, :, None] + wiring.results[0], wiring.slots)
    questions = [
        (threshold, own, wiring.health_limit, health)
        for places, health in zip(blocks * period + slots % period, healths, strict=True)
        for own in np.split(places, len(places) if several else 1)
    ]
    if wiring.batch > 1:  # a threshold with no rival wins, unless the batch is spoiled
        questions.append((0.0, slots[0, :0], HARMLESS * wiring.health_limit, healths.ravel()))
    shared = {"period": period, "bound": bound, "health_period": health_period}
    decisions = [
        Instruction(Code.DECIDE, inputs, [number], shared | own, path="label")
        for number, question in enumerate(questions, len(inputs))
        for own in [dict(zip(_QUESTION, question, strict=True))]
    ]
    codes = [decision.outputs[0] for decision in decisions]
    label = Program(program.recipe, program.slots, [0] * len(names), decisions, codes, names)
    wiring = replace(wiring, decides=True, each_label=several)
    return replanned(Stages.in_a_row(layers=layers, label=label), wiring)


def logit_limit(meaning: Mapping[str, Any], threshold: float | None) -> float | None:
    """Return the logit over which a label applies, or None if the largest wins."""
    if threshold is None:
        return 0.0 if meaning["multi_label"] else None
    return float(logit_threshold(threshold, meaning.get("output_function", "none")))
