"""What every command's report says about a converted model."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fheformer.ir.recipe import Recipe
from fheformer.ir.tasks import IMAGE_TASKS
from fheformer.storage import origins
from fheformer.storage.model_info import Forecast, ModelInfo
from fheformer.system.memory import peak_memory
from fheformer.system.stopwatch import Stopwatch

if TYPE_CHECKING:
    from fheformer.convert.prediction import Prediction

_ENOUGH_TEXTS, _ENOUGH_IMAGES = 128, 24
# The fields of ModelInfo that a report shows as they are.
_SHOWN = ("revision", "task", "pooling", "normalize", "max_length", "batch_size")
_IDS = ("model_id", "keys_id")
_MODES = ("activation", "output_type", "threshold", "multi_label", "output_function", "embeddings")


def describe(info: ModelInfo, advise: bool = True) -> dict[str, Any]:
    """`advise` adds notes and the checkpoint's path, for whoever can convert the model again."""
    forecast, check, notes = info.forecast, info.self_check, []
    if advise and info.task in IMAGE_TASKS and check.user_texts < _ENOUGH_IMAGES:
        own = f"your {check.user_texts} images and " if check.user_texts else ""
        notes.append(
            f"Calibrated on {own}{check.builtin_texts} built-in drawings of shapes, textures and "
            "letters, which include no photograph. For ranges that suit your inputs, convert with "
            "`calibration=FOLDER` and a few dozen images like them."
        )
    elif advise and info.task not in IMAGE_TASKS and check.user_texts < _ENOUGH_TEXTS:
        own = f"your {check.user_texts} texts and " if check.user_texts else ""
        notes.append(
            f"Calibrated on {own}{check.builtin_texts} built-in texts. For ranges that suit your "
            "inputs, convert with `calibration=FILE` and a few hundred texts like them."
        )
    if info.recipe.insecure:
        notes.append("INSECURE: these are toy parameters, for tests only.")
    return {
        "source": origins.resolve(info.source) if advise else info.source,
        **{name: getattr(info, name) for name in _SHOWN + _IDS + _MODES},
        "security_bits": info.security_bits,
        **describe_plan(info.recipe, forecast),
        "depth": forecast.depth,
        "look_ups": forecast.look_ups,
        "simulated_self_check": asdict(check),
        "notes": notes,
    }


def side_report(info: ModelInfo, watch: Stopwatch) -> dict[str, Any]:
    """Of a command that holds the client's side or the server's."""
    return {
        "backend": "native",
        **describe(info, advise=False),
        "seconds": dict(watch.seconds),
        "peak_memory_bytes": peak_memory(),
    }


def describe_plan(recipe: Recipe, cost: Forecast | Prediction) -> dict[str, Any]:
    return {
        "ring_degree": 1 << recipe.log_degree,
        "log_qp": recipe.log_qp,
        "bootstraps": cost.bootstraps,
        "key_switches": cost.key_switches,
        "bytes": {
            "evaluation_keys": cost.key_bytes,
            "request": cost.request_bytes,
            "response": cost.response_bytes,
        },
    }
