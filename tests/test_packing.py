"""Rewrites and packing kernels against exact evaluation, on plain slots and then encrypted."""

import numpy as np
import pytest
from random_programs import affine, compiled, linear, random_case, random_input
from support import run_encrypted

from fheformer.convert.fold import fold_constants
from fheformer.convert.rewrite import prepare
from fheformer.ir.evaluate import evaluate
from fheformer.ir.graph import Graph, Node, Op
from fheformer.ir.program import Code
from fheformer.ir.wiring import pad_tokens
from fheformer.runtime.simulator import Simulator


@pytest.mark.parametrize("seed", range(48))
def test_packed_programs_compute_their_graph(seed):
    program, wiring, slots, expected = random_case(seed)
    assert program.bootstraps > 0
    outputs = [Simulator(program, noise=False).run(slots)[0]]
    if seed % 4 == 0:
        outputs.append(np.array(run_encrypted(program, slots[0])))
    for output in outputs:
        # Each bootstrap's sine bends values by about 1e-5 of their peak.
        allowed = 1e-4 * max(np.abs(expected).max(), 1)
        np.testing.assert_allclose(wiring.gather(output[None])[0], expected, atol=allowed)


@pytest.mark.parametrize("seed", range(12))
def test_rewrites_keep_the_function(seed):
    random = np.random.default_rng(seed)
    tokens, heads, head_width = (int(random.integers(2, n)) for n in (12, 4, 7))
    width = heads * head_width
    x = Node(Op.INPUT, (), (tokens, width))
    for _ in range(2):
        qkv = tuple(linear(random, x, width) for _ in range(3))
        attrs = {"heads": heads, "scale": 3.0, "bias": random.normal(size=(heads, tokens, tokens))}
        update = linear(random, Node(Op.ATTENTION, qkv, x.shape, attrs), width)
        total = Node(Op.ADD, (update, x), x.shape)
        norm = Node(Op.NORMALIZE, (total,), x.shape, {"centred": True, "epsilon": 1e-5})
        x = affine(
            random, affine(random, norm, width, width), width, x.shape if seed % 3 else width
        )
    if seed % 2:
        x = linear(random, Node(Op.FIRST_TOKEN, (x,), (1, width)), 3)
    graph = Graph(x, tokens)
    rewritten = fold_constants(prepare(graph))

    hidden, mask = random_input(random, tokens, width)
    found = evaluate(rewritten, *pad_tokens(hidden, mask, rewritten.tokens))
    np.testing.assert_allclose(found[:, :tokens], evaluate(graph, hidden, mask), atol=1e-10)
    queries = [node.shape[0] for node in rewritten.nodes() if node.op is Op.ATTENTION]
    assert queries == [rewritten.tokens, 1 if seed % 2 else rewritten.tokens]


def test_attention_at_bert_base_size_takes_fewer_key_switches_than_powerformer():
    x = Node(Op.INPUT, (), (128, 768))
    scores = Node(Op.SCORES, (x, x), (12, 128, 128), {"scale": np.array(1.0), "head_width": 64})
    program, _, costs = compiled(Graph(Node(Op.MIX, (scores, x), x.shape), 128), 256, 10, 16)
    steps = [step for step in program.instructions if step.path != "health"]
    assert not any(step.op is Code.BOOTSTRAP for step in steps)
    assert sum(costs.instruction(step, step.level).key_switches for step in steps) < 731
