"""Students: their training, their files and their conversion."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from support import TEXTS, TOY_LOG_DEGREE
from tiny_models import make_checkpoint

from fheformer import FHEFormerError, FHEModel, commands
from fheformer.cli.main import main
from fheformer.convert.checkpoint.loading import load_checkpoint
from fheformer.convert.trace.tracer import trace
from fheformer.distill import BatchLayerNorm, BPMax, load, loop
from fheformer.distill.augment import Renamer
from fheformer.distill.network import Network
from fheformer.ir.graph import Op

TOY = {"max_length": 12, "insecure_log_degree": TOY_LOG_DEGREE}
QUICK = {"max_length": 16, "batch_size": 16, "epochs": 6, "progress": False}


def reviews(count, seed):
    draw, filler = random.Random(seed), ["a", "film", "story", "the", "very"]
    for label in (draw.randrange(2) for _ in range(count)):
        words = [*draw.choices(filler, k=draw.randint(1, 6)), ("dull", "good")[label]]
        yield " ".join(draw.sample(words, len(words))), label


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sst2")
    for seed, (name, count) in enumerate({"train": 400, "validation": 60}.items()):
        rows = "".join(f"{text}\t{label}\n" for text, label in reviews(count, seed))
        (folder / f"{name}.tsv").write_text("sentence\tlabel\n" + rows)
    (folder / "texts.txt").write_text("".join(f"{text}\n" for text, _ in reviews(96, 2)))
    return folder


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    """The report of a student of a checkpoint that had no head."""
    root = tmp_path_factory.mktemp("student")
    body = make_checkpoint(root / "body", task="feature-extraction", num_hidden_layers=1)
    return commands.distill(body, root / "student", glue="sst2", data_dir=data, **QUICK)


def test_bpmax_and_batch_layer_norm_follow_their_formulas():
    torch.manual_seed(0)
    scores, x = torch.rand(3, 2, 4, 4), torch.randn(3, 4, 6)
    keep = torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0], [1, 0, 0, 0]]) > 0
    x[1, 3] *= 100  # padding, which must not set the denominator
    bpmax, norm = BPMax(heads=2), BatchLayerNorm(slack=1.5)
    powers = (scores + 5) ** 5 * keep[:, None, None]
    largest = torch.stack([powers[:, head].sum(-1)[keep].max() for head in range(2)])
    centred = x - x.mean(-1, keepdim=True)
    widest = 1.5 * x[keep].std(-1, correction=0).max()
    for _ in range(300):
        in_training = bpmax(scores, keep), norm(x, keep)
    torch.testing.assert_close(in_training, (powers / largest[:, None, None], centred / widest))
    # Afterwards one text alone gets what it got in the batch.
    alone = bpmax.eval()(scores[2:], keep[2:]), norm.eval()(x[2:], keep[2:])
    torch.testing.assert_close(alone, tuple(part[2:] for part in in_training), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "task"),
    [
        ("distilbert", "text-classification"),
        ("roberta", "token-classification"),
        ("mpnet", "feature-extraction"),
        ("albert", "question-answering"),
        ("electra", "text-classification"),
    ],
)
def test_a_teachers_network_is_its_checkpoint(tmp_path, family, task):
    checkpoint = load_checkpoint(make_checkpoint(tmp_path, family, task), task)
    embedder, graph = trace(checkpoint, 16)
    tokens = embedder.tokenize(TEXTS[:2])
    inputs = (tokens.input_ids, tokens.attention_mask, tokens.token_type_ids)
    with torch.no_grad():
        found = Network.from_graph(embedder, graph, None)(*(torch.tensor(x[:, :9]) for x in inputs))
    for ours, theirs in zip(found.numpy(), checkpoint.unpadded_reference(tokens), strict=True):
        np.testing.assert_allclose(ours[: len(theirs)], theirs, atol=1e-4)


def test_a_headless_checkpoint_is_fine_tuned_and_its_student_keeps_up(trained):
    assert trained["scores"]["teacher"]["accuracy"] > 0.9
    assert trained["scores"]["student"]["accuracy"] > 0.9
    teacher = transformers.AutoModelForSequenceClassification.from_pretrained(trained["teacher"])
    assert teacher.config.id2label == {0: "negative", 1: "positive"}


def test_a_students_folder_holds_no_text_and_no_local_path(trained):
    folder = Path(trained["student"])
    texts = {text for text, _ in reviews(400, seed=0) if len(text.split()) > 3}
    for path in filter(Path.is_file, folder.rglob("*")):
        contents = path.read_bytes()
        assert not [text for text in (*texts, str(folder.parent)) if text.encode() in contents]


def test_a_students_ranges_stand_in_for_its_training_texts(trained, monkeypatch):
    monkeypatch.setattr("fheformer.convert.calibration.builtin_texts", lambda *_: ["a"] * 64)
    texts = [text for text, _ in reviews(200, seed=5)]
    model = FHEModel.from_pretrained(trained["student"], **TOY)
    np.testing.assert_allclose(model.simulate(texts).logits, model.reference(texts), atol=0.05)
    monkeypatch.setattr("fheformer.distill.files._read_ranges", lambda *_: {})
    assert (
        "out_of_range" in FHEModel.from_pretrained(trained["student"], **TOY).simulate(texts).status
    )


def test_transformers_does_not_mistake_a_student_for_its_teacher(trained):
    with pytest.raises(ValueError, match="fheformer-student"):
        transformers.AutoModelForSequenceClassification.from_pretrained(trained["student"])


def test_a_student_answers_encrypted_as_it_does_in_pytorch_and_costs_less(trained):
    texts = [text for text, _ in reviews(3, seed=9)]
    model, teacher = (FHEModel.from_pretrained(trained[k], **TOY) for k in ("student", "teacher"))
    assert model.info.forecast.work < 0.8 * teacher.info.forecast.work
    tokenizer = transformers.AutoTokenizer.from_pretrained(trained["teacher"])
    with torch.no_grad():
        plain = load(trained["student"])(**tokenizer(texts, padding=True, return_tensors="pt"))
    client, server = model.connect(progress=False)
    encrypted = client.decrypt(server.evaluate(client.encrypt(texts), progress=False))
    np.testing.assert_allclose(encrypted.logits, plain, atol=0.05)
    batched = FHEModel.from_pretrained(trained["student"], batch_size=4, **TOY)
    np.testing.assert_allclose(batched.simulate(texts).logits, plain, atol=0.05)


def test_a_pruned_student_drops_what_its_teacher_does_not_use(data, tmp_path):
    sizes = {"hidden_size": 512, "num_attention_heads": 8, "intermediate_size": 512}
    folder = make_checkpoint(tmp_path / "teacher", num_hidden_layers=1, **sizes)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    layer = model.bert.encoder.layer[0]
    with torch.no_grad():
        layer.attention.output.dense.weight.view(512, 4, 2, 64)[:, :, 0] = 0
        layer.output.dense.weight[:, ::2] = 0
    model.save_pretrained(folder)
    options = {**QUICK, "epochs": 1, "learning_rate": 1e-9, "keep": 0.5}
    report = commands.distill(folder, tmp_path / "student", train=data / "texts.txt", **options)
    assert report["kept"]["heads"] == [4, 8]

    student = load(tmp_path / "student")
    matrices = [step.weight for step in student.steps if step.op is Op.LINEAR]
    values = layer.attention.self.value.weight.view(4, 2, 64, 512)[:, 1].flatten(0, 1)
    for kept in (values, layer.intermediate.dense.weight[1::2]):
        assert any(x.shape == kept.shape and torch.allclose(x, kept, atol=1e-5) for x in matrices)
    converted = FHEModel.from_pretrained(tmp_path / "student", max_length=8)
    found, plain = converted.simulate("a good film").logits, converted.reference("a good film")
    np.testing.assert_allclose(found, plain, atol=0.05)


def test_the_warm_start_alone_follows_the_teacher(trained, data, tmp_path):
    options = {**QUICK, "epochs": 1, "learning_rate": 1e-9, "glue": "sst2", "data_dir": data}
    report = commands.distill(trained["teacher"], tmp_path, **options)
    assert report["scores"]["student"]["accuracy"] > 0.9


@pytest.mark.parametrize("family", ["roberta-prelayernorm", "mpnet"])
def test_pre_norm_and_position_biases_are_distilled_too(data, tmp_path, family):
    folder = make_checkpoint(tmp_path / "teacher", family)
    report = commands.distill(folder, tmp_path / "student", train=data / "texts.txt", **QUICK)
    assert report["held_out_exploded"] == 0
    assert report["held_out_loss"] < 1
    model = FHEModel.from_pretrained(tmp_path / "student", **TOY)
    found, plain = model.simulate("a good film").logits, model.reference("a good film")
    np.testing.assert_allclose(found, plain, atol=0.05)


def test_renaming_keeps_the_words_that_a_pair_shares():
    torch.manual_seed(0)
    words = torch.arange(100, 140).reshape(8, 5)
    first, common, last = (torch.full((8, 1), token) for token in (0, 3, 2))
    ids = torch.cat([first, words, common, words, last], dim=1)
    counts = torch.zeros(140, dtype=torch.long).index_fill(0, words.flatten(), 2)
    counts[:4] = 50
    renamed = Renamer(counts)({"input_ids": ids, "attention_mask": torch.ones_like(ids)})
    found = renamed["input_ids"]
    assert torch.equal(found[:, 1:6], found[:, 7:12])
    assert torch.equal(found[:, ::6], ids[:, ::6])
    assert 10 < (found[:, 1:6] != words).sum() < 30


def test_a_text_on_which_a_student_explodes_is_flagged_and_sets_no_range(trained, tmp_path):
    folder = shutil.copytree(trained["student"], tmp_path / "student")
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    tokenizer = transformers.AutoTokenizer.from_pretrained(trained["teacher"])
    # Without the embeddings' norm, one rare word can be made huge.
    config = json.loads((folder / "config.json").read_text())
    config["structure"]["embedder"]["epsilon"] = None
    weights["embeddings.scale"] /= 2 * weights["embeddings.words"].std()
    weights["embeddings.words"][tokenizer.convert_tokens_to_ids("vaccines")] *= 1e12
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(weights, folder / "model.safetensors")

    calibration = [text for text, _ in reviews(400, seed=3)] + ["a film vaccines"]
    texts = ["a good film", "good vaccines"]
    report = commands.run(folder, texts, backend="simulate", calibration=calibration, **TOY)
    assert [result["status"] for result in report["results"]] == ["ok", "out_of_range"]
    assert report["results"][1]["reference_logits"] is None


def test_an_embedding_model_is_distilled_on_texts_without_labels(data, tmp_path, capsys):
    body = make_checkpoint(tmp_path / "body", "mpnet", "feature-extraction", num_hidden_layers=1)
    arguments = [body, "--train", data / "texts.txt", "-o", tmp_path / "s", "--pooling", "mean"]
    assert main(["distill", *map(str, arguments), "--epochs", "3", "--max-length", "16"]) == 0
    assert "3 epochs of 91 texts" in capsys.readouterr().out
    model = FHEModel.from_pretrained(tmp_path / "s", normalize=True, **TOY)
    found, plain = model.simulate("a good film").logits[0], model.reference("a good film")[0]
    assert found @ plain > 0.9999


def test_a_killed_run_resumes_to_the_same_student(trained, data, tmp_path, monkeypatch):
    options = {**QUICK, "train": data / "texts.txt", "epochs": 3}
    commands.distill(trained["teacher"], tmp_path / "whole", **options)

    steps, descend = [], loop._State.descend

    def counted(state, *arguments):
        steps.append(state.step)
        if len(steps) == 11:
            raise KeyboardInterrupt
        descend(state, *arguments)

    monkeypatch.setattr(loop._State, "descend", counted)
    monkeypatch.setattr(loop, "_SAVE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        commands.distill(trained["teacher"], tmp_path / "cut", **options)
    with pytest.raises(FHEFormerError, match="another model, data or settings"):
        commands.distill(trained["teacher"], tmp_path / "cut", **options, seed=1)
    commands.distill(trained["teacher"], tmp_path / "cut", **options)
    assert steps[10:12] == [10, 10]
    torch.testing.assert_close(*(load(tmp_path / name).state_dict() for name in ("whole", "cut")))
    assert not list((tmp_path / "cut").glob("progress*"))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(["bad", "fine"], ["bad", "fine"]), (["10", "2.0"], ["2", "10"]), (["0.5", "4"], ["score"])],
)
def test_a_files_labels_become_the_teachers(tmp_path, labels, expected):
    rows = "".join(f"{text},{labels[label]}\n" for text, label in reviews(24, 0))
    (tmp_path / "train.csv").write_text("text,label\n" + rows)
    body = make_checkpoint(tmp_path / "body", task="feature-extraction", num_hidden_layers=1)
    commands.distill(body, tmp_path / "s", train=tmp_path / "train.csv", **QUICK)
    assert json.loads((tmp_path / "s" / "config.json").read_text())["labels"] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 0}, "`epochs"),
        ({"learning_rate": float("nan")}, "`learning_rate"),
        ({"keep": 0}, "`keep"),
        ({"glue": "sst2"}, "either `glue"),
        ({"output": "teacher"}, "holds another checkpoint"),
        ({"model": "student"}, "a student already"),
    ],
)
def test_bad_options_are_named(trained, data, tmp_path, options, message):
    given = {"model": "teacher", "output": tmp_path, "train": data / "texts.txt", **options}
    paths = {name: trained.get(given[name], given[name]) for name in ("model", "output")}
    with pytest.raises(FHEFormerError, match=message):
        commands.distill(**{**QUICK, **given, **paths})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config.update(format_version=3), "upgrade fheformer"),
        (lambda config: config["structure"]["steps"].pop(), "cannot read the student"),
        (lambda config: config["structure"]["tables"].update(words=[1 << 40, 9]), "cannot read"),
    ],
)
def test_a_damaged_student_is_refused(trained, tmp_path, change, message):
    with open(f"{trained['student']}/config.json") as file:
        change(config := json.load(file))
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.safetensors").symlink_to(f"{trained['student']}/model.safetensors")
    with pytest.raises(FHEFormerError, match=message):
        load(tmp_path)
