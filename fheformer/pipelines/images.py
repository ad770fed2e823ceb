"""Labels and features of images."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from fheformer.errors import InputError
from fheformer.inputs.images import is_one_image
from fheformer.inputs.windows import TextOptions
from fheformer.pipelines.base import Pipeline
from fheformer.pipelines.feature_extraction import as_lists
from fheformer.pipelines.text_classification import RankSettings, ranked_labels


@dataclass(kw_only=True)
class _LabelSettings(RankSettings):
    top_k: int | None = 5


class ImageClassificationPipeline(Pipeline):
    _settings = _LabelSettings

    def __call__(self, inputs: Any = None, images: Any = None, **options: Any) -> Any:
        """Return an image's best labels with their scores, or a list with each image's."""
        settings, info = self.settings(options, self._defaults), self._info
        given = images if inputs is None else inputs
        readings = self._read(settings.prepare(self._half.adapter, given))
        most = None if info.output_type == "label" else settings.top_k
        answers = [ranked_labels(info, x, settings.function_to_apply)[:most] for x in readings]
        return answers[0] if is_one_image(given) else answers


@dataclass
class _FeatureSettings:
    pool: bool | None = None


class ImageFeatureExtractionPipeline(Pipeline):
    _settings = _FeatureSettings

    def __call__(self, inputs: Any, **options: Any) -> Any:
        """Return [1][rows][features], or [1][features] with pooling, or a list of those."""
        pool, pooling = self.settings(options, self._defaults).pool, self._info.pooling
        if pool is not None and pooling != ("pooler" if pool else None):
            raise InputError(
                f"the server pools, so pool={pool!r} is fixed by the conversion: pass it to "
                "pipeline()"
            )
        readings = self._read(TextOptions().prepare(self._half.adapter, inputs))
        answers = [[as_lists(self._info, each)] for each in readings]
        return answers[0] if is_one_image(inputs) else answers
