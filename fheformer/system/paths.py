"""Paths as users type them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = "str | os.PathLike[str]"


def user_path(path: PathLike) -> Path:
    """Expand a leading ~ as a shell would. Path.expanduser raises on an unknown user."""
    return Path(os.path.expanduser(path))


def cache_home() -> Path:
    return user_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "fheformer"


def state_home() -> Path:
    return user_path(os.environ.get("XDG_STATE_HOME") or "~/.local/state") / "fheformer"


def file_size(path: PathLike) -> int:
    """Return 0 for a file that cannot be read, which reading it will then explain."""
    try:
        return user_path(path).stat().st_size
    except (OSError, ValueError):
        return 0
