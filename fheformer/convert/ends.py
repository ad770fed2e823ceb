"""A program's two ends under TFHE: embeddings that the server looks up, and a label for logits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from fheformer import _native
from fheformer.convert.schedule.batching import Batching
from fheformer.convert.schedule.cost import CostModel
from fheformer.convert.schedule.forecast import forecast, note_work
from fheformer.convert.schedule.planner import Plan
from fheformer.errors import ConversionError, InputError
from fheformer.inputs.embedder import Embedder
from fheformer.ir.native import native_parameters
from fheformer.ir.program import Code, Instruction, Program
from fheformer.ir.scores import logit_threshold
from fheformer.ir.stages import Stages
from fheformer.ir.tasks import GENERATION
from fheformer.ir.wiring import Wiring

OUTPUT_TYPES, EMBEDDING_SIDES = ("logits", "label"), ("client", "server")
_LARGEST_THRESHOLD = 1e9
_DEVIATIONS = 9.2  # which a normal number passes once in 2^64 times


@dataclass(frozen=True)
class Ends:
    """The options as the user gave them. None is the default."""

    output_type: str | None = None
    threshold: float | None = None
    embeddings: str | None = None

    def __post_init__(self) -> None:
        for flag, value, known in (
            ("`output_type`", self.output_type, OUTPUT_TYPES),
            ("`embeddings`", self.embeddings, EMBEDDING_SIDES),
        ):
            if value not in (None, *known):
                raise InputError(f"{flag} must be {' or '.join(known)}, but is {value!r:.40}")
        limit = self.threshold
        if limit is not None and not (isinstance(limit, Real) and abs(limit) <= _LARGEST_THRESHOLD):
            raise InputError(f"`threshold` must be a number within ±1e9, but is {limit!r:.40}")

    @property
    def decides(self) -> bool:
        return self.output_type == "label"

    @property
    def looks_up(self) -> bool:
        return self.embeddings == "server"

    def require_fit(self, meaning: Mapping[str, Any], batching: Batching, packets: bool) -> None:
        """`meaning` has the checkpoint's fields of ModelInfo."""
        task, labels = meaning["task"], len(meaning["labels"])
        classifies, scores = task == "text-classification", self.threshold is not None
        several = meaning["multi_label"]
        faults = {
            f"`output_type='label'` is for text-classification, not {task}: leave it out": (
                self.decides and not classifies
            ),
            "`threshold` is for a model with one output, or a multi-label one: leave it out": (
                scores and not (classifies and (labels == 1 or several))
            ),
            "this model has one output, so `output_type='label'` needs `threshold=X`": (
                self.decides and labels == 1 and not scores
            ),
            f"`output_type='label'` takes up to {_native.MOST_LABELS} labels: leave it out": (
                self.decides and labels > _native.MOST_LABELS
            ),
            "`embeddings='server'` is not for decoders: leave it out": (
                self.looks_up and task == GENERATION
            ),
            "`embeddings='server'` fills small requests: leave `large_requests=True` out": (
                self.looks_up and not packets
            ),
            "`output_type='label'` and `embeddings='server'` take one input at a time: leave "
            "`batch_size` out": (self.decides or self.looks_up) and not batching.allows(1),
        }
        for message, found in faults.items():
            if found:
                raise InputError(message)
        _logit_limit(meaning, self.threshold)


def embedding_table(embedder: Embedder) -> dict[str, Any]:
    """Return what every EXPAND shares. The padding copies the first token, as the client's does."""
    try:
        probes = embedder.tokenize(["", "a"], truncate=True)
    except InputError:
        probes = None
    if probes is None or probes.input_ids[0, 0] != probes.input_ids[1, 0]:
        raise ConversionError(
            "`embeddings='server'` needs a tokenizer that starts every text with one token, such "
            "as [CLS]: leave it out"
        )
    settings, arrays = embedder.state()
    tokens, zeros = embedder.max_length, np.zeros(embedder.width)
    offsets = arrays.get("offset", np.tile(zeros, (tokens, 1)))
    if settings["position_pad_id"] is not None:
        offsets = offsets + arrays["positions"][settings["position_pad_id"] + 1 :][:tokens]
    words = arrays["words"]
    offsets = offsets[:, None] + arrays.get("token_types", zeros[None])[: embedder.types]
    if settings["epsilon"] is not None and settings["centred"]:
        words, offsets = (x - x.mean(axis=-1, keepdims=True) for x in (words, offsets))
    scale, shift = zeros + arrays.get("scale", 1.0), zeros + arrays.get("shift", 0.0)
    return {
        "words": words.astype(np.float32),
        "offsets": offsets.astype(np.float32),
        "vectors": np.array([scale, shift, embedder.embed(probes)[0, 0]], np.float32),
        "epsilon": settings["epsilon"],
    }


def with_look_ups(plan: Plan, table: dict[str, Any]) -> Plan:
    """The client then leaves zeros in the embeddings' slots."""
    wiring = plan.wiring
    features = wiring.sources - Wiring.hidden_source(np.array(0), wiring.rows)
    firsts = np.maximum(features[:, 0], -1).astype(np.int64)
    steps = [
        replace(step, attrs={**step.attrs, **table, "rows": wiring.rows, "firsts": own})
        if step.op is Code.EXPAND and (own := firsts[step.inputs]).max() >= 0
        else step
        for step in plan.program.instructions
    ]
    wiring = replace(wiring, sources=wiring.sources * (features < 0))
    return _replanned(Stages.in_a_row(layers=replace(plan.program, instructions=steps)), wiring)


def with_decision(
    plan: Plan, meaning: Mapping[str, Any], threshold: float | None, tolerance: float | None
) -> Plan:
    """The layers keep their outputs for a stage that decides: once, or once for each label."""
    program, wiring = plan.program, plan.wiring
    shrunk = {s.outputs[0]: s.inputs[0] for s in program.instructions if s.op is Code.SHRINK}
    steps = [step for step in program.instructions if step.op is not Code.SHRINK]
    names = [f"output/{number}" for number in range(len(program.outputs))]
    outputs = [shrunk[register] for register in program.outputs]
    layers = replace(program, instructions=steps, outputs=outputs, kept=names)

    several, threshold = meaning["multi_label"], _logit_limit(meaning, threshold)
    period, bound = wiring.shapes[0]
    bound = max(bound, 4 * abs(threshold or 0))
    blocks, slots = np.divmod(wiring.results[0].astype(np.int64), wiring.slots)
    rivals = 2 if several else max(len(slots), 2)
    noise = 2 * bound * native_parameters(program.recipe).decision_noise(rivals)
    if tolerance is not None and _DEVIATIONS * noise > tolerance / 2:
        raise ConversionError(
            f"`output_type='label'` tells this model's outputs apart to {_DEVIATIONS * noise:.2g}: "
            "make `tolerance` over twice that, or leave it out"
        )
    attrs = {
        "period": period,
        "bound": bound,
        "threshold": threshold,
        "health_limit": wiring.health_limit,
    }
    inputs, places = list(range(len(names))), blocks * period + slots % period
    decisions = [
        Instruction(Code.DECIDE, inputs, [number], {**attrs, "places": own}, path="label")
        for number, own in enumerate(np.split(places, len(places) if several else 1), len(inputs))
    ]
    codes = [decision.outputs[0] for decision in decisions]
    label = Program(program.recipe, program.slots, [0] * len(names), decisions, codes, names)
    wiring = replace(wiring, decides=True, each_label=several)
    return _replanned(Stages.in_a_row(layers=layers, label=label), wiring)


def _logit_limit(meaning: Mapping[str, Any], threshold: float | None) -> float | None:
    """Return the logit over which a label applies, or None if the largest wins."""
    if threshold is None:
        return 0.0 if meaning["multi_label"] else None
    return float(logit_threshold(threshold, meaning.get("output_function", "none")))


def _replanned(stages: Stages, wiring: Wiring) -> Plan:
    costs = CostModel(stages.start.recipe)
    for program in stages.programs.values():
        note_work(program, costs)
    return Plan(stages, wiring, forecast(stages.start, costs))
