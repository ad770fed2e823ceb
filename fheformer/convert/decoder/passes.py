"""The passes that only a decoder takes."""

from __future__ import annotations

import numpy as np

from fheformer.convert.decoder.plan import logit_spread, schedule_decoder
from fheformer.convert.decoder.stages import split_off_cap, split_off_head
from fheformer.convert.fold import fold_constants
from fheformer.convert.sensitivity import sensitivities
from fheformer.convert.state import Conversion
from fheformer.runtime.generation.positions import logits_at_every_position

_SENSITIVITY_TOKENS = 2048  # few, since every position adds its own logits


def separate_cap(c: Conversion) -> None:
    c.graph, c.logit_cap = split_off_cap(c.graph)
    split_off_head(c.graph)  # which may refuse, and should before any calibration


def measure_logits(c: Conversion) -> None:
    some = slice(max(_SENSITIVITY_TOKENS // c.graph.tokens, 1))
    c.sensitivity = sensitivities(c.graph, c.hidden[some], c.mask[some])
    c.logit_spread, c.logit_peak = logit_spread(c.graph, c.hidden, c.mask)


def separate_head(c: Conversion) -> None:
    c.graph, c.head = split_off_head(c.graph)
    c.head.peak = c.logit_peak


def schedule_stages(c: Conversion) -> None:
    body, offered, packets = fold_constants(c.polynomial), c.chains(), not c.options.large_requests
    c.plan = schedule_decoder(body, c.head, c.embedder.words, c.logit_spread, offered, packets)
    c.plan.wiring.cap = c.plan.wirings["step"].cap = c.logit_cap


def simulate_positions(c: Conversion) -> None:
    hidden, mask = c.data.held_out.hidden, c.data.held_out.mask
    texts = logits_at_every_position(c.plan.stages, c.plan.wiring, hidden, mask)
    results: list[np.ndarray | None] = []
    with c.bar("Checking") as heard:
        for done, (rows, count) in enumerate(zip(texts, mask.sum(axis=1), strict=True), 1):
            results += [None] * count if rows is None else list(rows)
            heard(done / len(mask))
    c.errors = c.target.errors(results)
