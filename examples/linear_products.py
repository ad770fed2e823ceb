"""Time the ways of multiplying one encrypted input by BERT-base's weights, at 128 tokens.

python examples/linear_products.py
"""

from __future__ import annotations

import time
from functools import partial
from itertools import product

import numpy as np

from fheformer import _native
from fheformer.convert.recipes import choose_recipe
from fheformer.ir.first_rules import first_giant_step
from fheformer.ir.native import compile_program, make_context
from fheformer.ir.program import Code, Instruction, Program
from fheformer.ir.splits import dense_counts, transform_counts

TOKENS, COLUMNS, SLOTS = 128, 256, 32768
# (name, inputs, outputs, the level that the scheduler gives the result)
LAYERS = [("projection", 768, 768, 4), ("up", 768, 3072, 9), ("down", 3072, 768, 0)]
# A coefficient-domain product works in this ring, on 60 bits cut into pieces that fit a double.
SMALL_RING, PIECES = 4096, 3

recipe = choose_recipe(16, 16, 40)
context = make_context(recipe, None)
secret, random = _native.SecretKey(context), np.random.default_rng(0)


def seconds(op: Code, inputs: int, outputs: int, level: int, **attrs: object) -> float:
    step = Instruction(op, [*range(inputs)], [*range(inputs, inputs + outputs)], attrs, level)
    levels = [step.input_level(level)] * inputs
    program = compile_program(Program(recipe, SLOTS, levels, [step], step.outputs))
    executor = _native.Executor(context, program, secret.make_keys(program.key_specs()))
    request = [secret.encrypt(random.uniform(-1, 1, SLOTS), each) for each in levels]
    return min(executor.run(request)[1][0] for _ in range(2))


def tokens_fast(inputs: int, outputs: int, level: int) -> float:
    """Powerformer's product: every diagonal is a full plaintext, and outputs come in pairs."""
    sources, pairs = inputs // COLUMNS, -(-outputs // (2 * COLUMNS))
    terms = np.array(list(product(range(pairs), range(sources), range(0, SLOTS, TOKENS))))
    diagonals = random.normal(size=(len(terms), 2 * COLUMNS)).view(complex).repeat(TOKENS, axis=1)
    step = first_giant_step(partial(transform_counts, terms.tobytes(), sources, pairs))
    attrs = {"terms": terms, "diagonals": diagonals, "giant_step": step}
    return seconds(Code.TRANSFORM, sources, pairs, level, **attrs)


def features_fast(inputs: int, outputs: int, level: int, folded: bool) -> float:
    weights = random.normal(size=(outputs, inputs)).astype(np.float32)
    attrs = {"weights": weights, "columns": COLUMNS, "cyclic": False, "folded": folded}
    attrs["giant_step"] = first_giant_step(
        partial(dense_counts, outputs, inputs, COLUMNS, False, folded)
    )
    return seconds(Code.DENSE, inputs // COLUMNS, outputs // COLUMNS, level, **attrs)


def matrix_products(inputs: int, outputs: int) -> float:
    weights, rows = random.random((outputs, inputs)), random.random((inputs, SMALL_RING + TOKENS))
    start = time.perf_counter()
    for _ in range(PIECES):
        weights @ rows
    return time.perf_counter() - start


def main() -> None:
    print(f"Seconds on {context.threads} threads, with the {context.kernel} kernels")
    print("layer       tokens fast  features fast  folded  GEMMs alone  their bootstraps")
    for name, inputs, outputs, level in LAYERS:
        pair = seconds(Code.BOOTSTRAP, 2, 2, level, period=SLOTS, bound=1.0)
        # The wider layers' plaintexts would take over 10 GiB.
        full = f"{tokens_fast(inputs, outputs, level):.1f}" if inputs == outputs else "-"
        print(
            f"{name:<12}{full:>11}"
            f"{features_fast(inputs, outputs, level, False):15.1f}"
            f"{features_fast(inputs, outputs, level, True):8.1f}"
            f"{matrix_products(inputs, outputs):13.1f}{pair * outputs / (2 * COLUMNS):18.1f}"
        )


if __name__ == "__main__":
    main()
