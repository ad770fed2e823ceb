"""Damaged, mismatched and half-written files."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import TOY_LOG_DEGREE
from tiny_models import make_checkpoint

from fheformer import Client, EvaluationKeys, FHEModel, Request, Response, Server
from fheformer.errors import FormatError, InputError
from fheformer.storage import container
from fheformer.storage.model_files import ClientModel, ServerModel
from fheformer.storage.model_identity import checked_id

FILES = ["client/client.fhe", "server/server.fhe", "secret.key", "keys", "request", "response"]


@pytest.fixture(scope="module")
def stored(toy_folder, toy_sides, tmp_path_factory):
    folder = shutil.copytree(toy_folder, tmp_path_factory.mktemp("stored") / "all")
    client, server = toy_sides
    request = client.encrypt("a good film")
    client.save_secret_key(folder / "secret.key")
    client.generate_keys(progress=False).save(folder / "keys")
    request.save(folder / "request")
    server.evaluate(request, progress=False).save(folder / "response")
    return folder


def load(folder, name):
    return {
        "client/client.fhe": lambda: ClientModel.load(folder),
        "server/server.fhe": lambda: ServerModel.load(folder),
        "secret.key": lambda: Client.from_pretrained(folder, folder / name, allow_insecure=True),
        "keys": lambda: EvaluationKeys.load(folder / name),
        "request": lambda: Request.load(folder / name),
        "response": lambda: Response.load(folder / name),
    }[name]()


@pytest.mark.parametrize("name", FILES)
def test_any_damage_is_refused(stored, tmp_path, name):
    folder = shutil.copytree(stored, tmp_path / "copy")
    load(folder, name)
    whole, random = (folder / name).read_bytes(), np.random.default_rng(0)
    places = [0, 9, 13, 17, 40, len(whole) - 1, *random.integers(len(whole), size=6)]
    flipped = (whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in places)
    for damaged in [*flipped, *(whole[:i] for i in places), whole + b"\0"]:
        (folder / name).write_bytes(damaged)
        with pytest.raises(FormatError, match=name):
            load(folder, name)


@pytest.mark.parametrize("value", [1.5, ["a"], "a" * 1000])
@pytest.mark.parametrize("name", ["parameter_hash", "key_id", "model_id"])
def test_an_id_that_is_not_a_short_text_is_refused(stored, tmp_path, name, value):
    replace(Request.load(stored / "request"), **{name: value}).save(tmp_path / "request")
    with pytest.raises(FormatError, match=f"{name} is malformed"):
        Request.load(tmp_path / "request")


@pytest.mark.parametrize("name", FILES)
def test_a_file_of_another_kind_or_version_is_named(stored, tmp_path, name):
    folder = shutil.copytree(stored, tmp_path / "copy")
    whole = (folder / name).read_bytes()
    (folder / name).write_bytes(whole[:8] + b"\x63" + whole[9:])
    with pytest.raises(FormatError, match=r"format version 99.*upgrade"):
        load(folder, name)
    shutil.copy(stored / FILES[FILES.index(name) - 1], folder / name)
    with pytest.raises(FormatError, match="holds the"):
        load(folder, name)


def test_a_whole_number_for_a_float_changes_no_id_on_loading(stored, tmp_path):
    half = ClientModel.load(stored)
    half.info = replace(half.info, self_check=replace(half.info.self_check, tolerance=1))
    (half := half.identified()).save(tmp_path)
    ClientModel.load(tmp_path).save(tmp_path)
    assert checked_id(tmp_path) == half.info.model_id


def test_an_altered_tokenizer_is_refused(stored, tmp_path):
    folder = shutil.copytree(stored / "client", tmp_path / "client")
    path = folder / "tokenizer.json"
    path.write_text(path.read_text().replace("film", "flim"))
    with pytest.raises(FormatError, match=r"tokenizer\.json is missing or altered"):
        ClientModel.load(folder)


def test_the_wrong_key_or_model_is_named(stored, toy_sides, tmp_path):
    _, server = toy_sides
    stranger = Client.from_pretrained(stored, allow_insecure=True)
    with pytest.raises(FormatError, match="another secret key"):
        server.evaluate(stranger.encrypt("dull"))
    with pytest.raises(FormatError, match="another secret key"):
        stranger.decrypt(Response.load(stored / "response"))
    with pytest.raises(FormatError, match="expected a Response"):
        stranger.decrypt(Request.load(stored / "request"))

    checkpoint = make_checkpoint(tmp_path / "other", seed=1, num_hidden_layers=1)
    other = FHEModel.from_pretrained(checkpoint, max_length=32, insecure_log_degree=TOY_LOG_DEGREE)
    other.save_pretrained(tmp_path / "converted")
    request = Client.from_pretrained(tmp_path / "converted", allow_insecure=True).encrypt("dull")
    with pytest.raises(FormatError, match="another model"):
        server.evaluate(request)
    with pytest.raises(FormatError, match="make the keys again"):
        Server.from_pretrained(tmp_path / "converted", stored / "keys")


def test_malformed_ciphertexts_under_a_good_checksum_are_refused(stored, toy_sides):
    client, server = toy_sides
    for message, use in ((Request, server.evaluate), (Response, client.decrypt)):
        good = message.load(stored / message.kind).ciphertexts[0]
        for bad in (good[1:], [good[0][:-1], *good[1:]], [b"\xff" * len(good[0]), *good[1:]]):
            loaded = message.load(stored / message.kind)
            loaded.ciphertexts = [bad]
            with pytest.raises(FormatError, match="is damaged"):
                use(loaded)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")

    def blobs():
        yield b"abc"
        raise OSError(28, "No space left on device")

    with pytest.raises(InputError, match="No space left"):
        container.write(path, container.Header("request", ""), [3, 3], blobs())
    assert [(entry.name, entry.read_bytes()) for entry in tmp_path.iterdir()] == [("file", b"old")]


def test_a_tilde_is_the_home_folder(toy_folder, toy_sides, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    toy_sides[0].save_secret_key("~/secret.key")
    assert (tmp_path / "secret.key").is_file()
    Client.from_pretrained(toy_folder, "~/secret.key", allow_insecure=True)


@pytest.mark.parametrize("labels", [[], ["only"] * 9])
def test_a_classifier_needs_a_label_for_each_output(toy_folder, tmp_path, labels):
    model = ClientModel.load(toy_folder)
    replace(model, info=replace(model.info, labels=labels)).save(tmp_path)
    with pytest.raises(FormatError, match="labels do not match"):
        ClientModel.load(tmp_path)
