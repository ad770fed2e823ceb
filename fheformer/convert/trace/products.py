"""Products with weights, however they are spelled: a linear layer, einsum or a convolution."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from scipy.linalg import block_diag
from torch.nn import functional

from fheformer.convert.trace import attention, operations, rows
from fheformer.convert.trace.layout import as_groups, linear_node
from fheformer.convert.trace.values import (
    Hidden,
    Padded,
    Scores,
    Site,
    Unsupported,
    is_constant,
    to_array,
)


def linear(site: Site, x: Any, weight: Any, bias: Any = None) -> Hidden:
    """Each head may have the layer applied to it apart."""
    groups, matrix = as_groups(site, x), to_array(weight)
    if matrix.ndim != 2:
        raise Unsupported("with a weight that is not a matrix")
    offset = np.zeros(len(matrix)) if bias is None else to_array(bias).reshape(-1)
    if offset.size not in (1, len(matrix)):
        raise Unsupported("with a bias that differs between tokens")
    offset = np.tile(offset + np.zeros(len(matrix)), groups.number)
    matrix = matrix if groups.number == 1 else block_diag(*[matrix] * groups.number)
    return groups.arranged(linear_node(site, groups.node, matrix, offset))


def matmul(site: Site, a: Any, b: Any) -> Hidden | Scores:
    if isinstance(a, Scores):
        return attention.attend(site, a, b)
    if isinstance(a, Hidden) and isinstance(b, Hidden):
        return attention.product(site, a, b)
    if is_constant(a) and isinstance(b, Hidden) and min(a.ndim, b.index.ndim) > 1:
        return _moved(matmul(site, _moved(b, _swap), a.mT), _swap)
    if not isinstance(a, Hidden) or not is_constant(b):
        raise Unsupported("other than by constant weights, or in attention")
    if b.ndim == 1:
        return _moved(linear(site, a, b[None]), lambda x: x[..., 0])
    if b.ndim == 2:
        return linear(site, a, b.T.contiguous())
    batch = torch.broadcast_shapes(a.index.shape[:-2], b.shape[:-2])
    kinds = torch.arange(b.shape[:-2].numel()).reshape(b.shape[:-2]).expand(batch)[..., None]
    groups = as_groups(site, Hidden(a.node, a.index.expand(*batch, -1, -1)), kinds)
    owners = torch.zeros(groups.number, dtype=torch.int64)
    owners[groups.places % groups.number] = kinds.expand_as(groups.places)
    matrices = to_array(b.reshape(-1, *b.shape[-2:])[owners].mT)
    return groups.arranged(linear_node(site, groups.node, block_diag(*matrices)))


def _added_product(site: Site, term: Any, a: Any, b: Any, beta: float, alpha: float) -> Any:
    """Convert addmm and baddbmm, with which some models mask their scores."""
    if is_constant(term) and is_constant(b) and (term.ndim, b.ndim, beta, alpha) == (1, 2, 1, 1):
        return linear(site, a, b.T.contiguous(), term)
    product = matmul(site, a, b)
    rules: Any = attention.RULES if isinstance(product, Scores) else operations.RULES
    product = rules["mul"](site, product, alpha)
    return rules["add"](site, product, term, beta) if beta else product


def _einsum(site: Site, equation: str, operands: list[Any], *_: Any) -> Any:
    inputs, output = _subscripts(equation, [len(_shape(x)) for x in operands])
    if len(operands) == 1 and sorted(inputs[0]) == sorted(output):
        return _moved(operands[0], partial(torch.einsum, f"{inputs[0]}->{output}"))
    lone = {
        letter for own in inputs for letter in own if "".join([*inputs, output]).count(letter) == 1
    }
    if len(operands) != 2 or lone or any(len(set(own)) < len(own) for own in inputs):
        raise Unsupported("other than as a product of two tensors")
    (a, b), (left, right) = operands, inputs
    # Weights go last, and so do keys, whose tokens are the scores' last axis.
    is_keys = isinstance(a, Hidden) and isinstance(b, Hidden) and output[-1:] not in right
    if is_constant(a) or isinstance(b, Scores) or is_keys:
        a, b, left, right = b, a, right, left
    summed = [letter for letter in left if letter not in output]
    batch, own, other = (
        [letter for letter in output if (letter in left, letter in right) == sides]
        for sides in ((True, True), (True, False), (False, True))
    )
    if not summed:
        a, b = (
            _lined_up(x, letters, [[y] for y in output]) for x, letters in ((a, left), (b, right))
        )
        return operations.multiply(site, a, b)
    sizes = dict(zip(left + right, (*_shape(a), *_shape(b)), strict=True))
    axes = [[letter] for letter in batch]
    product = matmul(
        site, _lined_up(a, left, [*axes, own, summed]), _lined_up(b, right, [*axes, summed, other])
    )
    shape = (*_shape(product)[:-2], *(sizes[letter] for letter in own + other))
    order = [(batch + own + other).index(letter) for letter in output]
    return _moved(product, lambda x: x.reshape(shape).permute(order))


def _subscripts(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """Spell out the ellipses, and the output if it is left implicit."""
    given, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(sorted(x for x in given if x.isalpha() and given.count(x) == 1))
    spare = "".join(letter for letter in "ZYXWVUTSRQzyxwvutsrq" if letter not in equation)
    counts = [
        rank - len(own.replace("...", ""))
        for own, rank in zip(given.split(","), ranks, strict=True)
    ]
    inputs = [
        own.replace("...", spare[:count][::-1])
        for own, count in zip(given.split(","), counts, strict=True)
    ]
    return inputs, output.replace("...", spare[: max(counts)][::-1])


def _lined_up(x: Any, letters: str, axes: list[list[str]]) -> Any:
    """Merge each list of letters into one axis."""
    sizes = dict(zip(letters, _shape(x), strict=True))
    order = [letters.index(letter) for axis in axes for letter in axis if letter in sizes]
    shape = [math.prod(sizes.get(letter, 1) for letter in axis) for axis in axes]
    return _moved(x, lambda tensor: tensor.permute(order).reshape(shape))


def _shape(x: Any) -> torch.Size:
    if not isinstance(x, torch.Tensor | Hidden | Scores):
        raise Unsupported("of hidden states and the mask or the ids")
    return x.index.shape if isinstance(x, Hidden | Scores) else x.shape


def _moved(x: Any, move: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    return move(x) if torch.is_tensor(x) else replace(x, index=move(x.index))


def _swap(x: torch.Tensor) -> torch.Tensor:
    return x.mT


def convolution(site: Site, x: Any, weight: Any, bias: Any, *settings: Any) -> Hidden:
    """Convert conv1d over the tokens, as a linear layer for each tap of the kernel."""
    (stride,), padding, (dilation,), groups = settings
    if not isinstance(x, Hidden | Padded) or stride != 1:
        raise Unsupported("with a stride")
    taps, reach = to_array(weight), (weight.shape[-1] - 1) * dilation
    named = {"same": (reach // 2, reach - reach // 2), "valid": (0, 0)}
    sides = named[padding] if isinstance(padding, str) else (padding[0], padding[0])
    index, terms = functional.pad(x.index, sides, value=-1), []
    for tap in range(taps.shape[-1]):
        window = index.narrow(-1, tap * dilation, index.shape[-1] - reach).mT
        matrix = torch.from_numpy(block_diag(*np.split(taps[..., tap], groups)))
        terms.append(
            linear(site, rows.shifted(site, Padded(x.node, window)), matrix, None if tap else bias)
        )
    return _moved(reduce(partial(operations.add, site), terms), _swap)


RULES: dict[str, Callable[..., Any]] = {
    "linear": linear,
    **dict.fromkeys(("matmul", "mm", "bmm"), matmul),
    **dict.fromkeys(("addmm", "baddbmm"), _added_product),
    "einsum": _einsum,
    "conv1d": convolution,
}
