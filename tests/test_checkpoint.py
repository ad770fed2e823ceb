import http.server
import json
import logging
import threading

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny_models import make_checkpoint, make_tokenizer

from fheformer import FHEModel
from fheformer.convert.checkpoint.loading import load_checkpoint
from fheformer.errors import CheckpointError, InputError
from fheformer.inputs.tokens import Tokens

COMMIT = "0123456789abcdef0123456789abcdef01234567"


@pytest.fixture
def folder(tmp_path):
    return make_checkpoint(tmp_path / "model")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


@pytest.mark.parametrize(
    ("task", "labels", "shape"),
    [
        ("text-classification", ["LABEL_0", "LABEL_1"], (3, 2)),
        ("token-classification", ["LABEL_0", "LABEL_1"], (3, 5, 2)),
        ("question-answering", ["start", "end"], (3, 5, 2)),
        ("feature-extraction", [], (3, 5, 16)),
    ],
)
def test_the_task_is_inferred(tmp_path, task, labels, shape):
    checkpoint = load_checkpoint(make_checkpoint(tmp_path, task=task))
    assert (checkpoint.task, checkpoint.labels, checkpoint.revision) == (task, labels, None)
    ones = np.ones((3, 5), dtype=np.int64)
    assert checkpoint.reference(Tokens(7 * ones, 0 * ones, ones, np.zeros(3, bool))).shape == shape


def test_task_names(folder):
    assert load_checkpoint(folder, "sentiment-analysis").task == "text-classification"
    with pytest.raises(InputError, match=r"'translation'.*`task.*question-answering"):
        load_checkpoint(folder, "translation")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"num_labels": 3}, "softmax"),
        ({"num_labels": 1}, "sigmoid"),
        ({"num_labels": 3, "problem_type": "multi_label_classification"}, "sigmoid"),
        ({"num_labels": 1, "problem_type": "regression"}, "none"),
    ],
)
def test_score_function(tmp_path, settings, expected):
    assert load_checkpoint(make_checkpoint(tmp_path, **settings)).score_function == expected


def test_half_precision_loads_as_float32_for_evaluation(folder):
    load_checkpoint(folder).model.half().save_pretrained(folder)
    model = load_checkpoint(folder).model
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    assert not model.training


def test_missing_weights_are_named(tmp_path):
    folder = make_checkpoint(tmp_path, task="feature-extraction")
    with pytest.raises(CheckpointError, match=r"classifier\.bias, classifier\.weight.*at random"):
        load_checkpoint(folder, "text-classification")


def test_features_need_no_pooler_and_load_quietly(tmp_path, capfd, caplog):
    folder = make_checkpoint(tmp_path, task="token-classification")
    capfd.readouterr()
    logger, verbosity = logging.getLogger("transformers"), transformers.logging.get_verbosity()
    logger.addHandler(caplog.handler)
    try:
        load_checkpoint(folder, "feature-extraction")
    finally:
        logger.removeHandler(caplog.handler)
    assert capfd.readouterr() == ("", "")
    assert not caplog.records
    assert transformers.logging.get_verbosity() == verbosity


@pytest.mark.parametrize(
    ("name", "part"),
    [("config.json", "configuration"), ("model.safetensors", "weights"), ("tokenizer.json", "tok")],
)
def test_damaged_files(folder, name, part):
    path = folder / name
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(CheckpointError, match=f"cannot read the .*{part}.*again"):
        load_checkpoint(folder)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("config.json", "not a checkpoint"), ("model.*", "weights"), ("tokenizer*", "no tokenizer")],
)
def test_missing_files(folder, pattern, message):
    for path in folder.glob(pattern):
        path.unlink()
    with pytest.raises(CheckpointError, match=message):
        load_checkpoint(folder)


def test_weights_of_the_wrong_shape(folder):
    edit_config(folder, intermediate_size=48)
    with pytest.raises(CheckpointError, match=r"shapes of .*intermediate\.dense\.weight"):
        load_checkpoint(folder)


def test_weights_that_are_not_numbers(folder):
    weights = {name: x.clone() for name, x in load_file(folder / "model.safetensors").items()}
    weights["classifier.bias"][0] = float("nan")
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(CheckpointError, match=r"NaN.*classifier\.bias"):
        load_checkpoint(folder)


def test_paths_that_are_no_folder(folder):
    with pytest.raises(CheckpointError, match="is a file"):
        load_checkpoint(folder / "config.json")
    with pytest.raises(CheckpointError, match="no such folder"):
        load_checkpoint(folder / "absent")


def test_a_checkpoint_s_own_code_never_runs(folder):
    (folder / "custom.py").write_text(f"open({str(folder / 'ran')!r}, 'w').close()")
    edit_config(folder, model_type="custom", auto_map={"AutoConfig": "custom.Config"})
    with pytest.raises(CheckpointError, match="own code"):
        load_checkpoint(folder)
    assert not (folder / "ran").exists()


def test_a_cached_model_loads_offline_and_records_its_commit(tmp_path):
    repository = tmp_path / "models--owner--name"
    make_checkpoint(repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    options = {"cache_dir": tmp_path, "local_files_only": True}
    assert load_checkpoint("owner/name", **options).revision == COMMIT
    with pytest.raises(CheckpointError, match="not in the cache at revision 'v2'"):
        load_checkpoint("owner/name", revision="v2", **options)


class RefusingHub(http.server.BaseHTTPRequestHandler):
    """Answers every request with the error that the repository is named after."""

    def do_HEAD(self):
        code = self.path.split("/")[2]
        self.send_response({"GatedRepo": 403, "Unreachable": 400}.get(code, 404))
        self.send_header("X-Error-Code", code)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def refusing_hub(monkeypatch):
    server = http.server.HTTPServer(("127.0.0.1", 0), RefusingHub)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    download = huggingface_hub.hf_hub_download
    endpoint = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda *a, **k: download(*a, **k, endpoint=endpoint)
    )
    yield
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("RepoNotFound", "no such model.*spelling"),
        ("RevisionNotFound", "no revision 'v2'"),
        ("EntryNotFound", r"no config\.json"),
        ("GatedRepo", "gated.*token"),
        ("Unreachable", "cannot be reached.*network"),
    ],
)
@pytest.mark.usefixtures("refusing_hub")
def test_hub_errors(tmp_path, code, message):
    with pytest.raises(CheckpointError, match=message):
        load_checkpoint(f"owner/{code}", revision="v2", token=False, cache_dir=tmp_path)


@pytest.mark.parametrize("on_hub", [False, True])
def test_a_checkpoint_in_a_subfolder_converts_and_is_found_again(tmp_path, on_hub):
    root = tmp_path / "models--owner--name"
    make_checkpoint(snapshot := root / "snapshots" / ("a" * 40), num_labels=2, num_hidden_layers=1)
    inner = make_checkpoint(snapshot / "runs" / "best", num_labels=3, num_hidden_layers=1, seed=1)
    (root / "refs").mkdir()
    (root / "refs" / "main").write_text("a" * 40)
    source = "owner/name" if on_hub else snapshot
    options = {"cache_dir": tmp_path, "local_files_only": True, "insecure_log_degree": 10}
    model = FHEModel.from_pretrained(source, subfolder="runs/best", max_length=4, **options)
    model.save_pretrained(tmp_path / "converted")
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(inner)
    expected = plain(**make_tokenizer()("good", return_tensors="pt")).logits.detach()
    opened = FHEModel.from_pretrained(tmp_path / "converted", **options)
    np.testing.assert_allclose(opened.simulate("good").logits, expected, atol=0.05)
    np.testing.assert_allclose(opened.reference("good"), expected, atol=1e-5)
    for name, message in (("../..", "lies outside"), ("absent", "absent|not in the cache")):
        with pytest.raises(CheckpointError, match=message):
            FHEModel.from_pretrained(source, subfolder=name, **options)
