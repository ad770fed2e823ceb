"""The `cache` command."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from fheformer.convert.cache import ConversionCache
from fheformer.errors import FHEFormerError, explained
from fheformer.storage import origins
from fheformer.storage.model_files import load_info


def cache(*, clear: bool = False) -> dict[str, Any]:
    """List the conversions that are kept for the next run.

    Args:
        clear: Whether to delete them all first.

    Returns:
        The `conversions`, from the one that was used longest ago, with their `folder` and limit.

    Raises:
        InputError: The cache cannot be cleared.
    """
    kept = ConversionCache()
    before = sum(kept.sizes().values())
    if clear:
        with explained(f"clear {kept.folder}", "check its permissions"):
            kept.clear()
    sizes = kept.sizes()
    return {
        "folder": str(kept.folder),
        "limit_bytes": kept.limit,
        "freed_bytes": before - sum(sizes.values()) if clear else 0,
        "conversions": [{**_described(path), "bytes": size} for path, size in sizes.items()],
        "notes": [],
    }


def _described(folder: Path) -> dict[str, Any]:
    facts: dict[str, Any] = dict.fromkeys(("source", "task", "max_length", "batch_size"))
    with suppress(FHEFormerError):
        info = load_info(folder)
        facts = {name: getattr(info, name) for name in facts}
        facts["source"] = origins.resolve(info.source)
    return {"folder": str(folder), **facts}
