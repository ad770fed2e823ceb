"""The evaluating side: a program's instructions, one by one. It is never given the secret key."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fheformer.ir.program import Code, Instruction, Program
from fheformer.runtime.backends.openfhe.arithmetic import Arithmetic, Ciphertext
from fheformer.runtime.backends.openfhe.series import Series
from fheformer.runtime.backends.openfhe.transforms import dense_terms, transform


def input_levels(program: Program) -> list[int]:
    """Inputs come at the level that a packet would be expanded to."""
    levels = list(program.input_levels)
    for step in program.instructions:
        if step.op is Code.EXPAND:
            for register in step.inputs:
                levels[register] = step.level
    return levels


def execute(
    program: Program,
    arithmetic: Arithmetic,
    inputs: Sequence[Ciphertext],
    advance: Callable[[int], None],
) -> list[Ciphertext]:
    registers = dict(enumerate(inputs))
    steps = zip(program.instructions, program.last_uses(), strict=True)
    for done, (step, dying) in enumerate(steps, 1):
        results = _step(step, arithmetic, [registers[register] for register in step.inputs])
        registers.update(zip(step.outputs, results, strict=True))
        for register in dying:
            del registers[register]
        advance(done)
    return [registers[register] for register in program.outputs]


def _step(step: Instruction, arithmetic: Arithmetic, inputs: list[Ciphertext]) -> list[Ciphertext]:
    attrs, level, x = step.attrs, step.level, inputs[0]
    match step.op:
        case Code.EXPAND | Code.SHRINK:
            return inputs
        case Code.ADD:
            return [arithmetic.add(*inputs)]
        case Code.ADD_PLAIN:
            return [arithmetic.add_plain(x, attrs["constant"][0])]
        case Code.ROTATE:
            return [arithmetic.rotate(x, attrs["steps"])]
        case Code.JOIN:
            return [arithmetic.join(*inputs)]
        case Code.TWICE_REAL:
            return [arithmetic.add(x, arithmetic.conjugate(x))]
        case Code.LOWER:
            return [arithmetic.lower(x, level)]
        case Code.MULTIPLY:
            return [arithmetic.combine(level, list(zip(inputs[::2], inputs[1::2], strict=True)))]
        case Code.TRANSFORM:
            terms = zip(map(tuple, attrs["terms"].tolist()), attrs["diagonals"], strict=True)
            return transform(arithmetic, inputs, dict(terms), level)
        case Code.DENSE:
            diagonals = dense_terms(attrs["weights"], attrs["columns"], attrs["cyclic"])
            return transform(arithmetic, inputs, diagonals, level)
        case Code.POLYNOMIAL:
            series = Series(arithmetic, arithmetic.lower(x, step.input_level(level)))
            result = series.evaluate(attrs["coefficients"], level)
            return [result, series.guard(attrs["guard_depth"])]
        case Code.BOOTSTRAP:
            return arithmetic.bootstrap(inputs, attrs["bound"], level)
    raise ValueError(f"only a batch uses {step.op.value}")
