"""What a checkpoint calls its outputs, read without loading its weights."""

from __future__ import annotations

import json
import os
from typing import Any

from fheformer.scoring.labels import are_named
from fheformer.sources import Source
from fheformer.storage.hub import download
from fheformer.system.paths import user_path


def declared_labels(model: Source, revision: str | None, hub: dict[str, Any]) -> list[str] | None:
    """Return the names in id2label or, failing those, in label2id. None if neither has any."""
    try:
        config = _read_config(model, revision, hub)
        by_id = {int(index): str(name) for index, name in (config.get("id2label") or {}).items()}
        by_name = {int(index): str(name) for name, index in (config.get("label2id") or {}).items()}
    except Exception:  # loading the checkpoint explains what is wrong with it
        return None
    for names in (by_id, by_name):
        if sorted(names) == list(range(len(by_id or names))) and are_named(list(names.values())):
            return [names[index] for index in sorted(names)]
    return None


def _read_config(model: Source, revision: str | None, hub: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(model, str | os.PathLike):
        return vars(model.config)
    if not (folder := user_path(model)).exists():
        folder = download(os.fspath(model), ["config.json"], revision, **hub)
    return dict(json.loads((folder / "config.json").read_bytes()))
