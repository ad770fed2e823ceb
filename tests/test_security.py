"""What each side holds, loads and learns."""

import json
import stat
from dataclasses import replace

import numpy as np
import pytest
from support import TEXTS, TOY_LOG_DEGREE, python
from tiny_models import make_checkpoint

from fheformer import Client, FHEModel, _native
from fheformer.convert.recipes import choose_recipe
from fheformer.errors import FormatError, RecipeError
from fheformer.ir.native import make_context, native_parameters
from fheformer.runtime.transport import unseal
from fheformer.storage.model_files import ClientModel, ServerModel

# log QP for 128 bits at N = 2^16: a uniform ternary secret, and one of weight 32.
DENSE_LIMIT, SPARSE_LIMIT, RESPONSE_LIMIT = 1747, 349, 106

NO_TORCH = "import sys; assert not {'torch', 'transformers'} & set(sys.modules)"
ENCRYPT = f"""
from fheformer import Client
client = Client.from_pretrained("client", allow_insecure=True)
client.save_secret_key("secret.key")
client.generate_keys().save("../server_side/evaluation.keys")
client.encrypt({TEXTS!r}).save("../server_side/request")
{NO_TORCH}
"""
EVALUATE = f"""
from fheformer import Request, Server, _native
del _native.SecretKey
server = Server.from_pretrained("server", "evaluation.keys")
server.evaluate(Request.load("request")).save("response")
{NO_TORCH}
"""
DECRYPT = f"""
from fheformer import Client, Response
client = Client.from_pretrained("client", "secret.key", allow_insecure=True)
print(client.decrypt(Response.load("../server_side/response")).logits.tolist())
{NO_TORCH}
"""


def test_a_server_process_answers_from_evaluation_keys_alone_and_no_side_loads_torch(
    toy_model, tmp_path
):
    toy_model.save_pretrained(tmp_path)
    for half in ("client", "server"):
        (tmp_path / f"{half}_side").mkdir()
        (tmp_path / half).rename(tmp_path / f"{half}_side" / half)
    for side, script in (("client", ENCRYPT), ("server", EVALUATE), ("client", DECRYPT)):
        done = python("-c", script, cwd=tmp_path / f"{side}_side")
        assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(json.loads(done.stdout), toy_model.reference(TEXTS), atol=0.05)

    secret = tmp_path / "client_side" / "secret.key"
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    coefficients = secret.read_bytes()[-1500:-1300]
    for path in (tmp_path / "server_side").rglob("*"):
        assert path.is_dir() or coefficients not in path.read_bytes()


def test_every_keys_modulus_is_within_the_table(secure_folder):
    info = FHEModel.from_pretrained(secure_folder).info
    chain = info.recipe
    assert (chain.log_degree, info.security_bits) == (16, 128)
    assert {spec[0] for spec in info.forecast.key_specs} >= {"to_sparse", "from_sparse"}
    for spec in info.forecast.key_specs:
        kind, _, specials, low, high = spec
        bits = np.log2([*chain.low[:low], *chain.high[:high], *chain.special[:specials]]).sum()
        # A key for a low level leaves whole special primes out.
        left_out = (bits - native_parameters(chain).key_modulus_bits(spec)) / 48
        assert left_out == pytest.approx(max(round(left_out), 0), abs=1e-3)
        limits = {"to_sparse": SPARSE_LIMIT / 3, "to_response": RESPONSE_LIMIT}
        assert bits <= limits.get(kind, DENSE_LIMIT)
    assert info.forecast.request_bytes < 400_000
    assert info.forecast.response_bytes < 50_000


def test_the_response_secret_fills_its_ring_and_a_smaller_ring_is_refused(secure_folder):
    context = make_context(ClientModel.load(secure_folder).info.recipe, 1)
    coefficients = _native.SecretKey(context).coefficients()
    small = coefficients[1 << 16 : 2 << 16].reshape(1 << 12, 16)
    assert not small[:, 1:].any()
    assert 0.6 < np.mean(small[:, 0] != 0) < 0.73
    small[1::2] = 0
    with pytest.raises(ValueError, match="degree 2048 is below 128-bit security"):
        _native.SecretKey(context, coefficients).make_keys([("to_response", 1, 1, 1, 0)])


@pytest.mark.parametrize("levels", range(1, 24))
def test_every_chain_that_can_be_chosen_is_within_the_table(levels):
    chain = choose_recipe(16, levels, 40)
    try:
        native_parameters(chain)
    except RecipeError:
        assert levels > 18
    else:
        assert np.log2(chain.low + chain.high + chain.special).sum() <= DENSE_LIMIT


def test_parameters_and_keys_past_the_table_are_refused(secure_folder):
    long = choose_recipe(16, 30, 40, insecure=True)
    with pytest.raises(RecipeError, match="below 128-bit security"):
        native_parameters(replace(long, insecure=False))
    # A server that asks for the sparse secret's key at a large modulus must not get it.
    secret = _native.SecretKey(make_context(ClientModel.load(secure_folder).info.recipe, 1))
    with pytest.raises(ValueError, match="does not fit"):
        secret.make_keys([("to_sparse", 1, 1, 12, 0)])


def test_toy_parameters_need_the_insecure_switch(toy_folder):
    for opener in (Client, FHEModel):
        with pytest.raises(FormatError, match="toy parameters"):
            opener.from_pretrained(toy_folder)


def test_the_client_half_holds_no_layer_weights(toy_folder):
    steps = ServerModel.load(toy_folder).stages.start.instructions
    rows = [step.attrs["weights"][0] for step in steps if "weights" in step.attrs]
    client, server = ((toy_folder / h / f"{h}.fhe").read_bytes() for h in ("client", "server"))
    assert len(rows) == 14
    for row in rows:
        assert row.tobytes() in server
        assert row.tobytes() not in client
        assert row.astype(float).tobytes() not in client


def test_requests_show_nothing_of_the_text_and_ignore_numpys_seed(toy_sides):
    client, _ = toy_sides
    requests = []
    for text in ("", "", "how do vaccines work in the water"):
        np.random.seed(0)
        requests.append(client.encrypt(text).ciphertexts[0])
    assert len({tuple(map(len, request)) for request in requests}) == 1
    assert not set(requests[0]) & set(requests[1])


def test_a_response_holds_only_the_outputs_and_the_health_value(toy_sides, toy_folder):
    client, server = toy_sides
    response = server.evaluate(client.encrypt("a gripping film"), progress=False)
    wiring = ClientModel.load(toy_folder).wiring
    logits, health = unseal(client._secret, wiring, response.ciphertexts[0])
    grid, answer = logits.reshape(wiring.rows, -1), client.decrypt(response).logits
    assert np.abs(grid[:, :2] - answer).max() < 1e-3
    assert np.abs(grid[:, 2:]).max() < 1e-6
    assert np.ptp(health) < wiring.health_limit / 10


def test_a_per_token_response_holds_nothing_for_the_padding(tmp_path):
    checkpoint = make_checkpoint(tmp_path / "a", task="question-answering", num_hidden_layers=1)
    model = FHEModel.from_pretrained(checkpoint, max_length=7, insecure_log_degree=TOY_LOG_DEGREE)
    model.save_pretrained(tmp_path / "b")
    wiring, (client, server) = (
        ClientModel.load(tmp_path / "b").wiring,
        model.connect(progress=False),
    )
    response = server.evaluate(client.encrypt("good"), progress=False)
    slots = unseal(client._secret, wiring, response.ciphertexts[0])[0]
    assert np.count_nonzero(np.abs(slots) > 1e-5) == client.decrypt(response).logits[0].size == 6
