"""A label for each token, or named entities."""

from __future__ import annotations

from typing import Any

from fheformer.errors import InputError
from fheformer.inputs.texts import Texts, is_single
from fheformer.pipelines.base import Pipeline, flagged, marked
from fheformer.pipelines.entities import EntitySettings, entities


class TokenClassificationPipeline(Pipeline):
    _settings = EntitySettings

    def __call__(self, texts: Texts, **options: Any) -> Any:
        """Return a text's entities, or a list with each text's.

        An entity has `entity`, `score`, `index`, `word`, `start` and `end`. With an
        `aggregation_strategy`, `entity_group` replaces `entity` and `index`.
        """
        settings, embedder = self.settings(options, self._defaults), self._half.embedder
        items = settings.texts(texts)
        if any(isinstance(item, tuple | list) for item in items):
            raise InputError("token-classification takes single texts: give several as a list")
        answers = []
        for reading in self._read(settings.tokenize(embedder, items)):
            found = entities(self._info, embedder, reading.windows, settings)
            if reading.values is None:
                found = [flagged(reading.status, settings.key, "score", "word", "start", "end")]
            answers.append(marked(found, reading.truncated))
        return answers[0] if is_single(texts) else answers
