"""Filling masks and zero-shot classification, beside Transformers' pipelines."""

import json

import numpy as np
import pytest
import transformers
from support import TOY_LOG_DEGREE
from tiny_models import make_checkpoint

from fheformer import FHEModel, commands, pipeline
from fheformer.cli.main import main
from fheformer.errors import InputError

TOY = {"insecure_log_degree": TOY_LOG_DEGREE}
QUIET, SIMULATED = (
    {"progress": False, **TOY},
    ["--backend", "simulate", "--insecure-log-degree", "10"],
)
LABELS, TEMPLATE = ["good", "very dull", "{0}"], {"hypothesis_template": "it is {}"}
NLI = {0: "contradiction", 1: "ENTAILMENT", 2: "neutral"}


def converted(root, task, head, **settings):
    plain = make_checkpoint(root / "plain", task=head, num_hidden_layers=1, **settings)
    FHEModel.from_pretrained(plain, task=task, max_length=14, **TOY).save_pretrained(root / "model")
    return transformers.pipeline(task, str(plain)), root / "model"


@pytest.fixture(scope="module")
def filler(tmp_path_factory):
    return converted(tmp_path_factory.mktemp("masks"), "fill-mask", "fill-mask")


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    settings = {"id2label": NLI, "label2id": {label: index for index, label in NLI.items()}}
    return converted(
        tmp_path_factory.mktemp("nli"),
        "zero-shot-classification",
        "text-classification",
        **settings,
    )


def assert_alike(ours, theirs):
    """They have the same form and words, and nearly the same numbers."""
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        assert_alike([ours[key] for key in theirs], list(theirs.values()))
    elif isinstance(ours, list):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    else:
        assert ours == (pytest.approx(theirs, abs=5e-3) if isinstance(ours, float) else theirs)


def test_masks_are_filled_under_encryption_as_by_transformers(filler):
    theirs, ours = filler[0], pipeline("fill-mask", filler[1], **QUIET)
    for given, options in [
        ("the film is [MASK]", {}),
        (["a [MASK] story"], {"targets": ["good", "dullest", "bad"]}),
        (["[MASK] do vaccines [MASK]", "it is [MASK]."], {"top_k": 2}),
    ]:
        assert_alike(ours(given, **options), theirs(given, **options))


def test_the_server_has_no_vocabulary_and_the_client_one_copy(filler):
    model = FHEModel.from_pretrained(filler[1], **TOY)
    assert model.client_half.wiring.results.shape[1] == 16
    assert np.shares_memory(model.client_half.wiring.head[0], model.client_half.embedder.words)
    (ours,), (plain,) = model.simulate("a [MASK]").logits, model.reference("a [MASK]")
    np.testing.assert_allclose(ours, plain, atol=0.05)


def test_run_shows_each_masks_words(filler, capsys):
    assert (
        main(["run", str(filler[1]), "--text", "a [MASK] film", "--compare", "--json", *SIMULATED])
        == 0
    )
    report = json.loads(capsys.readouterr().out)
    (result,) = report["results"]
    assert_alike(result["predictions"], filler[0]("a [MASK] film"))
    assert_alike(result["reference_predictions"], filler[0]("a [MASK] film"))
    assert (len(result["logits"]), report["comparison"]["first_wrong"]) == (1, None)
    assert main(["run", str(filler[1]), "--text", "a [MASK] film", *SIMULATED]) == 0
    assert repr(result["predictions"][0]["token_str"]) in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a film", {}, r"input 1 has no \[MASK\]: put that"),
        ("a " * 20 + "[MASK]", {"truncate": True}, "since it was cut"),
        ("[MASK]", {"targets": [" "]}, "no token"),
        ("[MASK]", {"top_k": 0}, "top_k"),
    ],
)
def test_mistakes_with_masks_are_named(filler, text, options, message):
    with pytest.raises(InputError, match=message):
        pipeline(None, filler[1], backend="simulate", **QUIET)(text, **options)


def test_a_masked_language_model_still_gives_features_by_default(filler):
    source = FHEModel.from_pretrained(filler[1], **TOY).info.source
    assert commands.inspect(source, max_length=8)["task"] == "feature-extraction"


def test_labels_are_ranked_as_by_transformers(judge):
    theirs, ours = judge[0], pipeline(None, judge[1], backend="simulate", **QUIET)
    for given, labels, options in [
        ("a gripping film", LABELS, TEMPLATE),
        (["a film", "how do vaccines work"], "good, very dull", {"multi_label": True, **TEMPLATE}),
        (["a film"], ["good"], TEMPLATE),
    ]:
        assert_alike(ours(given, labels, **options), theirs(given, labels, **options))


def test_a_cut_spares_the_hypothesis(judge):
    ours = pipeline(None, judge[1], backend="simulate", truncate=True, **QUIET)
    labels = ["not a very good film", "not a very good city"]
    answer = ours("how do vaccines work in the city", labels, **TEMPLATE)
    assert_alike(answer["scores"], judge[0]("how do vaccines work", labels, **TEMPLATE)["scores"])


def test_labels_travel_encrypted_through_files(judge, tmp_path, capsys):
    model, key = str(judge[1]), ["--key", str(tmp_path / "secret.key"), "--allow-insecure"]
    request, response = str(tmp_path / "request"), str(tmp_path / "response")
    labels = [word for label in LABELS[:2] for word in ("--candidate-label", label)]
    commands.keygen(model, tmp_path, progress=False, allow_insecure=True)
    asked = ["--text", "a film", "--hypothesis-template", "it is {}", *labels]
    assert main(["encrypt", model, *key, "-o", request, *asked]) == 0
    assert b"dull" not in (tmp_path / "request").read_bytes()
    commands.evaluate(
        model, request, keys=tmp_path / "evaluation.keys", output=response, progress=False
    )
    capsys.readouterr()
    assert main(["decrypt", model, response, *key, *labels, "--json"]) == 0
    (result,), expected = (
        json.loads(capsys.readouterr().out)["results"],
        judge[0]("a film", LABELS[:2], **TEMPLATE),
    )
    assert_alike([result["labels"], result["scores"]], [expected["labels"], expected["scores"]])
    assert main(["decrypt", model, response, *key, *labels, "--candidate-label", "third"]) == 1
    assert main(["run", model, *asked, *SIMULATED]) == 0
    assert capsys.readouterr().out.count(repr(expected["labels"][0])) == 2


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ("a", {}, "needs `candidate_labels`"),
        ("a", {"candidate_labels": ["good", " "]}, "words or phrases"),
        ("a", {"multi_label": True}, "goes with `candidate_labels`"),
        ("a", {"candidate_labels": "a", "hypothesis_template": "{label}"}, "with {} for the label"),
        ([("a", "b")], {"candidate_labels": "a"}, "single texts"),
        ("a", {"candidate_labels": "a " * 12, "truncate": True}, "leaves the text no room"),
    ],
)
def test_mistakes_with_labels_are_named(judge, texts, options, message):
    with pytest.raises(InputError, match=message):
        commands.run(judge[1], texts, backend="simulate", **options, **QUIET)


def test_a_classifier_of_something_else_is_refused_before_its_conversion(tmp_path, monkeypatch):
    monkeypatch.setattr("fheformer.convert.passes.trace", None)
    plain = make_checkpoint(tmp_path, id2label={0: "bad", 1: "good"})
    with pytest.raises(InputError, match="a label called entailment"):
        commands.run(plain, "a film", candidate_labels=LABELS, **QUIET)
