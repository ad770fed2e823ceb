"""A real embedder, from the hub. test_cli.py runs the README's re-ranker."""

import numpy as np
from sentence_transformers import SentenceTransformer

from fheformer import Searcher, commands

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
PASSAGES = [
    "To resign, give one month's notice in writing.",
    "Train fares are refunded if you keep the receipts.",
    "New parents may take six months off at full pay.",
]


def test_a_real_embedder_finds_what_its_library_does(tmp_path):
    commands.index(EMBEDDER, PASSAGES, output=tmp_path, max_length=16, progress=False)
    results, plain = Searcher(tmp_path).search("How do I quit?"), SentenceTransformer(EMBEDDER)
    expected = plain.similarity(plain.encode("How do I quit?"), plain.encode(PASSAGES))[0].numpy()
    assert [each["id"] for each in results] == np.argsort(-expected).tolist()
    assert results[0]["text"] == PASSAGES[0]
    np.testing.assert_allclose([x["score"] for x in results], np.sort(expected)[::-1], atol=1e-3)
