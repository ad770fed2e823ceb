"""GLUE: its metrics, its data in each layout, and the command."""

import csv
import json
import os
import shutil
import sqlite3
import sys
import zlib
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet
from support import TOY_LOG_DEGREE, python
from tiny_models import WORDS, make_checkpoint

from fheformer import FHEModel, Server, commands
from fheformer.cli.main import main
from fheformer.errors import FHEFormerError, FormatError, InputError
from fheformer.runtime.backends.simulate import SimulateBackend
from fheformer.scoring.data import load_split
from fheformer.scoring.journal import Journal
from fheformer.scoring.labels import match_labels
from fheformer.scoring.tasks import GLUE_TASKS, find_task

TOY = {"insecure_log_degree": TOY_LOG_DEGREE, "progress": False}
SENTENCES = [" ".join(WORDS.split()[start : start + 4]) for start in range(0, 36, 3)]
PAIR = [('"Open', "b"), ("c", 'shut"')]


def write(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")


def write_sst2(path, texts, labels):
    write(path, ("sentence", "label"), *zip(texts, labels, strict=True))


@pytest.fixture
def data(toy_model, tmp_path):
    """The plain toy model is right on all but the first three of these twelve."""
    labels = np.argmax(toy_model.reference(SENTENCES), axis=1)
    labels[:3] ^= 1
    write_sst2(tmp_path / "sst2/validation.tsv", SENTENCES, labels)
    return tmp_path


def test_metrics_match_values_worked_out_by_hand():
    said, true = np.array([1, 1, 1, 0, 0, 0, 0, 1]), np.array([1, 1, 0, 0, 0, 0, 0, 0])
    assert find_task("MRPC").score(said, true) == pytest.approx({"accuracy": 0.75, "f1": 2 / 3})
    assert find_task("cola").score(said, true) == pytest.approx({"matthews_correlation": 3**-0.5})
    assert find_task("cola").score(np.ones(8), true) == {"matthews_correlation": 0}
    assert find_task("STS-B").score(np.array([0, 1, 5]), np.array([1, 2, 3])) == pytest.approx(
        {"pearson": 5 / 28**0.5, "spearmanr": 1}
    )


def test_a_missing_answer_is_wrong_in_every_metric():
    scores = find_task("qqp").score(np.array([1, np.nan, np.nan, 0]), np.array([1, 1, 0, 0]))
    assert scores == {"accuracy": 0.5, "f1": 0.5}
    scores = find_task("stsb").score(np.array([np.nan, 2, 3]), np.array([1, 2, 3]))
    assert scores["spearmanr"] == pytest.approx(-0.5)


@pytest.mark.parametrize(
    ("task", "names", "expected"),
    [
        ("sst2", ["POSITIVE", "NEGATIVE"], [1, 0]),
        ("sst2", ["LABEL_0", "LABEL_1"], [0, 1]),
        ("mnli", ["CONTRADICTION", "NEUTRAL", "ENTAILMENT"], [2, 1, 0]),
        ("wnli", ["entailment", "not entailment"], [1, 0]),
        ("rte", ["contradiction", "entailment", "neutral"], [1, 0, 1]),
        ("stsb", ["LABEL_0"], [0]),
        ("sst2", ["spam", "ham"], None),
        ("sst2", ["LABEL_0"], None),
        ("rte", ["LABEL_0", "LABEL_1", "LABEL_2"], None),
        ("stsb", ["LABEL_0", "LABEL_1"], None),
    ],
)
def test_labels_are_matched_by_name(task, names, expected):
    if expected is None:
        with pytest.raises(InputError, match=f"fine-tuned on {task}"):
            match_labels(GLUE_TASKS[task], names)
    else:
        assert match_labels(GLUE_TASKS[task], names).tolist() == expected


@pytest.mark.parametrize(
    ("path", "header", "row", "labels", "expected"),
    [
        ("CoLA/dev.tsv", None, "gj04|{y}|*|{a}", (1, 0), [1, 0]),
        ("MRPC/dev.tsv", "Quality|#1 ID|#1 String|#2 String", "{y}|7|{a}|{b}", (1, 0), [1, 0]),
        ("QQP/dev.tsv", "id|question1|question2|is_duplicate", "7|{a}|{b}|{y}", (0, 1), [0, 1]),
        ("WNLI/dev.tsv", "index|sentence1|sentence2|label", "7|{a}|{b}|{y}", (1, 0), [1, 0]),
        ("STS-B/dev.tsv", "sentence1|sentence2|score", "{a}|{b}|{y}", ("3,5", "0.25"), [3.5, 0.25]),
        (
            "MNLI/dev_matched.tsv",
            "sentence1_parse|sentence1|sentence2|label1|gold_label",
            "( a )|{a}|{b}|entailment|{y}",
            ("contradiction", "neutral"),
            [2, 1],
        ),
    ],
)
def test_the_original_download_is_read(tmp_path, path, header, row, labels, expected):
    rows = [row.format(a=a, b=b, y=y) for (a, b), y in zip(PAIR, labels, strict=True)]
    write(tmp_path / path, *(line.split("|") for line in (header, *rows) if line))
    task = find_task(path.split("/")[0])
    for folder in (tmp_path, (tmp_path / path).parent):
        texts, targets = load_split(task, "validation", folder)
        assert texts == (PAIR if header else [a for a, _ in PAIR])
        assert targets.tolist() == expected


def test_parquet_shards_are_joined_and_must_be_complete(tmp_path):
    for shard, text in enumerate("ab"):
        table = pyarrow.table({"sentence": [text], "label": [shard], "idx": [9]})
        parquet.write_table(table, tmp_path / f"train-0000{shard}-of-00002.parquet")
    texts, targets = load_split(find_task("sst2"), "train", tmp_path)
    assert (texts, targets.tolist()) == (["a", "b"], [0, 1])
    (tmp_path / "train-00000-of-00002.parquet").unlink()
    with pytest.raises(InputError, match="complete set of shards"):
        load_split(find_task("sst2"), "train", tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a/dev.csv", "text,label\na,1\n\nb,-1\n", "line 4 .* '-1'.* 0 or negative"),
        ("a/dev.csv", "text\na\n", "no labels"),
        ("a/dev.csv", "text,text_pair,label\na,b,1\n", "holds pairs"),
        ("a/test.csv", "text,label\na,1\n", "no validation split"),
        ("CoLA/dev.csv", "text,label\na,1\n", "cola's folder"),
    ],
)
def test_unusable_data_is_refused_with_the_cause(tmp_path, name, content, message):
    write(tmp_path / name, [content])
    with pytest.raises(InputError, match=message):
        load_split(find_task("sst2"), "validation", (tmp_path / name).parent)


def test_the_hub_is_asked_for_the_split_and_its_failure_points_to_data_dir(monkeypatch):
    def load_dataset(path, name, split, **_):
        if (path, name, split) != ("nyu-mll/glue", "mnli", "validation_matched"):
            raise ConnectionError("no route")
        return {"premise": ["a"], "hypothesis": ["b"], "label": [2]}

    hub = SimpleNamespace(load_dataset=load_dataset, config=SimpleNamespace(HF_HUB_OFFLINE=False))
    monkeypatch.setitem(sys.modules, "datasets", hub)
    texts, targets = load_split(find_task("mnli"), "validation", None)
    assert (texts, targets.tolist()) == ([("a", "b")], [2])
    with pytest.raises(InputError, match=r"no route.*`data_dir"):
        load_split(find_task("rte"), "train", None)


def test_the_command_prints_both_scores_and_says_what_is_simulated(toy_folder, data, capsys):
    arguments = ["glue", "SST-2", str(toy_folder), "--data-dir", str(data)]
    arguments += ["--insecure-log-degree", str(TOY_LOG_DEGREE)]
    assert main([*arguments, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["plain"] == report["converted"] == {"accuracy": 0.75}
    counts = [report[key] for key in ("examples", "agreement", "flagged", "truncated")]
    assert counts == [12, 1, 0, 0]
    assert main([*arguments, "--limit", "4"]) == 0
    out = capsys.readouterr().out
    assert all(words in out for words in ("4 examples", "0.2500", "(simulated)", "GLUE's order"))
    assert main([*arguments, "--limit", "0"]) == 1
    assert "--limit" in capsys.readouterr().err


def test_a_flagged_example_is_wrong_and_disagrees(toy_folder, data, monkeypatch):
    decrypt = SimulateBackend.decrypt

    def flag_the_last(*arguments, **options):
        outputs = decrypt(*arguments, **options)
        outputs.results[-1] = None
        return outputs

    monkeypatch.setattr(SimulateBackend, "decrypt", flag_the_last)
    path = data / "out.jsonl"
    report = commands.glue("sst2", toy_folder, data_dir=data, predictions=path, **TOY)
    assert (report["plain"], report["converted"]) == ({"accuracy": 9 / 12}, {"accuracy": 8 / 12})
    assert (report["flagged"], report["agreement"]) == (1, 11 / 12)
    last = json.loads(path.read_text().splitlines()[-1])
    assert (last["status"], last["converted"], last["plain"]) == (
        "out_of_range",
        None,
        last["label"],
    )


def test_a_reference_is_read_by_its_own_label2id(toy_checkpoint, toy_folder, data):
    config = shutil.copytree(toy_checkpoint, data / "swapped") / "config.json"
    names = {"label2id": {"positive": 0, "negative": 1}}
    config.write_text(json.dumps(json.loads(config.read_text()) | names))
    report = commands.glue("sst2", toy_folder, data_dir=data, reference=config.parent, **TOY)
    assert (report["plain"], report["agreement"]) == ({"accuracy": 0.25}, 0)


def test_predictions_stay_text_in_a_spreadsheet(toy_folder, tmp_path):
    texts = ["=a", "-a", "007", "é, a", "the film " * 20]
    write_sst2(tmp_path / "dev.tsv", texts, [0] * 5)
    options = {"data_dir": tmp_path, **TOY}
    report = commands.glue("sst2", toy_folder, predictions=tmp_path / "p.csv", **options)
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text("utf-8-sig").splitlines()))
    assert [row["text"] for row in rows] == ["'=a", "'-a", "'007", *texts[3:]]
    assert (report["truncated"], rows[-1]["truncated"]) == (1, "True")
    cut = [json.loads(rows[-1][f"{side}_logits"]) for side in ("plain", "converted")]
    assert cut[0] == pytest.approx(cut[1], abs=0.05)
    for name, message in (("dev.tsv", "inputs"), ("p.ods", "format"), ("p.csv/a.csv", "cannot")):
        with pytest.raises(InputError, match=message):
            commands.glue("sst2", toy_folder, predictions=tmp_path / name, **options)


def test_mnli_converts_on_its_training_split_and_scores_both_sets(tmp_path, monkeypatch):
    names = ["contradiction", "neutral", "entailment"]
    checkpoint = make_checkpoint(
        tmp_path / "model", num_hidden_layers=1, id2label=dict(enumerate(names))
    )
    pairs, header = [(text, "a film") for text in SENTENCES], ("premise", "hypothesis", "label")
    write(tmp_path / "train.tsv", header, *((*pair, 0) for pair in pairs[1:]))
    write(tmp_path / "dev_matched.tsv", header, *((*pairs[0], name) for name in names))
    write(tmp_path / "dev_mismatched.tsv", header, *((*pairs[1], "neutral"),) * 4)
    convert, seen = FHEModel.from_pretrained, []

    def spy(model, **options):
        seen.append(options["calibration"])
        return convert(model, **options)

    monkeypatch.setattr(FHEModel, "from_pretrained", spy)
    options = {"data_dir": tmp_path, "max_length": 12, "predictions": tmp_path / "p.json", **TOY}
    with pytest.raises(InputError, match="do not match qqp's"):
        commands.glue("qqp", checkpoint, **{**options, "data_dir": write_qqp(tmp_path)})
    report = commands.glue("mnli", checkpoint, limit=3, **options)
    assert seen == [pairs[2:]]
    rows = json.loads((tmp_path / "p.json").read_text())
    assert [row["plain"] for row in rows] == [names[np.argmax(row["plain_logits"])] for row in rows]
    assert report["examples"] == 6
    expected = {"accuracy": 1 / 3, "accuracy_mismatched": float(rows[-1]["plain"] == "neutral")}
    assert report["plain"] == report["converted"] == expected


def write_qqp(folder):
    write(folder / "qqp/dev.tsv", ("question1", "question2", "label"), ("a", "b", 1))
    return folder


def test_stsb_is_scored_by_correlation(tmp_path):
    checkpoint = make_checkpoint(tmp_path / "model", num_hidden_layers=1, num_labels=1)
    rows = ((text, "a film", n / 3) for n, text in enumerate(SENTENCES))
    write(tmp_path / "dev.tsv", ("sentence1", "sentence2", "score"), *rows)
    path = tmp_path / "p.json"
    report = commands.glue(
        "stsb", checkpoint, data_dir=tmp_path, max_length=12, predictions=path, **TOY
    )
    outputs = [row["converted_logits"][0] for row in json.loads(path.read_text())]
    assert report["converted"]["pearson"] == pytest.approx(np.corrcoef(outputs, range(12))[0, 1])
    assert report["agreement"] == 1


def test_an_interrupted_encrypted_run_continues(toy_folder, data, monkeypatch):
    evaluate, calls = Server.evaluate, []

    def stop_at_the_second(*arguments, **options):
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return evaluate(*arguments, **options)

    monkeypatch.setattr(Server, "evaluate", stop_at_the_second)
    options = {"data_dir": data, "limit": 2, "backend": "native", **TOY}
    with pytest.raises(KeyboardInterrupt):
        commands.glue("sst2", toy_folder, **options)
    report = commands.glue("sst2", toy_folder, **options)
    assert (len(calls), report["resumed"], report["simulated"]) == (3, 1, False)
    assert report["output_error"]["worst"] < 0.05
    assert not list(Path(os.environ["XDG_CACHE_HOME"]).rglob("*.progress"))


def test_a_progress_file_serves_only_its_own_run(toy_folder, data):
    path = data / "progress"
    options = {"data_dir": data, "resume": path, **TOY}
    commands.glue("sst2", toy_folder, limit=5, **options)
    path.write_bytes(path.read_bytes().replace(b"[2, [", b"[3, ["))  # a bit has flipped
    assert path.stat().st_mode & 0o777 == 0o600
    for resumed in (4, 12):
        report = commands.glue("sst2", toy_folder, **options)
        assert (report["resumed"], report["converted"]) == (resumed, {"accuracy": 0.75})

    kept = path.read_bytes()
    with pytest.raises(InputError, match="its back end:"):
        commands.glue("sst2", toy_folder, backend="native", **options)
    other = make_checkpoint(data / "other", num_hidden_layers=1)
    with pytest.raises(InputError, match="its model:"):
        commands.glue("sst2", other, max_length=8, **options)
    assert path.read_bytes() == kept
    write_sst2(data / "sst2/validation.tsv", SENTENCES[::-1], [0] * 12)
    with pytest.raises(InputError, match="its data:"):
        commands.glue("sst2", toy_folder, **options)
    with closing(sqlite3.connect(data / "mine.db")) as database:
        database.execute("CREATE TABLE answers (number, entry)")
    for other in (data / "sst2/validation.tsv", data / "mine.db"):
        kept = other.read_bytes()
        with pytest.raises(FormatError, match="not a progress file"):
            commands.glue("sst2", toy_folder, **{**options, "resume": other})
        assert other.read_bytes() == kept


def test_a_progress_file_of_text_is_migrated_whole_or_left_as_it_is(tmp_path):
    header = {"kind": "fheformer glue progress, version 1", "model": "a"}
    entries = [header, [0, "spoiled"], [1, None], [2, "spoiled"], [0, [0.1, -2.0]]]
    lines = [json.dumps(entry).encode() for entry in entries]
    text = b"".join(b"%08x %s\n" % (zlib.crc32(line), line) for line in lines) + b"1234 [3, [0."
    (link := tmp_path / "link").symlink_to(path := tmp_path / "progress")
    for data, model, message in [
        (text, "b", "its model:"),
        (text.replace(b"[2, ", b"[3, "), "a", r"line 4 .* damaged"),
    ]:
        path.write_bytes(data)
        with pytest.raises(FHEFormerError, match=message):
            Journal(link, {"model": model})
        assert path.read_bytes() == data
    path.write_bytes(text)
    for _ in range(2):
        first, flagged, spoiled = map(Journal(link, {"model": "a"}).answers.get, range(3))
        assert (first.values.tolist(), first.spoiled) == ([0.1, -2.0], False)
        assert (flagged, spoiled) == ((None, False), (None, True))
        assert path.read_bytes().startswith(b"SQLite")
    assert sorted(os.listdir(tmp_path)) == ["link", "progress"]


def test_the_command_line_starts_without_the_heavy_libraries():
    heavy = "{'torch', 'datasets', 'pyarrow', 'scipy.stats'}"
    done = python("-c", f"import sys, fheformer.cli.main; print({heavy} & set(sys.modules))")
    assert done.stdout.strip() == "set()", done.stderr
