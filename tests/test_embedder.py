import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from tiny_models import WORDS, make_checkpoint

from fheformer.convert.checkpoint.loading import load_checkpoint
from fheformer.convert.trace.tracer import trace
from fheformer.errors import FormatError, InputError
from fheformer.inputs.embedder import Embedder

TEXTS = ["a good film", "", ("how do vaccines work", "train it"), "the [PAD] story"]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return load_checkpoint(make_checkpoint(tmp_path_factory.mktemp("bert")))


@pytest.fixture(scope="module")
def embedder(checkpoint):
    return trace(checkpoint, 12)[0]


def words(count, start=0):
    return " ".join(WORDS.split()[start : start + count])


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("max_length", [11, 12])
def test_tokens_match_transformers_at_every_length(tmp_path, max_length, side):
    checkpoint = load_checkpoint(make_checkpoint(tmp_path, num_hidden_layers=1))
    checkpoint.tokenizer.truncation_side = side
    embedder, _ = trace(checkpoint, max_length)
    singles = [words(n) for n in range(14)]
    pairs = [(words(m), words(n, start=20)) for m in range(11) for n in range(11)]
    for texts in (singles, pairs):
        tokens = embedder.tokenize(texts, truncate=True)
        expected = checkpoint.tokenizer(
            texts, padding="max_length", truncation="longest_first", max_length=max_length
        )
        for name in ("input_ids", "token_type_ids", "attention_mask"):
            assert getattr(tokens, name).dtype == np.int64
            assert getattr(tokens, name).tolist() == expected[name]
        uncut = checkpoint.tokenizer(texts)["input_ids"]
        assert tokens.truncated.tolist() == [len(ids) > max_length for ids in uncut]


def test_long_text_is_an_error_unless_truncated(embedder):
    assert not embedder.tokenize([words(10)]).truncated.any()
    with pytest.raises(InputError, match=r"2 \('the a.*13 tokens.*`max_length.*`truncate=True"):
        embedder.tokenize(["good", words(11)])


def test_two_very_long_texts_are_cut_quickly(embedder):
    tokens = embedder.tokenize([("a " * 50_000, "the " * 50_000)], truncate=True)
    assert tokens.token_type_ids.tolist() == [[0] * 6 + [1] * 6]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ("a bare string", "list of texts"),
        (None, "list of texts"),
        ([None], "input 1 must be a string.*NoneType"),
        ([b"bytes"], "must be a string.*bytes"),
        (["good", ("good", 3)], "input 2 must be a string.*int"),
        ([("a", "b", "c")], "pair of strings"),
        (["bad \ud800"], "character 5 is a lone surrogate"),
        (["é" * 600_000], "over 1 MB"),
    ],
    ids=["string", "none", "holds none", "bytes", "number", "triple", "surrogate", "huge"],
)
def test_unusable_input_is_named(embedder, texts, message):
    with pytest.raises(InputError, match=message):
        embedder.tokenize(texts, truncate=True)


def test_a_pair_needs_room_for_both_texts(checkpoint):
    embedder, _ = trace(checkpoint, 4)
    with pytest.raises(InputError, match="no room for two texts"):
        embedder.tokenize([("a", "film")], truncate=True)


@pytest.mark.parametrize("bad_id", [-1, 10_000])
def test_ids_outside_the_table_are_refused(embedder, bad_id):
    tokens = embedder.tokenize(["good"])
    tokens.input_ids[0, 1] = bad_id
    with pytest.raises(InputError, match=f"id {bad_id} is outside"):
        embedder.embed(tokens)


@pytest.mark.parametrize("family", ["bert", "roberta", "electra"])
def test_a_stored_embedder_equals_the_embedding_layer(tmp_path, family):
    checkpoint = load_checkpoint(make_checkpoint(tmp_path, family, num_hidden_layers=1))
    original, _ = trace(checkpoint, 12)
    meta, arrays = original.state()
    embedder = Embedder.from_state(json.loads(json.dumps(meta)), arrays, original.definition)
    tokens = embedder.tokenize(TEXTS)
    names = set(checkpoint.input_names) - {"attention_mask"}
    inputs = {name: torch.tensor(getattr(tokens, name)) for name in names}
    expected = checkpoint.model.base_model.embeddings(**inputs).numpy()
    hidden = embedder.embed(tokens)
    assert hidden.dtype == np.float64
    assert hidden.shape == (len(TEXTS), embedder.max_length, embedder.width)
    np.testing.assert_allclose(hidden, expected, atol=1e-5)


def test_damaged_state_is_a_format_error(embedder):
    meta, arrays = embedder.state()
    for state in [
        (meta, arrays, "{"),
        ({}, arrays, embedder.definition),
        (meta, {**arrays, "offset": arrays["offset"][:1]}, embedder.definition),
    ]:
        with pytest.raises(FormatError, match="convert the model again"):
            Embedder.from_state(*state)


def test_the_plain_halves_load_no_torch():
    code = (
        "import sys, fheformer.inputs.embedder, fheformer.ir.evaluate;"
        "sys.exit('torch' in sys.modules or 'transformers' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
