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
from huggingface_hub import utils as hub_utils

from fheformer.errors import CheckpointError, first_line
from fheformer.runtime.storage.hub import explain_hub_error

_NO_CONFIG = "config.json. Give a Transformers checkpoint"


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
        reason = explain_hub_error(error, _NO_CONFIG, revision, options["local_files_only"])
        raise CheckpointError(f"cannot load {source!r}: {reason}") from error
    return Path(path).parent.name  # the cache keeps snapshots/<commit>/config.json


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


def some(names: list[str], limit: int = 8) -> str:
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
