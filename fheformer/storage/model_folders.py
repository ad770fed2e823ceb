"""Where the halves of a converted model lie: in a folder, or on the hub."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from fheformer.errors import InputError
from fheformer.storage import hub
from fheformer.system.paths import PathLike, user_path

CLIENT_FILE, SERVER_FILE, TOKENIZER_FILE = "client.fhe", "server.fhe", "tokenizer.json"
_FILES = {"client": (CLIENT_FILE, TOKENIZER_FILE), "server": (SERVER_FILE,)}


@runtime_checkable
class BothHalves(Protocol):
    """An FHEModel, which may stand wherever its folder does."""

    client_half: Any
    server_half: Any


def is_converted(model: object, **options: Any) -> bool:
    """Say whether `model` holds either half of a conversion. Of `options`, the hub's count."""
    if isinstance(model, BothHalves):
        return True
    if hub.is_hub_id(model):
        return hub.holds(str(model), f"client/{TOKENIZER_FILE}", **hub.hub_options(options))
    return isinstance(model, str | os.PathLike) and any(locate_half(model, h) for h in _FILES)


def is_server_half(folder: PathLike | BothHalves) -> bool:
    """Say whether it holds that half alone."""
    if isinstance(folder, BothHalves):
        return False
    return locate_half(folder, "client") is None and locate_half(folder, "server") is not None


def locate_half(folder: PathLike, half: str) -> Path | None:
    """Return the file of the client's or server's half, in a converted folder or in that half."""
    name, root = _FILES[half][0], user_path(folder)
    try:
        return next((path for path in (root / half / name, root / name) if path.is_file()), None)
    except OSError:  # a name too long for a path
        return None


def find_half(folder: PathLike, half: str, **hub_options: Any) -> Path:
    """As `locate_half`, but a hub id is downloaded first: that half of it, and not the other."""
    if unknown := hub_options.keys() - hub.hub_options(hub_options).keys():
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    if hub.is_hub_id(folder):
        files = [f"{half}/{name}" for name in _FILES[half]]
        folder = hub.download(str(folder), files, **hub_options)
    if (path := locate_half(folder, half)) is None:
        raise InputError(
            f"{folder} holds no {half} half of a converted model: give the folder that "
            f"`fheformer convert MODEL -o DIR` wrote, or its {half} folder"
        )
    return path


def check_destination(folder: PathLike) -> None:
    """Refuse a folder that `save_pretrained` could not fill."""
    root = user_path(folder).absolute()
    for path in (*(root / half for half in _FILES), root, *root.parents):
        if os.path.lexists(path) and not os.path.isdir(path):
            raise InputError(f"cannot write to {folder}: {path} is not a folder; choose another")
    nearest = next(path for path in (root, *root.parents) if os.path.isdir(path))
    if not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write to {folder}: {nearest} is read-only; choose another")
