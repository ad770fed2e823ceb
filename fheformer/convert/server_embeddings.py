"""Embeddings that the server looks up under TFHE, from the client's encrypted token ids."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fheformer.convert.schedule.planner import Plan, replanned
from fheformer.errors import ConversionError, InputError
from fheformer.inputs.embedder import Embedder
from fheformer.ir.program import Code
from fheformer.ir.stages import Stages
from fheformer.ir.wiring import Wiring


def embedding_table(embedder: Embedder) -> dict[str, Any]:
    """Return what every EXPAND shares. The padding copies the first token, as the client's does."""
    if embedder.has_second:
        raise ConversionError("`embeddings='server'` takes no encoder-decoder: leave it out")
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
    features[features >= wiring.rows * table["words"].shape[1]] = -1  # the tables of positions
    firsts = np.maximum(features[:, 0], -1).astype(np.int64)
    shared = {**table, "rows": wiring.rows, "batch": wiring.batch}
    steps = [
        replace(step, attrs={**step.attrs, **shared, "firsts": own})
        if step.op is Code.EXPAND and (own := firsts[step.inputs]).max() >= 0
        else step
        for step in plan.program.instructions
    ]
    wiring = replace(wiring, sources=wiring.sources * (features < 0))
    return replanned(Stages.in_a_row(layers=replace(plan.program, instructions=steps)), wiring)
