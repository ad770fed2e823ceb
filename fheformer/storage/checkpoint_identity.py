"""Telling whether a checkpoint is still the same, without loading it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from fheformer.errors import FHEFormerError
from fheformer.storage.repository import ADAPTER_CONFIG, RepositoryFiles
from fheformer.system.paths import PathLike

_MOST_FILES = 10_000  # a folder with more is no checkpoint alone


def checkpoint_identity(
    source: object, subfolder: PathLike | None = None, revision: str | None = None, **hub: Any
) -> list[Any] | None:
    """Return plain data that changes with any of its files, or with its base if it is an adapter.

    None stands for a module, and for whatever loading the checkpoint will have to explain.
    """
    if not isinstance(source, str | os.PathLike):
        return None
    hub = {"local_files_only": False, **hub}
    try:
        files = RepositoryFiles.open(os.path.expanduser(source), revision, hub, subfolder)
        parts = [files]
        if (path := files.find(ADAPTER_CONFIG)) is not None:
            adapter = json.loads(path.read_bytes())
            base = os.path.expanduser(adapter["base_model_name_or_path"])
            parts.append(RepositoryFiles.open(base, adapter.get("revision"), hub))
        return [_identity(each) for each in parts]
    except (FHEFormerError, OSError, ValueError, LookupError, TypeError, RecursionError):
        return None


def file_stamps(paths: Iterable[PathLike]) -> list[tuple[str, int, int, int]]:
    """The time of the last change of status cannot be set back, as the other can."""
    stats = ((os.path.abspath(path), os.stat(path)) for path in paths)
    return [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]


def _identity(files: RepositoryFiles) -> object:
    if files.commit is not None:
        return files.source, files.commit, files.subfolder
    if len(paths := list(islice(_shown_files(files.source), _MOST_FILES))) == _MOST_FILES:
        raise ValueError("too many files")
    return file_stamps(sorted(paths))


def _shown_files(folder: str) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names)
