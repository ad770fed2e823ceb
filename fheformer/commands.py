"""Each command as a function that returns what `--json` prints."""

from __future__ import annotations

import os
import statistics
import sys
from contextlib import closing
from typing import Any

from fheformer.backends import ONE_AT_A_TIME, Runner
from fheformer.bench import bench
from fheformer.comparison import compare
from fheformer.convert.schedule.cost import CostModel
from fheformer.deployment import decrypt, encrypt, evaluate, keygen, query, serve
from fheformer.errors import CheckpointError, InputError
from fheformer.glue.evaluation import Evaluation
from fheformer.glue.tasks import find_task
from fheformer.model import FHEModel, Source, check_destination, is_converted
from fheformer.pipelines.spans import require_contexts
from fheformer.reports import describe
from fheformer.runtime.container import PathLike, check_writable
from fheformer.runtime.memory import peak_memory
from fheformer.runtime.model_files import load_info
from fheformer.runtime.native import make_context, native_parameters
from fheformer.runtime.outputs import finite_only
from fheformer.runtime.texts import Text, Texts, as_list
from fheformer.training import distill

__all__ = [
    "bench",
    "convert",
    "decrypt",
    "distill",
    "encrypt",
    "evaluate",
    "glue",
    "inspect",
    "keygen",
    "query",
    "run",
    "serve",
]

_STAGES = ("convert", "keygen", "encrypt", "evaluate", "decrypt")
_TIMINGS = 128  # a second or two in all, which outlasts most stalls of a shared machine
_INTERPRETER_BYTES = 1 << 28  # Python with NumPy, the tokenizer and the client's tables


def run(
    model: Source,
    texts: Texts,
    *,
    backend: str = "native",
    threads: int | None = None,
    ray: str | None = None,
    truncate: bool = False,
    reference: Source | None = None,
    profile: PathLike | None = None,
    progress: bool = True,
    **conversion: Any,
) -> dict[str, Any]:
    """Convert or open `model`, answer `texts`, and compare with the plain model.

    `profile` is a file for the last input's trace, and adds its times to the report.
    `conversion` goes to `FHEModel.from_pretrained`.
    """
    items = as_list(texts)
    if profile is not None:
        if backend != "native" or ray is not None:
            raise InputError(
                "--profile times our own runtime, here: use it with --backend native and no --ray"
            )
        calibration = conversion.get("calibration")
        inputs = [calibration] if isinstance(calibration, str | os.PathLike) else []
        check_writable(profile, inputs, "--profile")
    with closing(_runner(backend, threads, progress, ray, conversion)) as runner:
        with runner.timed("convert"):
            converted = _open(model, progress, {"expected_inputs": len(items), **conversion})
        report = describe(converted.info)
        results = _compared(converted, runner, items, truncate, reference, report["notes"])
        if profile is not None:
            report["profile"] = runner.profile(converted, profile)
    return {"results": results, **_with_measurements(report, runner)}


def glue(
    glue_task: str,
    model: Source,
    *,
    data_dir: PathLike | None = None,
    limit: int | None = None,
    backend: str = "simulate",
    threads: int | None = None,
    ray: str | None = None,
    reference: Source | None = None,
    predictions: PathLike | None = None,
    resume: PathLike | None = None,
    progress: bool = True,
    **conversion: Any,
) -> dict[str, Any]:
    """Score the plain and the converted model on a GLUE task's validation set.

    `predictions` is a file to write each example to, and `resume` one to keep progress in.
    `conversion` goes to `FHEModel.from_pretrained`.
    """
    with closing(_runner(backend, threads, progress, ray, conversion)) as runner:
        task = find_task(glue_task)
        evaluation = Evaluation(task, data_dir, limit, predictions, resume, conversion)
        options = evaluation.conversion_options(model)
        with runner.timed("convert"):
            converted = _open(model, progress, options)
        scores = evaluation.score(converted, runner, reference, progress)
    report = describe(converted.info)
    report["notes"] = evaluation.notes + report["notes"]
    return {**scores, **_with_measurements(report, runner)}


def convert(
    model: Source, output: PathLike, *, progress: bool = True, **conversion: Any
) -> dict[str, Any]:
    """Convert `model` into the folder `output`, and return what `inspect` says of it."""
    check_destination(output)
    _open(model, progress, conversion).save_pretrained(output)
    return inspect(output)


def inspect(folder: PathLike, *, threads: int | None = None) -> dict[str, Any]:
    """Describe a converted folder or one half of it, with its predicted cost on this machine."""
    info = load_info(folder)
    context, forecast = make_context(info.parameters, threads), info.forecast
    division = statistics.median(context.division_seconds() for _ in range(_TIMINGS))
    unit = division / CostModel(native_parameters(info.parameters)).division()
    return {
        **describe(info),
        "kernel": context.kernel,
        "threads": context.threads,
        "predicted": {
            "evaluate_seconds": forecast.work * unit,
            "memory_bytes": forecast.memory_bytes + _INTERPRETER_BYTES,
        },
    }


def _runner(
    backend: str, threads: int | None, progress: bool, ray: str | None, conversion: dict[str, Any]
) -> Runner:
    if backend == "openfhe" and conversion.get("batch_size") not in (None, 1, "1"):
        raise InputError(ONE_AT_A_TIME)  # before any minutes of conversion
    return Runner(backend, threads, progress, conversion.get("memory_limit"), ray)


def _compared(
    model: FHEModel,
    runner: Runner,
    items: list[Text],
    truncate: bool,
    reference: Source | None,
    notes: list[str],
) -> list[dict[str, Any]]:
    tokens = model.tokenize(items, truncate=truncate)
    if model.info.task == "question-answering":
        require_contexts(tokens)
    expected: list[Any]
    try:
        expected = model.reference(tokens, model=reference)
    except CheckpointError as error:
        if reference is not None:
            raise
        expected = [None] * len(items)
        notes.append(f"Nothing to compare with; pass --reference MODEL. Cause: {error}")

    expected = finite_only(expected)  # JSON has no other numbers
    answers = zip(items, tokens.pieces, runner.run(model, tokens), expected, strict=True)
    return [
        {**compare(model.info, *answer), "truncated": bool(cut)}
        for answer, cut in zip(answers, tokens.truncated, strict=True)
    ]


def _open(model: Source, progress: bool, conversion: dict[str, Any]) -> FHEModel:
    if progress and not is_converted(model):
        name = model if isinstance(model, str | os.PathLike) else type(model).__name__
        print(f"Converting {name}; a large model takes minutes.", file=sys.stderr)
    return FHEModel.from_pretrained(model, **conversion)


def _with_measurements(report: dict[str, Any], runner: Runner) -> dict[str, Any]:
    return {
        "backend": runner.backend,
        "simulated": runner.backend == "simulate",
        "kernel": runner.kernel,
        "threads": runner.threads,
        **report,
        **runner.facts,
        "notes": report["notes"] + runner.notes,
        "seconds": {stage: runner.seconds[stage] for stage in _STAGES},
        "peak_memory_bytes": peak_memory(),
    }
