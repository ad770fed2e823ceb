"""The CUDA launcher, and GPUs that are wrong, slow, small or dying, on a mock of the driver."""

import json
from contextlib import closing
from unittest import mock

import numpy as np
import pytest
from gpus import build_mock_driver
from serving import TOKENS, Served
from support import TOY_LOG_DEGREE, python
from tiny_models import make_checkpoint

from fheformer import Client, FHEModel, commands

PAST_THE_SELF_TEST = "2000"  # launches
# The command, where every GPU wins the race against the CPU.
FAST_GPU = (
    "import sys; from fheformer import _native; from fheformer.cli.main import main;"
    "_native.Gpu.time_key_switch = lambda *_: ({}, 0.1); sys.exit(main())"
)


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build_mock_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A model, its keys, a request, and the CPU's response."""
    root = tmp_path_factory.mktemp("files")
    source = make_checkpoint(root / "plain", num_hidden_layers=1)
    model = FHEModel.from_pretrained(source, max_length=4, insecure_log_degree=TOY_LOG_DEGREE)
    model.save_pretrained(folder := root / "model")
    commands.keygen(folder, root, allow_insecure=True, progress=False)
    toy = {"key": root / "secret.key", "allow_insecure": True}
    commands.encrypt(folder, ["good"], output=root / "request", **toy)
    where = {"keys": root / "evaluation.keys", "output": root / "expected", "device": "cpu"}
    commands.evaluate(folder, root / "request", progress=False, **where)
    return root


@pytest.fixture
def evaluate(driver, files, tmp_path):
    """Return the report, after a check of the response; or else the error."""

    def run(device, gpu_seconds=0.01, **faults):
        arguments = [files / "model", files / "request", "--keys", files / "evaluation.keys"]
        arguments += ["-o", response := tmp_path / "response", "--device", device, "--json"]
        faults = {f"MOCK_CUDA_{name.upper()}": value for name, value in faults.items()}
        done = python(
            "-c", FAST_GPU.format(gpu_seconds), "evaluate", *arguments, env=driver | faults
        )
        assert "Traceback" not in done.stderr
        if done.returncode:
            assert (done.returncode, response.exists()) == (1, False)
            return done.stderr.splitlines()[-1]
        assert response.read_bytes() == (files / "expected").read_bytes()
        return json.loads(done.stdout)

    return run


def test_auto_takes_a_gpu_only_if_it_is_faster(evaluate):
    report = evaluate("auto")
    assert (report["device"], report["device_name"]) == ("cuda", "Mock GPU")
    report = evaluate("auto", gpu_seconds=0.2)
    assert report["device"] == "cpu"
    assert "Mock GPU takes 200.0 ms for a key switch, and the CPU 100.0 ms" in report["notes"][-1]


def test_a_gpu_that_computes_wrongly_gets_no_request(evaluate):
    assert "failed its self-test, since its key switch" in evaluate("cuda", skips="expand")
    report = evaluate("auto", skips="encode")
    assert report["device"] == "cpu"
    assert "its encoding of weights is not the CPU's" in report["notes"][-1]


def test_a_gpu_that_dies_is_an_error_only_if_it_was_named(evaluate):
    error = evaluate("cuda", fails_at=PAST_THE_SELF_TEST)
    assert "--device cuda cannot be used, since CUDA could not" in error
    assert "uncorrectable ECC error" in error
    report = evaluate("auto", fails_at=PAST_THE_SELF_TEST)
    assert report["device"] == "cpu"
    assert "uncorrectable ECC error" in report["notes"][-1]


def test_a_full_gpu_says_so(evaluate):
    assert "Mock GPU ran out of memory" in evaluate("cuda", mib="20")


def test_a_server_whose_gpu_dies_loses_no_job(driver, files, tmp_path):
    with mock.patch.dict("os.environ", driver, MOCK_CUDA_FAILS_AT=PAST_THE_SELF_TEST):
        server = Served(files / "model", tmp_path, "--device", "cuda").start()
    options = {"token": TOKENS["first"], "allow_insecure": True, "progress": False}
    plain = FHEModel.from_pretrained(files / "model", insecure_log_degree=TOY_LOG_DEGREE)
    try:
        assert server.call("GET", "/v1/model").json()["device"] == "cuda"
        with closing(Client.from_url(server.url, tmp_path / "keys", **options)) as client:
            for text in ("good", "bad"):
                found = client.decrypt(client.evaluate(client.encrypt(text))).logits
                np.testing.assert_allclose(found, plain.reference(text), atol=0.05)
        assert server.call("GET", "/v1/model").json()["device"] == "cpu"
    finally:
        server.kill()
    assert "The cuda device is not used, since" in server.log.read_text()
