"""Each token's features, or one embedding for each text."""

from __future__ import annotations

from typing import Any

from fheformer.inputs.texts import Texts, is_single
from fheformer.pipelines.base import Pipeline, marked
from fheformer.runtime.outputs import output_of
from fheformer.runtime.readings import Reading
from fheformer.storage.model_info import ModelInfo


def as_lists(info: ModelInfo, reading: Reading) -> Any:
    return None if reading.values is None else output_of(info, reading.values).tolist()


class FeatureExtractionPipeline(Pipeline):
    def __call__(self, texts: Texts, text_pair: str | None = None, **options: Any) -> Any:
        """Return nested lists, with None in place of a flagged input's.

        With pooling they are [inputs][features]. Without, they are as in Transformers:
        [1][tokens][features] for one input, and a list of those for a list.
        """
        settings, is_one = self.settings(options, self._defaults), is_single(texts)
        readings = self._read(settings.prepare(self._half.embedder, texts, text_pair))
        answers = [marked([as_lists(self._info, each)], each.truncated) for each in readings]
        if is_one:
            return answers[0]
        return [features for (features,) in answers] if self._info.pooling else answers


class SentenceEmbeddingPipeline(FeatureExtractionPipeline):
    def __call__(self, texts: Texts, text_pair: str | None = None, **options: Any) -> Any:
        """Return a text's embedding, or a list with each text's, as `encode` does."""
        embeddings = super().__call__(texts, text_pair, **options)
        return embeddings[0] if is_single(texts) else embeddings
