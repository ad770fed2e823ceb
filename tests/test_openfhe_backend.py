"""The `openfhe` back end, and each of our operations against OpenFHE's, on toy rings."""

import gc
import json
import math
import os
import re
import sys
from functools import partial

import numpy as np
import pytest
from random_programs import random_case
from support import TEXTS, TOY_LOG_DEGREE, run_encrypted

from fheformer import FHEModel
from fheformer.cli.main import main
from fheformer.convert.recipes import choose_recipe
from fheformer.errors import BackendError
from fheformer.ir.first_rules import first_giant_step
from fheformer.ir.program import Code, Instruction, Program
from fheformer.ir.splits import dense_counts
from fheformer.runtime.backends.openfhe.backend import OpenFHEBackend
from fheformer.runtime.backends.openfhe.chain import Chain
from fheformer.runtime.backends.openfhe.library import load
from fheformer.storage.model_files import ServerModel

SLOTS = 64
RANDOM = np.random.default_rng(0)
TERMS = np.array([(o, i, k) for o in range(2) for i in range(2) for k in (-9, 0, 1, 2, 30)])


def dense(cyclic, folded):
    weights = RANDOM.normal(size=(11, 13)).astype(np.float32)
    method = {"cyclic": cyclic, "folded": folded}
    method["giant_step"] = first_giant_step(
        partial(dense_counts, *weights.shape, 8, cyclic, folded)
    )
    return Code.DENSE, 2, 2, {"weights": weights, "columns": 8, **method}


def series(degree, period):
    table = RANDOM.uniform(-1, 1, (degree + 1, period))
    return Code.POLYNOMIAL, 1, 2, {"coefficients": table, "guard_depth": 7}


# The operation, its numbers of inputs and outputs, and its attributes.
STEPS = {
    "add": (Code.ADD, 2, 1, {}),
    "add_plain": (Code.ADD_PLAIN, 1, 1, {"constant": RANDOM.normal(size=(1, 8))}),
    "rotate": (Code.ROTATE, 1, 1, {"steps": -5}),
    "twice_real": (Code.TWICE_REAL, 1, 1, {}),
    "lower": (Code.LOWER, 1, 1, {}),
    "multiply": (Code.MULTIPLY, 4, 1, {}),
    "transform": (
        Code.TRANSFORM,
        2,
        2,
        {"terms": TERMS, "diagonals": RANDOM.random((20, 16)), "giant_step": 4},
    ),
    "dense": dense(cyclic=False, folded=False),
    "dense_folded": dense(cyclic=False, folded=True),
    "dense_cyclic": dense(cyclic=True, folded=True),
    **{f"series_{degree}": series(degree, 8) for degree in (1, 2, 3, 16, 22, 63)},
    "series_alike": series(31, 1),
    "bootstrap": (Code.BOOTSTRAP, 1, 1, {"period": SLOTS, "bound": 1.0}),
    "bootstrap_pair": (Code.BOOTSTRAP, 2, 2, {"period": SLOTS, "bound": 9.0}),
}


@pytest.fixture(scope="module")
def library():
    try:
        return load(1)
    except BackendError as error:
        if os.environ.get("FHEFORMER_REQUIRE_OPENFHE"):
            raise
        pytest.skip(str(error))


def keyed(program):
    backend = OpenFHEBackend(threads=1, progress=False)
    backend.make_keys(program)
    return backend


def run_on(backend, slots):
    return backend.decrypt_slots(backend.evaluate(backend.encrypt_slots(slots), False))


def on_openfhe(program, slots):
    return run_on(keyed(program), slots)


def single_step(name):
    op, inputs, outputs, attrs = STEPS[name]
    results = list(range(inputs, inputs + outputs))
    step = Instruction(op, list(range(inputs)), results, attrs)
    recipe = choose_recipe(TOY_LOG_DEGREE, 9, 40, insecure=True)
    return Program(recipe, SLOTS, [step.input_level(0)] * inputs, [step], results)


@pytest.mark.parametrize("name", STEPS)
def test_each_operation_agrees_with_openfhe(library, name):
    program = single_step(name)
    period = 8 if name == "dense_cyclic" else SLOTS
    values = np.random.default_rng(1).uniform(-0.99, 0.99, (len(program.input_levels), period))
    slots = np.tile(values, SLOTS // period)
    ours, theirs = np.array(run_encrypted(program, slots)), on_openfhe(program, slots)
    assert np.abs(ours).max() > 0.5
    allowed = 1e-4 if name.startswith("bootstrap") else 1e-5
    np.testing.assert_allclose(ours[0], theirs[0], atol=allowed)
    # A guard's scale is only approximate.
    np.testing.assert_allclose(ours, theirs, atol=0.05 if "series" in name else allowed)


@pytest.mark.parametrize("seed", [0, 4, 5])
def test_packed_programs_compute_their_graph(library, seed):
    program, wiring, slots, expected = random_case(seed)
    (result,) = wiring.gather(on_openfhe(program, slots[0])[None])
    np.testing.assert_allclose(result, expected, atol=1e-4 * max(np.abs(expected).max(), 1))


def test_run_answers_from_a_converted_folder(library, toy_folder, capsys):
    options = ["--backend", "openfhe", "--insecure-log-degree", str(TOY_LOG_DEGREE), "--json"]
    assert main(["run", str(toy_folder), "--text", TEXTS[0], *options]) == 0
    report = json.loads(capsys.readouterr().out)
    (result,) = report["results"]
    np.testing.assert_allclose(result["logits"], result["reference_logits"], atol=0.05)
    assert (report["backend"], report["simulated"]) == ("openfhe", False)
    assert report["log_qp"] > 2000
    assert report["key_switches"] > 0


def test_an_input_out_of_range_shows_in_the_guard(library):
    slots = np.full((1, SLOTS), 0.5)
    slots[0, 7] = 1.02
    assert np.abs(on_openfhe(single_step("series_3"), slots)[1]).max() > 2**26


def test_keys_last_while_any_session_does(library):
    program, slots = single_step("rotate"), np.arange(SLOTS)[None] / SLOTS
    session = keyed(program)
    on_openfhe(program, slots)
    gc.collect()
    rotated = run_on(session, slots)
    np.testing.assert_allclose(rotated, np.roll(slots, 5), atol=1e-6)
    del session
    gc.collect()
    assert not library.CryptoContext.GetAllEvalMultKeys()


def test_the_chain_is_within_our_security_table(library, secure_folder):
    chain = Chain.choose(library, ServerModel.load(secure_folder).stages.start)
    assert (chain.degree, chain.insecure) == (1 << 17, False)
    assert chain.log_qp <= 3523


@pytest.mark.parametrize(("primes", "bits", "digits"), [(40, 58, 2), (35, 59, 2), (43, 59, 3)])
def test_log_qp_bounds_the_modulus_of_real_keys(library, primes, bits, digits):
    chain = Chain(1024, SLOTS, primes, bits, digits, [], insecure=True)
    context = chain.make_context(library)
    secret = context.KeyGen().secretKey
    context.EvalMultKeyGen(secret)
    (key,) = context.GetEvalMultKeyVector(secret.GetKeyTag())
    text = re.sub(r"\s", "", library.Serialize(key, library.JSON))
    library.ClearEvalMultKeys()
    moduli = set(map(int, re.findall(r'\],"m":\{"v":(\d+)', text)))
    assert len(moduli) > primes
    assert chain.log_qp - 62 < sum(map(math.log2, moduli)) <= chain.log_qp


def test_without_the_wheel_the_error_names_what_it_needs(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "openfhe", None)
    monkeypatch.setattr(FHEModel, "from_pretrained", lambda *_, **__: pytest.fail("converted"))
    assert main(["run", "any/model", "--text", "a", "--backend", "openfhe"]) == 1
    message = capsys.readouterr().err
    assert "CPython 3.10 on x86-64 Linux" in message
    assert "fheformer[openfhe]" in message
