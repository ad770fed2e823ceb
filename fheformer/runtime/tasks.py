"""The tasks that a model can be converted for, by the names of Transformers' pipelines."""

from __future__ import annotations

from fheformer.errors import InputError

# Each task's head, as it ends the names of Transformers' classes.
TASKS = {
    "text-classification": "ForSequenceClassification",
    "token-classification": "ForTokenClassification",
    "question-answering": "ForQuestionAnswering",
    "feature-extraction": "",
}
_ALIASES = {"sentiment-analysis": "text-classification", "ner": "token-classification"}


def canonical_task(task: str) -> str:
    """Return the key of TASKS that a pipeline task name stands for."""
    name = _ALIASES.get(task, task)
    if name not in TASKS:
        raise InputError(f"unknown task {task!r}: pass --task with one of {', '.join(TASKS)}")
    return name
