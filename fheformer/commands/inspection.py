"""What a model would cost on this machine: a converted one, or one known by its configuration."""

from __future__ import annotations

from typing import Any

from fheformer.commands.reports import describe, describe_plan
from fheformer.convert.options import ConversionOptions
from fheformer.convert.schedule.timing import seconds_per_work
from fheformer.errors import InputError
from fheformer.ir.features import GPU_KINDS
from fheformer.ir.native import choose_kernel, choose_threads
from fheformer.model import FHEModel
from fheformer.runtime.devices.choice import check_device
from fheformer.runtime.devices.rehearsal import counted
from fheformer.runtime.execution.footprints import run_bytes
from fheformer.runtime.key_folder import KeyFolder
from fheformer.storage.container import atomic_file, check_writable
from fheformer.storage.hub import HUB_OPTIONS, hub_options
from fheformer.storage.keys import KeyFile
from fheformer.storage.model_files import ServerModel, load_info
from fheformer.storage.model_folders import find_half, is_converted
from fheformer.storage.model_info import ModelInfo
from fheformer.system.packages import require_converter
from fheformer.system.paths import PathLike, user_path

_FROM_CONFIGURATION = (
    "All of this is a prediction from the configuration alone, for ranges like other checkpoints'. "
    "Only `fheformer convert`, with the weights, finds the real plan and its error."
)


def inspect(
    folder: PathLike | FHEModel,
    *,
    html: PathLike | None = None,
    keys: PathLike | None = None,
    threads: int | None = None,
    device: str = "cpu",
    **planning: Any,
) -> dict[str, Any]:
    """Describe a model's security and sizes, and predict its cost on this machine.

    Args:
        folder: A converted model or one half of it. A checkpoint or a `config.json` gets a
            prediction from its configuration alone.
        html: A file for a page of pictures, which needs the server's half.
        keys: A file of evaluation keys or their folder. The report then says whether they fit.
        threads: The number of threads to predict for. The default is one for each core.
        device: "cuda" or "opencl" adds a count of a GPU's work and memory. No GPU need be present.
        **planning: `max_length`, `task` and the hub's options, for a model that is not converted.

    Returns:
        The report.

    Raises:
        InputError: An option needs a half that the folder lacks.
        FormatError: The model is damaged.
    """
    check_device(device)
    threads = choose_threads(threads)
    options = ConversionOptions.of(planning, ("task", "max_length", "subfolder", *HUB_OPTIONS))
    if not isinstance(folder, FHEModel) and not is_converted(folder, **planning):
        asked = {"html": html, "device": device in GPU_KINDS, "keys": keys}
        for keyword in filter(asked.get, asked):
            raise InputError(
                f"`{keyword}` shows a converted model, and {folder} holds none: convert it first"
            )
        return _from_configuration(folder, threads, options)
    hub = hub_options(planning)
    if html is not None:
        read = [] if isinstance(folder, FHEModel) else [find_half(folder, "server", **hub)]
        check_writable(html, read, "html")
    model = ServerModel.load(folder, **hub) if html is not None or device in GPU_KINDS else None
    info = load_info(folder, **hub) if model is None else model.info
    options.require_unchanged(folder, info, planning)
    forecast, works = info.forecast, {"evaluate": info.forecast.work}
    if stages := forecast.stage_work:
        works["token"] = stages["step"] + stages["head"]
        works["picked_token"] = stages["step"] + stages["pick"]
    unit = seconds_per_work(info.recipe, threads)
    cost = _on_this_machine(unit, works, run_bytes(forecast, info.recipe, threads), threads)
    report = {**describe(info), "from_configuration": False, **cost}
    if keys is not None:
        report["given_keys"] = _fit_of(keys, info)
    if device in GPU_KINDS and model is not None:
        report["gpu"] = counted(model, threads)
    if html is not None and model is not None:
        from fheformer.pictures.views import render  # which loads a template engine

        page = render("page.html", model, threads, unit)
        with atomic_file(html) as stream:
            stream.write(page.encode(errors="replace"))
        report["html"] = str(html)
    return report


def _fit_of(keys: PathLike, info: ModelInfo) -> dict[str, Any]:
    path = user_path(keys)
    if path.is_dir():
        own = (folder := KeyFolder(path)).for_model(info).evaluation
        path = own if own.exists() else folder.evaluation
    reason = KeyFile.read(path).misfit(info)
    return {"path": str(path), "fit": reason is None, "reason": reason}


def _from_configuration(
    source: PathLike, threads: int, options: ConversionOptions
) -> dict[str, Any]:
    require_converter("predicting a checkpoint's cost")
    from fheformer.convert.checkpoint.stand_in import stand_in  # these import torch
    from fheformer.convert.prediction import predict

    found = predict(
        stand_in(
            source, options.task, options.revision, subfolder=options.subfolder, **options.hub
        ),
        options,
        threads,
    )
    works = {"evaluate": found.work, **({"token": found.token_work} if found.token_work else {})}
    unit = seconds_per_work(found.recipe, threads)
    return {
        "source": str(source),
        "task": found.task,
        "max_length": found.max_length,
        "from_configuration": True,
        "security_bits": 128,
        **describe_plan(found.recipe, found),
        **_on_this_machine(unit, works, found.memory_bytes, threads),
        "notes": [_FROM_CONFIGURATION],
    }


def _on_this_machine(
    unit: float, works: dict[str, float], memory: int, threads: int
) -> dict[str, Any]:
    seconds = {f"{name}_seconds": work * unit for name, work in works.items()}
    return {
        "kernel": choose_kernel(),
        "threads": threads,
        "predicted": {**seconds, "memory_bytes": memory},
    }
