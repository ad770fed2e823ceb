"""The client's share of a model: embedding look-ups, their sum and its normalisation."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.convert.trace.probes import pad_id
from fheformer.convert.trace.values import Lookups, Probed, Site, Unsupported, is_constant, to_array
from fheformer.errors import UnsupportedModelError
from fheformer.inputs.embedder import Embedder, EmbedderSettings, counted_positions
from fheformer.ir.graph import Graph, Node, Op
from fheformer.ir.tasks import GENERATION


def look_up(site: Site, table: Any, indices: Any, *_: Any) -> Lookups | torch.Tensor:
    """Convert `embedding`, telling from the probes what its indices are."""
    if not is_constant(table) or not isinstance(indices, Probed):
        raise Unsupported("that depends on hidden states")
    first = indices.samples[0]
    if all(torch.equal(sample, first) for sample in indices.samples):
        return table[first]
    ids = site.probes.input_ids
    found = np.stack([sample.numpy() for sample in indices.samples])
    if first.shape != (1, ids.shape[1]):
        raise Unsupported("with other than one index per token")
    found, rows = found[:, 0], table.detach().numpy()
    shape = (ids.shape[1], rows.shape[1])
    if np.array_equal(found, ids):
        return Lookups({"words": rows.copy()}, shape, site.path)
    if np.array_equal(found, site.probes.token_type_ids):
        return Lookups({"token_types": rows.copy()}, shape, site.path)
    padding = int(found[0, 0]) - 1
    if np.array_equal(found, counted_positions(ids, padding)):
        reachable = rows[: padding + ids.shape[1] + 1].copy()
        return Lookups({"positions": reachable}, shape, site.path, padding)
    raise Unsupported("by something other than the token, its type or its position")


def extend(name: str, arguments: list[Any]) -> Lookups | None:
    """Return the look-ups after an addition or a scaling, or None if it is not the client's."""
    a, b, *alpha = arguments
    if not isinstance(a, Lookups):
        a, b = b, a
    if name == "mul":
        if not is_constant(b) or to_array(b).size != 1:
            return None
        return replace(a, arrays={key: array * float(b) for key, array in a.arrays.items()})
    if alpha != [1]:
        return None
    if is_constant(b) and np.broadcast_shapes(np.shape(b), (1, *a.shape)) == (1, *a.shape):
        offset = np.broadcast_to(to_array(b), (1, *a.shape))[0].copy()
        b = Lookups({"offset": offset}, a.shape, a.path)
    if not isinstance(b, Lookups) or a.shape != b.shape:
        return None
    shared = a.arrays.keys() & b.arrays.keys()
    if shared - {"offset"}:
        return None
    arrays = a.arrays | b.arrays | {key: a.arrays[key] + b.arrays[key] for key in shared}
    padding = b.position_pad_id if a.position_pad_id is None else a.position_pad_id
    return replace(a, arrays=arrays, position_pad_id=padding)


def split_off_embedder(graph: Graph, lookups: Lookups, checkpoint: Checkpoint) -> Embedder:
    """Build the Embedder. A normalisation that all of the graph starts from moves into it."""
    if "words" not in lookups.arrays:
        raise UnsupportedModelError(f"{checkpoint.source} never looks its tokens up in a table")
    settings = EmbedderSettings(
        max_length=graph.tokens,
        pad_id=pad_id(checkpoint),
        position_pad_id=lookups.position_pad_id,
        pad_is_reserved="attention_mask" not in checkpoint.input_names,
        **reading_settings(checkpoint),
    )
    arrays = dict(lookups.arrays)
    nodes = graph.nodes()
    norm = _only_user(nodes, next(node for node in nodes if node.op is Op.INPUT))
    # A decoder's server looks up the tokens that it picks, and so needs the norm itself.
    if norm is not None and norm.op is Op.NORMALIZE and checkpoint.task != GENERATION:
        settings = replace(settings, epsilon=norm.attrs["epsilon"], centred=norm.attrs["centred"])
        last, gain = norm, _only_user(nodes, norm)
        if gain is not None and gain.op is Op.AFFINE and gain.attrs["shift"].ndim == 1:
            arrays.update(gain.attrs)
            last = gain
        last.op, last.inputs, last.attrs = Op.INPUT, (), {}
    return Embedder(tokenizer_json(checkpoint), settings, arrays)


def reading_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the EmbedderSettings for what tokenizer.json does not say."""
    return {
        "truncation_side": checkpoint.tokenizer.truncation_side,
        "split_special_tokens": bool(checkpoint.tokenizer.split_special_tokens),
        "cuts_second": checkpoint.reader.cuts_second,
        "prompt": checkpoint.prompt,
    }


def _only_user(nodes: list[Node], source: Node) -> Node | None:
    users = [node for node in nodes if source in node.inputs]
    return users[0] if len(users) == 1 else None


def tokenizer_json(checkpoint: Checkpoint) -> str:
    # Transformers leaves the last call's padding and truncation in the tokenizer.
    description = json.loads(checkpoint.tokenizer.backend_tokenizer.to_str())
    description.update(padding=None, truncation=None)
    return json.dumps(description, ensure_ascii=False, separators=(",", ":"))
