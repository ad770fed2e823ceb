"""`pipeline`: the call that Transformers' users know, really encrypted."""

from __future__ import annotations

from typing import Any

from fheformer.convert.options import KEYWORDS, ConversionOptions, without_batches
from fheformer.ir.features import Feature, features_of
from fheformer.ir.tasks import (
    EMBEDDING,
    FILL_MASK,
    GENERATION,
    IMAGE_FEATURES,
    IMAGE_LABELS,
    ZERO_SHOT,
    canonical_task,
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
from fheformer.pipelines.text_classification import TextClassificationPipeline
from fheformer.pipelines.text_generation import TextGenerationPipeline
from fheformer.pipelines.token_classification import TokenClassificationPipeline
from fheformer.pipelines.zero_shot import ZeroShotPipeline
from fheformer.runtime.backends.base import Backend
from fheformer.runtime.backends.registry import find_backend
from fheformer.runtime.outputs import OnOutOfRange, check_policy
from fheformer.sources import Source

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
    model: FHEModel | Source,
    *,
    backend: str | type[Backend] = "native",
    threads: int | None = None,
    device: str = "auto",
    progress: bool = True,
    on_out_of_range: OnOutOfRange = "raise",
    **options: Any,
) -> Pipeline:
    """Convert or open `model`. With None for a `task`, it is the model's own.

    `options` are those of `FHEModel.from_pretrained`, and defaults for the pipeline's calls.
    """
    task = None if task is None else canonical_task(task)
    conversion = {name: options.pop(name) for name in KEYWORDS if name in options}
    if options.get("pool"):  # Transformers' name, for features of images
        conversion.setdefault("pooling", "pooler")
    # A conversion can take minutes, so the other mistakes are found first.
    if task is not None:
        _PIPELINES[task].settings(options)
    check_policy(on_out_of_range)
    (way := find_backend(backend)).require(
        features_of({**conversion, "task": task, "device": device})
    )
    limit = conversion.get("memory_limit")
    evaluator = way(threads=threads, memory_limit=limit, device=device, progress=progress)
    if not isinstance(model, FHEModel):
        conversion = conversion if Feature.BATCHES in way.supports else without_batches(conversion)
        model = FHEModel.from_pretrained(model, task=task, **conversion)
    else:
        given, small = {**conversion, "task": task}, bool(model.client_half.wiring.packet_bounds)
        ConversionOptions.of(given).require_unchanged(model, model.info, given, small)
    kind = _PIPELINES[task or model.info.task]
    kind.settings(options)
    return kind(model, model.session(evaluator), on_out_of_range, options)
