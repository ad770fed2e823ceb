"""A writer that is killed or fails leaves no half of a file, of a folder or of a pair of keys."""

import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from fheformer import Client, Server, commands
from fheformer.errors import InputError
from fheformer.system.drafts import drafted_file, drafted_folder

MODEL = Path(__file__).with_name("stored") / "1-large-requests"  # whose keys are small
PAIR = ["evaluation.keys", "secret.key"]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these tests fork")


@pytest.fixture(params=["nameless", "named"])
def drafts(request, monkeypatch):
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE")
    return request.param


def keygen(folder, **options):
    commands.keygen(MODEL, folder, allow_insecure=True, progress=False, threads=1, **options)


def exit_code(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    return child.exitcode


def killed_before(step, work):
    """Say whether `work` had so many changes of names to make, and so got SIGKILL."""
    steps = itertools.count()

    def watch(event, _):
        if event in ("os.link", "os.rename", "os.remove") and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    code = exit_code(lambda: (sys.addaudithook(watch), work()))
    assert code in (0, -signal.SIGKILL)
    return code != 0


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def assert_pair_works(folder):
    client = Client.from_pretrained(MODEL, folder / "secret.key", allow_insecure=True)
    server = Server.from_pretrained(MODEL, folder / "evaluation.keys", threads=1)
    outputs = client.decrypt(server.evaluate(client.encrypt("good film"), progress=False))
    assert np.isfinite(outputs.logits).all()


@pytest.mark.parametrize("replaces", [False, True])
def test_keygen_can_be_killed_at_any_step(tmp_path, drafts, replaces):
    outcomes = set()
    for step in itertools.count():
        folder = tmp_path / str(step)
        folder.mkdir()
        if replaces:
            keygen(folder)
        old = contents(folder)
        if not killed_before(step, lambda folder=folder: keygen(folder, force=replaces)):
            break
        if (folder / "secret.key").exists():
            assert_pair_works(folder)
        try:
            keygen(folder)
        except InputError as refusal:
            outcomes.add("old" if contents(folder) == old else "new")
            assert "pass `force=True`" in str(refusal)  # noqa: PT017
        else:
            outcomes.add("none")
        assert sorted(os.listdir(folder)) == PAIR
        assert_pair_works(folder)
    assert outcomes == {"old" if replaces else "none", "new"}


def test_a_keygen_that_is_killed_while_it_writes_leaves_nothing(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this disk has no files without names")

    def overflow():
        signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        keygen(tmp_path)

    assert exit_code(overflow) == -signal.SIGKILL
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("failure", [KeyboardInterrupt, InputError])
def test_a_keygen_that_fails_keeps_the_earlier_pair(tmp_path, monkeypatch, failure):
    def fail(*_, **__):
        raise failure

    keygen(tmp_path)
    old = contents(tmp_path)
    monkeypatch.setattr(Client, "save_secret_key", fail)
    with pytest.raises(failure):
        keygen(tmp_path, force=True)
    assert contents(tmp_path) == old


@pytest.mark.parametrize("obstacle", ["a full disk", *PAIR])
def test_keygen_refuses_before_it_makes_keys(tmp_path, monkeypatch, obstacle):
    monkeypatch.setattr(Client, "generate_keys", None)
    if obstacle in PAIR:
        (tmp_path / obstacle).mkdir()
    else:
        full = shutil.disk_usage(tmp_path)._replace(free=1000)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.raises(InputError, match=obstacle if obstacle in PAIR else "free some space"):
        keygen(tmp_path, force=True)


def test_the_drafts_of_the_release_are_swept_and_nothing_else(tmp_path):
    others = [".notes.0123abcd.part", ".evaluation.keys.part", "evaluation.keys.0123abcd.part"]
    for name in (".evaluation.keys.0123abcd.part", ".secret.key.89abcdef.part", *others):
        (tmp_path / name).write_text("half")
    (link := tmp_path / ".secret.key.00000000.part").symlink_to(others[0])
    keygen(tmp_path)
    assert sorted(os.listdir(tmp_path)) == sorted([*PAIR, *others, link.name])


@pytest.mark.parametrize("name", ["file", "é" * 127])
def test_a_live_writers_draft_is_spared(tmp_path, drafts, name):
    with drafted_file(tmp_path / name, 0o600) as slow, drafted_folder(tmp_path) as draft:
        slow.write(b"slow")
        (draft / "other").write_bytes(b"slow")
        with drafted_file(tmp_path / name) as quick, drafted_folder(tmp_path):
            quick.write(b"quick")
        assert (tmp_path / name).read_bytes() == b"quick"
    assert contents(tmp_path) == {name: b"slow", "other": b"slow"}
    assert (tmp_path / name).stat().st_mode & 0o777 == 0o600


def test_a_folder_that_is_part_old_and_part_new_lacks_its_last_file(tmp_path):
    names = ("config", "half/weights", "tokenizer")

    def write(text):
        with drafted_folder(tmp_path, last="config") as draft:
            (draft / "half").mkdir()
            for name in names:
                (draft / name).write_bytes(text)

    for step in itertools.count():
        write(b"old")
        assert contents(tmp_path) == dict.fromkeys(names, b"old")
        if not killed_before(step, lambda: write(b"new")):
            break
        if (tmp_path / "config").exists():
            assert len({(tmp_path / name).read_bytes() for name in names}) == 1
    assert step > len(names)
    assert contents(tmp_path) == dict.fromkeys(names, b"new")


def test_a_folder_that_fails_changes_nothing(tmp_path):
    def fill():
        with drafted_folder(tmp_path, last="config") as draft:
            (draft / "config").write_bytes(b"new")
            raise OSError(28, "No space left on device")

    (tmp_path / "config").write_bytes(b"old")
    with pytest.raises(InputError, match="No space left"):
        fill()
    assert os.listdir(tmp_path) == ["config"]
    assert contents(tmp_path) == {"config": b"old"}
