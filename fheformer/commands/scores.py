"""The commands that score a model and its conversion side by side."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from fheformer.commands.columns import take_columns
from fheformer.commands.local_job import LocalJob
from fheformer.inputs.windows import TextOptions
from fheformer.model import FHEModel
from fheformer.runtime.backends.base import Backend
from fheformer.scoring.evaluation import Evaluation
from fheformer.scoring.examples import Examples
from fheformer.scoring.glue_examples import GlueExamples
from fheformer.scoring.own_examples import OwnExamples
from fheformer.scoring.tasks import find_task
from fheformer.sources import Source
from fheformer.storage.hub import hub_access
from fheformer.system.paths import PathLike

_Examples = TypeVar("_Examples", bound=Examples)


def glue(
    glue_task: str,
    model: Source | FHEModel,
    *,
    data_dir: PathLike | None = None,
    limit: int | None = None,
    submission: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score the plain and the converted model on a GLUE task's validation set.

    Args:
        glue_task: The task's name, such as "sst2".
        model: A checkpoint, a module or a converted model.
        data_dir: A folder of GLUE's files. The default is the data on the hub.
        limit: How many examples of each set to score, from the first.
        submission: A file for the converted model's answers to the test set, as GLUE takes them.
        **options: The options of `score`.

    Returns:
        A report with the `plain` and the `converted` model's metrics, and their `agreement`.

    Raises:
        InputError: The data cannot be read, or the model's labels are not the task's.
    """
    task, data_dir = find_task(glue_task), take_columns(options, data_dir)
    read = partial(GlueExamples, task, data_dir, limit, hub_access(options), submission)
    report, examples, evaluation = _evaluate(model, read, **options)
    if submission is not None:
        report["submission"] = examples.submit(evaluation.answers.predictions)
    return {**report, "notes": examples.notes + report["notes"]}


def score(
    model: Source | FHEModel, input: PathLike, *, limit: int | None = None, **options: Any
) -> dict[str, Any]:
    """Score the plain and the converted model on a file of labelled texts.

    Args:
        model: A checkpoint, a module or a converted model.
        input: The file. The model says whether a label is one class, several or a number.
        limit: How many rows to score, from the first.
        **options: `predictions` is a file to write each example to, and `resume` one to keep
            progress in. The rest are as for `run`, but `backend` is "simulate" by default, and long
            texts are cut for both models.

    Returns:
        A report with the `plain` and the `converted` model's metrics, and their `agreement`.

    Raises:
        InputError: The file cannot be read, or a label is not one of the model's.
    """
    read = partial(OwnExamples, take_columns(options, input) or input, limit)
    report, examples, _ = _evaluate(model, read, **options)
    return {**report, "notes": examples.notes + report["notes"]}


def _evaluate(
    model: Source | FHEModel,
    read: Callable[[], _Examples],
    *,
    backend: str | type[Backend] = "simulate",
    threads: int | None = None,
    device: str = "auto",
    ray: str | None = None,
    retry_spoiled: bool = False,
    reference: Source | None = None,
    predictions: PathLike | None = None,
    resume: PathLike | None = None,
    truncate: bool = False,
    long_texts: str | None = None,
    stride: int | None = None,
    progress: bool = True,
    **conversion: Any,
) -> tuple[dict[str, Any], _Examples, Evaluation]:
    """The examples are read once the options have passed, since that may download them."""
    truncate = truncate or (long_texts is None and stride is None)
    lengths = TextOptions(truncate=truncate, long_texts=long_texts, stride=stride)
    with LocalJob(backend, threads, device, ray, progress, conversion) as job:
        evaluation = Evaluation(examples := read(), predictions, resume, conversion, lengths)
        options = evaluation.conversion_options(model)
        converted, session = job.open(model, options, retry_spoiled, lambda: len(examples.texts))
        scores = evaluation.score(converted, session, reference, progress)
        report = job.report()
    return {**scores, **report, "notes": evaluation.notes + report["notes"]}, examples, evaluation
