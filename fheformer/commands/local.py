"""The commands that convert a model, or hold both of its sides in one process."""

from __future__ import annotations

import os
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from fheformer.commands.answers import beside_plain
from fheformer.commands.columns import take_columns, take_source, take_texts
from fheformer.commands.continuation import (
    NO_REFERENCE,
    as_prompt,
    beside_reference,
    continued,
    take_decoding,
)
from fheformer.commands.deployment import CONNECTION_OPTIONS, generate_at, is_url
from fheformer.commands.inspection import inspect
from fheformer.commands.layers import LayerComparison
from fheformer.commands.reports import describe
from fheformer.errors import CheckpointError, InputError
from fheformer.inputs.embedder import Tokens
from fheformer.inputs.texts import Text, Texts
from fheformer.ir.tasks import GENERATION
from fheformer.model import FHEModel, Source
from fheformer.pipelines.spans import require_contexts
from fheformer.runner import NO_DECODERS, NO_TABLES, NO_TFHE, ONE_AT_A_TIME, Runner
from fheformer.runtime.generation.prompts import Prompt, prompt_ids
from fheformer.runtime.outputs import finite_only
from fheformer.scoring.evaluation import Evaluation
from fheformer.scoring.tasks import find_task
from fheformer.storage.container import check_writable
from fheformer.storage.model_folders import check_destination, is_converted
from fheformer.system.memory import peak_memory
from fheformer.system.paths import PathLike

_NO_BATCH = (None, 1, "1")
_STAGES = ("convert", "keygen", "encrypt", "evaluate", "decrypt")
_NOTHING_TO_COMPARE = "Nothing to compare with; pass `reference=MODEL`. Cause: {}"


def run(
    model: Source,
    texts: Texts | Path,
    *,
    backend: str = "native",
    threads: int | None = None,
    ray: str | None = None,
    retry_spoiled: bool = False,
    truncate: bool = False,
    reference: Source | None = None,
    profile: PathLike | None = None,
    compare: bool = False,
    progress: bool = True,
    **conversion: Any,
) -> dict[str, Any]:
    """Convert or open `model`, answer `texts`, and compare with the plain model.

    `profile` is a file for the last input's trace, and adds its times to the report.
    `retry_spoiled` sends a spoiled batch to the cluster again, which shows it what was flagged.
    `compare` adds each layer's error, for a single input.
    `conversion` goes to `FHEModel.from_pretrained`.
    `texts` may be a table or a file's `Path`. Here and in every command that reads one,
    `text_column`, `pair_column` and `label_column` name its columns, and the calibration's.
    """
    items = take_texts(texts, conversion)
    if compare and (len(items) != 1 or backend == "openfhe" or ray is not None):
        raise InputError(
            "`compare=True` follows one input through this process: give one text, no `ray`, and "
            "`backend='native'` or simulate"
        )
    if compare and conversion.get("batch_size") not in _NO_BATCH:
        raise InputError("`compare=True` follows one input: leave `batch_size` out")
    if profile is not None:
        if backend != "native" or ray is not None:
            raise InputError(
                "`profile` times our own runtime, here: use it with `backend='native'` and no `ray`"
            )
        calibration = conversion.get("calibration")
        inputs = [calibration] if isinstance(calibration, str | os.PathLike) else []
        check_writable(profile, inputs, "profile")
    with closing(_runner(backend, threads, progress, ray, conversion, retry_spoiled)) as runner:
        with runner.timed("convert"):
            converted = _open(model, progress, {"expected_inputs": len(items), **conversion})
        report = describe(converted.info)
        tokens = converted.tokenize(items, truncate=truncate)
        layers = LayerComparison(converted, tokens, reference) if compare else None
        if layers is not None and backend == "native":
            runner.tap(converted, layers.taps)
        results = _compared(converted, runner, items, tokens, reference, report["notes"])
        if layers is not None:
            report["comparison"] = layers.report()
        if profile is not None:
            report["profile"] = runner.profile(converted, profile)
    return {"results": results, **_with_measurements(report, runner)}


def generate(
    model: Source,
    prompt: Prompt,
    *,
    chat: bool = False,
    system: str | None = None,
    backend: str = "native",
    threads: int | None = None,
    reference: Source | None = None,
    progress: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Continue a text or a chat, and compare with the plain model.

    `options` are the fields of `Decoding`, and those of `FHEModel.from_pretrained`. If `model` is
    the URL of `fheformer serve`, those of `query` replace the latter.
    """
    prompt, decoding = as_prompt(prompt, chat, system), take_decoding(options)
    take_columns(options)
    remote = is_url(model)
    given = {*options, *["backend"] * (backend != "native"), *["reference"] * bool(reference)}
    if misplaced := sorted(given - CONNECTION_OPTIONS if remote else given & CONNECTION_OPTIONS):
        where = "a model" if remote else "a server's URL"
        raise InputError(f"`{misplaced[0]}` goes with {where}: leave it out")
    if remote:
        return generate_at(str(model), prompt, decoding, threads, progress, **options)
    if backend == "openfhe":
        raise InputError(NO_DECODERS)
    runner = _runner(backend, threads, progress, None, options)
    with runner.timed("convert"):
        task = None if is_converted(model, **options) else GENERATION
        converted = _open(model, progress, {"task": task, **options})
    ids, report = prompt_ids(converted._client, prompt, decoding), describe(converted.info)
    if reference is not None:
        converted._plain(reference)  # a mistake here must not cost the answer
    answer = continued(converted._client, runner.conversation(converted), ids, decoding, progress)
    try:
        plain = beside_reference(converted, answer, decoding, reference)
    except CheckpointError as error:
        plain = NO_REFERENCE
        report["notes"].append(_NOTHING_TO_COMPARE.format(error))
    return {**answer, **plain, **_with_measurements(report, runner)}


def glue(
    glue_task: str,
    model: Source,
    *,
    data_dir: PathLike | None = None,
    limit: int | None = None,
    backend: str = "simulate",
    threads: int | None = None,
    ray: str | None = None,
    retry_spoiled: bool = False,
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
    with closing(_runner(backend, threads, progress, ray, conversion, retry_spoiled)) as runner:
        task, data_dir = find_task(glue_task), take_source(data_dir, conversion)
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
    take_columns(conversion)
    _open(model, progress, conversion).save_pretrained(output)
    return inspect(Path(output))


def _runner(
    backend: str,
    threads: int | None,
    progress: bool,
    ray: str | None,
    conversion: dict[str, Any],
    retry_spoiled: bool = False,
) -> Runner:
    if backend == "openfhe" and conversion.get("batch_size") not in _NO_BATCH:
        raise InputError(ONE_AT_A_TIME)  # before any minutes of conversion
    if backend == "openfhe" and conversion.get("activation") == "lut":
        raise InputError(NO_TABLES)
    ends = conversion.get("output_type"), conversion.get("embeddings")
    if backend == "openfhe" and (ends[0] == "label" or ends[1] == "server"):
        raise InputError(NO_TFHE)
    return Runner(backend, threads, progress, conversion.get("memory_limit"), ray, retry_spoiled)


def _compared(
    model: FHEModel,
    runner: Runner,
    items: list[Text],
    tokens: Tokens,
    reference: Source | None,
    notes: list[str],
) -> list[dict[str, Any]]:
    if model.info.task == "question-answering":
        require_contexts(tokens)
    expected: list[Any]
    try:
        expected = model.reference(tokens, model=reference)
    except CheckpointError as error:
        if reference is not None:
            raise
        expected = [None] * len(items)
        notes.append(_NOTHING_TO_COMPARE.format(error))

    expected = finite_only(expected)  # JSON has no other numbers
    answers = zip(items, tokens.pieces, runner.run(model, tokens), expected, strict=True)
    return [
        {**beside_plain(model.info, *answer, row in runner.spoiled_rows), "truncated": bool(cut)}
        for row, (answer, cut) in enumerate(zip(answers, tokens.truncated, strict=True))
    ]


def _open(model: Source, progress: bool, conversion: dict[str, Any]) -> FHEModel:
    if progress and not is_converted(model, **conversion):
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
