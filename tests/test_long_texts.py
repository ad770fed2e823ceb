"""Texts in windows: where they fall, how they merge, and what a server sees of them."""

import numpy as np
import pytest
import torch
import transformers
from support import TOY_LOG_DEGREE
from tiny_models import WORDS, make_checkpoint

from fheformer import FHEModel, Request, commands, pipeline
from fheformer.errors import InputError

TOY = {"max_length": 12, "insecure_log_degree": TOY_LOG_DEGREE}
INSECURE = {"allow_insecure": True}


def words(count):
    return " ".join(np.resize(WORDS.split(), count))


def by_transformers(folder, auto, *texts, **options):
    """Return each window's outputs without its padding, and its ids."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    options = {"truncation": True, "max_length": 12, "return_overflowing_tokens": True, **options}
    windows, model = tokenizer(*texts, **options), auto.from_pretrained(folder)
    rows = zip(windows["input_ids"], windows["token_type_ids"], strict=True)
    outputs = [model(torch.tensor([a]), token_type_ids=torch.tensor([b]))[0][0] for a, b in rows]
    return [each.detach().numpy() for each in outputs], windows["input_ids"]


@pytest.mark.parametrize("count", [10, 11, 18, 19, 40])
@pytest.mark.parametrize("stride", [0, 2, 9])
def test_a_class_has_the_mean_of_its_windows_logits(toy_model, toy_checkpoint, count, stride):
    auto, text = transformers.AutoModelForSequenceClassification, words(count)
    logits, ids = by_transformers(toy_checkpoint, auto, text, stride=stride)
    expected = np.average(logits, axis=0, weights=list(map(len, ids)))
    found = toy_model.reference(["good", text, "bad"], stride=stride)
    np.testing.assert_allclose(found[1], expected, atol=1e-5)
    np.testing.assert_allclose(found[::2], toy_model.reference(["good", "bad"]), atol=1e-5)


def test_a_ranker_keeps_its_query_and_takes_the_best_window(tmp_path):
    folder = make_checkpoint(tmp_path, num_labels=1, num_hidden_layers=1)
    auto, pair = transformers.AutoModelForSequenceClassification, ("what film", words(30))
    logits, _ = by_transformers(folder, auto, *pair, truncation="only_second", stride=1)
    model = FHEModel.from_pretrained(folder, **TOY)
    assert len(logits) == 5
    assert model.simulate(pair, long_texts="window").logits[0] == pytest.approx(
        np.max(logits), abs=0.05
    )
    with pytest.raises(InputError, match="leaves the other no room"):
        model.simulate((words(20), words(30)), long_texts="window")


def test_each_token_has_its_features_from_the_window_that_surrounds_it(tmp_path):
    folder = make_checkpoint(tmp_path, task="feature-extraction", num_hidden_layers=1)
    (first, second), _ = by_transformers(folder, transformers.AutoModel, words(16), stride=4)
    (found,) = pipeline(None, folder, backend="simulate", **TOY)(words(16), stride=4)
    np.testing.assert_allclose(found, np.vstack([first[:9], second[3:]]), atol=0.05)


def test_a_request_has_a_power_of_two_of_windows(toy_model, tmp_path):
    texts, keys = [words(30), "a good film"], tmp_path / "keys"
    options = {"key": keys / "secret.key", "long_texts": "window", **INSECURE}
    commands.keygen(toy_model, keys, progress=False, **INSECURE)
    commands.encrypt(toy_model, texts, output=tmp_path / "request", **options)
    assert Request.load(tmp_path / "request").inputs == 8  # for 4 and 1
    files = {"keys": keys / "evaluation.keys", "output": tmp_path / "response"}
    commands.evaluate(toy_model, tmp_path / "request", progress=False, **files)
    results = commands.decrypt(toy_model, files["output"], texts, **options)["results"]
    expected = toy_model.reference(texts, long_texts="window")
    np.testing.assert_allclose([each["logits"] for each in results], expected, atol=0.05)
    with pytest.raises(InputError, match="holds 8 answers, and these inputs make 4"):
        commands.decrypt(toy_model, files["output"], texts[:1], **options)


def test_windows_share_one_batch(tmp_path):
    folder = make_checkpoint(tmp_path, num_hidden_layers=1)
    report = commands.run(folder, words(30), long_texts="window", progress=False, **TOY)
    (result,) = report["results"]
    assert (report["batch_size"], result["truncated"]) == (4, False)
    assert result["logits"] == pytest.approx(result["reference_logits"], abs=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "`long_texts='window'`"),
        ({"long_texts": "split"}, "refuse, truncate, window"),
        ({"stride": 10}, "holds 10 of its tokens"),
        ({"stride": -1}, "from 0 up"),
        ({"stride": 2, "long_texts": "truncate"}, "goes with"),
        ({"truncate": True, "long_texts": "window"}, "contradicts"),
        ({"stride": 9}, "4,096 is the limit"),
    ],
)
def test_bad_options_are_named(toy_model, options, message):
    with pytest.raises(InputError, match=message):
        toy_model.simulate(words(5000), **options)
