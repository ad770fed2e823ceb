"""The commands, as a user runs them."""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import TOY_LOG_DEGREE, python
from tiny_models import make_checkpoint

from fheformer import FHEModel, _native
from fheformer.cli.main import main
from fheformer.errors import InputError

TOY = ["--insecure-log-degree", TOY_LOG_DEGREE]
RUN_KEYS = {"results", "backend", "kernel", "threads", "security_bits", "ring_degree", "log_qp"}
RUN_KEYS |= {"bootstraps", "key_switches", "seconds", "bytes", "peak_memory_bytes"}


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        code = main(list(map(str, arguments)))
        return code, *capsys.readouterr()

    return call


def test_the_main_job_at_full_security(tmp_path):
    done = python(
        *("-m", "fheformer", "run", "cross-encoder/ms-marco-TinyBERT-L2-v2", "--max-length", 32),
        *("--input", Path(__file__).parents[1] / "examples/mailbox.csv", "--json"),
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert set(report) >= RUN_KEYS
    assert [result["logits"][0] > 0 for result in report["results"]] == [True, False, False, False]
    for result in report["results"]:
        assert result["logits"] == pytest.approx(result["reference_logits"], abs=0.05)
    assert (report["backend"], report["security_bits"], report["ring_degree"]) == (
        "native",
        128,
        65536,
    )
    assert report["log_qp"] <= 1747
    assert report["bootstraps"] > 0
    assert set(report["seconds"]) == {"convert", "keygen", "encrypt", "evaluate", "decrypt"}
    assert all(words in done.stderr for words in ("Making keys", "Evaluating", "left"))


def test_convert_inspect_and_run_agree(cli, toy_checkpoint, tmp_path):
    code, out, _ = cli("convert", toy_checkpoint, "-o", tmp_path / "out", "--max-length", 8, *TOY)
    assert code == 0
    assert all(words in out for words in ("built-in texts", "INSECURE", "Predicted"))
    files = sorted(str(p.relative_to(tmp_path / "out")) for p in (tmp_path / "out").rglob("*.*"))
    assert files == ["README.md", "client/client.fhe", "client/tokenizer.json", "server/server.fhe"]

    (tmp_path / "in.csv").write_text("text,text_pair\ngood,film\n" + "very " * 9 + ",\n")
    arguments = ("run", tmp_path / "out", "--input", tmp_path / "in.csv", "--truncate", *TOY)
    report = json.loads(cli(*arguments, "--json", "--threads", 1)[1])
    assert [result["truncated"] for result in report["results"]] == [False, True]
    assert all(result["label"] == result["reference_label"] for result in report["results"])
    assert (report["threads"], report["security_bits"]) == (1, 0)
    for half in ("", "client", "server"):
        described = json.loads(cli("inspect", tmp_path / "out" / half, "--json")[1])
        for key in ("log_qp", "bootstraps", "key_switches", "bytes"):
            assert described[key] == report[key]
    assert "nothing was encrypted" in cli(*arguments, "--backend", "simulate")[1]


def test_every_kernel_set_can_be_forced(cli, toy_folder, monkeypatch):
    for kernel in _native.available_kernels():
        monkeypatch.setenv("FHEFORMER_KERNEL", kernel)
        report = json.loads(cli("run", toy_folder, "--text", "good", "--json", *TOY)[1])
        (result,) = report["results"]
        assert report["kernel"] == kernel
        assert result["logits"] == pytest.approx(result["reference_logits"], abs=0.05)
    monkeypatch.setenv("FHEFORMER_KERNEL", "mmx")
    code, _, err = cli("run", toy_folder, "--text", "good", *TOY)
    assert (code, "portable" in err) == (1, True)


def test_a_flagged_input_has_null_logits_and_exit_code_3(cli, tmp_path):
    checkpoint = make_checkpoint(tmp_path / "source", num_hidden_layers=1)
    FHEModel.from_pretrained(
        checkpoint,
        max_length=8,
        tolerance=None,
        approximations={"gelu": lambda x, budget: x.polynomial([0, 1], (-0.1, 0.1))},
        insecure_log_degree=TOY_LOG_DEGREE,
    ).save_pretrained(tmp_path / "out")
    checkpoint.rename(tmp_path / "moved")
    code, out, _ = cli("run", tmp_path / "out", "--text", "good", "--json", *TOY)
    (result,) = json.loads(out)["results"]
    assert code == 3
    assert (result["status"], result["logits"], result["reference_logits"]) == (
        "out_of_range",
        None,
        None,
    )
    code, out, _ = cli(
        "run", tmp_path / "out", "--text", "good", "--reference", tmp_path / "moved", *TOY
    )
    assert all(words in out for words in ("out_of_range", "--calibration", "plain "))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "{tmp}/nothing", "--text", "a"], ["nothing"]),
        (["run", "{source}", "--task", "ner", "--text", "a"], ["classifier"]),
        (["run", "{source}", "--max-length", 4, "--text", "a a a"], ["--max-length", "--truncate"]),
        (["run", "{source}", "--max-length", 999, "--text", "a"], ["at most 64"]),
        (["run", "{source}", "--threads", 0, "--text", "a"], ["--threads"]),
        (["run", "{source}", "--input", "{tmp}/nothing"], ["cannot read"]),
        (["run", "{source}", "--input", "x", "--text-pair", "a"], ["text_pair column"]),
        (["convert", "{source}", "-o", "{source}/config.json/out"], ["not a folder"]),
        (["inspect", "~no-such-user/model"], ["no such folder"]),
        (["inspect", "{source}/model.safetensors"], ["cannot read the configuration"]),
        (["bench", "divide"], ["rotate"]),
    ],
)
def test_bad_input_gets_one_message_and_exit_code_1(cli, tmp_path, arguments, words):
    source = make_checkpoint(tmp_path / "source", task="feature-extraction", num_hidden_layers=1)
    code, out, err = cli(*(str(a).format(tmp=tmp_path, source=source) for a in arguments))
    assert (code, out) == (1, "")
    message = err[err.index("fheformer: error: ") :]
    assert all(word in message for word in words)
    assert "Making keys" not in err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
def test_a_plan_too_large_for_memory_is_refused_before_any_key(secure_folder):
    script = f"""
import psutil, resource, sys
from fheformer import FHEModel, FHEFormerError
model = FHEModel.from_pretrained({str(secure_folder)!r})
limit = psutil.Process().memory_info().vms + 2**29
resource.setrlimit({resource.RLIMIT_AS}, (limit, limit))
try:
    model.connect()
except FHEFormerError as error:
    sys.exit(str(error))
"""
    done = python("-c", script)
    assert "GiB is free" in done.stderr
    assert "Making keys" not in done.stderr


@pytest.mark.parametrize("stage", [b"Making keys", b"Evaluating"])
def test_ctrl_c_stops_a_stage_midway(secure_folder, stage):
    command = [sys.executable, "-m", "fheformer", "run", secure_folder, "--text", "good"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        # A shell's background job, and so its children, would ignore the signal.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        seen = b""
        while stage not in seen:
            chunk = os.read(process.stderr.fileno(), 4096)
            assert chunk, seen
            seen += chunk
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        rest = process.communicate(timeout=120)[1]
    assert process.returncode == 130
    assert b"Traceback" not in rest
    assert stage + b": 100%" not in rest


def test_columns_are_named_for_the_input_and_the_calibration(cli, tmp_path, monkeypatch):
    calibrations = []

    def convert(source, options, texts):
        calibrations.append(texts)
        raise InputError("far enough")

    monkeypatch.setattr("fheformer.convert.converter.convert", convert)
    source = make_checkpoint(tmp_path / "source", num_hidden_layers=1)
    table, lines = tmp_path / "dev.csv", tmp_path / "lines.txt"
    table.write_text("review,stars\ngood,1\ndull,0\n")
    lines.write_text("a film\n")
    (unlabelled := tmp_path / "more.csv").write_text("text,review\nno,yes\n")
    for arguments, calibration, expected in (
        (["run", source, "--input", table], table, ["good", "dull"]),
        (["run", source, "--input", table], lines, ["a film"]),
        (["run", source, "--input", table], unlabelled, ["yes"]),
        (["run", source, "--input", lines], table, ["good", "dull"]),
        (["run", source, "--text", "a"], table, ["good", "dull"]),
        (["convert", source, "-o", tmp_path / "out"], table, ["good", "dull"]),
        (["glue", "sst2", source, "--data-dir", tmp_path], lines, ["a film"]),
    ):
        arguments += ["--calibration", calibration, "--label-column", "stars", "--text-column"]
        assert "far enough" in cli(*arguments, "review")[2]
        assert calibrations.pop() == expected
        assert "no column called 'body'" in cli(*arguments, "body")[2]
    train = ("distill", source, "--train", table, "-o", tmp_path / "out", "--text-column", "review")
    assert "no column called 'rank'" in cli(*train, "--label-column", "rank")[2]
    assert "no columns" in cli("run", source, "--text", "a", "--text-column", "review")[2]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("arguments", [["env", "--json"], ["--version"]])
def test_an_output_that_cannot_be_written_gives_no_traceback(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full", "w") as full, open(writer, "w") as closed:
        for output, message in ((full, "No space left"), (closed, "")):
            command = [sys.executable, "-m", "fheformer", *arguments]
            done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
            assert (done.returncode, done.stderr.count("\n")) == (1, bool(message)), done.stderr
            assert message in done.stderr


def test_any_failure_of_the_system_is_one_message(cli, monkeypatch):
    def env():
        raise OSError(errno.ENOSPC, "No space left on device", "cache/model")

    monkeypatch.setattr("fheformer.commands.env", env)
    code, out, err = cli("env", "--json")
    assert (code, out) == (1, "")
    assert all(words in err for words in ("No space left", "cache/model", "free some space"))


@pytest.mark.parametrize(
    ("labels", "words"),
    [(["3.5", "n/a", "1"], "line 3 of"), (["good", "bad", "Good"], "'Good' and 'good'")],
)
def test_a_slip_in_the_labels_makes_no_new_class(cli, toy_checkpoint, tmp_path, labels, words):
    (tmp_path / "a.csv").write_text("text,label\n" + "".join(f"a,{x}\n" for x in labels))
    code, _, err = cli(
        "distill", toy_checkpoint, "--train", tmp_path / "a.csv", "-o", tmp_path / "b"
    )
    assert (code, words in err) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "keyword", "value"),
    [
        ("run M --text a --retry-spoiled", "retry_spoiled", True),
        ("glue rte M --retry-spoiled", "retry_spoiled", True),
        ("query U --key-dir K --text a --retry-spoiled", "retry_spoiled", True),
        ("query U --key-dir K --text a", "retry_spoiled", False),
        ("query U --key-dir K --text a --model-id 0f", "model_id", "0f"),
        ("generate U --prompt a --model-id 0f", "model_id", "0f"),
        ("generate U --prompt a --stop-early", "stop_early", True),
        ("generate U --prompt a", "stop_early", False),
    ],
)
def test_what_a_server_may_learn_is_chosen_by_flags(cli, monkeypatch, arguments, keyword, value):
    def command(**options):
        raise InputError(f"got {options[keyword]!r}")

    monkeypatch.setattr(f"fheformer.commands.{arguments.split()[0]}", command)
    assert f"got {value!r}" in cli(*arguments.split())[2]
