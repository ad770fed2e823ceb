"""Moving between tokens: a shift by a few places, and a token that the ids or the mask choose."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from fheformer.convert.trace.layout import select
from fheformer.convert.trace.values import Chosen, Hidden, Padded, Site, Unsupported
from fheformer.ir.graph import Node, Op


def pad(site: Site, x: Any, sides: list[int], mode: Any = "constant", value: Any = 0) -> Padded:
    if not isinstance(x, Hidden | Padded) or mode != "constant" or value:
        raise Unsupported("other than with zeros")
    return Padded(x.node, functional.pad(x.index, sides, value=-1))


def shifted(site: Site, x: Padded) -> Hidden:
    """Return the SHIFT that some padded rows amount to. Features run along the last axis."""
    if x.index.min() >= 0:
        return Hidden(x.node, x.index)
    height, width = x.node.shape
    index = x.index.reshape(-1, x.index.shape[-1])
    row = int(index[:, 0].argmax())
    steps, features = int(index[row, 0]) // width - row, index[row] % width
    origins = torch.arange(height)[:, None] + steps
    wanted = torch.where((origins >= 0) & (origins < height), origins * width + features, -1)
    if site.walk.generates or not torch.equal(index, wanted):
        raise Unsupported(
            "with zeros other than before or after an encoder's tokens, at one length"
        )
    source = select(site, x.node, torch.arange(height), features)
    node = Node(Op.SHIFT, (source,), source.shape, {"steps": steps}, site.path)
    return Hidden(node, torch.arange(index.numel()).reshape(x.index.shape))


def last_token(site: Site, x: Chosen) -> Hidden:
    """Recognise the choice by the rows that the probes took."""
    width, first = x.node.shape[1], x.samples[0]
    taken = [(sample // width).unique().tolist() for sample in x.samples]
    same = all(torch.equal(sample % width, first % width) for sample in x.samples)
    ids, rows = site.walk.probes.input_ids, np.arange(site.tokens) * site.mask
    if not same or site.walk.generates:
        raise Unsupported("on a choice of features or tokens that depends on the input")
    if taken != rows.max(axis=1, keepdims=True).tolist():
        if (
            taken
            != (np.arange(site.tokens) * (ids != site.walk.pad_id))
            .max(axis=1, keepdims=True)
            .tolist()
        ):
            raise Unsupported("on tokens that the ids or the mask choose, other than the last")
        site.walk.trailing_pad_id = site.walk.pad_id
    return Hidden(Node(Op.LAST_TOKEN, (x.node,), (1, width), path=site.path), first % width)
