"""The commands that convert a model, or hold both of its sides in one process."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from fheformer.commands.asking import Asking
from fheformer.commands.columns import take_columns
from fheformer.commands.continuation import (
    NO_REFERENCE,
    as_prompt,
    beside_reference,
    continued,
    take_decoding,
)
from fheformer.commands.deployment import CONNECTION_OPTIONS, generate_at
from fheformer.commands.inspection import inspect
from fheformer.commands.local_job import LocalJob, open_model
from fheformer.convert.options import ConversionOptions
from fheformer.errors import InputError
from fheformer.inputs.texts import Texts
from fheformer.ir.tasks import GENERATION, ZERO_SHOT
from fheformer.runtime.backends.base import Backend
from fheformer.runtime.generation.prompts import Prompt, prompt_ids
from fheformer.runtime.outputs import finite_only
from fheformer.scoring.evaluation import Evaluation
from fheformer.scoring.tasks import find_task
from fheformer.sources import Source, optional_comparison, takes_images
from fheformer.storage.model_folders import check_destination, is_converted
from fheformer.system.paths import PathLike


def run(
    model: Source,
    texts: Texts | Path | None = None,
    *,
    backend: str | type[Backend] = "native",
    threads: int | None = None,
    device: str = "auto",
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
    Here, in `encrypt` and in `query`, `images` may stand for `texts`, and `candidate_labels`,
    `hypothesis_template` and `multi_label` ask for zero-shot classification.
    """
    asking = Asking(texts, truncate, conversion)
    if compare and asking.count != 1:
        raise InputError("`compare=True` follows one input: give one text")
    options = {"expected_inputs": asking.count, **conversion}
    with LocalJob(backend, threads, device, ray, progress, conversion, compare, profile) as job:
        if not is_converted(model, **options):
            options |= {"task": ZERO_SHOT} if asking.hypotheses and not options.get("task") else {}
            if (images := takes_images(model, ConversionOptions.of(options))) is not None:
                asking.require_kind(images)
        converted, session = job.open(model, options, retry_spoiled)
        job.follow(inputs := asking.answerable(converted.client_half), reference)
        plain: list[Any] = [None] * len(inputs)
        with optional_comparison(job.notes, required=reference is not None):
            plain = finite_only(converted.reference(inputs, model=reference))  # as JSON needs
        results = asking.entries(converted.client_half, inputs, session.outputs(inputs), plain)
        return {"results": results, **job.report()}


def generate(
    model: Source,
    prompt: Prompt,
    *,
    chat: bool = False,
    system: str | None = None,
    backend: str | type[Backend] = "native",
    threads: int | None = None,
    device: str = "auto",
    reference: Source | None = None,
    profile: PathLike | None = None,
    compare: bool = False,
    progress: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Continue a text or a chat, and compare with the plain model.

    `profile` describes the last token's evaluation, and `compare` follows the prompt's.
    `options` are the fields of `Decoding`, and those of `FHEModel.from_pretrained`. If `model` is
    the URL of `fheformer serve`, those of `query` replace the latter.
    """
    prompt, decoding = as_prompt(prompt, chat, system), take_decoding(options)
    take_columns(options)
    remote = isinstance(model, str) and model.lower().startswith(("http://", "https://"))
    local = {"backend": backend != "native", "device": device != "auto", "compare": compare}
    others = {"reference": reference, "profile": profile}
    given = {*options, *(name for name, value in {**local, **others}.items() if value)}
    if misplaced := sorted(given - CONNECTION_OPTIONS if remote else given & CONNECTION_OPTIONS):
        where = "a model" if remote else "a server's URL"
        raise InputError(f"`{misplaced[0]}` goes with {where}: leave it out")
    if remote:
        return generate_at(str(model), prompt, decoding, progress, threads=threads, **options)
    asked = {**options, "task": GENERATION, "non_interactive": decoding.non_interactive}
    with LocalJob(backend, threads, device, None, progress, asked, compare, profile) as job:
        task = None if is_converted(model, **options) else GENERATION
        converted, session = job.open(model, {"task": task, **options})
        ids = prompt_ids(converted.client_half, prompt, decoding)
        if reference is not None:
            converted.plain_model(reference)  # a mistake here must not cost the answer
        job.follow(converted.client_half.embedder.from_ids(*ids), reference)
        answer = {**continued(session, ids, decoding, progress), **NO_REFERENCE}
        with optional_comparison(job.notes):
            answer |= beside_reference(converted, ids, answer["token_ids"], decoding, reference)
        return {**answer, **job.report()}


def glue(
    glue_task: str,
    model: Source,
    *,
    data_dir: PathLike | None = None,
    limit: int | None = None,
    backend: str | type[Backend] = "simulate",
    threads: int | None = None,
    device: str = "auto",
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
    with LocalJob(backend, threads, device, ray, progress, conversion) as job:
        task, data_dir = find_task(glue_task), take_columns(conversion, data_dir)
        evaluation = Evaluation(task, data_dir, limit, predictions, resume, conversion)
        converted, session = job.open(model, evaluation.conversion_options(model), retry_spoiled)
        scores = evaluation.score(converted, session, reference, progress)
        report = job.report()
    return {**scores, **report, "notes": evaluation.notes + report["notes"]}


def convert(
    model: Source, output: PathLike, *, progress: bool = True, **conversion: Any
) -> dict[str, Any]:
    """Convert `model` into the folder `output`, and return what `inspect` says of it."""
    check_destination(output)
    take_columns(conversion)
    open_model(model, progress, conversion).save_pretrained(output)
    return inspect(Path(output))
