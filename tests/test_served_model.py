"""A client takes its model from a server: what it checks, and what it tells its user."""

import json
import shutil
from dataclasses import replace

import pytest
from serving import TOKENS, Proxy, Served

from fheformer import Client, FHEFormerError, commands
from fheformer.cli.main import main
from fheformer.errors import FormatError, InputError, ServiceError
from fheformer.storage.model_files import ClientModel
from fheformer.storage.model_identity import checked_id

TOY = {"allow_insecure": True, "progress": False, "threads": 1}


@pytest.fixture(scope="module")
def server(toy_folder, tmp_path_factory):
    with Served(toy_folder, tmp_path_factory.mktemp("server")) as served:
        yield served


@pytest.fixture
def proxy(server, monkeypatch):
    monkeypatch.setenv("FHEFORMER_TOKEN", TOKENS["first"])
    with Proxy(server.url) as between:
        yield between


def connect(proxy, keys, **options):
    return Client.from_url(proxy.url, keys, token=TOKENS["first"], **TOY, **options)


def other_labels(model):
    model.info = replace(model.info, labels=model.info.labels[::-1])


def other_tokenizer(model):
    model.embedder.definition = model.embedder.definition.replace('"film"', '"flim"')


def other_wiring(model):
    model.wiring = replace(model.wiring, results=model.wiring.results[:, ::-1].copy())


def offer(proxy, folder, change, root, **claims):
    """Have the proxy serve an altered half under the same `model_id`."""
    change(model := ClientModel.load(folder))
    model.save(root)
    for name in ("client.fhe", "tokenizer.json"):
        proxy.changes[f"/v1/model/{name}"] = lambda _, name=name: (root / name).read_bytes()
    claims = {"checked_id": checked_id(root), **claims}
    proxy.changes["/v1/model"] = lambda body: json.dumps(json.loads(body) | claims).encode()


def test_the_id_that_a_server_logs_pins_its_model(server, proxy, toy_folder, tmp_path):
    logged = server.log.read_text().split("Serving the model ")[1][:32]
    assert logged == commands.inspect(toy_folder)["model_id"]
    report = commands.query(proxy.url, "good", key_dir=tmp_path / "keys", model_id=logged, **TOY)
    assert (report["model_id"], report["results"][0]["status"]) == (logged, "ok")
    proxy.seen.clear()
    options = {"key_dir": tmp_path / "other", "model_id": "0" * 32, **TOY}
    for command in (commands.query, commands.generate):
        with pytest.raises(ServiceError, match=f"serves the model {logged}, not 0"):
            command(proxy.url, "good", **options)
    assert {call.route for call in proxy.seen} == {"/v1/model"}
    assert not (tmp_path / "other").exists()
    with pytest.raises(InputError, match="32 lower-case"):
        connect(proxy, tmp_path, model_id=logged[:8])


@pytest.mark.parametrize("change", [other_labels, other_tokenizer, other_wiring])
def test_a_pin_binds_the_files_whatever_the_server_claims(proxy, toy_folder, tmp_path, change):
    keys, pinned = tmp_path / "keys", checked_id(toy_folder)
    for claims in ({}, {"checked_id": pinned}, {"checked_id": None}):
        offer(proxy, toy_folder, change, tmp_path / "altered", **claims)
        with pytest.raises(ServiceError, match=r"serves the model|not those of|hash to"):
            connect(proxy, keys, model_id=pinned)
    assert not (keys / "secret.key").exists()
    proxy.changes.clear()  # what was refused must not linger as the cached model
    assert connect(proxy, keys, model_id=pinned).info == ClientModel.load(toy_folder).info


def test_a_changed_model_is_announced_once(server, proxy, toy_folder, tmp_path, caplog):
    keys = tmp_path / "keys"
    first = connect(proxy, keys)
    assert first.model_change is connect(proxy, keys).model_change is None
    offer(proxy, toy_folder, other_labels, tmp_path / "altered")
    report = commands.query(proxy.url + "/", "good", key_dir=keys, **TOY)
    assert f"from {first.model_id} to {report['model_id']}" in report["notes"][0]
    assert report["notes"][0] in caplog.text
    again = connect(proxy, keys)
    assert (again.model_change, again.info.labels) == (None, first.info.labels[::-1])
    assert connect(server, keys).model_change is None  # another address has its own history

    shutil.rmtree(keys / "servers")  # as version 0.1 left its folders
    (keys / "models" / first.info.model_id).rename(keys / "models" / ("1" * 32))
    caplog.clear()
    assert main(["query", server.url, "--text=a", f"--key-dir={keys}", "--allow-insecure"]) == 0
    assert "from 1111" in caplog.text
    assert "pass --model-id." in caplog.text


def test_a_result_must_answer_its_job_even_for_a_later_client(server, proxy, tmp_path):
    client = connect(proxy, tmp_path)
    requests = [client.encrypt(text) for text in ("good", "bad")]
    first, second = map(client.submit, requests)
    response, later = client.result(first), connect(proxy, tmp_path)
    proxy.changes[f"/v1/jobs/{second}/result"] = lambda _: b"".join(response.encode())
    with pytest.raises(FormatError, match="answers another request"):
        later.result(second)
    with pytest.raises(FHEFormerError, match="answers another request"):
        later.evaluate(requests[1])

    unbound = replace(response, request_digest=None)
    proxy.changes[f"/v1/jobs/{first}/result"] = lambda _: b"".join(unbound.encode())
    assert later.decrypt(later.result(first), request=requests[0]).status == ["ok"]
