"""`fheformer bench` where peers or models cannot run. test_openfhe.py has it beside a peer."""

import json
from unittest import mock

import pytest
from tiny_models import make_decoder

from fheformer.bench.models import MODELS, Model
from fheformer.cli.main import main


def bench(capsys, *options):
    assert main(["bench", *map(str, options), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_peer_without_its_toolchain_is_named_and_left_out(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    report = bench(capsys, "multiply", "--peers", "lattigo", "--threads", 2)
    (row,) = report["rows"]
    assert (row["name"], row["peer"], report["r_seconds"]) == ("multiply", None, None)
    assert row["worst_slot_bits"] > 25
    assert "needs Go" in report["notes"][0]


def test_a_model_that_does_not_run_has_no_row(toy_folder, tmp_path, capsys):
    (tmp_path / "two-layer").symlink_to(toy_folder)  # `run` refuses it as insecure
    report = bench(capsys, "two-layer", "--peers", "--models", tmp_path)
    assert report["rows"] == []
    assert "two-layer was not timed" in report["notes"][0]


@pytest.mark.parametrize("flag", ["--models", "--peer-python"])
def test_a_bad_path_is_refused_before_any_work(flag, capsys):
    assert main(["bench", "two-layer", flag, __file__]) == 1
    assert flag in capsys.readouterr().err.splitlines()[0]


@pytest.mark.slow
def test_a_kept_model_is_timed_on_one_thread_and_on_two(secure_folder, tmp_path, capsys):
    (tmp_path / "bert-base").symlink_to(secure_folder)
    (row,) = bench(capsys, "threads", "--peers", "--models", tmp_path, "--threads", 2)["rows"]
    assert max(row["error"], row["peer_error"]) < 0.05
    assert row["bootstraps"] == row["peer_bootstraps"] > 0
    assert row["profile"]["predicted_seconds_by_cores"]["2"] <= row["seconds"]


@pytest.mark.slow
def test_a_conversion_and_a_decoders_later_tokens_are_timed(toy_checkpoint, tmp_path, capsys):
    decoder = make_decoder(tmp_path / "plain", "gpt2")
    small = {
        "bert-base": Model(str(toy_checkpoint), 8, {}),
        "distilgpt2": Model(str(decoder), 8, {"task": "text-generation"}),
    }
    with mock.patch.dict(MODELS, small):
        converted, token = bench(capsys, "convert", "distilgpt2", "--peers")["rows"]
    assert converted["seconds"] > 0
    assert "held-out" in converted["self_check"]
    assert token["seconds"] == pytest.approx(token["profile"]["seconds"], rel=0.9)
