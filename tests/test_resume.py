"""An evaluation that was stopped goes on from its last finished layer."""

import json
import math
import signal
import struct
from dataclasses import replace

import numpy as np
import pytest
from support import python
from wide_program import write_wide

from fheformer import Client, Request, Response, Server
from fheformer.errors import FormatError, InputError
from fheformer.runtime.execution.progress_folder import ProgressFolder
from fheformer.storage import container

REGISTERS = "unfinished-batch.fhe"
# The command, which gets SIGKILL from a thread of its own once its second batch has a layer done.
DOOMED = f"""
import os, sys, threading, time
from fheformer.cli.main import main

def watch():
    for name in ("finished-batch-0.fhe", None, "{REGISTERS}"):
        while os.path.exists("response.progress/" + (name or "{REGISTERS}")) != bool(name):
            time.sleep(0.001)
    os.kill(os.getpid(), 9)

threading.Thread(target=watch, daemon=True).start()
main(sys.argv[1:])
"""


class Stop(Exception):
    pass


@pytest.fixture(scope="module")
def wide(toy_model, tmp_path_factory):
    """A server, a request of two batches, and its response."""
    folder = write_wide(tmp_path_factory.mktemp("wide"), toy_model.info, width=5, batches=2)
    server = Server.from_pretrained(folder, folder / "keys", threads=1)
    request = Request.load(folder / "request")
    return server, request, server.evaluate(request, progress=False)


def discard_progress(folder):
    with ProgressFolder.locked(folder) as progress:
        progress.discard()


def stop_at(share, server, request, folder):
    def report(done):
        if done > share:
            raise Stop

    with pytest.raises(Stop):
        server.evaluate(request, progress=report, resume=folder)


def test_a_killed_command_goes_on_and_gives_the_right_answers(toy_model, toy_folder, tmp_path):
    texts = ["a gripping film", "a dull story"]
    client = Client.from_pretrained(toy_folder, allow_insecure=True)
    client.generate_keys(progress=False).save(tmp_path / "keys")
    client.encrypt(texts).save(tmp_path / "request")
    line = ("evaluate", toy_folder, "request", "--keys", "keys", "-o", "response", "--json")

    assert python("-c", DOOMED, *line, cwd=tmp_path).returncode == -signal.SIGKILL
    assert not (tmp_path / "response").exists()
    report = json.loads(python("-m", "fheformer", *line, cwd=tmp_path).stdout)
    assert 0.6 < report["resumed"] < 1
    assert report["inputs"] == 2
    response = Response.load(tmp_path / "response")
    plain = toy_model.reference(texts)
    np.testing.assert_allclose(client.decrypt(response).logits, plain, atol=0.05)
    server = Server.from_pretrained(toy_folder, tmp_path / "keys")
    assert response == server.evaluate(Request.load(tmp_path / "request"), progress=False)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["keys", "request", "response"]


# A batch has 24 instructions, and its layers end after 10, 15 and 20.
@pytest.mark.parametrize(("stopped", "kept"), [(9, 0), (14, 10), (23, 20), (30, 24), (41, 39)])
def test_only_the_unfinished_layer_is_run_again(wide, tmp_path, stopped, kept):
    server, request, expected = wide
    stop_at((stopped - 0.5) / 48, server, request, tmp_path)
    shares = []
    assert server.evaluate(request, progress=shares.append, resume=tmp_path) == expected
    assert server.last_resumed == pytest.approx(kept / 48)
    assert [round(48 * share) for share in shares if 48 * share > kept + 0.5] == [
        *range(kept + 1, 49)
    ]
    assert sum(48 * share < kept + 0.5 for share in shares) <= 2  # one for each skip

    assert server.evaluate(request, resume=tmp_path) == expected
    assert server.last_resumed == 1


def test_the_progress_of_another_request_is_not_used(wide, tmp_path):
    server, request, expected = wide
    stop_at(0.9, server, replace(request, ciphertexts=request.ciphertexts[::-1]), tmp_path)
    (tmp_path / REGISTERS).unlink()  # of a batch that both requests have
    assert server.evaluate(request, progress=False, resume=tmp_path) == expected
    assert server.last_resumed == 0

    discard_progress(tmp_path)
    stop_at(0.4, server, replace(request, ciphertexts=request.ciphertexts[::-1]), tmp_path)
    assert server.evaluate(request, progress=False, resume=tmp_path) == expected
    assert server.last_resumed == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data[:-2000] + bytes(1000) + data[-1000:],
        lambda data: data[:8] + b"\x09" + data[9:],  # a later format
    ],
)
@pytest.mark.parametrize(("share", "name"), [(0.4, REGISTERS), (0.55, "finished-batch-0.fhe")])
def test_damaged_progress_is_done_again(wide, tmp_path, share, name, damage):
    server, request, expected = wide
    stop_at(share, server, request, tmp_path)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    assert server.evaluate(request, progress=False, resume=tmp_path) == expected
    assert server.last_resumed == 0


@pytest.mark.parametrize(
    ("change", "fields", "used"),
    [
        (lambda blobs: blobs, {}, True),
        (lambda blobs: blobs[1:], {}, False),
        (lambda blobs: blobs * 2, {}, False),
        (lambda blobs: [blob[:-8] for blob in blobs], {}, False),
        (lambda blobs: [blob[:-16] + b"\xff" * 16 for blob in blobs], {}, False),
        (lambda blobs: [struct.pack("<d", math.nan) + blob[8:] for blob in blobs], {}, False),
        (lambda blobs: [struct.pack("<d", 1) + blob[8:] for blob in blobs], {}, False),
        *((lambda blobs: blobs, {"done": done}, False) for done in (-1, 1, 25, 2**70, "9", None)),
    ],
)
def test_wrong_registers_under_a_right_checksum_are_not_used(wide, tmp_path, change, fields, used):
    server, request, expected = wide
    stop_at(0.4, server, request, tmp_path)
    with container.read(tmp_path / REGISTERS, "unfinished batch") as (header, stored):
        blobs = change(list(stored))
    header.fields.update(fields)
    container.write(tmp_path / REGISTERS, header, list(map(len, blobs)), blobs)
    assert server.evaluate(request, progress=False, resume=tmp_path) == expected
    assert (server.last_resumed > 0) == used


def test_only_our_own_files_are_removed(wide, tmp_path):
    server, request, _ = wide
    folder = tmp_path / "progress"
    stop_at(0.9, server, request, folder)
    for name in ("notes.txt", "server.fhe", f".{REGISTERS}.0123abcd.part"):
        (folder / name).write_text("text")
    discard_progress(folder)
    assert sorted(path.name for path in folder.iterdir()) == ["notes.txt", "server.fhe"]
    discard_progress(tmp_path / "missing")
    assert not (tmp_path / "missing").exists()
    with pytest.raises(InputError, match="cannot keep progress"):
        server.evaluate(request, progress=False, resume=folder / "notes.txt")
    assert (folder / "notes.txt").read_text() == "text"


def test_a_folder_in_use_is_refused(wide, tmp_path):
    server, request, expected = wide

    def intrude(_):
        with pytest.raises(InputError, match="another evaluation"):
            server.evaluate(request, progress=False, resume=tmp_path)
        with pytest.raises(InputError, match="another evaluation"):
            discard_progress(tmp_path)

    assert server.evaluate(request, progress=intrude, resume=tmp_path) == expected


@pytest.mark.parametrize("inputs", [1, 3])
def test_a_request_whose_batches_do_not_match_its_inputs_is_refused(wide, inputs):
    server, request, _ = wide
    with pytest.raises(FormatError, match="do not make 2 batches"):
        server.evaluate(replace(request, inputs=inputs), progress=False)
