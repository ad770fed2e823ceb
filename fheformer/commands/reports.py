"""What every command's report says about a converted model."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from fheformer.storage import origins
from fheformer.storage.model_info import ModelInfo

_ENOUGH_TEXTS = 128


def describe(info: ModelInfo, advise: bool = True) -> dict[str, Any]:
    """`advise` adds notes and the checkpoint's path, for whoever can convert the model again."""
    forecast, check, notes = info.forecast, info.self_check, []
    if advise and check.user_texts < _ENOUGH_TEXTS:
        own = f"your {check.user_texts} texts and " if check.user_texts else ""
        notes.append(
            f"Calibrated on {own}{check.builtin_texts} built-in texts. For ranges that suit your "
            "inputs, convert with `calibration=FILE` and a few hundred texts like them."
        )
    if info.recipe.insecure:
        notes.append("INSECURE: these are toy parameters, for tests only.")
    return {
        "source": origins.resolve(info.source) if advise else info.source,
        "revision": info.revision,
        "task": info.task,
        "pooling": info.pooling,
        "normalize": info.normalize,
        "max_length": info.max_length,
        "batch_size": info.batch_size,
        "model_id": info.model_id,
        "security_bits": info.security_bits,
        "ring_degree": 1 << info.recipe.log_degree,
        "log_qp": info.recipe.log_qp,
        "depth": forecast.depth,
        "bootstraps": forecast.bootstraps,
        "key_switches": forecast.key_switches,
        "activation": info.activation,
        "output_type": info.output_type,
        "threshold": info.threshold,
        "multi_label": info.multi_label,
        "output_function": info.output_function,
        "embeddings": info.embeddings,
        "look_ups": forecast.look_ups,
        "bytes": {
            "evaluation_keys": forecast.key_bytes,
            "request": forecast.request_bytes,
            "response": forecast.response_bytes,
        },
        "simulated_self_check": asdict(check),
        "notes": notes,
    }
