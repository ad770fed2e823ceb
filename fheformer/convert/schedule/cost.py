"""What each instruction costs, in NTTs of one limb and in limbs of memory.

The formulas count what csrc does, and the constants are its other kernels' times over an NTT's.
The parts of a key switch are priced in csrc/rlwe/cost.hpp, since the runtime picks routes by them.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from fheformer import _native
from fheformer.ir.chebyshev import series_depth
from fheformer.ir.embeddings import entry_count
from fheformer.ir.native import native_parameters
from fheformer.ir.program import Code, Instruction
from fheformer.ir.recipe import Recipe
from fheformer.ir.splits import Counts, dense_counts, transform_counts

_SCALAR_TERM = 0.07
_VECTOR_TERM = 0.22
_PASS = _native.PASS_COST
_ENCODING = 6.0  # the FFT of a plaintext that fills the slots
_LOWERING_ENCODINGS = 3  # that a bootstrap keeps of its last stage down, for the bounds it meets
_TABLE_BATCH = 60_000.0  # measured: all of csrc/bfv/look_up.hpp, once
_SELECTION, _TFHE_BOOTSTRAP = 0.11, 130.0  # measured: one step of a look-up; a precise bootstrap
# In such steps, measured on a toy ring: reading one selector; normalising a polynomial's features.
_SELECTOR, _NORMALISING = 6.0, 0.1
_MATCH_BOOTSTRAPS = 8  # for each label after the first, and for each health value
_SCALAR_RUN = 32  # from this run length on, a plaintext is a scalar along each run
_DENSE_KEYS = 16  # of baby steps; twice as many would save about 3% of a matrix's time
_DenseShape = tuple[int, int, int, bool]  # outputs, inputs, columns, and whether it is cyclic


@dataclass(frozen=True)
class Cost:
    time: float = 0.0
    key_switches: int = 0
    scratch: float = 0.0  # limbs, at the peak

    def __add__(self, other: Cost) -> Cost:
        """One after the other."""
        scratch = max(self.scratch, other.scratch)
        return Cost(self.time + other.time, self.key_switches + other.key_switches, scratch)

    def __mul__(self, times: int) -> Cost:
        return Cost(self.time * times, self.key_switches * times, self.scratch)


class _Basis:
    """The parts of a key switch on one set of primes."""

    def __init__(self, parameters: _native.Parameters, low: int, high: int) -> None:
        self.specials, self.decompose, self.product = parameters.switch_cost(low, high)
        self.limbs = low + high
        self.extended = self.limbs + self.specials
        self.join = Cost(2 * self.limbs * (_PASS + 2 * _VECTOR_TERM))

    def divide(self, specials: int, rescale: bool) -> float:
        """Of one polynomial."""
        return _native.division_cost(specials + rescale, self.limbs - rescale)

    def switch(self, rescale: bool) -> Cost:
        time = self.decompose + self.product + 2 * self.divide(self.specials, rescale)
        return Cost(time, 1, 6 * self.extended)

    def twice_real(self) -> Cost:
        return self.switch(False) + Cost(2 * self.limbs * _PASS)

    def products(self, count: int, weighted: int = 0) -> Cost:
        terms = 4 * count + 2 * weighted
        return self.switch(True) + Cost(self.limbs * (3 * _PASS + terms * _VECTOR_TERM))

    def combination(self, terms: int) -> Cost:
        """A weighted sum of ciphertexts, rescaled."""
        time = 2 * self.limbs * (_PASS + terms * _VECTOR_TERM) + 2 * self.divide(0, True)
        return Cost(time, 0, 3 * self.limbs)


class CostModel:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.parameters = recipe, native_parameters(recipe)
        self._basis = cache(lambda low, high=0: _Basis(self.parameters, low, high))
        self.bootstrap = cache(self._bootstrap)
        self._series = cache(self._series_cost)
        self._dense = cache(self._dense_cost)
        self._known: dict[tuple[object, ...], Cost] = {}

    def allows(self, steps: Iterable[Instruction], level: int) -> bool:
        """Say whether there will be keys for these, with their results at `level`."""
        return True

    def allows_bootstrap(self, period: int, level: int, of_input: bool = False) -> bool:
        return True

    def instruction(self, instruction: Instruction, level: int) -> Cost:
        """Return the cost with the result at `level`."""
        if (key := (*instruction.kind, level)) not in self._known:
            self._known[key] = self._instruction(instruction, level)
        return self._known[key]

    def _instruction(self, instruction: Instruction, level: int) -> Cost:
        attrs, inputs, outputs = instruction.attrs, len(instruction.inputs), instruction.outputs
        low = self.recipe.base_primes + instruction.input_level(level)
        basis = self._basis(low)
        match instruction.op:
            case Code.ADD | Code.ADD_PLAIN:
                return Cost(2 * basis.limbs * _PASS)
            case Code.ROTATE:
                return basis.switch(False)
            case Code.JOIN:
                return basis.join
            case Code.TWICE_REAL | Code.TWICE_IMAGINARY:
                return basis.twice_real()
            case Code.DENSE:
                way = attrs if "giant_step" in attrs else self.dense_method(instruction, level)
                split = way["folded"], way["giant_step"], way.get("copies", 1)
                return self._dense(_dense_shape(instruction), low, *split)
            case Code.LOWER:
                return basis.combination(1)
            case Code.MULTIPLY:
                return basis.products(inputs // 2)
            case Code.POLYNOMIAL:
                return self._series(len(attrs["coefficients"]) - 1, attrs["guard_depth"], low)
            case Code.BOOTSTRAP:
                return self.bootstrap(attrs["period"], level, inputs)
            case Code.LOOK_UP:
                tables = _TABLE_BATCH * table_batches(instruction, self.recipe.slots)
                return self.bootstrap(attrs["period"], level, inputs) + Cost(tables, 2)
            case Code.EXPAND:
                return self._expansion(attrs["period"], level, inputs) + self._look_ups(instruction)
            case Code.DECIDE:
                values = len(attrs["places"]) + len(attrs["health_places"])
                matches = (values - (attrs["threshold"] is None)) * _MATCH_BOOTSTRAPS
                each = basis.combination(1) + basis.switch(False)
                return each * values + Cost(matches * _TFHE_BOOTSTRAP)
            case Code.SHRINK:
                return basis.combination(1) + basis.switch(False)
        counts = transform_counts(
            attrs["terms"].tobytes(), inputs, len(outputs), attrs["giant_step"]
        )
        counts = counts._replace(period=attrs["diagonals"].shape[1])
        return self._transform(counts, len(outputs), basis, encodes=True)

    def _look_ups(self, expand: Instruction) -> Cost:
        attrs = expand.attrs
        if "words" not in attrs:
            return Cost()
        entries, runs = entry_count(attrs), attrs["rows"] * attrs["batch"]
        degree, kept = self.parameters.tfhe_degree, 2 * attrs["period"] / runs
        polys = entries * (kept + _NORMALISING * attrs["words"].shape[1]) / degree
        steps = len(attrs["offsets"]) * attrs["batch"] * (polys + _SELECTOR * entries.bit_length())
        return Cost(steps * _SELECTION, 1, 2 * runs * max(degree, kept) / self.parameters.degree)

    def dense_method(self, dense: Instruction, level: int) -> dict[str, Any]:
        """Return the attributes of the cheapest way, with the result at `level`."""
        return self.dense_methods(dense, level)[0]

    def dense_methods(self, dense: Instruction, level: int) -> list[dict[str, Any]]:
        shape, low = _dense_shape(dense), self.recipe.base_primes + dense.input_level(level)
        columns = dense.attrs["columns"]
        steps = [1 << doublings for doublings in range(min(columns.bit_length(), 9))]
        ways = [
            (folded, step, max(step // _DENSE_KEYS, 1))
            for folded in (False, True)[:columns]
            for step in [0] * (columns < _DENSE_KEYS) + steps
        ]
        ways.sort(key=lambda way: self._dense(shape, low, *way).time)
        return [dict(zip(("folded", "giant_step", "copies"), way, strict=True)) for way in ways]

    def division(self) -> float:
        """Return the cost of what `Context.division_seconds` times."""
        return 2 * self._basis(len(self.recipe.low)).divide(len(self.recipe.special), False)

    def kept_limbs(self, period: int) -> float:
        """Return the memory of the tables that bootstraps of one period keep between calls."""
        lowering, head, _, raising, _ = _native.bootstrap_counts(self.parameters, period)
        primes = len(self.recipe.primes)
        tables = sum(self._size(Counts(*counts)) for counts in (head, *raising)) * (primes + 1)
        sizes = [self._size(Counts(*counts)) for counts in lowering]
        return (
            tables
            + sum(sizes)
            + sizes[-1] * _LOWERING_ENCODINGS * (2 * self.recipe.base_primes + 1)
        )

    def _size(self, counts: Counts) -> float:
        """The plaintexts on one prime, in limbs."""
        return counts.terms * counts.period / self.recipe.slots

    def _transform(self, counts: Counts, outputs: int, basis: _Basis, encodes: bool) -> Cost:
        rotations = counts.babies + counts.giants
        specials = basis.specials if rotations else 0
        limbs, rows, size = basis.limbs + specials, counts.giants + outputs, self._size(counts)
        short = self.recipe.slots // counts.period >= _SCALAR_RUN
        giant = basis.divide(specials, False) + basis.decompose + basis.product + 2 * limbs * _PASS
        time = (
            counts.decompositions * basis.decompose
            + counts.babies * basis.product
            + 2 * limbs * (counts.terms * (_SCALAR_TERM if short else _VECTOR_TERM) + rows * _PASS)
            + counts.giants * giant
            + 2 * outputs * basis.divide(specials, True)
            + encodes * size * (_ENCODING + 1.5 * limbs)
        )
        scratch = 2 * limbs * (rows + 3) + 2 * counts.decompositions * basis.limbs + 3 * size
        scratch -= 2 * outputs * (basis.limbs - 1)  # the sums become the outputs
        return Cost(time, rotations, scratch)

    def _dense_cost(
        self, shape: _DenseShape, low: int, folded: bool, step: int, copies: int
    ) -> Cost:
        outputs, inputs, columns, _ = shape
        basis, sources, results = self._basis(low), -(-inputs // columns), -(-outputs // columns)
        counts = dense_counts(*shape, folded, step, copies)
        product = self._transform(counts, results, basis, encodes=True)
        made = 2 * low * sources * (copies - 1 + folded)
        product = replace(product, scratch=product.scratch + made)
        product += basis.switch(False) * (sources * (copies - 1))
        if not folded:
            return product
        before, after = basis.switch(False) + basis.join, self._basis(low - 1).twice_real()
        return before * sources + product + after * results

    def _series_cost(self, degree: int, guard_depth: int, low: int, high: int = 0) -> Cost:
        def below(primes: int) -> _Basis:
            return self._basis(low, high - primes) if high else self._basis(low - primes)

        depth = series_depth(degree)
        babies = 1 << max(depth // 2, 1)
        powers = {k for k in range(2, degree + 1) if k <= babies or k.bit_count() == 1}
        total = Cost(scratch=2 * (low + high) * (len(powers) + depth + 4))
        for power in powers:
            total += below((power - 1).bit_length() - 1).products(1)
        for remaining in range(guard_depth - depth + 1):
            total += self._basis(self.recipe.base_primes + remaining + 1).products(1)

        def within(degree: int, depth: int) -> Cost:
            basis, inner, products = below(depth - 1), Cost(), 0
            while degree > min(babies, 1 << (depth - 1)):
                split = 1 << (degree.bit_length() - 1)
                if degree > split:
                    inner, products = inner + within(degree - split, depth - 1), products + 1
                degree = split - 1
            return inner + (
                basis.products(products, degree) if products else basis.combination(degree)
            )

        return total + within(degree, depth)

    def _bootstrap(self, period: int, level: int, inputs: int) -> Cost:
        total = self._expansion(period, level, inputs)
        *first, last = _native.bootstrap_counts(self.parameters, period)[0]
        base = self._basis(self.recipe.base_primes)
        for counts in first:
            total += self._transform(Counts(*counts), 1, base, encodes=True)
        return total + self._transform(Counts(*last), 1, base, encodes=False)

    def _expansion(self, period: int, level: int, inputs: int) -> Cost:
        """A bootstrap from its coefficients on."""
        _, head, trace, raising, spare = _native.bootstrap_counts(self.parameters, period)
        low, high = self.recipe.base_primes + level, self.recipe.eval_mod_primes
        raised, steps = self._basis(low, high + spare + len(raising)), Counts(*head).babies
        limbs = raised.limbs + 1
        each = _native.key_product_cost(limbs, 1) + 2 * limbs * _VECTOR_TERM
        total = Cost(4 * _native.conversion_cost(1, limbs) + steps * each, 1 + steps)
        total += raised.switch(False) * trace
        for used, counts in enumerate(raising):
            basis = self._basis(low, high + spare + len(raising) - used)
            total += self._transform(Counts(*counts), 1, basis, False)

        eval_mod = self._basis(low, high).products(1)
        eval_mod += self._series(self.recipe.eval_mod_degree, 0, low, high - 1)
        for left in range(1, self.recipe.doublings + 1):
            eval_mod += self._basis(low, left).products(1)
        return total + self._basis(low, high).switch(False) + eval_mod * inputs


def table_batches(step: Instruction, slots: int) -> int:
    """Two inputs share one if their period leaves room."""
    return -(-len(step.inputs) * step.attrs["period"] // slots) if step.op is Code.LOOK_UP else 0


def _dense_shape(dense: Instruction) -> _DenseShape:
    outputs, inputs = dense.attrs["weights"].shape
    return outputs, inputs, dense.attrs["columns"], dense.attrs["cyclic"]
