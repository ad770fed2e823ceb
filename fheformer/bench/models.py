"""Whole models, from text to a decrypted answer that is compared with the float32 model's."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from fheformer.backends import Runner
from fheformer.errors import BackendError, MemoryLimitError
from fheformer.model import FHEModel
from fheformer.runtime.memory import peak_memory
from fheformer.runtime.outputs import require_answers
from fheformer.runtime.texts import Text

_TWO_LAYERS = "cross-encoder/ms-marco-TinyBERT-L2-v2"
_PAIR = ("how do vaccines work", "Vaccines train the immune system to recognise a germ.")


def backends(threads: int) -> dict[str, Any]:
    """One conversion of the two-layer model on both back ends, with the same threads."""
    print(f"Converting {_TWO_LAYERS}", file=sys.stderr)
    model = FHEModel.from_pretrained(_TWO_LAYERS, max_length=32)
    row = _answer(model, _PAIR, "native", threads)
    try:
        theirs = _answer(model, _PAIR, "openfhe", threads)
    except (BackendError, MemoryLimitError) as error:
        return {**row, "note": str(error)}
    return {**row, "peer": "--backend openfhe", **{f"peer_{k}": v for k, v in theirs.items()}}


def _answer(model: FHEModel, text: Text, backend: str, threads: int) -> dict[str, Any]:
    runner, tokens = Runner(backend, threads, progress=True), model.tokenize([text])
    require_answers(results := runner.run(model, tokens))
    return {
        "seconds": runner.seconds["evaluate"],
        "keygen_seconds": runner.seconds["keygen"],
        "error": float(np.abs(results[0] - model.reference(tokens)[0]).max()),
        "log_qp": runner.facts.get("log_qp", model.info.parameters.log_qp),
        "peak_memory_bytes": peak_memory(),
    }
