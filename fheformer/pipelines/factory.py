"""`pipeline`: the call that Transformers' users know, really encrypted."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from fheformer.convert.like import inherited
from fheformer.convert.options import (
    KEYWORDS,
    ConversionOptions,
    may_choose_batches,
    without_batches,
)
from fheformer.errors import InputError
from fheformer.ir.features import Feature, features_of
from fheformer.ir.tasks import (
    EMBEDDING,
    FILL_MASK,
    GENERATION,
    IMAGE_FEATURES,
    IMAGE_LABELS,
    ZERO_SHOT,
    canonical_task,
    serves,
)
from fheformer.model import FHEModel
from fheformer.pipelines.base import Pipeline
from fheformer.pipelines.feature_extraction import (
    FeatureExtractionPipeline,
    SentenceEmbeddingPipeline,
)
from fheformer.pipelines.fill_mask import FillMaskPipeline
from fheformer.pipelines.images import ImageClassificationPipeline, ImageFeatureExtractionPipeline
from fheformer.pipelines.question_answering import QuestionAnsweringPipeline
from fheformer.pipelines.sessions import BatchingSessions, Sessions
from fheformer.pipelines.text_classification import TextClassificationPipeline
from fheformer.pipelines.text_generation import TextGenerationPipeline
from fheformer.pipelines.token_classification import TokenClassificationPipeline
from fheformer.pipelines.zero_shot import ZeroShotPipeline
from fheformer.runtime.backends.base import Backend
from fheformer.runtime.backends.registry import find_backend
from fheformer.runtime.base_client import BaseClient
from fheformer.runtime.client import Client
from fheformer.runtime.outputs import OnOutOfRange, check_policy
from fheformer.runtime.remote.protocol import CONNECTION_OPTIONS, is_url
from fheformer.sources import Source
from fheformer.storage.model_folders import is_converted

if TYPE_CHECKING:
    from fheformer.runtime.remote.client import RemoteClient

_LOCAL_OPTIONS = {*KEYWORDS, "backend", "threads", "device"}
_REMOTE_OPTIONS = {*CONNECTION_OPTIONS, "token", "retry_spoiled", "threads", "progress"}
_PIPELINES: dict[str, type[Pipeline]] = {
    "text-classification": TextClassificationPipeline,
    "token-classification": TokenClassificationPipeline,
    "question-answering": QuestionAnsweringPipeline,
    "feature-extraction": FeatureExtractionPipeline,
    EMBEDDING: SentenceEmbeddingPipeline,
    GENERATION: TextGenerationPipeline,
    FILL_MASK: FillMaskPipeline,
    ZERO_SHOT: ZeroShotPipeline,
    IMAGE_LABELS: ImageClassificationPipeline,
    IMAGE_FEATURES: ImageFeatureExtractionPipeline,
}


def pipeline(
    task: str | None,
    model: FHEModel | Source | RemoteClient,
    *,
    on_out_of_range: OnOutOfRange = "raise",
    **options: Any,
) -> Pipeline:
    """Return a function that answers as Transformers' pipeline does, under encryption.

    Args:
        task: A task's name in Transformers, such as "text-classification". None means the model's
            own.
        model: A checkpoint, a module or a converted model, which is then evaluated in this process.
            It may also be the URL of `fheformer serve`, or a client that `Client.from_url`
            returned.
        on_out_of_range: "raise" makes an input that left the calibrated ranges an error. With
            "flag", its answer has None in each field, and a `status`.
        **options: A model in this process takes `backend`, `threads`, `device` and the options of
            `FHEModel.from_pretrained`. A URL takes `key_dir` and the options of `Client.from_url`.
            Any other option, such as `top_k` or `long_texts`, is a default for the calls.

    Returns:
        The pipeline. It makes its keys on the first call.

    Raises:
        InputError: An option is unknown, or the model serves another task.
        FHEFormerError: The model cannot be converted, or the server cannot be reached.
    """
    task = None if task is None else canonical_task(task)
    check_policy(on_out_of_range)
    is_remote = is_url(model) or isinstance(model, BaseClient)
    own = _REMOTE_OPTIONS if is_remote else _LOCAL_OPTIONS
    taken = {name: options.pop(name) for name in own if name in options}
    if misplaced := sorted(options.keys() & (_LOCAL_OPTIONS | _REMOTE_OPTIONS)):
        where = "a model in this process" if is_remote else "a server's URL"
        raise InputError(f"`{misplaced[0]}` goes with {where}: leave it out")
    if options.get("pool") and not is_remote:  # Transformers' name, for features of images
        taken.setdefault("pooling", "pooler")
    if task is not None:  # a conversion can take minutes, so the other mistakes are found first
        _PIPELINES[task].settings(options)
    sessions = (_remote if is_remote else _local)(task, model, **taken)
    kind = _PIPELINES[task or sessions.client_half.info.task]
    kind.settings(options)
    return kind(sessions, on_out_of_range, options)


def _local(
    task: str | None,
    model: Any,
    backend: str | type[Backend] = "native",
    threads: int | None = None,
    device: str = "auto",
    **conversion: Any,
) -> Sessions:
    conversion = {"task": task, "cache": True, "progress": True, **conversion}
    (way := find_backend(backend)).require(features_of({**conversion, "device": device}))
    machine = {"memory_limit": conversion.get("memory_limit"), "progress": conversion["progress"]}
    make_backend = partial(way, threads=threads, device=device, **machine)
    evaluator = make_backend()
    conversion = conversion if Feature.BATCHES in way.supports else without_batches(conversion)
    if not way.gains_from_batches or is_converted(model, **conversion):
        converted = FHEModel.from_pretrained(model, **conversion)
        return Sessions(converted, converted.session(evaluator))
    # A later conversion must not depend on a file that has changed, or on a spent iterator.
    calibration = ConversionOptions.of(inherited(conversion)).calibration_inputs()
    conversion["calibration"] = calibration or None
    converted = FHEModel.from_pretrained(model, **conversion)
    if may_choose_batches({**conversion, "task": converted.info.task}):
        return BatchingSessions(converted, make_backend, model, conversion)
    return Sessions(converted, converted.session(evaluator))


def _remote(task: str | None, model: Any, **options: Any) -> Sessions:
    if not is_url(model) and (options or not hasattr(model, "session")):
        raise InputError("give a client from Client.from_url, with its options passed to that")
    key_dir = options.pop("key_dir", None)
    client = Client.from_url(model, key_dir, **options) if is_url(model) else model
    if task is not None and not serves(client.info.task, client.info.pooling, task):
        raise InputError(
            f"{client.url} serves a model for {client.info.task}, and not for {task}: check the "
            "URL, or pass None as the task"
        )
    return Sessions(client, client.session())
