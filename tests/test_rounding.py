"""What a server could learn of the key from decrypted values, and the rounding that stops it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import transformers
from support import TEXTS, TOY_LOG_DEGREE
from tiny_models import make_checkpoint

from fheformer import Client, FHEModel, Response
from fheformer.runtime.offline_product import ProductClient, ProductServer
from fheformer.runtime.transport import unseal
from fheformer.storage.model_files import ClientModel

SECRET_DEGREE = 64  # of a toy ring's responses
FULL_TEXT = "the film was not very good"
SMALL = {"task": "feature-extraction", "num_hidden_layers": 1, "intermediate_size": 16}
TOY = {"max_length": 8, "insecure_log_degree": TOY_LOG_DEGREE}


@pytest.fixture(scope="module")
def exchange(tmp_path_factory):
    """A model whose features fill its output's slots, a key, and a response under that."""
    root = tmp_path_factory.mktemp("rounding")
    model = FHEModel.from_pretrained(make_checkpoint(root / "plain", **SMALL), **TOY)
    model.save_pretrained(root / "model")
    client, server = model.connect(progress=False)
    client.save_secret_key(root / "key")
    response = server.evaluate(client.encrypt(FULL_TEXT), progress=False)
    return ClientModel.load(root / "model"), root / "key", response


def opened(half, key, response):
    """Return one period of the first output's slots: with all its digits, and as users get it."""
    client = Client(half, key, allow_insecure=True)
    period, places = half.wiring.shapes[0][0], half.wiring.results.ravel()
    exact = unseal(client._secret, half.wiring, response.ciphertexts[0])[0, :period]
    shared = exact.copy()
    shared[places] = client.decrypt(response).results[0].ravel()
    return exact, shared


def coefficients(half, slots):
    """CKKS's encoding, unrounded. Slot j is the value at the 5^j-th power of a root of unity."""
    period, bound = half.wiring.shapes[0]
    powers = np.outer([pow(5, j, 4 * period) for j in range(period)], range(2 * period))
    cosines = np.cos(np.pi * (powers % (4 * period)) / (2 * period))
    return slots @ cosines / period * half.info.recipe.low[0] / (2 * bound)


def solve(rows, prime):
    """Gaussian elimination on [equations, unknowns + 1], modulo a prime."""
    rows = rows.astype(object) % prime
    for k in range(rows.shape[1] - 1):
        pivot = k + np.flatnonzero(rows[k:, k])[0]
        rows[[k, pivot]] = rows[[pivot, k]]
        row = rows[k] * pow(int(rows[k, k]), -1, prime) % prime
        rows = (rows - np.outer(rows[:, k], row)) % prime
        rows[k] = row
    return [(x + prime // 2) % prime - prime // 2 for x in rows[: rows.shape[1] - 1, -1]]


def key_from(half, response, slots):
    """A plaintext is body + mask * secret, and its real slots give coefficient k less -k."""
    degree, blob = 2 * len(slots), response.ciphertexts[0][0]
    residues = np.frombuffer(blob, np.uint8).reshape(2, degree, -1).astype(np.int64)
    body, mask = residues @ 256 ** np.arange(residues.shape[2])
    shifts = range(0, degree, degree // SECRET_DEGREE)
    products = np.transpose([np.append(-mask[degree - k :], mask[: degree - k]) for k in shifts])
    k = np.arange(1, len(slots))
    known = np.rint(2 * coefficients(half, slots)[k]).astype(np.int64) - (body[k] - body[-k])
    return solve(np.c_[products[k] - products[-k], known], half.info.recipe.low[0])


def with_tolerance(half, tolerance):
    check = replace(half.info.self_check, tolerance=tolerance)
    return replace(half, info=replace(half.info, self_check=check))


@pytest.mark.parametrize("tolerance", [0.05, 1e-12])
def test_unrounded_outputs_give_the_key_away_and_decrypted_ones_do_not(exchange, tolerance):
    half, key, response = exchange
    degree = 1 << TOY_LOG_DEGREE
    stored = Client(half, key, allow_insecure=True)._secret.coefficients()
    secret = stored[degree : 2 * degree : degree // SECRET_DEGREE].tolist()
    exact, shared = opened(with_tolerance(half, tolerance), key, response)
    assert key_from(half, response, exact) == secret
    assert not any(np.equal(key_from(half, response, shared), secret))


@pytest.mark.parametrize("tolerance", [None, 1, 0.05, 1e-3, 1e-5, 1e-7, 1e-12])
def test_rounding_leaves_the_deviation_of_lwe_at_every_tolerance(exchange, tolerance):
    half, key, response = exchange
    exact, shared = opened(with_tolerance(half, tolerance), key, response)
    assert coefficients(half, shared - exact).std() > 3.2
    assert np.abs(shared - exact).max() <= max((tolerance or 0.05) / 512, 1e-7)


@pytest.mark.parametrize("name", ["1-packets", "1-large-requests"])
def test_models_from_before_the_rounding_get_it_too(name):
    folder = Path(__file__).with_name("stored") / name
    half, response = ClientModel.load(folder), Response.load(folder / "response")
    for tolerance in (half.info.self_check.tolerance, 1e-12):
        exact, shared = opened(with_tolerance(half, tolerance), folder / "secret.key", response)
        assert 0 < np.abs(shared - exact).max() < 1e-4
    model = FHEModel.from_pretrained(folder, insecure_log_degree=TOY_LOG_DEGREE)
    assert not (model.simulate("good").logits * 2**13 % 1).any()


def test_a_model_file_cannot_choose_a_finer_grid(exchange):
    half, key, response = exchange
    forged = replace(half, wiring=replace(half.wiring, spacing=1e-30))
    assert np.array_equal(opened(forged, key, response), opened(half, key, response))


def test_logits_lie_on_a_grid_and_a_zero_has_no_sign(toy_model, toy_sides):
    client, server = toy_sides
    logits = client.decrypt(server.evaluate(client.encrypt(TEXTS), progress=False)).logits
    assert not (np.vstack([logits, toy_model.simulate(TEXTS).logits]) * 2**13 % 1).any()
    wiring = toy_model.client_half.wiring
    (zeros,) = wiring.gather(np.full((1, len(wiring.shapes), wiring.slots), -1e-9))
    assert zeros.tobytes() == bytes(zeros.nbytes)


def test_short_embeddings_keep_their_direction(tmp_path):
    plain = transformers.AutoModel.from_pretrained(make_checkpoint(tmp_path, **SMALL))
    for parameter in plain.encoder.layer[-1].output.LayerNorm.parameters():
        parameter.data /= 1000
    options = {"tokenizer": tmp_path, "pooling": "mean", "normalize": True, **TOY}
    model = FHEModel.from_pretrained(plain, **options)
    client, server = model.connect(progress=False)
    found = client.decrypt(server.evaluate(client.encrypt(FULL_TEXT), progress=False)).logits
    assert np.linalg.norm(found - model.reference(FULL_TEXT)) < 0.0125


def test_the_offline_product_is_rounded():
    random = np.random.default_rng(0)
    server = ProductServer(random.normal(size=(8, 64)), 4, bound=1)
    client, terms = ProductClient(server.terms), server.terms
    accepted = server.accept(client.prepare(server.encrypted_weights))
    product = client.decrypt(server.multiply(accepted, client.mask(random.random((4, 8)))))
    whole = np.rint(product * terms.input_scale * terms.weight_scale).astype(np.int64)
    assert np.gcd.reduce(whole.ravel()) / 12**0.5 > 3.2
