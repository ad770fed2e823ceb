"""Which registers wait on disk, and when: the one needed furthest ahead goes first (Belady)."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from fheformer.ir.program import Code, Instruction, Program
from fheformer.ir.recipe import Recipe
from fheformer.ir.splits import dense_counts

_NEVER = -1
_GAP_WORDS = 136  # after each limb, as in csrc/ring/limb_pool.cpp
_REGISTER_COPIES = 3  # of one on its way to or from the disk
_AHEAD_LIMBS, _MOST_AHEAD = 640, 12  # for each thread after the first: about one bootstrap
_TERM_WORDS = 24  # of bookkeeping, beside each diagonal


class Move(NamedTuple):
    """What happens between two instructions."""

    before: int  # the index of the second
    dead: list[int]  # on disk, and needed no more
    out: list[int]
    back: list[int]


def limb_bytes(log_degree: int) -> int:
    return 8 * ((1 << log_degree) + _GAP_WORDS)


def ahead_bytes(log_degree: int, threads: int) -> int:
    """Return the most memory for instructions that run ahead of the program's order."""
    return _AHEAD_LIMBS * min(threads - 1, _MOST_AHEAD) * limb_bytes(log_degree)


def diagonal_copies(recipe: Recipe, threads: int) -> int:
    """A transform's diagonals are encoded once, and again by each thread that has a prime."""
    return 1 + min(threads, len(recipe.low + recipe.special))


class SpillPlan:
    """`peak` is the working memory with nothing on disk, and `least` with all that can be.

    `buffers` comes on top of either, since it lies outside the pool of limbs, which never shrinks.
    `most` also lets instructions run side by side.
    """

    def __init__(self, program: Program, table_bytes: int, threads: int) -> None:
        steps, limb = program.instructions, limb_bytes(program.recipe.log_degree)
        sizes = limb * np.fromiter(_limbs(program), np.int64)
        # One entry for each register that an instruction touches, in the program's order.
        counts = np.fromiter((len({*s.inputs, *s.outputs}) for s in steps), np.int64)
        ids = np.fromiter(chain.from_iterable({*s.inputs, *s.outputs} for s in steps), np.int64)
        at, order = np.repeat(np.arange(len(steps)), counts), np.argsort(ids, kind="stable")
        following = np.where(np.isin(ids, program.outputs), len(steps), _NEVER)
        again = ids[order[1:]] == ids[order[:-1]]
        following[order[:-1][again]] = at[order[1:][again]]
        following[ids < len(program.input_levels)] = _NEVER  # read from the request each time
        self._ids, self._following, self._sizes = ids, following, sizes
        self._starts = np.concatenate([[0], np.cumsum(counts)])

        def totals(places: np.ndarray, registers: np.ndarray) -> np.ndarray:
            return np.bincount(places, sizes[registers], len(steps) + 1)[:-1]

        scratch = np.fromiter((max(step.scratch, 0) for step in steps), float)
        self._fixed = table_bytes + limb * scratch
        kept = following != _NEVER
        waiting = np.cumsum(totals(at[kept] + 1, ids[kept]) - totals(following[kept], ids[kept]))
        needed = self._fixed + totals(at, ids)
        self.diagonals = max(map(_diagonal_bytes, steps), default=0)
        self.buffers = diagonal_copies(program.recipe, threads) * self.diagonals
        self.buffers += _REGISTER_COPIES * int(sizes.max(initial=0))
        self.usage = needed + waiting  # during each instruction, with nothing on disk
        self.least, self.peak = int(needed.max(initial=0)), int(self.usage.max(initial=0))
        self.most = self.peak + ahead_bytes(program.recipe.log_degree, threads)

    def moves(self, room: int, start: int, on_disk: Iterable[int]) -> Iterator[Move]:
        """Keep the working memory within `room`, from a `start` with no register in memory."""
        held: dict[int, int] = {}  # each register's next use
        stored, used = set(on_disk), 0
        dead: list[int] = []
        size = self._sizes.item
        for index in range(start, len(self._fixed)):
            span = slice(self._starts[index], self._starts[index + 1])
            touched = dict(
                zip(self._ids[span].tolist(), self._following[span].tolist(), strict=True)
            )
            missing, out = [register for register in touched if register not in held], []
            used += sum(map(size, missing))
            if used + self._fixed[index] > room:
                idle = sorted(held.keys() - touched.keys(), key=held.__getitem__)
                while idle and used + self._fixed[index] > room:
                    out.append(register := idle.pop())
                    used -= size(register)
                    del held[register]
            back = [register for register in missing if register in stored]
            if out or back:
                yield Move(index, dead, out, back)
                stored.update(out)
                dead = []
            held.update(touched)
            for register, following in touched.items():
                if following == _NEVER:
                    used -= size(register)
                    del held[register]
                    if register in stored:
                        stored.remove(register)
                        dead.append(register)


def _diagonal_bytes(step: Instruction) -> int:
    terms = period = 0
    if step.op is Code.TRANSFORM:
        terms, period = np.shape(step.attrs["diagonals"])
    elif step.op is Code.DENSE:
        layout = (step.attrs[name] for name in ("columns", "cyclic", "folded", "giant_step"))
        counts = dense_counts(*np.shape(step.attrs["weights"]), *layout)
        terms, period = counts.terms, counts.period
    return 8 * terms * (2 * period + _TERM_WORDS)


def _limbs(program: Program) -> Iterator[int]:
    """Of each register in turn."""
    steps, base = program.instructions, program.recipe.base_primes
    packed = bool(steps) and steps[0].op is Code.EXPAND
    yield from (2 if packed else 2 * (base + level) for level in program.sent_levels)
    yield from (2 * (base + level) for level in program.carried_levels.values())
    for step in steps:
        results = len(step.results)
        primes = 1 if step.op in (Code.SHRINK, Code.DECIDE) else base + step.level
        yield from [2 * primes] * results
        yield from [2 * base] * (len(step.outputs) - results)
