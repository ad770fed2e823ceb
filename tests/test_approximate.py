"""The built-in approximations, on ranges as wide as real checkpoints have."""

import numpy as np
import pytest
from numpy.polynomial import chebyshev
from scipy import special

from fheformer.convert.approximate.centring import centre_rows
from fheformer.convert.approximate.fit import fit
from fheformer.convert.approximate.rebuild import approximate, with_built_in
from fheformer.convert.approximate.tensor import Budget
from fheformer.convert.fold import fold_constants
from fheformer.convert.recipes import COARSE, FINE
from fheformer.convert.rewrite import linear, narrow_to_first_token
from fheformer.convert.schedule.planner import chains, schedule
from fheformer.convert.sensitivity import sensitivities
from fheformer.ir.chebyshev import chebyshev_series, guard_slack
from fheformer.ir.evaluate import evaluate
from fheformer.ir.graph import Graph, Node, Op
from fheformer.ir.wiring import pad_tokens
from fheformer.runtime.simulator import Simulator

TOKENS, WIDTH = 16, 8
INPUT = Node(Op.INPUT, (), (TOKENS, WIDTH))


def simulated_and_exact(node, hidden, error, methods=None):
    """Calibrate on all but four inputs, and run those with the noise of the secure ring."""
    graph, mask = Graph(node, TOKENS), np.ones(hidden.shape[:2], dtype=int)
    budgets = {node: Budget(error, 0.3)}
    polynomial, _ = approximate(graph, hidden[4:], mask[4:], with_built_in(methods), budgets)
    plan = schedule(fold_constants(polynomial))
    found = Simulator(plan.program).infer(plan.wiring, hidden[:4], mask[:4])
    return np.stack(found), evaluate(graph, hidden[:4], mask[:4])


@pytest.mark.parametrize("decades", [0.5, 2, 3.5, 5])
def test_the_inverse_square_root_spans_orders_of_magnitude(decades):
    random = np.random.default_rng(0)
    rows = random.normal(size=(64, TOKENS, WIDTH))
    rows /= np.sqrt((rows**2).mean(axis=-1, keepdims=True))
    rows *= np.sqrt(0.02 * 10 ** random.uniform(0, decades, (64, TOKENS, 1)))
    node = Node(Op.NORMALIZE, (INPUT,), INPUT.shape, {"centred": False, "epsilon": 1e-12})
    np.testing.assert_allclose(*simulated_and_exact(node, rows, 1e-3), rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("spread", [10, 25, 10_000])
def test_the_widest_norms_leave_a_decoders_stream_levels_for_its_branches(spread):
    rows = np.random.default_rng(0).normal(size=(64, TOKENS, WIDTH))
    rows *= np.geomspace(1, spread, TOKENS)[:, None]
    node = Node(Op.NORMALIZE, (INPUT,), INPUT.shape, {"centred": False, "epsilon": 1e-12})
    arguments = rows, np.ones(rows.shape[:2], int), with_built_in(None), {node: Budget(1e-3, 0.9)}
    nodes = approximate(Graph(node, TOKENS), *arguments)[0].nodes()
    assert max(node.attrs.get("guard_depth", 0) for node in nodes) <= 11


@pytest.mark.parametrize("scale", [0.05, 0.5, 1.5, 4])
def test_softmax_holds_when_rows_lie_far_apart(scale):
    hidden = np.random.default_rng(0).uniform(-2, 2, (256, TOKENS, WIDTH))
    attrs = {"heads": 2, "scale": scale, "bias": None}
    node = Node(Op.ATTENTION, (INPUT,) * 3, INPUT.shape, attrs)
    np.testing.assert_allclose(*simulated_and_exact(node, hidden, 1e-3), atol=4e-3)


def answered_and_exact(node, calibration, hidden, precision):
    """Return the results that were not flagged, the exact ones, and the share that was."""
    graph, mask = Graph(node, TOKENS), np.ones(calibration.shape[:2], dtype=int)
    budgets = {node: Budget(1e-3, 0.3, noise=precision.noise)}
    polynomial, _ = approximate(graph, calibration, mask, with_built_in(None), budgets)
    plan, mask = (
        schedule(fold_constants(polynomial), offered=chains(None, precision)),
        mask[: len(hidden)],
    )
    found = Simulator(plan.program).infer(plan.wiring, hidden, mask)
    kept = np.array([result is not None for result in found])
    answered = np.stack([result for result in found if result is not None])
    return answered, evaluate(graph, hidden, mask)[kept], 1 - kept.mean()


@pytest.mark.parametrize("precision", [FINE, COARSE], ids=["fine", "coarse"])
@pytest.mark.parametrize("scale", [1, 2.5])
def test_scores_that_sink_under_the_rough_inverse_are_right_or_flagged(scale, precision):
    random = np.random.default_rng(0)
    keys = linear(INPUT, -np.eye(WIDTH), "")
    attrs = {"heads": 1, "scale": scale, "bias": None}
    node = Node(Op.ATTENTION, (INPUT, keys, INPUT), INPUT.shape, attrs)
    # Tokens that are nearly alike have only low scores, and the lower the longer they are.
    sinking = np.linspace(0, 1.7, 200)[:, None, None] + random.normal(0, 0.1, (200, TOKENS, WIDTH))
    calibration = random.uniform(-1.5, 1.5, (256, TOKENS, WIDTH))
    found, exact, flagged = answered_and_exact(node, calibration, sinking, precision)
    assert 0.1 < flagged < 0.7
    np.testing.assert_allclose(found, exact, atol=6e-3)


@pytest.mark.parametrize("precision", [FINE, COARSE], ids=["fine", "coarse"])
def test_a_variance_under_its_rough_estimate_is_right_or_flagged(precision):
    rows = np.random.default_rng(0).choice([-1.0, 1.0], (200, TOKENS, WIDTH))
    node = Node(Op.NORMALIZE, (INPUT,), INPUT.shape, {"centred": False, "epsilon": 1e-12})
    calibration = rows * np.geomspace(0.3, 30, TOKENS)[:, None]
    sinking = rows * np.geomspace(0.003, 3, 200)[:, None, None]
    found, exact, flagged = answered_and_exact(node, calibration, sinking, precision)
    assert 0.3 < flagged < 0.67
    np.testing.assert_allclose(found, exact, rtol=3e-3)


@pytest.mark.parametrize("ending", ["rows", "first", "causal"])
def test_leaving_out_the_paddings_copies_changes_no_range(ending):
    random = np.random.default_rng(0)
    mask = (np.arange(TOKENS) < random.integers(1, TOKENS + 1, (40, 1))).astype(int)
    hidden, mask = pad_tokens(random.normal(size=(40, TOKENS, WIDTH)), mask, TOKENS)
    attrs = {"heads": 2, "scale": 0.7, "bias": None}
    if ending == "causal":
        attrs |= {"visible": np.tri(TOKENS, dtype=bool), "cache": "growing"}
    mixed = Node(Op.ATTENTION, (INPUT,) * 3, INPUT.shape, attrs)
    last = Node(Op.NORMALIZE, (mixed,), INPUT.shape, {"centred": False, "epsilon": 1e-3})
    last = Node(Op.FIRST_TOKEN, (last,), (1, WIDTH)) if ending == "first" else last
    graph = narrow_to_first_token(Graph(last, TOKENS))
    budgets = {n: Budget(1e-3, 0.3) for n in graph.nodes() if n.op in (Op.ATTENTION, Op.NORMALIZE)}
    # Beside a function of the user's, used or not, every row is computed.
    few, every = (
        approximate(graph, hidden, mask, with_built_in(custom), budgets)[0].nodes()
        for custom in (None, {"relu": lambda x, _: x})
    )
    for ours, theirs in zip(few, every, strict=True):
        assert (ours.op, ours.peak) == (theirs.op, pytest.approx(theirs.peak, rel=1e-3))
        assert ours.attrs.get("ranges", []) == pytest.approx(theirs.attrs.get("ranges", []), 1e-3)


def test_an_outlier_feature_leaves_the_others_precise():
    hidden = np.random.default_rng(0).uniform(-4, 4, (64, TOKENS, WIDTH))
    hidden[..., 3] *= 25
    node = Node(Op.ACTIVATION, (INPUT,), INPUT.shape, {"function": "gelu"})
    found, exact = simulated_and_exact(node, hidden, 3e-3)
    assert np.sqrt(np.mean((found - exact) ** 2)) < 3e-3


@pytest.mark.parametrize("function", ["gelu", "tanh"])
@pytest.mark.parametrize("radius", [2, 12, 60])
def test_the_pseudo_sign_composite_meets_its_error(function, radius):
    hidden = np.random.default_rng(0).uniform(-1, 1, (64, TOKENS, WIDTH)) ** 3 * radius
    node = Node(Op.ACTIVATION, (INPUT,), INPUT.shape, {"function": function})
    found, exact = simulated_and_exact(node, hidden, 1e-3, {function: "pseudo-sign"})
    np.testing.assert_allclose(found, exact, atol=1.2e-3)


@pytest.mark.parametrize("ratio", [2, 100, 20_000])
@pytest.mark.parametrize("error", [0.15, 1e-3])
def test_a_relative_fit_holds_wherever_its_guard_is_silent(ratio, error):
    fitted = fit(np.reciprocal, 1, ratio, error, relative=True)
    unit = np.cos(np.linspace(0, np.pi, 20_000)) * (1 + guard_slack(fitted.guard_depth))
    x = 1 + (unit + 1) * (ratio - 1) / 2
    assert x.min() > 0
    assert np.abs(chebyshev_series(unit, fitted.series) * x - 1).max() < 1.2 * fitted.error


@pytest.mark.parametrize("period", [(), (3,), (64,), (100,), (2, 1)])
@pytest.mark.parametrize("terms", [1, 2, 7, 64])
def test_series_agree_with_numpy(period, terms):
    random = np.random.default_rng(terms)
    x = random.uniform(-1, 1, (5, 2, period[-1] if len(period) == 1 else 37))
    series = random.normal(size=(terms, *period))
    expected = chebyshev.chebval(x, series, tensor=False)
    np.testing.assert_allclose(chebyshev_series(x, series), expected, atol=1e-11)


def test_centring_finds_a_vector_that_all_keys_share():
    random = np.random.default_rng(0)
    queries, keys = random.normal(size=(2, 64, TOKENS, 4))
    shared = np.array([9.0, -4, 0, 2])
    scores = (queries @ (keys / 10 + shared).swapaxes(1, 2))[:, None]
    slopes, offsets = centre_rows(queries, scores, np.array(True), np.ones((64, TOKENS), bool))
    np.testing.assert_allclose(slopes[0], shared, atol=0.05)
    rest = scores[:, 0] - (queries @ slopes[0] + offsets[0])[..., None]
    assert np.abs(special.logsumexp(rest / 2, axis=-1)).max() < 0.3


def test_sensitivity_follows_the_weights_after_a_function():
    node = Node(Op.ACTIVATION, (INPUT,), INPUT.shape, {"function": "tanh"})
    weight = np.arange(WIDTH, dtype=float)[None]
    first = Node(Op.FIRST_TOKEN, (node,), (1, WIDTH))
    output = Node(Op.LINEAR, (first,), (1, 1), {"weight": weight, "bias": np.zeros(1)})
    found = sensitivities(Graph(output, TOKENS), np.zeros((3, TOKENS, WIDTH)), np.ones((3, TOKENS)))
    np.testing.assert_allclose(found[node], weight[0] ** 2, rtol=1e-6)
