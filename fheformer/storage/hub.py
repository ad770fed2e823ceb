"""Converted models on the Hugging Face hub. Its library loads only once a name asks for it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fheformer.errors import CheckpointError, first_line

HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only")
_ID = re.compile(r"(\w[\w.-]*)/(?!(?:client|server)$)\w[\w.-]*", re.ASCII)


def hub_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in HUB_OPTIONS if name in options}


def hub_access(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the hub's options that hold for any repository."""
    return {name: value for name, value in hub_options(options).items() if name != "revision"}


def is_hub_id(name: object) -> bool:
    """Say whether `name` is owner/name, and cannot mean a folder here."""
    found = _ID.fullmatch(name) if isinstance(name, str) else None
    return found is not None and not os.path.lexists(found[1])


def holds(name: str, file: str, **options: Any) -> bool:
    """Say whether a repository has a small file. A checkpoint in the cache is not asked."""
    from huggingface_hub import try_to_load_from_cache

    try:
        where = options.get("cache_dir"), options.get("revision")
        if isinstance(try_to_load_from_cache(name, "config.json", *where), str):
            return False
        download(name, [file], **options)
    except (CheckpointError, OSError, ValueError):  # loading it as a checkpoint will explain
        return False
    return True


def download(name: str, files: Sequence[str], revision: str | None = None, **options: Any) -> Path:
    """Return the folder in the cache that has these files, all from one commit."""
    from huggingface_hub import hf_hub_download

    try:
        first = Path(hf_hub_download(name, files[0], revision=revision, **options))
        snapshot = first.parents[files[0].count("/")]  # the cache keeps snapshots/<commit>/
        for file in files[1:]:
            hf_hub_download(name, file, revision=snapshot.name, **options)
    except Exception as error:  # the hub's HTTP library has its own hierarchy
        missing = f"{files[0]}. Convert it first, with `fheformer convert MODEL -o DIR`"
        reason = explain_hub_error(error, missing, revision, bool(options.get("local_files_only")))
        raise CheckpointError(f"cannot load {name!r}: {reason}") from error
    return snapshot


def is_missing_file(error: Exception, local_files_only: bool) -> bool:
    """Say whether a download failed for want of the file, and not of an answer."""
    from huggingface_hub import constants, errors

    if not isinstance(error, errors.EntryNotFoundError):
        return False
    return _status(error) == 404 or local_files_only or constants.HF_HUB_OFFLINE


def _status(error: Exception) -> int | None:
    # The hub client reports some refusals as a miss in the cache, caused by the HTTP error.
    response = getattr(error, "response", None)
    if response is None:
        response = getattr(error.__cause__, "response", None)
    return getattr(response, "status_code", None)


def explain_hub_error(
    error: Exception, missing: str, revision: str | None, local_files_only: bool
) -> str:
    """`missing` names the file that was wanted, and the remedy if a repository lacks it."""
    from huggingface_hub import constants, errors

    at_revision = f" at revision {revision!r}" if revision else ""
    if isinstance(error, errors.HFValidationError):
        return "there is no such folder, and it is not a hub id of the form owner/name"
    if isinstance(error, errors.GatedRepoError):
        return "it is gated. Accept its terms on the hub, then log in or pass a token"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"it has no revision {revision!r}. Give one of its branches, tags or commits"
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return f"it has{at_revision} no {missing}"
    if _status(error) in (401, 403, 404):
        return (
            f"there is no such folder, and the hub has no such model{at_revision}. Check the "
            "spelling; for a private model, log in or pass a token"
        )
    if local_files_only or constants.HF_HUB_OFFLINE:
        return (
            f"there is no such folder, it is not in the cache{at_revision}, and downloads are off. "
            "Run once without local_files_only and HF_HUB_OFFLINE, or give a folder"
        )
    if isinstance(error, OSError) and error.errno is not None and error.filename:
        return f"the cache cannot be used ({error}). Set HF_HOME, or pass cache_dir"
    return (
        f"there is no such folder, it is not in the cache{at_revision}, and the hub cannot be "
        f"reached ({first_line(error.__cause__ or error)}). Check the network, or give a folder"
    )
