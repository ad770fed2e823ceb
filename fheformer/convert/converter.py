"""A conversion: analyse the model once, then spend depth until a simulation meets the tolerance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fheformer.convert import passes
from fheformer.convert.blame import blame
from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.convert.decoder import passes as decoder
from fheformer.convert.options import ConversionOptions
from fheformer.convert.recipes import COARSE, FINE, MEDIUM, Precision
from fheformer.convert.schedule.planner import TOO_DEEP
from fheformer.convert.state import Conversion, Pass, in_task, only, unless
from fheformer.convert.tolerance import mean_error, share_out
from fheformer.errors import ConversionError
from fheformer.ir.features import Feature
from fheformer.ir.tasks import FILL_MASK
from fheformer.storage.model_files import ClientModel, ServerModel, model_id
from fheformer.storage.model_info import ModelInfo, SelfCheck

TRACE: list[Pass] = [
    passes.trace_model,
    only(Feature.SERVER_EMBEDDINGS, passes.tabulate_embeddings),
    only(Feature.DECODER, decoder.separate_cap),
    passes.centre_residuals,
    passes.rewrite_exactly,
    in_task(FILL_MASK, passes.leave_vocabulary_to_client),
]
MEASURE: list[Pass] = [
    passes.check_room,
    passes.embed_calibration,
    passes.scale_residuals,
    unless(Feature.DECODER, passes.measure_sensitivity),
    only(Feature.DECODER, decoder.measure_logits),
    only(Feature.DECODER, decoder.separate_head),
]
PLAN: list[Pass] = [
    passes.fit_polynomials,
    unless(Feature.DECODER, passes.pack_and_schedule),
    only(Feature.DECODER, decoder.schedule_stages),
    only(Feature.SERVER_EMBEDDINGS, passes.look_up_embeddings),
    in_task(FILL_MASK, passes.give_client_head),
]
CHECK: list[Pass] = [
    passes.choose_rounding,
    unless(Feature.DECODER, passes.simulate),
    only(Feature.DECODER, decoder.simulate_positions),
    passes.record_layers,
]
FINISH: list[Pass] = [
    only(Feature.LABEL, passes.decide_label),
    only(Feature.SERVER_EMBEDDINGS, passes.drop_client_table),
    passes.adopt_keys,
]

_ATTEMPTS, _FIRST_MARGIN, _LEAST_GAIN, _BLAMED_TEXTS = 5, 0.3, 0.8, 4
_LEAST_CHEAP_TOLERANCE = 0.02
# A decoder's pick needs 17 bits from a bootstrap, and TFHE and tables are sized for a 40-bit q0.
_NEVER_COARSE = {Feature.DECODER, Feature.LABEL, Feature.SERVER_EMBEDDINGS, Feature.TABLES}
# Real inputs differ from the held-out ones, so the first attempts must pass with room to spare.
_SAFETY = 1.5
# A few inputs, as of images, say little of the worst in a hundred.
_FEW_INPUTS, _SAFETY_OF_FEW = 16, 3.0


def convert(
    checkpoint: Checkpoint, options: ConversionOptions, inputs: Sequence[Any]
) -> tuple[ClientModel, ServerModel]:
    """Raises ConversionError if no attempt meets the tolerance."""
    c = Conversion(checkpoint, options, inputs)
    with c.bar("Tracing and calibrating") as heard:
        for done, step in enumerate(TRACE + MEASURE, 1):
            c = c.after([step])
            heard(done / len(TRACE + MEASURE))
    return _halves(_meet_tolerance(c).after(FINISH))


def _meet_tolerance(c: Conversion) -> Conversion:
    """Plan and check, with wider domains while texts are flagged, and then with less error."""
    error, margin, last_error = c.target.typical_error(), _FIRST_MARGIN, math.inf
    safety = _SAFETY_OF_FEW if len(c.data.expected) < _FEW_INPUTS else _SAFETY
    passable, (precision, *finer) = None, precisions(c)
    for attempt in range(_ATTEMPTS):
        budgets = share_out(c.sensitivity, error, margin, precision.noise)
        try:
            c = c.after(PLAN, precision=precision, budgets=budgets)
        except ConversionError as refusal:
            if attempt == 0 and c.options.like is not None and str(refusal) == TOO_DEEP:
                raise ConversionError(passes.NEEDS_OTHER_KEYS) from refusal
            if attempt == 0:  # otherwise an earlier attempt has more to say
                raise
            break
        c = c.after(CHECK)
        if c.options.tolerance is None or c.target.met(c.errors, safety):
            return c
        if passable is None and c.target.met(c.errors):
            passable = c
        is_at_floor = Feature.TABLES in c.features or (passable is not None and not finer)
        if np.mean([each is None for each in c.errors]) > 0.01:
            margin *= 1.7
        elif is_at_floor and mean_error(c.errors) > _LEAST_GAIN * last_error:
            break  # what is left is the noise of tables or bootstraps, which no depth lessens
        else:
            worst = np.quantile(c.target.shares(c.errors), 0.99, method="higher")
            error, last_error = error / np.clip(safety * worst, 4, 16), mean_error(c.errors)
            precision, *finer = finer or [precision]
    if passable is None:
        raise _failure(c)
    return passable


def precisions(c: Conversion) -> list[Precision]:
    """Return those to try in turn. With no tolerance, nothing would check a cheap one."""
    if (like := c.options.like) is not None:
        bits = math.log2(like.recipe.low[-1])
        return [min(COARSE, MEDIUM, FINE, key=lambda precision: abs(precision.scale - bits))]
    if (c.options.tolerance or 0) < _LEAST_CHEAP_TOLERANCE:
        return [FINE]
    # An image's long rows of scores gather noise, and are slow to check.
    if Feature.IMAGES in c.features:
        return [MEDIUM, FINE]
    return [*[COARSE] * _NEVER_COARSE.isdisjoint(c.features), MEDIUM, MEDIUM, FINE]


def _halves(c: Conversion) -> tuple[ClientModel, ServerModel]:
    plan, options = c.plan, c.options
    tables = {id(x): x for x in (*c.adapter.state()[1].values(), *plan.wiring.head)}
    info = ModelInfo(
        model_id=model_id(c.adapter, plan.wiring, plan.wirings, plan.stages),
        max_length=c.adapter.max_length,
        recipe=plan.program.recipe,
        forecast=replace(plan.forecast, embedding_bytes=sum(x.nbytes for x in tables.values())),
        self_check=_self_check(c),
        batch_size=plan.wiring.batch,
        activation=options.activation or "poly",
        output_type=options.output_type or "logits",
        threshold=None if options.threshold is None else float(options.threshold),
        embeddings=options.embeddings or "client",
        **c.meaning,
    )
    client = ClientModel(info, c.adapter, plan.wiring, plan.wirings).rounded().identified()
    return client, ServerModel(client.info, plan.stages, c.record)


def _self_check(c: Conversion) -> SelfCheck:
    answered = [error for error in c.errors if error is not None]
    return SelfCheck(
        tolerance=None if c.options.tolerance is None else float(c.options.tolerance),
        user_texts=c.data.user_texts,
        builtin_texts=c.data.builtin_texts,
        held_out=len(c.errors),
        flagged=len(c.errors) - len(answered),
        mean_error=mean_error(c.errors) if answered else None,
        worst_error=max((float(error.max()) for error in answered), default=None),
    )


def _failure(c: Conversion) -> ConversionError:
    check, texts = _self_check(c), c.data.held_out
    worst = c.data.owners[np.argsort(-c.target.shares(c.errors))[:_BLAMED_TEXTS]]
    inputs = c.padded(texts.hidden[worst], texts.mask[worst])
    cause = blame(c.polynomial, c.sites, c.sensitivity, *inputs, c.target.tolerance)
    found = f"{check.flagged} of {check.held_out} held-out inputs were out of range"
    if check.worst_error is not None:
        found += f", and the rest were off by {check.mean_error:.2g} on average and by "
        found += f"{check.worst_error:.2g} at worst"
    return ConversionError(
        f"no conversion meets `tolerance={check.tolerance:g}`: in the last simulation {found}. "
        f"{cause}. Raise `tolerance`, or give more examples of your inputs with `calibration`"
        + ". Without `like`, it could take a finer recipe"
        * (c.options.like is not None)
    )
