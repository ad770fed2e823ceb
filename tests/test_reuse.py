"""What is not made twice: keys after a retraining, and conversions in the cache."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import TOY_LOG_DEGREE, python
from tiny_models import make_checkpoint, make_decoder

from fheformer import Client, FHEModel, Server, commands, pipeline
from fheformer.convert import converter
from fheformer.errors import ConversionError, FHEFormerError, InputError

RING = {"insecure_log_degree": TOY_LOG_DEGREE, "progress": False}
TOY = {"max_length": 8, **RING}
TEXTS = ["a good film", "a dull story", "the water", "why not"]


def small(folder, **config):
    return make_checkpoint(folder, **{"num_hidden_layers": 1, **config})


@pytest.mark.parametrize("options", [{}, {"batch_size": 4}, {"large_requests": True}])
def test_a_model_like_another_runs_on_its_keys(tmp_path, options):
    first = FHEModel.from_pretrained(small(tmp_path / "a"), **TOY, **options)
    client, _ = first.connect(progress=False)
    client.save_secret_key(tmp_path / "key")
    keys, checkpoint = client.generate_keys(progress=False), small(tmp_path / "b", seed=5)
    stricter = {"tolerance": 0.01}  # which takes another recipe, and deeper polynomials
    unlike = FHEModel.from_pretrained(checkpoint, **TOY, **options, **stricter)
    second = FHEModel.from_pretrained(checkpoint, like=first, **RING, **stricter)
    assert second.info.keys_id == first.info.keys_id != unlike.info.keys_id
    assert (second.info.max_length, second.info.batch_size) == (8, first.info.batch_size)
    client = Client.from_pretrained(second, tmp_path / "key", allow_insecure=True)
    response = Server.from_pretrained(second, keys).evaluate(client.encrypt(TEXTS), progress=False)
    np.testing.assert_allclose(client.decrypt(response).logits, second.reference(TEXTS), atol=0.02)

    keys.save(path := tmp_path / "evaluation.keys")
    assert commands.inspect(second, keys=tmp_path)["given_keys"]["fit"]
    assert "other encryption" in commands.inspect(unlike, keys=path)["given_keys"]["reason"]


def test_a_decoder_keeps_its_keys(tmp_path):
    folders = [make_decoder(tmp_path / f"{n}", "gpt2", num_hidden_layers=1, seed=n) for n in (0, 1)]
    commands.convert(folders[0], tmp_path / "first", **TOY)
    second = commands.convert(
        folders[1], tmp_path / "second", like=tmp_path / "first/server", **RING
    )
    assert second["keys_id"] == commands.inspect(tmp_path / "first")["keys_id"]


def test_what_cannot_keep_the_keys_is_refused(toy_model, toy_folder, tmp_path):
    checkpoint = small(tmp_path)
    with pytest.raises(ConversionError, match="cannot run on the keys of `like`"):
        FHEModel.from_pretrained(checkpoint, like=toy_model, batch_size=16, **RING)
    with pytest.raises(InputError, match="takes a converted model"):
        FHEModel.from_pretrained(checkpoint, like=checkpoint, **RING)
    with pytest.raises(FHEFormerError, match="toy parameters"):
        FHEModel.from_pretrained(checkpoint, like=toy_folder)


@pytest.fixture
def conversions(monkeypatch, tmp_path):
    """The batch size of each conversion that is really made, with an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    real, made = converter.convert, []

    def counted(*arguments):
        client, server = real(*arguments)
        made.append(client.info.batch_size)
        return client, server

    monkeypatch.setattr(converter, "convert", counted)
    return made


def test_a_conversion_is_reused_until_anything_changes(conversions, tmp_path):
    folder, texts = small(tmp_path / "model"), tmp_path / "texts.txt"
    texts.write_text("a good film")
    options = {"backend": "simulate", "calibration": texts, **TOY}

    def converts(**changes):
        before, report = len(conversions), commands.run(folder, "good", **options | changes)
        (result,) = report["results"]
        assert result["logits"] == pytest.approx(result["reference_logits"], abs=0.05)
        return len(conversions) > before

    assert [converts(), converts(), converts(threads=1)] == [True, False, False]
    pipeline(None, folder, **options)
    assert len(conversions) == 1
    assert converts(tolerance=0.04)
    assert converts(cache=False)
    texts.write_text("a dull film")
    assert converts()
    small(folder, seed=1)
    assert [converts(), converts()] == [True, False]
    *_, last = listed = commands.cache()["conversions"]
    assert (len(listed), last["source"]) == (4, str(folder))
    Path(last["folder"], "server/server.fhe").write_bytes(b"damaged")
    assert [converts(), converts()] == [True, False]


def test_the_cache_keeps_to_its_limit_and_can_be_cleared(conversions, tmp_path, monkeypatch):
    folder = small(tmp_path / "model")
    FHEModel.from_pretrained(folder, cache=True, **TOY)
    (first,) = commands.cache()["conversions"]
    monkeypatch.setenv("FHEFORMER_CACHE_LIMIT", f"{int(1.5 * first['bytes'])}b")
    FHEModel.from_pretrained(folder, cache=True, tolerance=0.04, **TOY)
    (second,) = commands.cache()["conversions"]
    assert second["folder"] != first["folder"]
    done = python("-m", "fheformer", "cache", "--clear", "--json")
    assert json.loads(done.stdout)["freed_bytes"] == second["bytes"]
    assert commands.cache()["conversions"] == []
    monkeypatch.setenv("FHEFORMER_CACHE_LIMIT", "plenty")
    with pytest.raises(InputError, match="FHEFORMER_CACHE_LIMIT must be a size"):
        commands.cache()


def test_several_inputs_choose_a_batch(conversions, tmp_path):
    folder = small(tmp_path / "model")
    classify = pipeline(None, folder, top_k=None, **TOY)
    scores = np.exp(logits := classify.model.reference(TEXTS)) / np.exp(logits).sum(1)[:, None]
    for count in (1, 4, 3):
        found = [each[0]["score"] for each in classify(TEXTS[:count])]
        np.testing.assert_allclose(found, scores.max(axis=1)[:count], atol=0.02)
    assert commands.run(folder, TEXTS[:3], **TOY)["batch_size"] == 4
    assert conversions == [1, 4]
    assert commands.run(folder, TEXTS[:2], batch_size=1, **TOY)["batch_size"] == 1

    classify = pipeline(None, folder, **TOY)
    small(folder, seed=1)  # which must not change what this pipeline answers
    found = [each["score"] for each in classify(TEXTS)]
    np.testing.assert_allclose(found, scores.max(axis=1), atol=0.02)


def test_a_batch_that_nobody_asked_for_cannot_fail_a_run(monkeypatch, tmp_path):
    real = converter.convert

    def without_batches(checkpoint, options, inputs):
        if options.batch_size == "auto":
            raise ConversionError("no batch meets the tolerance")
        return real(checkpoint, options, inputs)

    monkeypatch.setattr(converter, "convert", without_batches)
    folder = small(tmp_path / "model")
    assert commands.run(folder, TEXTS[:2], cache=False, **TOY)["batch_size"] == 1
    with pytest.raises(ConversionError, match="no batch"):
        commands.run(folder, TEXTS[:2], cache=False, batch_size="auto", **TOY)
