"""The operations that an approximation is written in.

A Tensor records a graph node and carries its values on the calibration texts, so an approximation
can ask for the range of anything that it has computed so far.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fheformer.convert.approximate.fit import MAX_DEPTH, Function, fit
from fheformer.convert.approximate.rows import AllRows
from fheformer.convert.recipes import FINE
from fheformer.errors import ConversionError
from fheformer.ir.graph import Node, Op


@dataclass(frozen=True)
class Budget:
    """What the converter asks of one layer's approximation, and tightens until its check passes."""

    error: float  # absolute for an activation; relative for a softmax or an inverse square root
    margin: float  # the share by which unseen inputs may pass a calibrated range
    # For an activation, each feature's effect on the output. Their mean square is 1.
    importance: np.ndarray = field(default_factory=lambda: np.ones(1), compare=False, repr=False)
    noise: float = FINE.noise  # the deviation that a bootstrap adds, over the tensor's peak


class Tensor:
    """An encrypted tensor. It adds to and multiplies by other tensors, numbers and arrays."""

    __array_ufunc__ = None  # so that `array * tensor` comes here

    def __init__(self, node: Node, samples: np.ndarray, rows: AllRows, path: str) -> None:
        self.node = node
        self.samples = samples  # float32, as `rows` lays the calibration texts out
        self._rows = rows
        self._path = path

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.shape

    def range(self, margin: float = 0.0) -> tuple[float, float]:
        """Return the calibrated extremes, each moved out by `margin` of the larger one's size."""
        low, high = float(self.samples.min()), float(self.samples.max())
        extra = max(margin * max(-low, high), 1e-6)
        return low - extra, high + extra

    def sum(self) -> Tensor:
        """Sum over the last axis. The result broadcasts back against this tensor."""
        return self.derive(Op.SUM, (), (*self.shape[:-1], 1), scale=np.array(1.0))

    def polynomial(self, coefficients: ArrayLike, domain: tuple[ArrayLike, ArrayLike]) -> Tensor:
        """Apply a Chebyshev series over `domain`. An input outside it is flagged out of range.

        Each coefficient, and each end of the domain, is a number or has one for each feature.
        """
        if isinstance(coefficients, list | tuple) and coefficients:
            coefficients = np.stack(np.broadcast_arrays(*map(self._constant, coefficients)))
        return self.series(self._constant(coefficients, check_shape=False), domain)

    def approximate(
        self,
        function: Function,
        domain: tuple[float, float],
        error: float,
        relative: bool = False,
        rough: bool = False,
    ) -> Tensor:
        """Apply the shallowest polynomial that is within `error` of `function` over `domain`.

        A `rough` fit may leave an input between zero and the domain unflagged, and its result far
        off. It is only for an estimate that a later polynomial corrects.
        """
        if not domain[0] < domain[1] or (relative and domain[0] <= 0):
            raise self._error(f"the domain {domain} is empty, or not positive for a relative fit")
        fitted = fit(function, *domain, error, relative, rough)
        result = self.series(fitted.series, domain, guard_depth=fitted.guard_depth, wide=rough)
        # Once shifted, the smallest values lie at -1, which a bootstrap bends the most.
        result.node.inputs[0].refreshable = not (relative and self.node.refreshable)
        return result

    def series(
        self,
        coefficients: np.ndarray,
        domain: tuple[ArrayLike, ArrayLike],
        exact: Function | None = None,
        **attrs: Any,
    ) -> Tensor:
        """`polynomial`, where `exact` may stand in for a close fit on the calibration texts."""
        low, high = map(self._constant, domain)
        fits = coefficients.ndim > 0 and coefficients.shape[1:] in ((), self.shape[-1:])
        if not fits or not 2 <= len(coefficients) <= 2**MAX_DEPTH or not np.all(low < high):
            raise self._error(
                f"a polynomial needs 2 to {2**MAX_DEPTH} coefficients and a domain (low, high), "
                f"but got coefficients of shape {coefficients.shape} and {domain}"
            )
        scaling = {"scale": 2 / (high - low), "shift": (high + low) / (low - high)}
        unit = Node(Op.AFFINE, (self.node,), self.shape, scaling, self._path)
        attrs |= {"coefficients": coefficients, "ranges": self._fullest(low, high)}
        node = Node(Op.POLYNOMIAL, (unit,), self.shape, attrs, self._path)
        if exact is not None:
            return self._made(node, exact(self.samples))
        # In float32, the shift would round away the small end of a wide domain.
        inputs = self._rows.apply(unit, [self.samples.astype(np.float64)])
        return self._made(node, self._rows.apply(node, [inputs]).astype(np.float32))

    def precise(self) -> Tensor:
        """Never bootstrap this tensor: that adds noise of a few millionths of its peak."""
        node = self.node
        while node.op is Op.AFFINE:  # which would pass its input's noise on
            node.refreshable, node = False, node.inputs[0]
        node.refreshable = False
        return self

    def __add__(self, other: Tensor | ArrayLike) -> Tensor:
        if isinstance(other, Tensor):
            return self._combine(Op.ADD, other)
        return self._affine(1.0, other)

    def __mul__(self, other: Tensor | ArrayLike) -> Tensor:
        if isinstance(other, Tensor):
            return self._combine(Op.MULTIPLY, other)
        return self._affine(other, 0.0)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Tensor:
        return self * -1.0

    def __sub__(self, other: Tensor | ArrayLike) -> Tensor:
        return self + (-other if isinstance(other, Tensor) else -self._constant(other))

    def __rsub__(self, other: ArrayLike) -> Tensor:
        return self._affine(-1.0, other)

    def __truediv__(self, other: ArrayLike) -> Tensor:
        return self * (1 / self._constant(other))

    def derive(
        self, op: Op, others: tuple[Tensor, ...], shape: tuple[int, ...], **attrs: Any
    ) -> Tensor:
        """Apply any graph operation, with this tensor as its first input."""
        inputs = (self, *others)
        node = Node(op, tuple(tensor.node for tensor in inputs), shape, attrs, self._path)
        return self._made(node, self._rows.apply(node, [tensor.samples for tensor in inputs]))

    def with_extremes(
        self, seen: np.ndarray | None, function: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Apply an element-wise `function` as if calibration had also reached the two in `seen`."""
        if seen is None:
            return function(self)
        row = self.samples[..., :1, :]
        extremes = [np.broadcast_to(end, row.shape) for end in seen]
        samples = np.concatenate([self.samples, *extremes], axis=-2, dtype=np.float32)
        self.node.peak = max(self.node.peak, float(np.abs(seen).max()))
        result = function(Tensor(self.node, samples, self._rows, self._path))
        return Tensor(result.node, result.samples[..., :-2, :], self._rows, self._path)

    def _fullest(self, low: np.ndarray, high: np.ndarray) -> list[float]:
        """Return the domain and the calibrated extremes, where those come closest to its ends."""
        axes = tuple(range(self.samples.ndim - max(low.ndim, high.ndim)))
        ends = np.stack(
            np.broadcast_arrays(low, high, self.samples.min(axes), self.samples.max(axes))
        )
        ends = np.nan_to_num(ends.reshape(4, -1)).clip(-1e18, 1e18)
        room = np.minimum(ends[2] - ends[0], ends[1] - ends[3]) / (ends[1] - ends[0] + 1e-300)
        return list(map(float, ends[:, room.argmin()]))

    def _made(self, node: Node, samples: np.ndarray) -> Tensor:
        node.peak = float(np.maximum(samples.max(), -samples.min()))
        return Tensor(node, samples, self._rows, self._path)

    def _affine(self, scale: ArrayLike, shift: ArrayLike) -> Tensor:
        scale, shift = self._constant(scale), self._constant(shift)
        return self.derive(Op.AFFINE, (), self.shape, scale=scale, shift=shift)

    def _combine(self, op: Op, other: Tensor) -> Tensor:
        wide, narrow = (self, other) if self.shape[-1] >= other.shape[-1] else (other, self)
        if narrow.shape not in (wide.shape, (*wide.shape[:-1], 1)):
            raise self._error(f"cannot {op.value} shapes {self.shape} and {other.shape}")
        return wide.derive(op, (narrow,), wide.shape)

    def _constant(self, value: Any, check_shape: bool = True) -> np.ndarray:
        if isinstance(value, Tensor):
            raise self._error("cannot divide by a tensor: multiply by a polynomial for its inverse")
        array = np.asarray(value, dtype=np.float64)
        sizes = zip(array.shape[::-1], self.shape[::-1], strict=False)
        fits = array.ndim <= len(self.shape) and all(size in (1, own) for size, own in sizes)
        if not np.isfinite(array).all() or (check_shape and not fits):
            raise self._error(
                f"a constant of shape {array.shape} is not finite, or does not fit {self.shape}"
            )
        return array

    def _error(self, problem: str) -> ConversionError:
        return ConversionError(f"the approximation at {self._path} failed: {problem}")
