"""Each token's features, or one embedding for each text."""

from __future__ import annotations

from typing import Any

from fheformer.inputs.texts import Texts, is_single
from fheformer.pipelines.base import Pipeline


class FeatureExtractionPipeline(Pipeline):
    def __call__(self, texts: Texts, text_pair: str | None = None, **options: Any) -> Any:
        """Return nested lists, with None in place of a flagged input's.

        With pooling they are [inputs][features]. Without, they are as in Transformers:
        [1][tokens][features] for one input, and a list of those for a list.
        """
        settings = self.settings(options, self._defaults)
        results = self._run(self.model.tokenize(texts, text_pair, truncate=settings.truncate))
        features = [None if values is None else values.tolist() for values in results]
        if self.model.info.pooling or is_single(texts):
            return features
        return [[values] for values in features]


class SentenceEmbeddingPipeline(FeatureExtractionPipeline):
    def __call__(self, texts: Texts, text_pair: str | None = None, **options: Any) -> Any:
        """Return a text's embedding, or a list with each text's, as `encode` does."""
        embeddings = super().__call__(texts, text_pair, **options)
        return embeddings[0] if is_single(texts) else embeddings
