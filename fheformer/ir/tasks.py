"""The tasks that a model can be converted for, by the names of Transformers' pipelines."""

from __future__ import annotations

from fheformer.errors import InputError

GENERATION, EMBEDDING = "text-generation", "sentence-embedding"

# Each task's head, as it ends the names of Transformers' classes.
TASKS = {
    "text-classification": "ForSequenceClassification",
    "token-classification": "ForTokenClassification",
    "question-answering": "ForQuestionAnswering",
    GENERATION: "ForCausalLM",
    "feature-extraction": "",
    EMBEDDING: "",
}
FEATURES = ("feature-extraction", EMBEDDING)
UNLABELLED = (*FEATURES, GENERATION)
_ALIASES = {"sentiment-analysis": "text-classification", "ner": "token-classification"}

POOLINGS = ("mean", "cls", "pooler")
OWN_POOLING = "own"  # recorded for a module that returns one vector for each input by itself


def canonical_task(task: str) -> str:
    """Return the key of TASKS that a pipeline task name stands for."""
    name = _ALIASES.get(task, task) if isinstance(task, str) else ""
    if name not in TASKS:
        raise InputError(f"unknown task {task!r}: pass `task` with one of {', '.join(TASKS)}")
    return name


def serves(task: str, pooling: str | None, wanted: str) -> bool:
    """Pooled features and sentence embeddings are read alike, so either serves as the other."""
    return task == wanted or (pooling is not None and wanted in FEATURES)


def check_pooling(task: str, pooling: str | None, normalize: bool | None) -> None:
    if pooling is not None and pooling not in POOLINGS:
        raise InputError(f"unknown `pooling` {pooling!r}: choose one of {', '.join(POOLINGS)}")
    if not isinstance(normalize, bool | None):
        raise InputError(f"normalize must be True or False, but is {normalize!r}")
    if task not in FEATURES and (pooling or normalize):
        raise InputError(
            f"`{'pooling' if pooling else 'normalize'}` applies to features, and the task is "
            f"{task}: leave it out, or pass `task='feature-extraction'`"
        )
