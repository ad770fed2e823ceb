"""A user's own model and file against a server: the whole way, and jobs and keys on it."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import openpyxl
import peft
import pytest
import torch
import transformers
from serving import TOKENS, Proxy, Served
from support import TOY_LOG_DEGREE
from tiny_models import WORDS, make_checkpoint, make_decoder

from fheformer import Client, FHEModel, commands, pipeline
from fheformer.cli.main import main
from fheformer.errors import InputError

RING = ["--insecure-log-degree", TOY_LOG_DEGREE]
TOY = {"allow_insecure": True, "progress": False}
MOODS = ["angry", "happy"]


@pytest.fixture
def fheformer(capsys, monkeypatch):
    monkeypatch.setenv("FHEFORMER_TOKEN", TOKENS["first"])

    def call(*arguments, code=0):
        capsys.readouterr()
        assert main([*map(str, arguments), "--json"]) == code, capsys.readouterr().err
        shown = capsys.readouterr()
        return shown.err if code else json.loads(shown.out)

    return call


@pytest.fixture(scope="module")
def server(toy_folder, tmp_path_factory):
    options = "--max-keys", 2, "--max-request-mib", 0.06
    with Served(toy_folder, tmp_path_factory.mktemp("server"), *options) as served:
        yield served


def write_reviews(path, count, seed):
    random, fillers = np.random.default_rng(seed), WORDS.split()[:20]
    rows = [
        (f"{n:04}", " ".join(random.permutation([word, *random.choice(fillers, 3)])), MOODS[n % 2])
        for n, word in zip(range(count), ["bad", "good"] * count, strict=False)
    ]
    with open(path, "w", newline="") as stream:
        csv.writer(stream).writerows([("ticket", "comment", "mood"), *rows])
    return rows


def train(model, tokenizer, rows, steps):
    inputs = tokenizer([text for _, text, _ in rows], return_tensors="pt")
    labels = torch.tensor([MOODS.index(mood) for *_, mood in rows])
    optimiser = torch.optim.Adam([x for x in model.parameters() if x.requires_grad], lr=0.01)
    for _ in range(steps):
        optimiser.zero_grad()
        model(**inputs, labels=labels).loss.backward()
        optimiser.step()


def test_from_a_csv_to_a_spreadsheet_and_again_after_retraining(fheformer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    base = make_checkpoint(tmp_path / "base", id2label=dict(enumerate(MOODS)))
    rows, held_out = write_reviews("train.csv", 128, 0), write_reviews("test.csv", 6, 1)
    torch.manual_seed(0)
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(base)
    model = peft.get_peft_model(plain, peft.LoraConfig(task_type="SEQ_CLS", r=4)).eval()
    tokenizer, columns = (
        transformers.AutoTokenizer.from_pretrained(base),
        ["--text-column", "comment"],
    )
    uploads, ids = [], []
    for name, options in (("first", ["--max-length", 8]), ("second", ["--like", "first"])):
        train(model, tokenizer, rows, 25)
        model.save_pretrained("adapter")
        calibration = ["--calibration", "train.csv", *columns]
        ids.append(fheformer("convert", "adapter", "-o", name, *options, *calibration, *RING))
        labelled = ["--input", "test.csv", *columns, "--label-column", "mood"]
        report = fheformer("score", name, *labelled, *RING)
        assert report["plain"]["accuracy"] == report["converted"]["accuracy"] == 1

        with Served(name, tmp_path, own_state=False) as served, Proxy(served.url) as proxy:
            files = ["--key-dir", "keys", "--output", "answers.xlsx", "--allow-insecure"]
            report = fheformer("query", proxy.url, "--input", "test.csv", *columns, *files)
        uploads.append(sum(len(call.body) for call in proxy.seen if "/keys/" in call.route))
        assert (report["rows"], report["resumed"], len(report["jobs"])) == (6, 0, 6)
        header, *found = openpyxl.load_workbook("answers.xlsx").active.values
        assert [row[:3] for row in found] == held_out
        assert [row[header.index("label")] for row in found] == MOODS * 3
        texts = tokenizer([text for _, text, _ in held_out], return_tensors="pt")
        logits = [json.loads(row[header.index("logits")]) for row in found]
        np.testing.assert_allclose(logits, model(**texts).logits.detach(), atol=0.05)
    assert uploads[0] > ids[0]["bytes"]["evaluation_keys"] > uploads[1] == 0
    assert ids[0]["model_id"] != ids[1]["model_id"]


def test_a_query_says_why_it_makes_new_keys(fheformer, toy_folder, toy_checkpoint, tmp_path):
    commands.keygen(toy_folder, keys := tmp_path / "keys", **TOY)
    secret = (keys / "secret.key").read_bytes()
    for options, reason in [
        (["--like", toy_folder], "The server does not have your keys"),
        (["--tolerance", 0.01, "--max-length", 12], "made for other encryption parameters"),
    ]:
        fheformer("convert", toy_checkpoint, "-o", tmp_path / "model", *options, *RING)
        with Served(tmp_path / "model", tmp_path) as served:
            ask = "query", served.url, "--key-dir", keys, "--text", "good", "--allow-insecure"
            assert any(reason in note for note in fheformer(*ask)["notes"])
            assert not any("keys" in note for note in fheformer(*ask)["notes"])
    assert (keys / "secret.key").read_bytes() == secret
    assert fheformer("inspect", tmp_path / "model", "--keys", keys)["given_keys"]["fit"]


def test_a_closed_terminal_loses_no_job(fheformer, server, toy_model, tmp_path):
    texts = WORDS.split()[:18]
    (tmp_path / "texts.txt").write_text("\n".join(texts))
    ask = ["query", server.url, "--key-dir", server.state.with_name("keys"), "--allow-insecure"]
    ask += ["--input", tmp_path / "texts.txt"]
    command = [sys.executable, "-m", "fheformer", *map(str, ask)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        lines = (line.split("Job ")[1] for line in process.stderr if "Job " in line)
        begun = [next(lines).split()[0] for _ in range(2)]
        process.kill()
    assert begun[0] not in [job["id"] for job in fheformer("jobs", server.url)["jobs"]]
    report = fheformer(*ask)
    assert report["jobs"][:2] == begun
    logits = [each["logits"] for each in report["results"]]
    np.testing.assert_allclose(logits, toy_model.reference(texts), atol=0.05)
    assert server.metric('fheformer_jobs_total{outcome="done"}') == len(report["jobs"])
    assert fheformer("jobs", server.url)["jobs"] == []
    assert list(server.state.with_name("keys").glob("jobs/*")) == []


def test_a_client_lists_and_removes_its_own_jobs_and_keys(fheformer, server, tmp_path, monkeypatch):
    monkeypatch.setenv("FHEFORMER_TOKEN", TOKENS["second"])
    client, other = (Client.from_url(server.url, tmp_path / name, **TOY) for name in "ab")
    client.result(done := client.submit(client.encrypt("good")))
    waiting = [other.submit(other.encrypt(["good"] * 3)) for _ in range(3)]
    assert [job["id"] for job in fheformer("jobs", server.url)["jobs"]] == [done, *waiting]
    assert server.call("GET", "/v1/jobs", "third").json() == {"jobs": []}
    assert "nothing was removed" in fheformer("jobs", server.url, "--cancel", "0" * 32, code=1)
    assert fheformer("jobs", server.url, "--cancel", waiting[2])["removed"] == waiting[2:]
    assert fheformer("jobs", server.url, "--cancel", "all")["jobs"][0]["id"] == done
    assert fheformer("jobs", server.url, "--delete", "all")["jobs"] == []

    ask = "query", server.url, "--key-dir", tmp_path / "c", "--text", "good", "--allow-insecure"
    assert "`fheformer keys URL`" in fheformer(*ask, code=1)
    sets = fheformer("keys", server.url, "--key-dir", tmp_path / "a")["keys"]
    marks = {each["id"]: each["in_key_dir"] for each in sets}
    assert marks == {client.key_id: True, other.key_id: False}
    shutil.rmtree(tmp_path / "b")  # whose id is all that is needed
    fheformer("keys", server.url, "--delete", other.key_id)
    assert fheformer(*ask)["results"][0]["status"] == "ok"


def test_a_pipeline_asks_a_server(server, toy_checkpoint, tmp_path):
    remote = {"key_dir": tmp_path, "token": TOKENS["third"], **TOY}
    classify = pipeline("sentiment-analysis", server.url, top_k=None, **remote)
    theirs = transformers.pipeline("text-classification", str(toy_checkpoint), top_k=None)
    for found, expected in zip(classify("good")[0], theirs("good")[0], strict=True):
        assert found == {**expected, "score": pytest.approx(expected["score"], abs=0.02)}
    assert server.url in repr(classify)
    with Proxy(server.url) as proxy:
        pipeline(None, proxy.url, long_texts="window", **remote)("the film " * 11)
    assert [call.body.count(b'"inputs": 4') for call in proxy.seen if call.body] == [1]
    for task, options, message in [
        ("ner", remote, "serves a model for text-classification"),
        (None, {**remote, "max_length": 8}, "goes with a model in this process"),
        (None, {}, "pass `key_dir`"),
    ]:
        with pytest.raises(InputError, match=message):
            pipeline(task, server.url, **options)


def test_a_pipeline_streams_a_servers_text(tmp_path):
    folder = make_decoder(tmp_path / "plain", "gpt2", num_hidden_layers=1)
    model = FHEModel.from_pretrained(folder, max_length=8, insecure_log_degree=TOY_LOG_DEGREE)
    model.save_pretrained(tmp_path / "model")
    options, heard = {"max_new_tokens": 2, "truncation": True, "do_sample": False}, []
    with Served(tmp_path / "model", tmp_path, tokens=False) as served:
        write = pipeline("text-generation", served.url, key_dir=tmp_path / "keys", **TOY)
        (found,) = write("the film " * 5, on_text=heard.append, **options)
    assert [found] == pipeline(None, model, backend="simulate")("the film " * 5, **options)
    assert (len(heard), found["truncated"]) == (2, True)
    assert found["generated_text"].endswith(heard[1])


def test_a_model_in_memory_is_served(toy_folder, toy_model, tmp_path):
    script = (
        "import sys, fheformer.commands as commands; from fheformer import FHEModel\n"
        f"model = FHEModel.from_pretrained(sys.argv[1], insecure_log_degree={TOY_LOG_DEGREE})\n"
        "commands.serve(model, port=0, key_memory_gib=0.2, state_dir=sys.argv[2])"
    )
    command = [sys.executable, "-c", script, toy_folder, tmp_path / "state"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stderr.readline().split()[-1]
            (result,) = commands.query(url, "good", key_dir=tmp_path / "keys", **TOY)["results"]
        finally:
            process.kill()
    assert result["logits"] == pytest.approx(toy_model.reference("good")[0], abs=0.05)
