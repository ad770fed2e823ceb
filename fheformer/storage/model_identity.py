"""The id of a model as a client can check it, from its own half alone."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable
from typing import Any

from fheformer.storage import container
from fheformer.storage.ids import ID_DIGITS
from fheformer.storage.model_folders import find_half
from fheformer.system.paths import PathLike

# Where a model came from changes no answer. Every other field counts, including any new one.
_PROVENANCE = ("source", "revision", "subfolder", "in_memory", "given_tokenizer")


def checked_id(folder: PathLike) -> str:
    """Hash the client's half as it is stored, so that no later version finds another id."""
    with container.read(find_half(folder, "client"), "client model") as (header, blobs):
        return hash_client_half(header.fields["info"], header.fields["content"], blobs)


def hash_client_half(info: dict[str, Any], content: Any, blobs: Iterable[bytes]) -> str:
    """`content` has the tokenizer's hash, and `info` the labels and a hash of the server's half."""
    bound = {name: value for name, value in info.items() if name not in _PROVENANCE}
    stated = bound.pop("model_id")
    bound["program_id"] = bound.get("program_id") or stated  # which is all that format 1's id is
    bound["forecast"] = bound["forecast"]["key_specs"]  # the rest is predicted or measured
    bound["self_check"] = bound["self_check"]["tolerance"]
    # Each array is named by its contents, since saving a model again may number them otherwise.
    hashes = [hashlib.sha256(blob).hexdigest() for blob in blobs]
    content = map_references(content, lambda array: {**array, "$blob": hashes[array["$blob"]]})
    # Loading turns a 1 into 1.0 where a float is meant, and saving again must keep the id.
    hashed = json.loads(json.dumps([bound, content]), parse_float=_whole_if_possible)
    return hashlib.sha256(json.dumps(hashed).encode()).hexdigest()[:ID_DIGITS]


def _whole_if_possible(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def map_references(tree: Any, change: Callable[[dict[str, Any]], Any]) -> Any:
    """Replace each entry of a stored model that stands for an array."""
    if isinstance(tree, dict) and "$blob" in tree:
        return change(tree)
    if isinstance(tree, dict):
        return {key: map_references(value, change) for key, value in tree.items()}
    return [map_references(item, change) for item in tree] if isinstance(tree, list) else tree
