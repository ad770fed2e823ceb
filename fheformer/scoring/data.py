"""A task's examples, from the hub or from a folder."""

from __future__ import annotations

import os
from typing import Any, Literal, TypeAlias

import numpy as np

from fheformer.errors import InputError, first_line
from fheformer.inputs.columns import UNNAMED, Text
from fheformer.inputs.files.reader import NamedSource, read_examples, read_texts
from fheformer.scoring.folders import find_files, task_folder
from fheformer.scoring.labels import parse_target
from fheformer.scoring.tasks import GlueTask
from fheformer.system.packages import require_package
from fheformer.system.paths import PathLike

# MNLI's "validation" is its matched set, and it alone has mismatched ones.
Split: TypeAlias = Literal[
    "train", "validation", "validation_mismatched", "test", "test_mismatched"
]

_HUB_ID = "nyu-mll/glue"
_MAX_BYTES = 1 << 30  # the download's MNLI carries parse trees


def load_split(
    task: GlueTask, split: Split, data_dir: PathLike | None = None, **hub: Any
) -> tuple[list[Text], np.ndarray]:
    """Return the texts, and their class indices in the task's order or their scores.

    Without `data_dir` they come from the hub; `hub` has `token`, `cache_dir`, `local_files_only`.
    """
    if data_dir is None:
        texts, targets = _from_hub(task, split, **hub)
    else:
        parts = [_from_file(task, path) for path in _files(task, split, data_dir)]
        texts = [text for part, _ in parts for text in part]
        targets = [target for _, part in parts for target in part]
    return texts, np.array(targets, dtype=np.int64 if task.labels else np.float64)


def load_test_texts(
    task: GlueTask, split: Split, data_dir: PathLike | None = None, **hub: Any
) -> list[Text]:
    """A test set's labels are secret, so any column of them is ignored."""
    if data_dir is None:
        return _from_hub(task, split, **hub)[0]
    files = _files(task, split, data_dir)
    return [text for path in files for text in _as_the_task_has(task, read_texts(path), path)]


def _files(task: GlueTask, split: Split, data_dir: PathLike) -> list[NamedSource]:
    named = data_dir.named if isinstance(data_dir, NamedSource) else UNNAMED
    if split.startswith("test"):
        named = named._replace(label_column=None)
    if not (files := find_files(task, split, data_dir)):
        raise InputError(
            f"{task_folder(task, data_dir)} has no {split} split of {task.name}: give `data_dir` "
            f"a folder with {split}.tsv or {task.name}/{split}.tsv (or .csv, .jsonl, .parquet or "
            ".xlsx), or the GLUE download"
        )
    return [NamedSource(path, named) for path in files]


def has_split(task: GlueTask, split: Split, data_dir: PathLike | None) -> bool:
    if split.endswith("mismatched") and task.name != "mnli":
        return False
    return data_dir is None or bool(find_files(task, split, data_dir))


def _from_file(task: GlueTask, path: PathLike) -> tuple[list[Text], list[float]]:
    examples = read_examples(path, max_bytes=_MAX_BYTES)
    if examples.labels is None:
        raise InputError(f"{path} has no labels: add a column called label, or give `label_column`")
    texts = _as_the_task_has(task, examples.texts, path)
    labelled = zip(examples.labels, examples.places, strict=True)
    return texts, [parse_target(task, label, f"{place} of {path}") for label, place in labelled]


def _as_the_task_has(task: GlueTask, texts: list[Text], path: PathLike) -> list[Text]:
    takes_pairs = len(task.columns) == 2
    if any(isinstance(text, tuple) for text in texts) != takes_pairs:
        raise InputError(
            f"{path} holds {'single texts' if takes_pairs else 'pairs'}, unlike {task.name}: "
            "check the task, or name its columns with `text_column` and `pair_column`"
        )
    if takes_pairs:  # as on the hub, each example has both texts, though one may be empty
        texts = [(text, "") if isinstance(text, str) else text for text in texts]
    return texts


def _from_hub(
    task: GlueTask,
    split: str,
    token: str | bool | None = None,
    cache_dir: PathLike | None = None,
    local_files_only: bool = False,
) -> tuple[list[Text], list[float]]:
    require_package("datasets", "loading GLUE from the hub")
    import datasets

    name = f"{split}_matched" if task.name == "mnli" and split in ("validation", "test") else split
    was_offline = datasets.config.HF_HUB_OFFLINE
    datasets.config.HF_HUB_OFFLINE = was_offline or local_files_only  # it has no such argument
    try:
        folder = None if cache_dir is None else os.path.expanduser(cache_dir)
        table = datasets.load_dataset(_HUB_ID, task.name, split=name, token=token, cache_dir=folder)
        columns = [list(table[column]) for column in task.columns]
        targets = list(table["label"])
    except MemoryError:
        raise
    except Exception as error:  # the HTTP library, the cache and Arrow each raise their own
        raise InputError(
            f"cannot load {task.name} from {_HUB_ID} on the hub ({first_line(error)}): check the "
            "network, or give `data_dir` a folder of GLUE's files"
        ) from error
    finally:
        datasets.config.HF_HUB_OFFLINE = was_offline
    return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True)), targets
