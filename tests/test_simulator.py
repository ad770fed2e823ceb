"""The simulator's noise and range flags against really encrypted runs."""

import numpy as np
import pytest
from support import run_encrypted

from fheformer.bench.primitives import PRIMITIVES
from fheformer.convert.approximate.fit import fit
from fheformer.convert.recipes import COARSE, FINE, MEDIUM, choose_recipe
from fheformer.ir.functions import ACTIVATIONS
from fheformer.ir.program import Code, Instruction, Program
from fheformer.runtime.simulator import Simulator

GELU = fit(ACTIVATIONS["gelu"], -20, 20, 1e-3, relative=False).series[:, None]
STEPS = {
    "rotate": (Code.ROTATE, {"steps": 5}, 1),
    "multiply": (Code.MULTIPLY, {}, 2),
    "polynomial": (Code.POLYNOMIAL, {"coefficients": GELU, "guard_depth": 9}, 1),
    "bootstrap": (Code.BOOTSTRAP, {"bound": 2.0}, 1),
    "expand": (Code.EXPAND, {"bounds": [2.0]}, 1),
    "shrink": (Code.SHRINK, {"bound": 500.0}, 1),
}


def single_step(name, slots, precision=FINE):
    op, attrs, inputs = STEPS[name]
    outputs = list(range(inputs, inputs + 1 + (op is Code.POLYNOMIAL)))
    step = Instruction(op, list(range(inputs)), outputs, {**attrs, "period": slots})
    recipe = choose_recipe(13, 9, precision.scale, insecure=True, precision=precision)
    return Program(recipe, slots, [step.input_level(0)] * inputs, [step], outputs)


@pytest.mark.parametrize("slots", [1024, 4096])
@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("precision", [FINE, COARSE], ids=["fine", "coarse"])
def test_simulated_noise_is_within_a_factor_of_two_of_the_real_one(precision, name, slots):
    program = single_step(name, slots, precision)
    inputs = np.random.default_rng(0).uniform(-1, 1, (1, len(program.input_levels), slots))
    exact = Simulator(program, noise=False).run(inputs)[0, 0]
    simulated = Simulator(program).run(inputs)[0, 0] - exact
    real = run_encrypted(program, inputs[0])[0] - exact
    assert 0.5 < real.std() / simulated.std() < 2


@pytest.mark.parametrize(("period", "bound"), [(2, 1), (16, 1), (256, 1), (4096, 1), (4096, 900)])
@pytest.mark.parametrize("precision", [MEDIUM, COARSE], ids=["medium", "coarse"])
def test_a_cheap_bootstrap_is_as_noisy_as_simulated_at_any_period(precision, period, bound):
    program = single_step("bootstrap", 4096, precision)
    program.instructions[0].attrs.update(period=period, bound=bound)
    values = np.random.default_rng(0).uniform(-bound, bound, (1, 1, period))
    inputs = np.tile(values, 4096 // period)
    exact = Simulator(program, noise=False).run(inputs)[0, 0]
    simulated = Simulator(program).run(inputs)[0, 0] - exact
    real = run_encrypted(program, inputs[0])[0] - exact
    # A few slots give too rough an estimate of a deviation.
    assert np.abs(real).max() < 3e-5 if period < 256 else 0.5 < real.std() / simulated.std() < 2


@pytest.mark.parametrize(("giant_step", "copies"), [(0, 1), (2, 1), (3, 1), (4, 2), (6, 3), (4, 4)])
@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (5, 5), (6, 19), (19, 1)], ids=str)
def test_a_folded_matrix_of_any_shape_gives_the_plain_product(shape, giant_step, copies):
    random, (results, blocks) = np.random.default_rng(0), (-(-size // 8) for size in shape)
    weights = random.normal(size=shape).astype(np.float32)
    attrs = {
        "weights": weights,
        "columns": 8,
        "cyclic": False,
        "folded": True,
        "giant_step": giant_step,
        "copies": copies,
    }
    outputs = list(range(blocks, blocks + results))
    step = Instruction(Code.DENSE, list(range(blocks)), outputs, attrs)
    recipe = choose_recipe(10, 2, 40, bootstraps=False, insecure=True)
    rows = random.uniform(-1, 1, (4, 8 * blocks))
    inputs = [block.ravel() for block in np.hsplit(rows, blocks)]
    found = run_encrypted(Program(recipe, 32, [1] * blocks, [step], outputs), inputs)
    found = np.hstack([block.reshape(4, 8) for block in found])[:, : shape[0]]
    np.testing.assert_allclose(found, rows[:, : shape[1]] @ weights.T, atol=1e-5)


def test_a_bootstrap_wraps_in_simulation_as_it_does_encrypted():
    program = single_step("bootstrap", 1024)
    inputs = np.linspace(-2000, 2000, 1024)[None, None]
    real = run_encrypted(program, inputs[0])[0]
    assert np.abs(real - inputs).max() > 1000
    np.testing.assert_allclose(Simulator(program).run(inputs)[0, 0], real, atol=0.01)


@pytest.mark.parametrize("period", [1, 2, 64])
def test_a_response_wraps_in_simulation_as_it_does_encrypted(period):
    program = single_step("shrink", 1024)
    program.instructions[0].attrs["period"] = period
    inputs = np.tile(np.random.default_rng(0).uniform(2e3, 2e4, period), (1, 1, 1024 // period))
    real = run_encrypted(program, inputs[0])[0]
    assert np.abs(real - inputs).max() > 1000
    np.testing.assert_allclose(Simulator(program).run(inputs)[0, 0], real, atol=0.01)


def test_a_product_past_the_modulus_spoils_every_slot_in_simulation_too():
    recipe = choose_recipe(10, 5, 40, insecure=True)
    squares = [Instruction(Code.MULTIPLY, [i, i], [i + 1], level=4 - i) for i in range(5)]
    program = Program(recipe, 512, [5], squares, [5])
    for first, spoils in ((1.1, False), (12.0, True)):
        inputs = np.r_[first, np.ones(511)][None, None]
        for found in (run_encrypted(program, inputs[0])[0], Simulator(program).run(inputs)[0, 0]):
            assert (np.median(np.abs(found - 1)) > 1) == spoils


def test_a_packet_clips_where_a_bootstrap_would_wrap():
    program = single_step("expand", 1024)
    inputs = np.linspace(-2000, 2000, 1024)[None, None]
    real = run_encrypted(program, inputs[0])[0]
    np.testing.assert_allclose(real, inputs[0, 0].clip(-230.46, 230.46), atol=0.01)
    np.testing.assert_allclose(Simulator(program).run(inputs)[0, 0], real, atol=0.01)


def test_a_full_bootstrap_keeps_sixteen_bits_in_the_worst_slot_at_full_security():
    row = PRIMITIVES["bootstrap"](2)
    assert (row["levels_left"], row["scale_bits"]) == (14, 36)
    assert row["worst_slot_bits"] >= 16
