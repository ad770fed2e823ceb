"""Plain data with arrays in it, as a file's header and its blobs."""

from __future__ import annotations

from typing import Any

import numpy as np

from fheformer.storage.model_identity import map_references

Arrays = dict[int, tuple[int, np.ndarray]]  # each with its number, by identity
_DTYPES = ("<f4", "<f8", "<c16", "<i4", "<i8")


def flatten(tree: Any, arrays: Arrays) -> Any:
    """Return the tree as JSON, with each array moved to `arrays` and replaced by a reference."""
    if isinstance(tree, np.ndarray):
        blob, _ = arrays.setdefault(id(tree), (len(arrays), tree))
        return {"$blob": blob, "dtype": tree.dtype.str, "shape": tree.shape}
    if isinstance(tree, dict):
        return {key: flatten(value, arrays) for key, value in tree.items()}
    return [flatten(item, arrays) for item in tree] if isinstance(tree, list) else tree


def restore(tree: Any, blobs: list[bytes]) -> Any:
    def array(reference: dict[str, Any]) -> np.ndarray:
        if (dtype := reference["dtype"]) not in _DTYPES:
            raise ValueError("an array has an unknown type")
        return np.frombuffer(blobs[reference["$blob"]], dtype).reshape(reference["shape"])

    return map_references(tree, array)
