"""Answers beside their inputs' own columns: in files that resume, and in Python."""

import copy
import csv
import json
import pickle
from datetime import date, datetime
from decimal import Decimal

import datasets
import numpy as np
import openpyxl
import pandas
import pyarrow
import pytest
from pyarrow import parquet
from support import TOY_LOG_DEGREE

from fheformer import FHEFormerError, OutOfRangeError, Outputs, commands, lut, pipeline, tfhe
from fheformer.cli.main import main
from fheformer.errors import InputError
from fheformer.runtime.backends.simulate import SimulateBackend

TEXTS = ["a good film", "=bad+1", "12/3", 'dull,\n"water"', "the city"]
IDS = ["007", "8", "-9", "@x", "é\x01_x0041_"]
SIMULATED = {"backend": "simulate", "progress": False, "text_column": "review"}


@pytest.fixture
def reviews(tmp_path):
    with open(path := tmp_path / "reviews.csv", "w", newline="") as stream:
        rows = zip(IDS, TEXTS, "abcde", strict=True)
        csv.writer(stream, delimiter=";").writerows([("id", "review", "Label"), *rows])
    return path


def read_back(path):
    if path.suffix == ".csv":
        with open(path, newline="", encoding="utf-8-sig") as stream:
            return list(csv.DictReader(stream))
    if path.suffix == ".parquet":
        return parquet.read_table(path).to_pylist()
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path).active.iter_rows()
        assert not any(cell.data_type in "fe" for row in rows for cell in row)
        plain = [[x.value for x in row] for row in rows]
        return [dict(zip((x.value for x in header), row, strict=True)) for row in plain]
    return list(map(json.loads, path.read_text().splitlines()))


class Stopping(SimulateBackend):
    """Answers two rows at a time, until it has had its `requests`."""

    requests = 0

    def batches_at_once(self, streamed):
        return 2

    def evaluate(self, request, progress):
        if not Stopping.requests:
            raise KeyboardInterrupt
        Stopping.requests -= 1
        return super().evaluate(request, progress)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".xlsx"])
def test_a_stopped_run_goes_on_and_keeps_the_inputs_columns(toy_model, reviews, suffix):
    output = reviews.with_name(f"answers{suffix}")
    options = {**SIMULATED, "backend": Stopping, "output": output}
    Stopping.requests = 2
    with pytest.raises(KeyboardInterrupt):
        commands.run(toy_model, reviews, **options)
    assert len(read_back(output)) == 4
    with pytest.raises(InputError, match="differs in its options"):
        commands.run(toy_model, reviews, truncate=True, **options)
    with pytest.raises(InputError, match="differs in its inputs"):
        commands.run(toy_model, [{"review": "good"}], **options)
    output.write_bytes(b"half a row")
    Stopping.requests = 1
    report = commands.run(toy_model, reviews, **options)
    assert (report["rows"], report["resumed"], "results" in report) == (5, 4, False)
    assert commands.run(toy_model, reviews, **options)["resumed"] == 5
    assert sorted(reviews.parent.iterdir()) == [output, reviews]

    rows, expected = read_back(output), toy_model.reference(TEXTS)
    assert list(rows[0])[:5] == ["id", "review", "Label", "status", "predicted_label"]
    ids, texts = list(IDS), list(TEXTS)
    if suffix == ".csv":
        ids[3], texts[1], texts[2] = "'@x", "'=bad+1", "'12/3"
    elif suffix == ".xlsx":
        ids[4] = "é_x0001__x005F_x0041_"  # which Excel shows as it was
    assert [(row["id"], row["review"]) for row in rows] == list(zip(ids, texts, strict=True))
    logits = [x if isinstance(x, list) else json.loads(x) for x in (row["logits"] for row in rows)]
    np.testing.assert_allclose(logits, expected, atol=0.05)
    scores = np.exp(expected).max(axis=1) / np.exp(expected).sum(axis=1)
    np.testing.assert_allclose([float(row["score"]) for row in rows], scores, atol=0.02)


def test_typed_columns_keep_their_types(toy_model, tmp_path):
    own = {
        "id": [2**62 + 1, None],
        "review": TEXTS[:2],
        "day": [date(2024, 2, 29), None],
        "at": [datetime(2024, 1, 2, 3, 4, 5)] * 2,
        "price": [Decimal("1.50"), Decimal("-2.25")],
        "tags": [["a"], []],
        "blob": [b"\xff", b""],
    }
    parquet.write_table(pyarrow.table(own), source := tmp_path / "in.parquet")
    commands.run(toy_model, source, output=tmp_path / "out.parquet", **SIMULATED)
    assert parquet.read_table(tmp_path / "out.parquet", columns=list(own)).to_pydict() == own
    commands.run(toy_model, source, output=tmp_path / "out.xlsx", **SIMULATED)
    commands.run(toy_model, tmp_path / "out.xlsx", output=tmp_path / "again.xlsx", **SIMULATED)
    first = read_back(tmp_path / "again.xlsx")[0]
    assert (first["id"], first["at"], first["price"]) == (str(2**62 + 1), own["at"][0], 1.5)
    assert (first["status"], first["predicted_status"]) == ("ok", "ok")

    mixed = [{"review": "good", "id": 1}, {"review": "bad", "id": "b", "more": {}}]
    commands.run(toy_model, mixed, output=tmp_path / "mixed.parquet", **SIMULATED)
    found = read_back(tmp_path / "mixed.parquet")
    assert [(row["id"], row["more"]) for row in found] == [("1", None), ("b", "{}")]


def test_a_mistake_writes_nothing(toy_model, reviews, tmp_path):
    late = [{"review": "good"}] * 1500 + [{"review": "good " * 20}]
    for texts, name, message in [
        (reviews, "reviews.csv", "one of the inputs"),
        (reviews, "out.ods", "names no format"),
        (late, "out.csv", "input 1501 "),
        ([{"review": "good", "note": "x" * 40000}], "out.xlsx", "cell holds 32,767"),
    ]:
        with pytest.raises(InputError, match=message):
            commands.run(toy_model, texts, output=tmp_path / name, **SIMULATED)
    assert list(tmp_path.iterdir()) == [reviews]


def test_a_flagged_row_has_its_status_and_sets_the_exit_code(
    toy_folder, reviews, capsys, monkeypatch
):
    real = SimulateBackend.evaluate
    monkeypatch.setattr(SimulateBackend, "evaluate", lambda *given: [None, *real(*given)[1:]])
    output = reviews.with_name("out.csv")
    arguments = ["run", toy_folder, "--input", reviews, "--text-column", "review", "-o", output]
    arguments += ["--backend", "simulate", "--insecure-log-degree", TOY_LOG_DEGREE]
    for _ in range(2):
        assert main(list(map(str, arguments))) == 3
        assert "Flagged     1 with no answer" in capsys.readouterr().out
    first, second, *_ = read_back(output)
    assert (first["status"], first["predicted_label"], second["status"]) == (
        "out_of_range",
        "",
        "ok",
    )


def test_outputs_have_a_length_rows_and_the_index_of_their_frame(toy_model):
    frame = pandas.DataFrame({"review": TEXTS, "stars": range(5)}).iloc[::-2]
    outputs = toy_model.simulate(frame, text_column="review")
    assert (len(outputs), len(outputs[1:]), len(list(outputs))) == (3, 2, 3)
    assert [row["label"] for row in outputs] == outputs.labels
    np.testing.assert_array_equal(outputs[-1]["logits"], outputs.logits[2])
    joined = frame.join(outputs.to_pandas())
    np.testing.assert_allclose(joined["logits"][0], toy_model.reference(TEXTS[0])[0], atol=0.05)
    assert list(outputs[1:].to_pandas().index) == [2, 0]
    classify = pipeline(None, toy_model, backend="simulate", text_column="review")
    assert [x["label"] for x in classify(datasets.Dataset.from_pandas(frame))] == outputs.labels

    flagged = Outputs([np.ones(2), None], (1, 2))
    assert list(flagged.to_pandas()["status"]) == ["ok", "out_of_range"]
    with pytest.raises(OutOfRangeError, match="input 2"):
        flagged[-1]


def test_what_holds_keys_says_what_it_is_and_is_copied_but_not_pickled(toy_model, toy_sides):
    client, server = toy_sides
    tables, integers = lut.SecretKey(insecure_log_degree=9), tfhe.SecretKey(insecure=True)
    for each, says in [
        (client, f"text-classification, max_length=12, INSECURE, key_id='{client.key_id}'"),
        (server, f"key_id='{client.key_id}', device="),
        (client.generate_keys(progress=False), f"EvaluationKeys(key_id='{client.key_id}'"),
        (pipeline(None, toy_model), "TextClassificationPipeline(FHEModel("),
        (tables, "lut.SecretKey(key_id="),
        (integers, "tfhe.SecretKey(key_id="),
    ]:
        assert says in repr(copy.copy(each)) == repr(each)
        with pytest.raises(FHEFormerError, match=r"cannot be pickled .* holds keys"):
            pickle.dumps(each)
    twin, other = copy.deepcopy(toy_sides)
    found = client.decrypt(other.evaluate(twin.encrypt("good"), progress=False)).logits
    np.testing.assert_allclose(found, toy_model.reference("good"), atol=0.05)
