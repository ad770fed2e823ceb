"""The client's share of a model: embedding look-ups, their sum and its normalisation."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.convert.trace.probes import pad_id
from fheformer.convert.trace.values import (
    Lookups,
    Probed,
    Site,
    Unsupported,
    Walk,
    as_number,
    is_constant,
    to_array,
)
from fheformer.errors import UnsupportedModelError
from fheformer.inputs.embedder import (
    SECOND,
    Embedder,
    EmbedderSettings,
    SecondSequence,
    shifted_right,
)
from fheformer.inputs.embedding_tables import counted_positions
from fheformer.ir.graph import Graph, Node, Op
from fheformer.ir.tasks import GENERATION


def look_up(site: Site, table: Any, indices: Any, *_: Any) -> Lookups | torch.Tensor:
    """Convert `embedding`, telling from the probes what its indices are."""
    if not is_constant(table) or not isinstance(indices, Probed):
        raise Unsupported("that depends on hidden states")
    first, probes, text = indices.samples[0], site.walk.probes, site.mask > 0
    if all(torch.equal(sample, first) for sample in indices.samples):
        return table[first]
    if first.numel() != site.tokens or not hasattr(probes, "input_ids"):
        raise Unsupported("with other than one index per token")
    found, ids = np.stack([sample.numpy().ravel() for sample in indices.samples]), probes.input_ids
    rows, start = table.detach().numpy().copy(), int(found[0, 0])
    words = Lookups({"words": rows}, (*first.shape, rows.shape[1]), site.path)
    if np.array_equal(found, ids):
        return words
    if np.array_equal(found, probes.source_ids):
        return replace(words, source=True)
    if np.array_equal(found, probes.token_type_ids):
        return replace(words, arrays={"token_types": rows})
    if np.array_equal(found, counted_positions(ids, start - 1)):
        reachable = rows[: start + site.tokens].copy()
        return replace(words, arrays={"positions": reachable}, position_pad_id=start - 1)
    if (found == found[0])[text].all():  # positions that were counted from the mask
        return table[first]
    if not site.walk.generates and (found == shifted_right(ids, start))[text].all():
        return replace(words, start_id=start)
    raise Unsupported("by something other than the token, its type or its position")


def extend(name: str, arguments: list[Any]) -> Lookups | None:
    """Return the look-ups after an addition or a scaling, or None if it is not the client's."""
    a, b, *alpha = arguments
    if not isinstance(a, Lookups) and name != "div":
        a, b = b, a
    if name != "add":
        if not isinstance(a, Lookups) or not (factor := as_number(b)) or any(alpha):
            return None
        factor = factor if name == "mul" else 1 / factor
        return replace(a, arrays={key: array * factor for key, array in a.arrays.items()})
    if alpha != [1]:
        return None
    if is_constant(b) and np.broadcast_shapes(np.shape(b), a.shape) == a.shape:
        offset = np.broadcast_to(to_array(b), a.shape).reshape(-1, a.shape[-1]).copy()
        b = Lookups({"offset": offset}, a.shape, a.path)
    if not isinstance(b, Lookups) or a.shape != b.shape:
        return None
    shared = a.arrays.keys() & b.arrays.keys()
    if shared - {"offset"}:
        return None
    arrays = a.arrays | b.arrays | {key: a.arrays[key] + b.arrays[key] for key in shared}
    padding = b.position_pad_id if a.position_pad_id is None else a.position_pad_id
    return replace(
        b if "words" in b.arrays else a, arrays=arrays, position_pad_id=padding, path=a.path
    )


def split_off_embedder(
    graph: Graph, inputs: dict[Node, Any], checkpoint: Checkpoint, walk: Walk
) -> Embedder:
    """Build the Embedder from each INPUT node's look-ups. A norm that alone reads one moves in."""
    is_second = {node: x.source or x.start_id is not None for node, x in inputs.items()}
    (first, own), *others = sorted(inputs.items(), key=lambda each: is_second[each[0]])
    plain = all(x.arrays.keys() <= {"words", "offset"} and is_second[node] for node, x in others)
    if any("words" not in x.arrays for x in inputs.values()) or is_second[first]:
        raise UnsupportedModelError(f"{checkpoint.source} never looks its tokens up in a table")
    if len(others) > 1 or not plain:
        raise UnsupportedModelError(
            f"{checkpoint.source} embeds its tokens more than once, other than for an encoder and "
            "its decoder: add the embeddings up before any layer"
        )
    nodes, arrays, second = graph.nodes(), dict(own.arrays), None
    # A decoder's server looks up the tokens that it picks, and so needs the norm itself.
    first, norm = (
        _without_norm(nodes, first, arrays) if checkpoint.task != GENERATION else (first, {})
    )
    for node, other in others:
        more = dict(other.arrays)
        node, second_norm = _without_norm(nodes, node, more)
        if np.array_equal(more["words"], arrays["words"]):
            more["words"] = arrays["words"]
        arrays |= {SECOND + name: array for name, array in more.items()}
        start = checkpoint.start_id if other.source else other.start_id
        second = SecondSequence(other.source, start, **second_norm)
        first.attrs = {"total": first.shape[1] + node.shape[1] + other.source}
        node.attrs = {**first.attrs, "first": first.shape[1], "source": other.source}
    settings = EmbedderSettings(
        max_length=graph.tokens,
        pad_id=pad_id(checkpoint),
        position_pad_id=own.position_pad_id,
        pad_is_reserved="attention_mask" not in checkpoint.input_names,
        reserved_ids=sorted(walk.reserved_ids),
        trailing_pad_id=walk.trailing_pad_id,
        second=second,
        **norm,
        **reading_settings(checkpoint),
    )
    return Embedder(tokenizer_json(checkpoint), settings, arrays)


def _without_norm(
    nodes: list[Node], source: Node, arrays: dict[str, np.ndarray]
) -> tuple[Node, dict[str, Any]]:
    """Return the INPUT node, and the settings of the norm that it now includes."""
    norm = _only_user(nodes, source)
    if norm is None or norm.op is not Op.NORMALIZE or "groups" in norm.attrs:
        return source, {}
    settings, last, gain = dict(norm.attrs), norm, _only_user(nodes, norm)
    while gain is not None and gain.op is Op.AFFINE and gain.attrs["shift"].ndim == 1:
        scale, shift = gain.attrs["scale"], gain.attrs["shift"]
        arrays["scale"], arrays["shift"] = (
            scale * arrays.get("scale", 1),
            scale * arrays.get("shift", 0) + shift,
        )
        last, gain = gain, _only_user(nodes, gain)
    last.op, last.inputs, last.attrs = Op.INPUT, (), {}
    return last, settings


def reading_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the EmbedderSettings for what tokenizer.json does not say."""
    return {
        "truncation_side": checkpoint.tokenizer.truncation_side,
        "split_special_tokens": bool(checkpoint.tokenizer.split_special_tokens),
        "cuts_second": checkpoint.reader.cuts_second,
        "favours_first": not checkpoint.tokenizer.is_fast,
        "prompt": checkpoint.prompt,
        "mask_id": checkpoint.mask_id,
    }


def _only_user(nodes: list[Node], source: Node) -> Node | None:
    users = [node for node in nodes if source in node.inputs]
    return users[0] if len(users) == 1 else None


def tokenizer_json(checkpoint: Checkpoint) -> str:
    # Transformers leaves the last call's padding and truncation in the tokenizer.
    description = json.loads(checkpoint.tokenizer.backend_tokenizer.to_str())
    description.update(padding=None, truncation=None)
    return json.dumps(description, ensure_ascii=False, separators=(",", ":"))
