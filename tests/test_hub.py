"""Converted models on a mock of the hub, their cards, and `fheformer env`."""

import hashlib
import json
import os
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import ModelCard
from support import python

from fheformer import Client, FHEModel, Server, __version__
from fheformer.cli.main import main
from fheformer.model_card import write_model_card

COMMIT = "a" * 40


@pytest.fixture
def hub(toy_folder, tmp_path):
    """Yield a function that runs Python against it, and the files that were downloaded."""
    sent = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            repository, _, rest = self.path.partition("/resolve/")
            revision, _, name = rest.partition("/")
            path = toy_folder / name
            found = (
                repository == "/owner/toy" and revision in ("v1", "main", COMMIT) and path.is_file()
            )
            body = path.read_bytes() if found else b""
            self.send_response(200 if found else 404)
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            if not found:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            if self.command == "GET" and found:
                sent.append(name)
                self.wfile.write(body)

        def do_GET(self):
            self.do_HEAD()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "*"}
        env = {**os.environ, **settings, "HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "0"}
        env = {k: v for k, v in env.items() if k not in ("HF_TOKEN", "HF_HUB_CACHE")}
        yield lambda *words, **more: python(*words, env=env | more, cwd=tmp_path), sent
        server.shutdown()


def test_each_side_downloads_its_own_half_and_then_works_offline(hub, toy_model):
    run, sent = hub

    def command(line, **env):
        done = run("-m", "fheformer", *line.split(), "--json", **env)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    client = "owner/toy --allow-insecure"
    command(f"keygen {client} -o keys")
    command(f"encrypt {client} --key keys/secret.key --text film -o request")
    assert command("inspect owner/toy")["model_id"] == toy_model.info.model_id
    assert sorted(sent) == ["client/client.fhe", "client/tokenizer.json"]
    command("evaluate owner/toy --keys keys/evaluation.keys request -o response")
    assert sent[2:] == ["server/server.fhe"]
    report = command(f"decrypt {client} --key keys/secret.key response", HF_HUB_OFFLINE="1")
    assert report["results"][0]["logits"] == pytest.approx(toy_model.reference("film")[0], abs=0.05)

    opening = "FHEModel.from_pretrained('owner/toy', revision='v1', insecure_log_degree=10)"
    done = run("-c", f"from fheformer import FHEModel; print({opening}.info.model_id)")
    assert done.stdout.strip() == toy_model.info.model_id, done.stderr
    done = run("-m", "fheformer", "keygen", "owner/plain", "-o", "other")
    assert done.returncode == 1
    assert "it has no client/client.fhe. Convert it first" in done.stderr


def test_the_card_has_the_hubs_fields_and_no_local_path(toy_model, toy_folder, tmp_path):
    card = ModelCard.load(toy_folder / "README.md")
    assert (card.data.library_name, card.data.pipeline_tag) == ("fheformer", "text-classification")
    assert toy_model.info.source not in card.content
    assert "toy parameters" in card.text

    labels = ["a`|<b>\n# c", ""]
    write_model_card(
        tmp_path, replace(toy_model.info, source="a/b", revision=COMMIT, labels=labels)
    )
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.base_model == "a/b"
    assert "| Labels | `a??<b>?# c`, ` ` |" in card.text


def test_only_our_own_card_is_replaced(toy_model, tmp_path):
    write_model_card(tmp_path, replace(toy_model.info, max_length=99))
    toy_model.save_pretrained(tmp_path)
    assert "up to 12 tokens" in (tmp_path / "README.md").read_text()
    (tmp_path / "README.md").write_text("Mine")
    toy_model.save_pretrained(tmp_path)
    assert (tmp_path / "README.md").read_text() == "Mine"
    assert FHEModel.from_pretrained(tmp_path, insecure_log_degree=10).info.max_length == 12


def test_env_tells_the_versions_and_no_secret(monkeypatch, capsys):
    for name in ("HF_TOKEN", "FHEFORMER_TOKEN"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("FHEFORMER_KERNEL", "no-such-kernel")
    assert main(["env"]) == main(["env", "--json"]) == 0
    shown = capsys.readouterr().out
    report = json.loads(shown.splitlines()[-1])
    assert (report["version"], report["kernels"][-1]) == (__version__, "portable")
    assert report["packages"]["torch"]
    assert shown.count("no-such-kernel") == 2
    assert "hunter2" not in shown


def test_a_misspelt_keyword_is_not_taken_for_one_of_the_hubs(toy_folder):
    assert Client.from_pretrained(toy_folder, allow_insecure=True, local_files_only=True)
    with pytest.raises(TypeError, match="'memory_limt'"):
        Server.from_pretrained(toy_folder, "evaluation.keys", memory_limt="1GiB")
