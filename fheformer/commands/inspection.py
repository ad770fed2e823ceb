"""What a model would cost on this machine: a converted one, or one known by its configuration."""

from __future__ import annotations

import statistics
from typing import Any

from fheformer.convert.schedule.cost import CostModel
from fheformer.errors import InputError
from fheformer.ir.program import ParameterSet
from fheformer.model import is_converted
from fheformer.commands.reports import describe
from fheformer.runtime.container import PathLike
from fheformer.runtime.model_files import load_info
from fheformer.runtime.native import choose_threads, make_context, native_parameters

_TIMINGS = 128  # a second or two in all, which outlasts most stalls of a shared machine
_INTERPRETER_BYTES = 1 << 28  # Python with NumPy, the tokenizer and the client's tables
_FROM_CONFIGURATION = (
    "All of this is a prediction from the configuration alone, for ranges like other checkpoints'. "
    "Only `fheformer convert`, with the weights, finds the real plan and its error."
)


def inspect(folder: PathLike, *, threads: int | None = None, **planning: Any) -> dict[str, Any]:
    """Describe a converted folder or one half of it, with its predicted cost on this machine.

    A hub id, a checkpoint or a config.json gets a prediction from its configuration alone. That
    takes `max_length`, `task` and the hub's options.
    """
    choose_threads(threads)
    if not is_converted(folder):
        return _from_configuration(folder, threads, **planning)
    if planning:
        flag = min(planning).replace("_", "-")
        raise InputError(f"{folder} is already converted, so --{flag} cannot change: leave it out")
    info = load_info(folder)
    forecast, works = info.forecast, {"evaluate": info.forecast.work}
    if stages := forecast.stage_work:
        works["token"] = stages["step"] + stages["head"]
        works["picked_token"] = stages["step"] + stages["pick"]
    cost = _on_this_machine(info.parameters, works, forecast.memory_bytes, threads)
    return {**describe(info), "from_configuration": False, **cost}


def _from_configuration(
    source: PathLike,
    threads: int | None,
    max_length: int | None = None,
    task: str | None = None,
    revision: str | None = None,
    **hub: Any,
) -> dict[str, Any]:
    from fheformer.convert.checkpoint.stand_in import stand_in  # these import torch
    from fheformer.convert.prediction import predict

    found = predict(stand_in(source, task, revision, **hub), max_length)
    works = {"evaluate": found.work, **({"token": found.token_work} if found.token_work else {})}
    return {
        "source": str(source),
        "task": found.task,
        "max_length": found.max_length,
        "from_configuration": True,
        "security_bits": 128,
        "ring_degree": 1 << found.parameters.log_degree,
        "log_qp": found.parameters.log_qp,
        "bootstraps": found.bootstraps,
        "key_switches": found.key_switches,
        "bytes": {
            "evaluation_keys": found.key_bytes,
            "request": found.request_bytes,
            "response": found.response_bytes,
        },
        **_on_this_machine(found.parameters, works, found.memory_bytes, threads),
        "notes": [_FROM_CONFIGURATION],
    }


def _on_this_machine(
    parameters: ParameterSet, works: dict[str, float], memory: int, threads: int | None
) -> dict[str, Any]:
    context = make_context(parameters, threads)
    division = statistics.median(context.division_seconds() for _ in range(_TIMINGS))
    unit = division / CostModel(native_parameters(parameters)).division()
    seconds = {f"{name}_seconds": work * unit for name, work in works.items()}
    return {
        "kernel": context.kernel,
        "threads": context.threads,
        "predicted": {**seconds, "memory_bytes": memory + _INTERPRETER_BYTES},
    }
