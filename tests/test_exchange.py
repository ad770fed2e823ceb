"""keygen, encrypt, evaluate and decrypt, as separate steps over files."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import python

from fheformer import FHEFormerError, commands

TOY = {"allow_insecure": True}
# Runs a command, and fails if it loaded a deep-learning library.
LIGHT = """
import sys
from fheformer.cli.main import main
code = main(sys.argv[1:])
sys.exit(code or " ".join({"torch", "transformers"} & set(sys.modules)) or 0)
"""


@pytest.fixture(scope="module")
def exchanged(toy_folder, tmp_path_factory):
    """Each side has only its half and the files that the other sent."""
    root = tmp_path_factory.mktemp("exchange")
    for half in ("client", "server"):
        shutil.copytree(toy_folder / half, root / half)
    (root / "texts.txt").write_text("a gripping film\na dull story\n")
    for line in (
        "keygen client -o keys --allow-insecure",
        "encrypt client --key keys/secret.key --input texts.txt -o request --allow-insecure",
        "evaluate server --keys keys/evaluation.keys request -o response",
        "decrypt client --key keys/secret.key response --allow-insecure --json",
    ):
        done = python("-c", LIGHT, *line.split(), cwd=root)
        assert done.returncode == 0, done.stderr
    return root, json.loads(done.stdout)


def test_four_processes_give_the_plain_answers_without_torch(exchanged, toy_model):
    root, report = exchanged
    plain = toy_model.reference(["a gripping film", "a dull story"])
    np.testing.assert_allclose([one["logits"] for one in report["results"]], plain, atol=0.05)
    labels = [toy_model.info.labels[one.argmax()] for one in plain]
    assert [one["label"] for one in report["results"]] == labels
    assert (root / "keys/secret.key").stat().st_mode & 0o777 == 0o600


def test_only_force_replaces_a_secret_key(exchanged, tmp_path):
    root, keys = exchanged[0], tmp_path / "keys"
    keys.mkdir()
    secret = shutil.copy(root / "keys/secret.key", keys / "secret.key")
    before, client = secret.read_bytes(), root / "client"
    for attempt in (
        lambda: commands.keygen(client, keys, **TOY),
        lambda: commands.encrypt(client, "a film", key=secret, output=secret, **TOY),
        lambda: commands.evaluate(root, root / "request", keys=keys, output=secret),
    ):
        with pytest.raises(FHEFormerError, match="force"):
            attempt()
    assert secret.read_bytes() == before

    commands.keygen(client, keys, force=True, progress=False, **TOY)
    with pytest.raises(FHEFormerError, match="another secret key"):
        commands.decrypt(client, root / "response", key=secret, **TOY)
    with pytest.raises(FHEFormerError, match="another secret key"):
        commands.evaluate(root, root / "request", keys=keys / "evaluation.keys", output=keys / "r")


def test_keygen_spares_evaluation_keys_whose_secret_is_kept_elsewhere(exchanged, tmp_path):
    shutil.copy(original := exchanged[0] / "keys/evaluation.keys", tmp_path)
    with pytest.raises(FHEFormerError, match=r"evaluation\.keys exists.*`force=True"):
        commands.keygen(exchanged[0], tmp_path, **TOY)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [original.read_bytes()]


@pytest.mark.parametrize(
    ("request_file", "keys", "output", "message"),
    [
        ("response", "keys/evaluation.keys", "new", "holds the response"),
        ("request", "keys/secret.key", "new", "holds the secret key"),
        ("texts.txt", "keys/evaluation.keys", "new", "not a fheformer file"),
        ("missing", "keys/evaluation.keys", "new", "cannot read"),
        ("request", "keys/evaluation.keys", "keys", "cannot write"),
        ("request", "keys/evaluation.keys", "texts.txt/new", "cannot write"),
        ("request", "keys/evaluation.keys", "keys/evaluation.keys", "one of the inputs"),
    ],
)
def test_a_wrong_file_is_named(exchanged, request_file, keys, output, message):
    root = exchanged[0]
    with pytest.raises(FHEFormerError, match=message):
        commands.evaluate(root, root / request_file, keys=root / keys, output=root / output)
    assert not (root / "new").exists()


def test_keys_and_requests_for_another_model_are_refused(exchanged, secure_folder):
    root = exchanged[0]
    files = {"keys": root / "keys/evaluation.keys", "output": root / "new"}
    with pytest.raises(FHEFormerError, match="another model"):
        commands.evaluate(secure_folder, root / "request", **files)
    with pytest.raises(FHEFormerError, match="other parameters"):
        commands.decrypt(secure_folder, root / "response", key=root / "keys/secret.key")


def test_a_response_to_another_request_is_refused(exchanged, tmp_path):
    root, report = exchanged
    options = {"key": root / "keys/secret.key", **TOY}
    own = commands.decrypt(root, root / "response", request=root / "request", **options)
    assert own["results"] == report["results"]
    # Even the same texts make another request.
    commands.encrypt(root, ["a gripping film", "a dull story"], output=tmp_path / "r", **options)
    with pytest.raises(FHEFormerError, match="answers another request"):
        commands.decrypt(root, root / "response", request=tmp_path / "r", **options)


def test_a_response_names_its_request_in_memory_too(toy_sides):
    client, server = toy_sides
    first, second = client.encrypt("a gripping film"), client.encrypt("a dull story")
    response = server.evaluate(first, progress=False)
    assert client.decrypt(response, request=first).status == ["ok"]
    with pytest.raises(FHEFormerError, match="answers another request"):
        client.decrypt(response, request=second)
    with pytest.raises(FHEFormerError, match="does not say which request"):
        client.decrypt(replace(response, request_digest=None), request=first)
