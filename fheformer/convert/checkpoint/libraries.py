"""Keeping other libraries quiet, and turning their errors into ones with a remedy."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import transformers
from huggingface_hub import utils as hub_utils

from fheformer.errors import CheckpointError, FHEFormerError, UnsupportedModelError, first_line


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


@contextmanager
def reading(source: str, part: str) -> Iterator[None]:
    try:
        yield
    except (CheckpointError, UnsupportedModelError, MemoryError):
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


@contextmanager
def failing_as(kind: type[FHEFormerError], failure: str, remedy: str) -> Iterator[None]:
    """For a model's own code, which may raise anything."""
    try:
        yield
    except (FHEFormerError, MemoryError):
        raise
    except Exception as error:
        raise kind(f"{failure}: {first_line(error)}. {remedy}") from error


def listed(names: list[str], limit: int = 8) -> str:
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
