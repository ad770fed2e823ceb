"""Batches on plain slots and encrypted, against exact evaluation, and what they cost."""

import math
from collections import Counter

import numpy as np
import pytest
from random_programs import compiled, every_kernel, linear, random_input
from support import run_encrypted

from fheformer.convert.approximate.rebuild import BUILT_IN, approximate
from fheformer.convert.approximate.tensor import Budget
from fheformer.convert.fold import fold_constants
from fheformer.convert.pack.arrange import slice_heads
from fheformer.convert.pack.packer import pack
from fheformer.convert.recipes import choose_recipe
from fheformer.convert.rewrite import prepare
from fheformer.convert.schedule.batching import Batching
from fheformer.convert.schedule.cost import CostModel
from fheformer.convert.schedule.planner import schedule
from fheformer.ir.evaluate import evaluate
from fheformer.ir.graph import Graph, Node, Op
from fheformer.ir.program import Code
from fheformer.runtime.simulator import Simulator


@pytest.mark.parametrize("seed", range(60))
def test_each_input_of_a_batch_gets_its_own_result(seed):
    random = np.random.default_rng(seed)
    tokens, head_width, columns = (1 << int(random.integers(*r)) for r in ((1, 6), (0, 6), (0, 4)))
    batch = 1 << int(random.integers(1, (512 // tokens // columns).bit_length()))
    heads, width, single_query = int(random.integers(1, 7)), int(random.integers(1, 40)), seed % 2
    graph = every_kernel(random, tokens, heads, head_width, width, single_query)
    packed = slice_heads(graph, columns)
    options = {"batch": batch, "regroup": seed % 8 != 1, "packets": seed % 5 != 4}
    program, wiring, _ = compiled(packed, columns, int(random.integers(8, 13)), **options)

    inputs = [random_input(random, tokens, width) for _ in range(random.integers(1, batch + 1))]
    hidden, mask = map(np.concatenate, zip(*inputs, strict=True))
    slots = wiring.scatter(hidden, mask)
    outputs = [Simulator(program, noise=False).run(slots)[0]]
    if seed % 10 < 2:
        outputs.append(np.array(run_encrypted(program, slots[0])))
    for output in outputs:
        assert not wiring.is_spoiled(output)
        results = wiring.gather(output[None])
        for found, exact, text in zip(results, evaluate(graph, hidden, mask), mask, strict=False):
            expected = exact[0] if single_query else exact[text > 0]
            np.testing.assert_allclose(found, expected, atol=2e-4 * max(np.abs(exact).max(), 1))


def approximated_layer(tokens, heads, head_width, inner):
    """An encoder layer with true softmax, LayerNorm and GELU, and each part's own path."""
    random, width = np.random.default_rng(0), heads * head_width

    def product(x, outputs):
        node = linear(random, x, outputs)
        node.attrs["weight"] *= x.shape[1] ** 0.5
        node.path = "linear"
        return node

    def norm(*terms):
        attrs = {"centred": True, "epsilon": 1e-5}
        return Node(Op.NORMALIZE, (Node(Op.ADD, terms, x.shape),), x.shape, attrs, "norm")

    x = Node(Op.INPUT, (), (tokens, width))
    qkv = tuple(product(x, width) for _ in range(3))
    attrs = {"heads": heads, "scale": head_width**-0.5}
    y = norm(product(Node(Op.ATTENTION, qkv, x.shape, attrs, "attention"), width), x)
    gelu = Node(Op.ACTIVATION, (product(y, inner),), (tokens, inner), {"function": "gelu"}, "gelu")
    graph = prepare(Graph(norm(product(gelu, width), y), tokens))

    functions = (Op.ATTENTION, Op.NORMALIZE, Op.ACTIVATION)
    budgets = {node: Budget(1e-3, 0.3) for node in graph.nodes() if node.op in functions}
    hidden, mask = random.normal(size=(4, tokens, width)), np.ones((4, tokens), int)
    return fold_constants(approximate(graph, hidden, mask, BUILT_IN, budgets)[0])


def test_column_packing_rotates_only_in_attention_and_less_than_moai():
    m, heads, d = 128, 2, 64  # BERT-base's tokens and head width, in MOAI's letters
    packed = pack(slice_heads(approximated_layer(m, heads, d, 256), 1), 1, batch=256)
    costs = CostModel(choose_recipe(16, 14, 40))

    switches, others = Counter(), set()
    for entry in packed.nodes:
        for step in entry.instructions:
            count = costs.instruction(step, 1).key_switches
            if entry.node.op in (Op.SCORES, Op.MASK, Op.MIX):
                # The paper's mask is in the clear. Lining ours up counts against the scores.
                switches[entry.node.op is Op.MIX] += count
            elif step.op not in (Code.MULTIPLY, Code.POLYNOMIAL):  # which only relinearise
                assert count == 0, (entry.node, step)
                others.add((entry.node.path, entry.node.op))
    assert {("linear", Op.LINEAR), ("attention", Op.SUM), ("norm", Op.SUM)} <= others
    # Table 7 of the paper, for a whole batch.
    assert 0 < switches[False] <= (m * d + m) * heads
    assert 0 < switches[True] <= d * (math.sqrt(m) + m + math.sqrt(d)) * heads


def test_memory_follows_the_width_and_not_the_feed_forward_layer():
    def memory(inner):
        plan = schedule(approximated_layer(8, 2, 16, inner), 10, batching=Batching(64))
        return plan.forecast.working_memory_bytes - plan.forecast.table_bytes

    assert memory(512) < 1.25 * memory(64)
