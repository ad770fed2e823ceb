import numpy as np
import pytest
from tiny_models import make_checkpoint

from fheformer.convert.checkpoint.loading import load_checkpoint
from fheformer.convert.corpus import builtin_texts
from fheformer.convert.trace.tracer import trace
from fheformer.errors import InputError

MAX_LENGTH = 256  # the small tokenizer spells most words letter by letter


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    folder = make_checkpoint(tmp_path_factory.mktemp("bert"), max_position_embeddings=MAX_LENGTH)
    return trace(load_checkpoint(folder), MAX_LENGTH)[0]


def test_the_seed_decides_the_texts(embedder):
    texts = builtin_texts(embedder, 100)
    assert len(texts) == 100
    assert builtin_texts(embedder, 40) == texts[:40]
    assert len(set(builtin_texts(embedder, 100, seed=1)) & set(texts)) < 30
    assert builtin_texts(embedder, 0) == []
    with pytest.raises(InputError, match="negative"):
        builtin_texts(embedder, -1)


def test_texts_are_varied_and_include_odd_ones(embedder):
    texts = builtin_texts(embedder, 512)
    singles = [text for text in texts if isinstance(text, str)]
    assert len(set(texts)) > 430
    assert "" in singles
    assert any(len(text.split()) > 10 and len(set(text.split())) == 1 for text in singles)
    assert any(len(text) > 10 and not any(c.isalnum() for c in text) for text in singles)
    assert any(c.isalpha() and ord(c) > 0x370 for text in singles for c in text)


@pytest.mark.parametrize("start", range(0, 512, 128))
def test_every_quarter_has_pairs_and_all_lengths(embedder, start):
    texts = builtin_texts(embedder, 512)[start : start + 128]
    tokens = embedder.tokenize(texts, truncate=True)
    lengths = tokens.attention_mask.sum(axis=1)
    assert np.histogram(lengths, bins=4, range=(0, MAX_LENGTH))[0].min() >= 4
    assert 0.03 < tokens.truncated.mean() < 0.5
    assert 0.4 < np.mean([isinstance(text, tuple) for text in texts]) < 0.6


def test_there_are_no_pairs_where_none_fits(tmp_path):
    embedder, _ = trace(load_checkpoint(make_checkpoint(tmp_path)), 4)
    assert all(isinstance(text, str) for text in builtin_texts(embedder, 60))
