"""Whatever a user can hold from the release still gives its answers.

stored_release/make.py says how the files were made. These tests use public interfaces only, so
that they outlast any change of design.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from serving import Served
from support import TOY_LOG_DEGREE

from fheformer import Client, EvaluationKeys, FHEModel, Request, Response, Server
from fheformer.cli.main import main

STORED = Path(__file__).with_name("stored_release")
ANSWERS = json.loads((STORED / "answers.json").read_text())
TEXTS = ANSWERS["texts"]
CLASSIFIERS = ("bootstraps", "large-requests", "batch", "lut", "label", "server-embeddings")
TOY = {"insecure_log_degree": TOY_LOG_DEGREE}
# Another evaluation differs by its noise, of which tables have most. The plain model differs by
# the approximations too. Any two texts' answers differ by far more than either.
NOISE, APPROXIMATION = 3e-3, 0.02


@pytest.fixture
def held(tmp_path, monkeypatch):
    """Work in a copy, with the release's modes, and so new that nothing in it has expired."""
    root = shutil.copytree(STORED, tmp_path / "held", copy_function=shutil.copyfile)
    for name in ANSWERS["copies"]:
        (root / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(root / "keys/evaluation.keys", root / name)
    for path in root.rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
    for name in ("XDG_CACHE_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.chdir(root)
    return root


def client_of(name):
    key = "batch/secret.key" if name == "batch" else "keys/secret.key"
    return Client.from_pretrained(name, key, threads=1, allow_insecure=True)


def report_of(capsys, line):
    assert not main([*line.split(), "--json"])
    return json.loads(capsys.readouterr().out)


def assert_answers(name, outputs, count=None):
    stored = ANSWERS[name]
    count = count or len(stored["labels"])
    assert outputs.labels == stored["labels"][:count]
    if stored["logits"] is not None:
        np.testing.assert_allclose(outputs.logits, stored["logits"][:count], atol=NOISE)
        np.testing.assert_allclose(outputs.logits, stored["plain"][:count], atol=APPROXIMATION)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_answers_stored_and_new_requests(held, name):
    client = client_of(name)
    assert_answers(name, client.decrypt(Response.load(f"{name}/response")))
    keys = client.generate_keys(progress=False) if name == "batch" else "keys/evaluation.keys"
    server = Server.from_pretrained(name, keys, threads=1)
    stored, new = Request.load(f"{name}/request"), client.encrypt(TEXTS[0])
    assert_answers(name, client.decrypt(server.evaluate(stored, progress=False)))
    assert_answers(name, client.decrypt(server.evaluate(new, progress=False)), 1)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_is_simulated_and_saved_again(held, name):
    model, stored = FHEModel.from_pretrained(name, **TOY), ANSWERS[name]
    assert_answers(name, model.simulate(TEXTS[: len(stored["labels"])]))
    model.save_pretrained("again")
    key = "batch/secret.key" if name == "batch" else "keys/secret.key"
    client = Client.from_pretrained("again", key, allow_insecure=True)
    assert_answers(name, client.decrypt(Response.load(f"{name}/response")))


def test_a_model_is_compared_with_its_checkpoint_in_a_new_place(held):
    model, stored = FHEModel.from_pretrained("bootstraps", **TOY), ANSWERS["bootstraps"]
    plain = model.reference(TEXTS, model=stored["checkpoint"])
    np.testing.assert_allclose(plain, stored["plain"], atol=1e-4)


def test_a_decoder_takes_its_turns(held):
    client, stored = client_of("decoder"), ANSWERS["decoder"]
    keys = EvaluationKeys.load("keys/evaluation.keys")
    server = Server.from_pretrained("decoder", keys, threads=1)
    for turn in range(2):
        new = server.evaluate(Request.load(f"decoder/request-{turn}"), progress=False)
        for response in (Response.load(f"decoder/response-{turn}"), new):
            logits = np.ravel(client.decrypt(response).results[0])
            np.testing.assert_allclose(logits, stored["logits"][turn], atol=NOISE)
            np.testing.assert_allclose(logits, stored["plain"][turn], atol=APPROXIMATION)


def test_a_server_goes_on_from_a_decoders_cache(held):
    stored = ANSWERS["decoder"]
    vocabulary = json.loads(Path("plain/decoder/tokenizer.json").read_text())["model"]["vocab"]
    words = {token: word for word, token in vocabulary.items()}
    Path("decoder-state").rename("state")
    Path("decoder-keys").mkdir(0o700)
    shutil.copy("keys/secret.key", "decoder-keys")
    with Served("decoder", held, tokens=False) as served:
        client = Client.from_url(served.url, "decoder-keys", allow_insecure=True, progress=False)
        response = client.evaluate(Request.load("decoder/request-1"))
        logits = np.ravel(client.decrypt(response).results[0])
        np.testing.assert_allclose(logits, stored["logits"][1], atol=NOISE)
        for non_interactive in (False, True):
            options = {"max_new_tokens": 2, "non_interactive": non_interactive}
            *_, text = client.generate(ANSWERS["prompt"], **options)
            assert text.split() == [words[token] for token in stored["token_ids"]]
        client.close()
    assert not Path("decoder-keys/evaluation.keys").exists()  # the server had them


def test_a_server_finishes_its_jobs_and_a_client_keeps_its_keys(held):
    plain, keys = np.array(ANSWERS["lut"]["plain"]), Path("keys/evaluation.keys")
    Path("lut-state").rename("state")
    with Served("lut", held, tokens=False) as served:
        client = Client.from_url(served.url, "keys", allow_insecure=True, progress=False)
        for job, rows in ANSWERS["jobs"].items():  # finished, begun and waiting
            logits = client.decrypt(client.result(job)).logits
            np.testing.assert_allclose(logits, plain[rows], atol=APPROXIMATION)
        client.delete_keys()
        assert_answers("lut", client.query(TEXTS[0]), 1)
        client.close()
    for path in (keys, keys.with_name("secret.key")):
        assert path.read_bytes() == (STORED / path).read_bytes()


def test_an_evaluation_goes_on_from_its_progress(held, capsys):
    line = "evaluate bootstraps bootstraps/request --keys keys/evaluation.keys --threads 1"
    report = report_of(capsys, f"{line} -o bootstraps/resumed")
    assert report["resumed"] == pytest.approx(ANSWERS["resumed"], abs=0.1)  # 0.5 is one input
    assert not Path("bootstraps/resumed.progress").exists()
    line = "decrypt bootstraps bootstraps/resumed --key keys/secret.key --allow-insecure"
    logits = [result["logits"] for result in report_of(capsys, line)["results"]]
    np.testing.assert_allclose(logits, ANSWERS["bootstraps"]["logits"], atol=NOISE)


def test_a_glue_run_goes_on_from_its_journal(held, capsys):
    line = "glue sst2 bootstraps --data-dir sst2 --backend native --resume glue.progress"
    line += " --reference plain/two-layers --predictions rows.jsonl --threads 1"
    report = report_of(capsys, f"{line} --insecure-log-degree {TOY_LOG_DEGREE}")
    assert (report["resumed"], report["examples"], report["flagged"]) == (2, 3, 0)
    rows = map(json.loads, Path("rows.jsonl").read_text().splitlines())
    logits = [row["converted_logits"] for row in rows]
    np.testing.assert_allclose(logits, ANSWERS["bootstraps"]["plain"], atol=APPROXIMATION)


def test_a_student_converts_and_answers(held):
    model = FHEModel.from_pretrained("student", **TOY)
    np.testing.assert_allclose(model.reference(TEXTS), ANSWERS["student"], atol=1e-4)
    client, server = model.connect(threads=1, progress=False)
    outputs = client.decrypt(server.evaluate(client.encrypt(TEXTS), progress=False))
    np.testing.assert_allclose(outputs.logits, ANSWERS["student"], atol=0.05)
    assert outputs.labels == ["positive", "negative", "negative"]
