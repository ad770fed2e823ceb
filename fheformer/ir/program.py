"""A model's server half as straight-line code over ciphertexts, in plain data."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeAlias

from fheformer.ir.chebyshev import series_depth
from fheformer.ir.recipe import Recipe
from fheformer.ir.schema import Count, Real

# (kind, Galois element, special primes, low primes, high primes): one evaluation key.
KeySpec: TypeAlias = tuple[str, Count, Count, Count, Count]


def covers(keys: Iterable[KeySpec], needed: Iterable[KeySpec]) -> bool:
    """A key serves at its own level and below."""
    levels = {spec[:3]: spec[3:] for spec in keys}
    return all(all(map(int.__ge__, levels.get(spec[:3], (0, 0)), spec[3:])) for spec in needed)


class Code(str, Enum):
    """What an instruction computes, slot by slot.

    A table is a float64 matrix whose rows repeat along the slots. rotate(x, k)[j] is x[j + k].
    Slots are real, but from a JOIN or a TRANSFORM with a complex table until a part is taken.
    """

    # (a, b): a + b.
    ADD = "add"
    # (x): x + the one row of the table `constant`.
    ADD_PLAIN = "add_plain"
    # (x): rotate(x, `steps`).
    ROTATE = "rotate"
    # (a, b): a + ib.
    JOIN = "join"
    # (x): x plus its conjugate.
    TWICE_REAL = "twice_real"
    # (x): twice the imaginary part of x.
    TWICE_IMAGINARY = "twice_imaginary"
    # (x): x, at a lower level.
    LOWER = "lower"
    # (a1, b1, a2, b2, ...): the sum of the products.
    MULTIPLY = "multiply"
    # Row (o, i, k) of `terms`: output o += that row of the table `diagonals` * rotate(input i, k).
    # Each k is a multiple of `giant_step` plus a baby step under it, or with 0 a baby step alone.
    TRANSFORM = "transform"
    # Each run of `columns` slots, continued through the inputs, times the transpose of the float32
    # matrix `weights`. `cyclic` promises that all runs are alike. `folded` picks one of two
    # methods (csrc/ckks/dense.hpp), and `giant_step` is as for TRANSFORM. `copies` of each input,
    # if more than one, share the baby steps out.
    DENSE = "dense"
    # (x): the Chebyshev series of the table `coefficients`, and T_(2^`guard_depth`)(x) at level 0.
    POLYNOMIAL = "polynomial"
    # One or two inputs, within `bound` in size and repeating with `period`, at a higher level.
    BOOTSTRAP = "bootstrap"
    # As BOOTSTRAP, with no `bound`, but through the int32 `table`, as `ir.tables.look_up` reads it.
    LOOK_UP = "look_up"
    # The program's inputs 2k and maybe 2k + 1, from a packet of this `period`. They come back as
    # from a bootstrap with their `bounds`, but unbent. All of the client's inputs come so, or none.
    # With `words`, the rows that the request's selectors pick are added (`ir.embeddings`).
    EXPAND = "expand"
    # (x): x, which repeats with `period` and stays within `bound`, as a part of a small response.
    SHRINK = "shrink"
    # (outputs...): 0 if a slot of `health_places` is past `health_limit`, or else one more than the
    # index of the largest among `threshold`, if set, and the slots `places` (csrc/ckks/label.hpp).
    DECIDE = "decide"


REFRESHES = (Code.BOOTSTRAP, Code.LOOK_UP, Code.EXPAND)


@dataclass
class Instruction:
    """One operation. Each register is written once."""

    op: Code
    inputs: list[Count]
    outputs: list[Count]
    attrs: dict[str, Any] = field(default_factory=dict, repr=False)
    level: Count = 0  # of the result
    path: str = ""  # the source module
    work: Real = 0.0  # predicted, in NTTs of one limb
    scratch: Real = 0.0  # predicted, in limbs, besides the inputs and outputs

    @property
    def results(self) -> list[int]:
        """The outputs that are at `level`: all but a polynomial's guard."""
        return self.outputs[:1] if self.op is Code.POLYNOMIAL else self.outputs

    @property
    def depth(self) -> int:
        """The levels between the inputs and the result."""
        if self.op is Code.POLYNOMIAL:
            return series_depth(len(self.attrs["coefficients"]) - 1)
        return int(self.op in (Code.LOWER, Code.MULTIPLY, Code.TRANSFORM, Code.DENSE))

    @property
    def kind(self) -> tuple[object, ...]:
        """Instructions of one kind cost the same at the same level."""
        facts = (
            value.tobytes() if name == "terms" else getattr(value, "shape", value)
            for name, value in self.attrs.items()
            if name not in ("steps", "bounds")
        )
        return self.op, len(self.inputs), len(self.outputs), *facts

    def input_level(self, level: int) -> int:
        """Return the lowest level that the inputs can have, for a result at `level`."""
        if self.op in REFRESHES:
            return 0
        return max(level + self.depth, self.attrs.get("guard_depth", 0))


@dataclass
class Program:
    """Registers are numbered in the order of writing, the inputs first."""

    recipe: Recipe
    slots: Count  # every ciphertext repeats with this period
    input_levels: list[Count]
    instructions: list[Instruction]
    outputs: list[Count]
    # The names of the last inputs and outputs, which pass between stages.
    carried: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    # For `run --compare`: some tensors' registers, each with a row of features for each token.
    probes: dict[str, list[Count]] = field(default_factory=dict)

    @property
    def bootstraps(self) -> int:
        return sum(instruction.op in REFRESHES for instruction in self.instructions)

    @property
    def sent_levels(self) -> list[int]:
        """Of the inputs that come from the client."""
        return self.input_levels[: len(self.input_levels) - len(self.carried)]

    @property
    def carried_levels(self) -> dict[str, int]:
        return dict(zip(self.carried, self.input_levels[len(self.sent_levels) :], strict=True))

    @property
    def carried_bytes(self) -> int:
        primes = sum(self.recipe.base_primes + level for level in self.carried_levels.values())
        return 16 * primes << self.recipe.log_degree

    @property
    def answers(self) -> int:
        """How many of the outputs go to the client."""
        return len(self.outputs) - len(self.kept)

    @property
    def packet_bounds(self) -> list[float]:
        """Of each input, if they come in packets."""
        steps = [step for step in self.instructions if step.op is Code.EXPAND]
        steps.sort(key=lambda step: step.inputs)
        return [bound for step in steps for bound in step.attrs["bounds"]]

    def last_uses(self) -> list[list[int]]:
        """Return, for each instruction, the registers that nothing needs after it."""
        last = {
            register: index
            for index, instruction in enumerate(self.instructions)
            for register in instruction.inputs + instruction.outputs
        }
        dying: list[list[int]] = [[] for _ in self.instructions]
        kept = set(self.outputs)
        for register, index in last.items():
            if register not in kept:
                dying[index].append(register)
        return dying
