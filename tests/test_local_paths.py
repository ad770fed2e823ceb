"""People publish converted folders, so a local checkpoint's path stays in their own cache."""

import shutil
from dataclasses import replace

import pytest
from support import TOY_LOG_DEGREE

from fheformer import FHEModel, commands
from fheformer.storage.model_files import ClientModel, ServerModel

OPTIONS = {"insecure_log_degree": TOY_LOG_DEGREE}


def holders(folder, checkpoint):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert len(files) >= 4
    return [path for path in files if checkpoint.parent.name.encode() in path.read_bytes()]


def reference_of(folder):
    report = commands.run(folder, "good", backend="simulate", **OPTIONS)
    return report["results"][0]["reference_logits"], report["notes"]


def test_only_the_machine_that_converted_finds_the_checkpoint(
    toy_folder, toy_checkpoint, tmp_path, monkeypatch
):
    moved = shutil.copytree(toy_folder, tmp_path / "moved")
    commands.inspect(moved, html=moved / "page.html")
    assert not holders(moved, toy_checkpoint)
    assert reference_of(moved)[0] is not None
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere"))
    logits, notes = reference_of(moved)
    assert logits is None
    assert "only the machine that converted it" in notes[-1]


@pytest.mark.parametrize("writable", [True, False])
def test_a_model_that_holds_its_path_works_and_is_saved_without_it(
    toy_folder, toy_checkpoint, tmp_path, monkeypatch, writable
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ("cache" if writable else "file")))
    for name, half in (("client", ClientModel), ("server", ServerModel)):
        loaded = half.load(toy_folder)
        loaded.info = replace(loaded.info, source=str(toy_checkpoint))
        loaded.save(tmp_path / "old" / name)
    assert reference_of(tmp_path / "old")[0] is not None
    FHEModel.from_pretrained(tmp_path / "old", **OPTIONS).save_pretrained(tmp_path / "new")
    assert not holders(tmp_path / "new", toy_checkpoint)
    assert (reference_of(tmp_path / "new")[0] is not None) == writable
