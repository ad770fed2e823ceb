"""Seeded graphs that use every packing kernel, and their programs."""

import numpy as np
from support import TOY_LOG_DEGREE

from fheformer.convert.pack.packer import pack
from fheformer.convert.recipes import choose_recipe
from fheformer.convert.schedule.cost import CostModel
from fheformer.convert.schedule.levels import assemble
from fheformer.convert.schedule.placement import place_bootstraps
from fheformer.ir.evaluate import evaluate
from fheformer.ir.graph import Graph, Node, Op
from fheformer.ir.wiring import pad_tokens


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


def compiled(graph, columns, levels, log_degree=TOY_LOG_DEGREE, packets=False, **batching):
    costs = CostModel(choose_recipe(log_degree, levels, 40, insecure=True))
    for node in graph.nodes():
        node.peak = 16.0
    packed = pack(graph, columns, **batching)
    (placement,) = place_bootstraps(packed, [costs])
    return assemble(packed, placement.refreshes, costs, packets), packed.wiring, costs


def random_input(random, tokens, width):
    mask = np.arange(tokens) < random.integers(1, tokens + 1)
    return pad_tokens(random.uniform(-1, 1, (1, tokens, width)), mask[None].astype(int), tokens)


def random_case(seed):
    """Return a program, its wiring, the slots of one input, and the exact result."""
    random = np.random.default_rng(seed)
    tokens, head_width = 2 ** random.integers(1, 6), 2 ** random.integers(0, 5)
    columns = int(min(max(head_width << random.integers(0, 3), 2), 512 // tokens))
    heads, width, single_query = random.integers(1, 6), random.integers(1, 40), seed % 3 == 0
    graph = every_kernel(random, *map(int, (tokens, heads, head_width, width)), single_query)
    program, wiring, _ = compiled(
        graph, columns, int(random.integers(8, 13)), packets=seed % 8 != 4
    )

    hidden, mask = random_input(random, tokens, width)
    expected = evaluate(graph, hidden, mask)[0]
    expected = expected[0] if single_query else expected[mask[0] > 0]
    return program, wiring, wiring.scatter(hidden, mask), expected
