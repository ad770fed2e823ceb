"""The tasks that a model can be converted for, by the names of Transformers' pipelines."""

from __future__ import annotations

from collections.abc import Container

from fheformer.errors import InputError

GENERATION, EMBEDDING, FILL_MASK = "text-generation", "sentence-embedding", "fill-mask"
ZERO_SHOT = "zero-shot-classification"
IMAGE_LABELS, IMAGE_FEATURES = IMAGE_TASKS = "image-classification", "image-feature-extraction"

# Each task's head, as it ends the names of Transformers' classes.
TASKS = {
    "text-classification": "ForSequenceClassification",
    "token-classification": "ForTokenClassification",
    "question-answering": "ForQuestionAnswering",
    GENERATION: "ForCausalLM",
    FILL_MASK: "ForMaskedLM",
    ZERO_SHOT: "ForSequenceClassification",
    IMAGE_LABELS: "ForImageClassification",
    "feature-extraction": "",
    EMBEDDING: "",
    IMAGE_FEATURES: "",
}
TEXT_CLASSIFIERS = ("text-classification", ZERO_SHOT)
CLASSIFIERS = (*TEXT_CLASSIFIERS, IMAGE_LABELS)  # with one label for a whole input
_TEXT_FEATURES = ("feature-extraction", EMBEDDING)
FEATURES = (*_TEXT_FEATURES, IMAGE_FEATURES)
UNLABELLED = (*FEATURES, GENERATION, FILL_MASK)
_ALIASES = {
    "sentiment-analysis": "text-classification",
    "ner": "token-classification",
    "text2text-generation": GENERATION,
}

POOLINGS = ("mean", "cls", "last", "pooler")
OWN_POOLING = "own"  # recorded for a module that returns one vector for each input by itself


def canonical_task(task: str) -> str:
    """Return the key of TASKS that a pipeline task name stands for."""
    name = _ALIASES.get(task, task) if isinstance(task, str) else ""
    if name not in TASKS:
        raise InputError(f"unknown task {task!r}: pass `task` with one of {', '.join(TASKS)}")
    return name


def serves(task: str, pooling: str | None, wanted: str) -> bool:
    """Pooled features and sentence embeddings are read alike, so either serves as the other.

    So do the two kinds of classifiers of texts.
    """
    alike = TEXT_CLASSIFIERS if pooling is None else _TEXT_FEATURES
    return task == wanted or {task, wanted} <= {*alike}


def is_for_images(settings: Container[str]) -> bool:
    """Tell by the names in a model's configuration."""
    return "num_channels" in settings and "vocab_size" not in settings


def entailment(labels: list[str]) -> int:
    """Return the output that says that a text implies another: the last, if none has a name."""
    for index, label in enumerate(labels):
        if label.lower().startswith("entail"):
            return index
    if len(labels) < 2 or labels != [f"LABEL_{index}" for index in range(len(labels))]:
        raise InputError(
            f"zero-shot classification needs a label called entailment, and this model has "
            f"{labels!r:.80}: use one that was trained on NLI, such as facebook/bart-large-mnli"
        )
    return len(labels) - 1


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
