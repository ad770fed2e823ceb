"""Rewrites and packing kernels against exact evaluation, on plain slots and then encrypted."""

import numpy as np
import pytest
from support import TOY_LOG_DEGREE, run_encrypted

from fheformer import _native
from fheformer.convert.fold import fold_constants
from fheformer.convert.pack import pack
from fheformer.convert.rewrite import prepare
from fheformer.convert.schedule.cost import CostModel
from fheformer.convert.schedule.levels import assemble
from fheformer.convert.schedule.placement import place_bootstraps
from fheformer.ir.evaluate import evaluate
from fheformer.ir.graph import Graph, Node, Op
from fheformer.ir.program import Code
from fheformer.ir.wiring import pad_tokens
from fheformer.runtime.simulator import Simulator


def linear(random, x, width):
    weight = random.normal(size=(width, x.shape[1])).astype(np.float32) / np.float32(x.shape[1])
    attrs = {"weight": weight.astype(float), "bias": random.normal(size=width) / 4}
    return Node(Op.LINEAR, (x,), (x.shape[0], width), attrs)


def affine(random, x, *shapes):
    scale, shift = (random.uniform(-0.5, 0.5, shape) for shape in shapes)
    return Node(Op.AFFINE, (x,), x.shape, {"scale": scale, "shift": shift})


def summed(x, scale):
    return Node(Op.SUM, (x,), (*x.shape[:-1], 1), {"scale": np.array(scale)})


def every_kernel(random, tokens, heads, head_width, width, single_query):
    """A graph of sums and products that uses each packing kernel once or more."""
    x = Node(Op.INPUT, (), (tokens, width))
    rows = Node(Op.FIRST_TOKEN, (x,), (1, width)) if single_query else x
    q, k, v = (linear(random, source, heads * head_width) for source in (rows, x, x))
    shape = (heads, rows.shape[0], tokens)
    width_attr = {"head_width": head_width}
    by_head = random.uniform(0.5, 1, (heads, 1, 1)) / head_width
    scores = affine(
        random, Node(Op.SCORES, (q, k), shape, {"scale": by_head, **width_attr}), (), shape
    )
    series = random.uniform(-0.3, 0.3, (6, heads, 1, 1))
    scores = Node(Op.POLYNOMIAL, (scores,), shape, {"coefficients": series})
    scores = Node(Op.MULTIPLY, (scores, Node(Op.MASK, (), shape, width_attr)), shape)
    scores = Node(Op.ADD, (scores, summed(scores, 1 / tokens)), shape)
    mixed = linear(random, Node(Op.MIX, (scores, v), q.shape), width)
    y = Node(Op.ADD, (mixed, affine(random, rows, width, rows.shape)), rows.shape)
    y = Node(Op.ADD, (y, summed(y, -1 / width)), y.shape)
    return Graph(
        Node(Op.MULTIPLY, (y, summed(Node(Op.MULTIPLY, (y, y), y.shape), 0.1)), y.shape), tokens
    )


def compiled(graph, columns, levels, log_degree=TOY_LOG_DEGREE, packets=False):
    costs = CostModel(_native.Parameters.choose(log_degree, levels, 40, insecure=True))
    for node in graph.nodes():
        node.peak = 16.0
    packed = pack(graph, columns)
    return assemble(packed, place_bootstraps(packed, costs), costs, packets), packed.wiring, costs


def random_input(random, tokens, width):
    mask = np.arange(tokens) < random.integers(1, tokens + 1)
    return pad_tokens(random.uniform(-1, 1, (1, tokens, width)), mask[None].astype(int), tokens)


@pytest.mark.parametrize("seed", range(48))
def test_packed_programs_compute_their_graph(seed):
    random = np.random.default_rng(seed)
    tokens, head_width = 2 ** random.integers(1, 6), 2 ** random.integers(0, 5)
    columns = int(min(max(head_width << random.integers(0, 3), 2), 512 // tokens))
    heads, width, single_query = random.integers(1, 6), random.integers(1, 40), seed % 3 == 0
    graph = every_kernel(random, *map(int, (tokens, heads, head_width, width)), single_query)
    program, wiring, _ = compiled(
        graph, columns, int(random.integers(8, 13)), packets=seed % 8 != 4
    )
    assert program.bootstraps > 0

    hidden, mask = random_input(random, tokens, width)
    expected = evaluate(graph, hidden, mask)[0]
    expected = expected[0] if single_query else expected[mask[0] > 0]
    slots = wiring.scatter(hidden, mask)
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
