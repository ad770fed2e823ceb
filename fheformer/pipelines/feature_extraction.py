"""Each token's features, or one embedding for each text."""

from __future__ import annotations

from typing import Any

import numpy as np

from fheformer.inputs.texts import Texts, is_single
from fheformer.pipelines.base import Pipeline
from fheformer.runtime.outputs import output_of
from fheformer.storage.model_info import ModelInfo


def as_lists(info: ModelInfo, results: list[np.ndarray | None]) -> list[Any]:
    return [None if values is None else output_of(info, values).tolist() for values in results]


class FeatureExtractionPipeline(Pipeline):
    def __call__(self, texts: Texts, text_pair: str | None = None, **options: Any) -> Any:
        """Return nested lists, with None in place of a flagged input's.

        With pooling they are [inputs][features]. Without, they are as in Transformers:
        [1][tokens][features] for one input, and a list of those for a list.
        """
        settings = self.settings(options, self._defaults)
        results = self._run(self.model.tokenize(texts, text_pair, truncate=settings.truncate))
        features = as_lists(self.model.info, results)
        if self.model.info.pooling or is_single(texts):
            return features
        return [[values] for values in features]


class SentenceEmbeddingPipeline(FeatureExtractionPipeline):
    def __call__(self, texts: Texts, text_pair: str | None = None, **options: Any) -> Any:
        """Return a text's embedding, or a list with each text's, as `encode` does."""
        embeddings = super().__call__(texts, text_pair, **options)
        return embeddings[0] if is_single(texts) else embeddings
