"""Finding a split's files under --data-dir, in the GLUE download's layout or the hub's."""

from __future__ import annotations

import re
from pathlib import Path

from fheformer.errors import InputError, explained
from fheformer.scoring.tasks import GLUE_TASKS, GlueTask, bare_name
from fheformer.system.paths import PathLike, user_path

_STEMS = {
    "train": "train",
    "validation": "(validation|valid|val|dev)([_-]matched)?",
    "validation_mismatched": "(validation|valid|val|dev)[_-]mismatched",
    "test": "test([_-]matched)?",
    "test_mismatched": "test[_-]mismatched",
}
_SHARD_AND_SUFFIX = r"(-\d+-of-(?P<shards>\d+))?\.(tsv|csv|txt|jsonl|ndjson|json|parquet|xlsx)"


def find_files(task: GlueTask, split: str, data_dir: PathLike) -> list[Path]:
    """Return the split's one file or its shards in order, and nothing if it has none."""
    pattern = re.compile(_STEMS[split] + _SHARD_AND_SUFFIX, re.IGNORECASE)
    folder = task_folder(task, data_dir)
    found = {path: match for path in _entries(folder) if (match := pattern.fullmatch(path.name))}
    if any(int(match["shards"] or 1) != len(found) for match in found.values()):
        raise InputError(
            f"{folder} has {', '.join(path.name for path in found)} as its {split} split: keep "
            "one file, or one complete set of shards"
        )
    return list(found)


def all_files(task: GlueTask, data_dir: PathLike) -> list[Path]:
    pattern = re.compile(f"({'|'.join(_STEMS.values())}){_SHARD_AND_SUFFIX}", re.IGNORECASE)
    return [path for path in _entries(task_folder(task, data_dir)) if pattern.fullmatch(path.name)]


def task_folder(task: GlueTask, data_dir: PathLike) -> Path:
    """`data_dir` holds a folder for each task, or is this task's own."""
    root = user_path(data_dir)
    own = [path for path in _entries(root) if bare_name(path.name) == task.name and path.is_dir()]
    if len(own) > 1:
        raise InputError(
            f"{root} has both {own[0].name} and {own[1].name}: give one of them as `data_dir`"
        )
    name = bare_name(root.absolute().name)
    # Several tasks have the same columns and labels, so the files would not give this away.
    if not own and name in GLUE_TASKS and name != task.name:
        raise InputError(f"{root} is {name}'s folder: give {task.name}'s as `data_dir`")
    return own[0] if own else root


def _entries(folder: Path) -> list[Path]:
    with explained(f"read {folder}", "give `data_dir` a folder of GLUE's files"):
        return sorted(folder.iterdir())
