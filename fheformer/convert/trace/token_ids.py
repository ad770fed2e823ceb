"""Comparisons of token ids. Probes cannot show what a model does with a token that they lack."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.convert.trace.probes import pad_id
from fheformer.convert.trace.values import Probed, Site, Unsupported

COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge", "isin"}
_REFUSAL = "that tells tokens apart by their ids, other than the padding"


def are_ids(site: Site, checkpoint: Checkpoint, value: Probed) -> bool:
    fields = {"input_ids", "source_ids"}.intersection(checkpoint.traced_fields)
    given = (getattr(site.walk.probes, name) for name in fields)
    return any(all(map(np.array_equal, map(np.ravel, value.samples), own)) for own in given)


def told_apart(
    site: Site, checkpoint: Checkpoint, ids: Probed, compare: Callable[[Any], Any]
) -> frozenset[int]:
    """Return the special tokens that a comparison of the ids singles out."""
    vocabulary = torch.arange(len(checkpoint.tokenizer))
    text = vocabulary[vocabulary != pad_id(checkpoint)]
    answers = compare(text.reshape(-1, *[1] * ids.samples[0].ndim)).flatten(1)
    apart = frozenset(text[(answers != answers.int().median(dim=0).values).any(dim=1)].tolist())
    if apart == {checkpoint.tokenizer.mask_token_id} and checkpoint.mask_id is None:
        site.walk.reserved_ids.update(apart)  # as ESM rescales by the share of masks
        return frozenset()
    if not apart <= {site.walk.pad_id, *checkpoint.special_ids[1]}:
        raise Unsupported(_REFUSAL)
    return apart


def require_plain(operands: list[Any]) -> None:
    """Those special tokens may serve to find a text's end, and nothing else."""
    if any(isinstance(x, Probed) and x.apart for x in operands):
        raise Unsupported(_REFUSAL)
