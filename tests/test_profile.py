"""`run --profile`."""

import json
from types import SimpleNamespace

import pytest
from support import TOY_LOG_DEGREE

from fheformer.cli.main import main
from fheformer.ir.program import Code, Instruction
from fheformer.runtime.execution.profile import Measurement


def run(folder, *options):
    toy = ["--insecure-log-degree", str(TOY_LOG_DEGREE), "--threads", "2"]
    return main(["run", str(folder), "--text", "good film", *toy, *map(str, options)])


def test_the_profile_and_the_trace_account_for_the_evaluation(toy_folder, tmp_path, capsys):
    assert run(toy_folder, "--profile", tmp_path / "trace.json", "--json") == 0
    report = json.loads(capsys.readouterr().out)
    profile, total = report["profile"], report["profile"]["seconds"]
    assert 0 < profile["critical_path_seconds"] < total <= report["seconds"]["evaluate"]
    assert {"bert.encoder.layer.0", "bert.encoder.layer.1"} <= set(profile["by_layer"])
    assert {"bootstrap", "dense", "polynomial"} <= set(profile["by_operation"])
    for totals in (profile["by_layer"], profile["by_operation"]):
        assert sum(totals.values()) == pytest.approx(total)
    predicted = profile["predicted_seconds_by_cores"]
    assert predicted["1"] > predicted["2"] == pytest.approx(total)
    assert predicted["2"] > predicted["64"] > 0

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    for category in ("layer", "operation"):
        spans = [(e["ts"], e["ts"] + e["dur"]) for e in events if e["cat"] == category]
        assert [start for start, _ in spans] == [0] + [end for _, end in spans[:-1]]
        assert spans[-1][1] == pytest.approx(1e6 * total, abs=1)


def test_the_profile_is_printed(toy_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run(toy_folder, "--profile") == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("bert.encoder.layer.1", "bootstrap", "predicted"))
    assert (tmp_path / "trace.json").exists()


def test_a_profile_that_cannot_be_made_is_refused_at_once(toy_folder, tmp_path, capsys):
    assert run(toy_folder, "--profile", tmp_path) == 1
    assert "cannot write" in capsys.readouterr().err
    assert run(toy_folder, "--profile", tmp_path / "trace.json", "--backend", "simulate") == 1
    assert "not combine with --backend simulate" in capsys.readouterr().err
    (texts := tmp_path / "texts.txt").write_text("good film\n")
    assert run(toy_folder, "--profile", texts, "--calibration", texts) == 1
    assert "one of the inputs" in capsys.readouterr().err


def test_the_prediction_shares_out_all_but_the_longest_chain():
    steps = [Instruction(Code.ROTATE, [0], [1]), Instruction(Code.ROTATE, [0], [2])]
    program = SimpleNamespace(instructions=[*steps, Instruction(Code.ADD, [1, 2], [3])])
    measured = Measurement([4.0, 4.0, 2.0], 0, threads=2, work=18.0, spans=[1.5, 0.5, 0.5])
    assert measured.seconds_on(program, (1, 2, 16)) == {"1": 18, "2": 10, "16": 3}
