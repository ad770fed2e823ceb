"""`score` on a user's labelled file, beside scikit-learn's metrics of Transformers' answers."""

import csv
import json

import numpy as np
import pytest
import torch
import transformers
from scipy import stats
from sklearn import metrics
from support import TOY_LOG_DEGREE
from test_glue import write_sst2
from tiny_models import WORDS, make_checkpoint

from fheformer import FHEModel, commands
from fheformer.cli.main import main
from fheformer.errors import InputError

TOY = {"max_length": 8, "insecure_log_degree": TOY_LOG_DEGREE}
RANDOM = np.random.default_rng(0)
TEXTS = [" ".join(RANDOM.choice(WORDS.split(), 3)) for _ in range(24)]
NAMES = ["C", "C++", "very, good"]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    def converted(**config):
        folder = make_checkpoint(tmp_path_factory.mktemp("plain"), num_hidden_layers=1, **config)
        plain = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        inputs = transformers.AutoTokenizer.from_pretrained(folder)(TEXTS, return_tensors="pt")
        with torch.no_grad():
            plain.classifier.bias -= plain(**inputs).logits.mean(0)  # so that every class occurs
            logits = plain(**inputs).logits.numpy()
        plain.save_pretrained(folder)
        return FHEModel.from_pretrained(folder, **TOY), logits

    return converted


@pytest.fixture(scope="module")
def classifier(build):
    return build(id2label=dict(enumerate(NAMES)))


@pytest.fixture
def score(tmp_path):
    def call(model, columns, suffix=".csv", **options):
        table = {"body": TEXTS, **columns}
        rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
        with open(path := tmp_path / f"data{suffix}", "w", newline="") as stream:
            if suffix == ".csv":
                csv.writer(stream).writerows([table, *(row.values() for row in rows)])
            else:
                json.dump(rows, stream)
        return commands.score(model, path, text_column="body", progress=False, **options)

    return call


def test_classes_are_matched_by_name_or_position(classifier, score, tmp_path):
    (model, logits), targets = classifier, RANDOM.integers(3, size=len(TEXTS))
    expected = {
        "accuracy": metrics.accuracy_score(targets, logits.argmax(1)),
        "f1_macro": metrics.f1_score(targets, logits.argmax(1), average="macro"),
    }
    for spelled in (NAMES, [" c", "c++ ", "VERY_GOOD"], [0, 1.0, "2"]):
        report = score(model, {"kind": [spelled[i] for i in targets]}, label_column="kind")
        assert report["plain"] == pytest.approx(expected)
        assert any("model's order" in note for note in report["notes"]) == (spelled[0] == 0)
    assert report["agreement"] > 0.9
    assert report["output_error"]["worst"] < 0.05
    columns = {"label": targets.tolist(), "id": list(range(len(TEXTS)))}
    score(model, columns, ".json", predictions=tmp_path / "p.jsonl", limit=2)
    second = json.loads((tmp_path / "p.jsonl").read_text().splitlines()[1])
    assert (second["id"], second["plain"]) == (1, NAMES[logits[1].argmax()])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": ["C"] * 23 + ["Java"]}, "line 25 .* 'Java', but the model's are C, C"),
        ({"label": [1] * 23 + [3]}, "line 25 .* '3'"),
        ({"other": ["C"] * 24}, "has no labels"),
    ],
)
def test_a_bad_label_is_named_before_any_conversion(classifier, score, columns, message):
    with pytest.raises(InputError, match=message):
        score(classifier[0].info.source, columns, max_length=1)


def test_a_row_without_a_class_is_named(classifier, score):
    with pytest.raises(InputError, match=r"line 25 .* no label"):
        score(classifier[0], {"label": ["C"] * 23 + [""]})


def test_several_labels_are_read_however_they_are_written(build, score):
    names = ["red", "dark blue", "green"]
    config = {"id2label": dict(enumerate(names)), "problem_type": "multi_label_classification"}
    (model, logits), flags = build(**config), RANDOM.integers(2, size=(len(TEXTS), 3))
    lists = [[name for name, flag in zip(names, row, strict=True) if flag] for row in flags]
    expected = {"accuracy": metrics.accuracy_score(flags, logits > 0)}
    for way in ("micro", "macro"):
        expected[f"f1_{way}"] = metrics.f1_score(flags, logits > 0, average=way)
    for suffix, columns in [
        (".csv", {name.title(): flags[:, i] for i, name in reversed(list(enumerate(names)))}),
        (".csv", {"labels": ["; ".join(each) for each in lists]}),
        (".csv", {"labels": lists}),
        (".csv", {"labels": list(flags)}),
        (".json", {"labels": lists}),
        (".json", {"labels": flags.astype(float).tolist()}),
        (".json", {"labels": [np.flatnonzero(row).tolist() for row in flags]}),
    ]:
        assert score(model, columns, suffix)["plain"] == pytest.approx(expected), columns


def test_one_output_is_a_number_or_a_verdict(build, score):
    (model, logits), targets = build(num_labels=1), RANDOM.normal(size=len(TEXTS))
    found = score(model, {"label": [f"{x:.6f}".replace(".", ",") for x in targets]})["plain"]
    expected = {
        "pearson": stats.pearsonr(logits[:, 0], targets).statistic,
        "spearmanr": stats.spearmanr(logits[:, 0], targets).statistic,
        "mse": metrics.mean_squared_error(targets, logits[:, 0]),
    }
    assert found == pytest.approx(expected, abs=1e-4)
    found = score(model, {"label": targets > 0})["plain"]
    assert found["f1"] == pytest.approx(metrics.f1_score(targets > 0, logits[:, 0] > 0))


def test_glue_writes_the_test_splits_submission(build, tmp_path, capsys):
    model, logits = build(id2label={0: "positive", 1: "negative"})
    write_sst2(tmp_path / "dev.tsv", TEXTS[:2], [0, 1])
    rows = "".join(f"{index}\t{text}\n" for index, text in enumerate(TEXTS))
    (tmp_path / "test.tsv").write_text(f"index\tsentence\n{rows}")
    model.save_pretrained(tmp_path / "model")
    arguments = ["glue", "sst2", tmp_path / "model", "--data-dir", tmp_path, "--submission"]
    arguments += [path := tmp_path / "SST-2.tsv", "--insecure-log-degree", TOY_LOG_DEGREE]
    assert main(list(map(str, arguments))) == 0
    assert "sst2, 2 examples" in capsys.readouterr().out
    header, *lines = (line.split("\t") for line in path.read_text().splitlines())
    assert (header, [int(x) for x, _ in lines]) == (["index", "prediction"], list(range(24)))
    is_clear = np.abs(logits[:, 0] - logits[:, 1]) > 0.02
    assert is_clear.sum() > 12
    assert (np.array([int(x) for _, x in lines]) == logits.argmin(1))[is_clear].all()


def test_a_student_is_scored_on_a_validation_file(classifier, tmp_path):
    (model, logits), train, validation = classifier, tmp_path / "a.csv", tmp_path / "b.jsonl"
    train.write_text("\n".join(["body", *WORDS.split()]))
    rows = ({"body": x, "label": NAMES[i]} for x, i in zip(TEXTS, logits.argmax(1), strict=True))
    validation.write_text("\n".join(map(json.dumps, rows)))
    options = {"epochs": 1, "max_length": 8, "text_column": "body", "progress": False}
    report = commands.distill(
        model, tmp_path / "out", train=train, validation=validation, **options
    )
    assert report["scores"]["teacher"]["accuracy"] == 1
    assert report["agreement"] == report["scores"]["student"]["accuracy"]
