"""Where a local checkpoint lies. People publish converted folders, so the path is not in them,
but in the cache of whoever converted it, by model id.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from fheformer.errors import FHEFormerError
from fheformer.storage.container import atomic_file
from fheformer.storage.ids import is_id
from fheformer.system.paths import cache_home

_LOCAL = "local:"  # which starts no hub id


def remember(path: str, model_id: str) -> str:
    """Return the source that stands for `path` in a model's files."""
    # Without a cache, a later comparison only has to be told where the checkpoint is.
    if entry := _entry(model_id):
        with suppress(OSError, FHEFormerError), atomic_file(entry) as stream:
            stream.write(os.fsencode(path))
    return _LOCAL + model_id


def resolve(source: str) -> str:
    """Return the path that `source` stands for, or `source` itself if none is known here."""
    if is_unresolved(source) and (entry := _entry(source.removeprefix(_LOCAL))):
        with suppress(OSError):
            return os.fsdecode(entry.read_bytes())
    return source


def is_unresolved(source: str) -> bool:
    return source.startswith(_LOCAL)


def _entry(model_id: str) -> Path | None:
    if not is_id(model_id):  # it may come from anybody's file
        return None
    return cache_home() / "sources" / model_id
