"""Finding a checkpoint's files, and turning other libraries' errors into ones with a remedy."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
import transformers
from huggingface_hub import errors as hub_errors
from huggingface_hub import utils as hub_utils

from fheformer.errors import CheckpointError


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence Transformers' reports and progress bars, but not those of a download."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    hub_level = hub_utils.logging.get_verbosity()
    download_bars = not hub_utils.are_progress_bars_disabled()
    logging.set_verbosity(logging.CRITICAL)
    hub_utils.logging.set_verbosity_error()
    # Transformers switches the hub's bars along with its own, unless the environment fixes them.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*HF_HUB_DISABLE_PROGRESS_BARS")
        logging.disable_progress_bar()
        if download_bars:
            hub_utils.enable_progress_bars()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            hub_utils.logging.set_verbosity(hub_level)
            if bars:
                logging.enable_progress_bar()
            if not download_bars:
                hub_utils.disable_progress_bars()


def locate(source: str, revision: str | None, options: dict[str, Any]) -> str | None:
    """Check that `source` has a configuration, and return its commit if it is on the hub."""
    if os.path.isdir(source):
        if not os.path.isfile(os.path.join(source, "config.json")):
            raise CheckpointError(
                f"the folder {source} is not a checkpoint: it has no config.json. Give the folder "
                "that the model's and the tokenizer's save_pretrained wrote"
            )
        return None
    if os.path.exists(source):
        raise CheckpointError(f"{source} is a file: give the checkpoint's folder, or a hub id")
    try:
        path = huggingface_hub.hf_hub_download(source, "config.json", revision=revision, **options)
    except Exception as error:  # the hub's HTTP library has its own hierarchy
        reason = _explain_hub_error(error, revision, options["local_files_only"])
        raise CheckpointError(f"cannot load {source!r}: {reason}") from error
    return Path(path).parent.name  # the cache keeps snapshots/<commit>/config.json


def _explain_hub_error(error: Exception, revision: str | None, local_files_only: bool) -> str:
    at_revision = f" at revision {revision!r}" if revision else ""
    # The hub client reports some refusals as a miss in the cache, caused by the HTTP error.
    response = getattr(error, "response", None)
    if response is None:
        response = getattr(error.__cause__, "response", None)
    if isinstance(error, hub_errors.HFValidationError):
        return "there is no such folder, and it is not a hub id of the form owner/name"
    if isinstance(error, hub_errors.GatedRepoError):
        return "it is gated. Accept its terms on the hub, then log in or pass a token"
    if isinstance(error, hub_errors.RevisionNotFoundError):
        return f"it has no revision {revision!r}. Give one of its branches, tags or commits"
    if isinstance(error, hub_errors.RemoteEntryNotFoundError):
        return f"it has no config.json{at_revision}. Give a Transformers checkpoint"
    if getattr(response, "status_code", None) in (401, 403, 404):
        return (
            f"there is no such folder, and the hub has no such model{at_revision}. Check the "
            "spelling; for a private model, log in or pass a token"
        )
    if local_files_only or huggingface_hub.constants.HF_HUB_OFFLINE:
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


@contextmanager
def reading(source: str, part: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # each parser under Transformers raises its own kind
        if "trust_remote_code" in str(error):
            raise CheckpointError(
                f"the {part} of {source} needs the checkpoint's own code, which fheformer never "
                "runs. Use an architecture that is part of Transformers"
            ) from error
        raise CheckpointError(
            f"cannot read the {part} of {source}: {first_line(error)}. If a file is missing or "
            "damaged, download or save the checkpoint again"
        ) from error


def first_line(error: BaseException) -> str:
    """Return the start of another library's message, fit to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(". ")


def some(names: list[str], limit: int = 8) -> str:
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
