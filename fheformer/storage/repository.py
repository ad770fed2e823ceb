"""A checkpoint's files, in a folder or at one commit on the hub."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from fheformer.errors import CheckpointError, InputError
from fheformer.storage.hub import explain_hub_error, is_missing_file
from fheformer.system.paths import PathLike

CONFIG, ADAPTER_CONFIG, MODULES = "config.json", "adapter_config.json", "modules.json"
_REMEDY = "Give a Transformers checkpoint, and its `subfolder` if it is in one"
_Self = TypeVar("_Self", bound="RepositoryFiles")


@dataclass(frozen=True)
class RepositoryFiles:
    source: str
    commit: str | None  # None for a folder
    hub: dict[str, Any]  # token, cache_dir and local_files_only
    subfolder: str = ""

    @classmethod
    def open(
        cls: type[_Self],
        source: str,
        revision: str | None,
        hub: dict[str, Any],
        subfolder: PathLike | None = None,
    ) -> _Self:
        """Every file then comes from one commit, even if the branch moves meanwhile."""
        marks = CONFIG, ADAPTER_CONFIG, MODULES
        if not isinstance(subfolder, str | os.PathLike | None):
            raise InputError(f"`subfolder` must be a folder's name, but is {subfolder!r:.40}")
        inner = cls(source, None, hub).within(os.fspath(subfolder or "")).subfolder
        if os.path.isdir(source):
            source = os.path.join(source, inner) if inner else source
            if not any(os.path.isfile(os.path.join(source, name)) for name in marks):
                raise CheckpointError(
                    f"the folder {source} is not a checkpoint: it has no {CONFIG}. Give the folder "
                    "that the model's and the tokenizer's save_pretrained wrote, or name it as "
                    "`subfolder`"
                )
            return cls(source, None, hub)
        if os.path.exists(source):
            raise CheckpointError(f"{source} is a file: give the checkpoint's folder, or a hub id")
        import huggingface_hub

        errors = []
        for name in marks:
            try:
                file = PurePosixPath(inner, name)
                path = huggingface_hub.hf_hub_download(source, str(file), revision=revision, **hub)
                commit = Path(path).parents[len(file.parts) - 1].name  # snapshots/<commit>/<file>
                return cls(source, commit, hub, inner)
            except Exception as error:  # the hub's HTTP library has its own hierarchy
                errors.append(error)
                if not is_missing_file(error, hub["local_files_only"]):
                    break
        missing = f"{PurePosixPath(inner, CONFIG)}. {_REMEDY}"
        reason = explain_hub_error(errors[0], missing, revision, hub["local_files_only"])
        raise CheckpointError(f"cannot load {source!r}: {reason}") from errors[0]

    def within(self: _Self, subfolder: str) -> _Self:
        path = PurePosixPath(subfolder)
        if path.is_absolute() or ".." in path.parts:
            raise CheckpointError(
                f"{self.source} names the folder {subfolder!r:.80}, which lies outside it: save "
                "the checkpoint again"
            )
        return replace(self, subfolder="/".join(PurePosixPath(self.subfolder, path).parts))

    def find(self, name: str) -> Path | None:
        """Return a file, or None if there is none. Offline, the cache is all there is."""
        name = PurePosixPath(self.subfolder, name).as_posix()
        if self.commit is None:
            return path if os.path.lexists(path := Path(self.source, name)) else None
        import huggingface_hub

        cache = self.hub.get("cache_dir")
        if known := huggingface_hub.try_to_load_from_cache(self.source, name, cache, self.commit):
            return Path(known) if isinstance(known, str) else None
        try:
            return Path(
                huggingface_hub.hf_hub_download(self.source, name, revision=self.commit, **self.hub)
            )
        except Exception as error:  # the hub's HTTP library has its own hierarchy
            if is_missing_file(error, self.hub["local_files_only"]):
                return None
            raise CheckpointError(
                f"cannot ask the hub whether {self.source} has {name}, which would change its "
                "answers. Check the network, or set HF_HUB_OFFLINE=1 to use the cache as it is"
            ) from error
