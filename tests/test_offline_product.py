"""NEXUS's offline/online product against NumPy's, and what its messages hide."""

import re

import numpy as np
import pytest

from fheformer import _native
from fheformer.cli.main import main
from fheformer.errors import InputError
from fheformer.runtime.offline_product import ProductClient, ProductServer


def parties(rows, inputs, outputs, seed=0):
    random = np.random.default_rng(seed)
    weights, matrix = random.normal(size=(inputs, outputs)), random.uniform(-8, 8, (rows, inputs))
    server = ProductServer(weights, rows, bound=8)
    return server, ProductClient(server.terms), weights, matrix


def residues(blob):
    return np.frombuffer(blob, np.uint8).reshape(-1, 6) @ 256.0 ** np.arange(6) / 2**48


@pytest.mark.parametrize("kernel", _native.available_kernels())
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 33, 1000), (300, 5, 17), (2, 64, 4096)])
def test_the_client_decrypts_the_product(shape, kernel, monkeypatch):
    monkeypatch.setenv("FHEFORMER_KERNEL", kernel)
    server, client, weights, matrix = parties(*shape)
    # The second is as large as any product can be.
    for one in (matrix, np.tile(8 * np.sign(weights[:, 0]), (len(matrix), 1))):
        accepted = server.accept(client.prepare(server.encrypted_weights))
        product = server.multiply(accepted, client.mask(one))
        np.testing.assert_allclose(client.decrypt(product), one @ weights, atol=2e-4)


def test_another_client_decrypts_nothing_of_a_product():
    server, client, weights, matrix = parties(7, 33, 1000)
    accepted = server.accept(client.prepare(server.encrypted_weights))
    product = server.multiply(accepted, client.mask(matrix))
    errors = np.abs(ProductClient(server.terms).decrypt(product) - matrix @ weights)
    assert np.mean(errors < 1e-2) < 0.01


def test_a_masked_input_is_uniform_and_its_pad_is_used_once():
    server, client, _, matrix = parties(64, 64, 8)
    masked = []
    for _ in range(2):
        client.prepare(server.encrypted_weights)
        masked.append(residues(client.mask(0 * matrix)))
        with pytest.raises(InputError, match="each preparation masks one input"):
            client.mask(matrix)
    for values in (*masked, (masked[0] - masked[1]) % 1):
        counts, _ = np.histogram(values, 8, (0, 1))
        assert np.abs(counts - 512).max() < 130


def test_bad_input_is_refused():
    server, client, weights, matrix = parties(3, 4, 5)
    prepared = client.prepare(server.encrypted_weights)
    refused = {
        "larger than 8": lambda: client.mask(2 * matrix),
        "must be 3 by 4": lambda: client.mask(matrix.T),
        "expected .* bytes": lambda: server.accept(prepared[:-1]),
        "not below its prime": lambda: server.multiply(server.accept(prepared), b"\xff" * 72),
        "from 1 to 4096": lambda: ProductServer(weights, 5000, 1),
        "finite": lambda: ProductServer(weights * np.nan, 1, 1),
    }
    for message, call in refused.items():
        with pytest.raises(InputError, match=message):
            call()


def test_bench_reports_each_phase(capsys):
    assert main(["bench", "offline-product", "--peers"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"setup .* MiB, offline .* MiB, online .* ms and 576 KiB", printed)
    assert float(re.search(r"off by (\S+)", printed)[1]) < 1e-3
