"""Extractive question answering."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from fheformer.errors import InputError
from fheformer.inputs.columns import Text
from fheformer.inputs.frames import as_python
from fheformer.inputs.texts import is_single
from fheformer.pipelines.base import Pipeline, flagged, marked
from fheformer.pipelines.spans import ANSWER_KEYS, SpanSettings, best_answers, require_contexts


class QuestionAnsweringPipeline(Pipeline):
    _settings = SpanSettings

    def __call__(self, question: Any = None, context: Any = None, **options: Any) -> Any:
        """Return `answer`, `score`, `start` and `end`, or a list with each question's.

        The input is `question` and `context`, each a string or a list; or a mapping with those
        keys; or a list of such mappings, or a table with those columns. With `top_k` above 1, a
        question has a list of answers.
        """
        settings = self.settings(options, self._defaults)
        pairs = _pairs(question, context, settings)
        require_contexts(inputs := settings.tokenize(self._half.embedder, pairs))
        entries = []
        for reading, pair in zip(self._read(inputs), pairs, strict=True):
            answers = [flagged(reading.status, *ANSWER_KEYS)]
            if reading.values is not None:
                answers = best_answers(reading.windows, pair[1], settings)
            entries.append(marked(answers if settings.top_k > 1 else answers[0], reading.truncated))
        several = _is_several(question) or _is_several(context)
        return entries[0] if (is_single(question) if context is None else not several) else entries


def _pairs(question: Any, context: Any, settings: SpanSettings) -> list[tuple[str, str]]:
    if context is None:
        return list(map(_pair, settings.texts(question)))
    lists = [as_python(x) for x in (question, context) if _is_several(x)]
    if len({len(x) for x in lists}) > 1:
        raise InputError(
            f"there are {len(lists[0])} questions and {len(lists[1])} contexts: give as many of "
            "each, or one context for all"
        )
    count = len(lists[0]) if lists else 1
    questions = lists[0] if _is_several(question) else [question] * count
    contexts = lists[-1] if _is_several(context) else [context] * count
    return list(zip(questions, contexts, strict=True))


def _is_several(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _pair(item: Text) -> tuple[str, str]:
    if isinstance(item, tuple) and len(item) == 2:
        return item
    raise InputError(
        "a question needs its context: pass question= and context=, or mappings with those keys"
    )
