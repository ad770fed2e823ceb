"""Private search, beside NumPy's and sentence-transformers' in the clear."""

import json
import shutil
from contextlib import closing

import msgspec
import numpy as np
import pandas
import pytest
from sentence_transformers import CrossEncoder, SentenceTransformer
from serving import TOKENS, Proxy, Served
from support import TOY_LOG_DEGREE, python
from tiny_models import WORDS, make_checkpoint

from fheformer import FHEFormerError, OutOfRangeError, Searcher, _native, commands
from fheformer.cli.main import main
from fheformer.errors import InputError, ServiceError
from fheformer.runtime.base_client import BaseClient
from fheformer.search import products
from fheformer.search.cells import PART_BYTES
from fheformer.search.documents_file import Contents

RANDOM = np.random.default_rng(0)
TEXTS = [" ".join(RANDOM.choice(WORDS.split(), 1 + n % 7)) + f" {n}" for n in range(40)]
TABLE = {"id": [f"d{n}" for n in range(len(TEXTS))], "text": TEXTS}
QUERIES = ["how do vaccines work", "a film"]
TOY = {"insecure_log_degree": TOY_LOG_DEGREE, "max_length": 12, "progress": False}
OPEN = {"allow_insecure": True, "progress": False}


def cosines(vectors, query):
    return vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query)


def check(results, scores, ids, texts, count, error=1e-3):
    """The results are the best of the plain `scores`, apart from near ties."""
    rows = [list(ids).index(each["id"]) for each in results]
    assert len(set(rows)) == count
    assert [each["text"] for each in results] == [texts[row] for row in rows]
    found = [each["score"] for each in results]
    assert found == sorted(found, reverse=True)
    np.testing.assert_allclose(found, scores[rows], atol=error)
    np.testing.assert_allclose(found, np.sort(scores)[::-1][:count], atol=error)


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    root = tmp_path_factory.mktemp("embedder")
    base = make_checkpoint(root / "base", task="feature-extraction", num_hidden_layers=1)
    model = SentenceTransformer(str(base), prompts={"query": "what ", "document": "the "})
    model.save(str(root / "model"))
    return root / "model", model


@pytest.fixture(scope="module")
def collection(embedder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("collection")
    commands.index(embedder[0], TABLE, output=folder, progress=False)
    return folder


def plain_scores(embedder, query, texts=TEXTS):
    model = embedder[1]
    return model.similarity(model.encode_query(query), model.encode_document(texts))[0].numpy()


@pytest.mark.parametrize(
    ("count", "features", "longest"),
    [(1, 1, 1), (9, 33, 20000), (4097, 5, 3), (700, 512, 900)],
)
@pytest.mark.parametrize("kernel", _native.available_kernels())
def test_scores_and_texts_are_right_at_any_size(
    count, features, longest, kernel, tmp_path, monkeypatch
):
    monkeypatch.setenv("FHEFORMER_KERNEL", kernel)
    random = np.random.default_rng(count)
    vectors, lengths = random.normal(size=(count, features)), random.integers(longest, size=count)
    texts = ["é" + "".join(map(chr, random.integers(0x2000, size=n // 3))) for n in lengths]
    commands.index(None, texts, vectors=vectors, output=tmp_path)
    for query in (vectors[-1], -vectors[0], np.ones(features)):
        results = Searcher(tmp_path).search(query, 11)
        check(results, cosines(vectors, query), range(count), texts, min(count, 11))


def test_the_longest_side_and_the_largest_entries_are_fetched_with_room_to_spare():
    ring, rows = products.search_ring(2), _native.FETCH_LONGEST_SIDE
    table, cell = _native.FetchTable(ring, rows, 1, 1), b"\x00\x08\x80" * (PART_BYTES // 3)
    table.set_cells(0, cell * rows)  # every coefficient is -2048
    secret, one = _native.SearchSecret(ring), ring.prime >> 12
    selectors = secret.encrypt((np.arange(rows) == 1000) * one) + secret.encrypt(np.array([one]))
    answer = table.fetch(secret.expansion_keys(rows), selectors)
    noise = secret.decrypt(products._contents(secret, answer)) % 2**24 - 2**23
    assert np.sqrt(np.mean(noise.astype(float) ** 2)) < 2**11 / 4
    assert np.abs(noise).max() < 2**11


def test_a_checkpoints_prompts_and_pooling_are_used_without_torch(collection, embedder):
    script = "import sys, fheformer.cli.main as m; m.main(); sys.exit('torch' in sys.modules)"
    done = python("-c", script, "search", collection, "--text", QUERIES[0], "--top-k", 5, "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    check(report["results"], plain_scores(embedder, QUERIES[0]), TABLE["id"], TEXTS, 5)
    assert min(report["bytes"].values()) > 0 < report["seconds"]["evaluate"]


def test_a_dot_product_keeps_the_lengths(embedder, tmp_path):
    model = SentenceTransformer(str(embedder[0]), similarity_fn_name="dot")
    model.save(str(tmp_path / "model"))
    commands.index(tmp_path / "model", TEXTS, output=tmp_path / "dot", progress=False)
    expected = plain_scores((None, model), QUERIES[1])
    assert expected.max() > 2
    results = Searcher(tmp_path / "dot").search(QUERIES[1])
    check(results, expected, range(40), TEXTS, 10, 1e-3 * expected.max())


def test_documents_come_and_go_while_a_client_is_open(collection, embedder, tmp_path, capsys):
    folder = shutil.copytree(collection, tmp_path / "copy")
    encoder = (folder / "encoder.fhe").stat()
    new = pandas.DataFrame({"Id": [7, 8], "title": "x", "Text": [QUERIES[1], "water " * 9000]})
    new.to_json(tmp_path / "new.jsonl", orient="records", lines=True)
    with Served(folder, tmp_path, tokens=False) as served, closing(Searcher(served.url)) as client:
        best = client.search(QUERIES[1], 1)[0]["id"]
        change = ["index", "-o", folder, "--documents", tmp_path / "new.jsonl", "--add"]
        assert main([*map(str, change), "--remove", best]) == 0
        assert "1 documents are longer than the model reads" in capsys.readouterr().out
        ids, texts = [*TABLE["id"], 7, 8], [*TEXTS, *new["Text"]]
        del texts[ids.index(best)], ids[ids.index(best)]
        results = client.search(QUERIES[1], 100)
        check(results, plain_scores(embedder, QUERIES[1], texts), ids, texts, 41)
        commands.index(output=folder, remove=ids)
        assert (client.search("a film"), len(client)) == ([], 0)
        commands.index(None, ["a story"], output=folder, add=True, progress=False)
        assert [(each["id"], each["text"]) for each in client.search("it")] == [(0, "a story")]
    assert (folder / "encoder.fhe").stat().st_mtime_ns == encoder.st_mtime_ns


def test_a_crash_leaves_the_old_collection_whole(collection, tmp_path):
    folder = shutil.copytree(collection, tmp_path / "copy")
    script = (
        "import os, sys; from fheformer import commands; os.fsync = lambda _: os._exit(9)\n"
        "commands.index(output=sys.argv[1], remove=['d0'])"
    )
    assert python("-c", script, folder).returncode == 9
    assert Contents.load(folder).documents == list(zip(*TABLE.values(), strict=True))
    assert commands.index(output=folder, remove=["d0"])["documents"] == 39


def test_the_server_sees_the_same_whatever_is_asked(collection, tmp_path):
    with Served(collection, tmp_path) as served, Proxy(served.url) as proxy:
        client, views, best = Searcher(proxy.url, token=TOKENS["first"]), [], set()
        client.search("it")  # which fetches the encoder
        for query in (*QUERIES, QUERIES[0], "water " * 30):
            proxy.seen.clear()
            report = client.find(query, 9)
            best.add(report.results[0]["id"])
            calls = [(x.method, x.route, x.headers, len(x.body)) for x in proxy.seen]
            views.append((calls, report.bytes, [x.body for x in proxy.seen]))
        assert len(best) > 1
        assert all(view[:2] == views[0][:2] for view in views)
        assert [call[1].rpartition("/")[2] for call in views[0][0]] == ["scores", "fetch", "fetch"]
        for first, again in zip(views[0][2], views[2][2], strict=True):
            a, b = (msgspec.msgpack.decode(x)["ciphertexts"] for x in (first, again))
            bits = np.unpackbits(np.frombuffer(a, np.uint8) ^ np.frombuffer(b, np.uint8))
            assert bits.mean() == pytest.approx(0.5, abs=0.01)

        assert served.call("GET", "/v1/collection", who=None).status_code == 401
        query = msgspec.msgpack.decode(views[0][2][1])
        for change, status in [
            ({"version": "0" * 32}, 409),
            ({"keys": query["keys"] + b"x"}, 400),
            ({"ciphertexts": query["ciphertexts"] * 3}, 400),
            ({"ciphertexts": b"\xff" * len(query["ciphertexts"])}, 400),
            ({"keys": 5}, 400),
        ]:
            content = msgspec.msgpack.encode(query | change)
            assert (
                served.call("POST", "/v1/collection/fetch", content=content).status_code == status
            )
        proxy.changes["/v1/collection/fetch"] = lambda answer: answer[::-1]
        with pytest.raises(FHEFormerError, match="came back damaged"):
            client.search("it")


@pytest.fixture(scope="module")
def encrypted(embedder, tmp_path_factory):
    """A collection whose server holds both the encoder and a re-ranker, and the plain re-ranker."""
    root = tmp_path_factory.mktemp("encrypted")
    ranker = make_checkpoint(root / "ranker", num_labels=1, num_hidden_layers=1)
    models = {"encoder": "server", "rerank": ranker, "rerank_max_length": 16}
    commands.index(embedder[0], TABLE, output=root / "folder", **models, **TOY)
    return root / "folder", CrossEncoder(str(ranker), activation_fn=lambda x: x, max_length=16)


def test_a_servers_encoder_feeds_the_product_and_its_reranker_sorts(encrypted, embedder, tmp_path):
    (folder, ranker), query = encrypted, QUERIES[1]
    assert not (folder / "encoder.fhe").exists()
    expected = plain_scores(embedder, query)
    results = Searcher(folder, **OPEN).search(query, 6, rerank=False)
    check(results, expected, TABLE["id"], TEXTS, 6, 0.004)
    with Served(folder, tmp_path) as served, Proxy(served.url) as proxy:
        with pytest.raises(InputError, match="pass `key_dir`"):
            commands.search(proxy.url, query, token=TOKENS["first"])
        remote = {"key_dir": tmp_path / "keys", "token": TOKENS["first"], **OPEN}
        report = commands.search(proxy.url, query, top_k=6, **remote)
    (scored,) = (x.body for x in proxy.seen if x.route.endswith("scores"))
    assert msgspec.msgpack.decode(scored)["ciphertexts"] == b""
    assert sum("PUT" in x.method and "/reranker/v1/jobs" in x.route for x in proxy.seen) == 1
    ids, texts, first = (
        [x[key] for x in report["results"]] for key in ("id", "text", "retrieval_score")
    )
    np.testing.assert_allclose(sorted(first), np.sort(expected)[-6:], atol=0.004)
    check(report["results"], ranker.predict([(query, x) for x in texts]), ids, texts, 6, 0.05)


def test_a_flagged_query_still_fetches(encrypted, monkeypatch):
    real = BaseClient.decrypt

    def flagged(*arguments, **options):
        outputs = real(*arguments, **options)
        outputs.results[0] = None
        return outputs

    searcher = Searcher(encrypted[0], **OPEN)
    searcher.find("a film", rerank=False)
    usual = searcher.find("a film", rerank=False)
    monkeypatch.setattr(BaseClient, "decrypt", flagged)
    found = searcher.find("a film", rerank=False)
    assert (found.status, found.results, found.bytes) == ("out_of_range", [], usual.bytes)
    with pytest.raises(OutOfRangeError):
        searcher.search("a film", rerank=False)


@pytest.mark.parametrize(
    ("documents", "options", "message"),
    [
        ({"id": [1, "1"], "text": ["a", "b"]}, {}, "row 2 .* repeats the id '1' of row 1"),
        ({"id": ["a", ""], "text": ["a", "b"]}, {}, "row 2 .* needs an id"),
        (["a", " "], {}, "item 2 .* has no text"),
        (["a", "b" * 2**21], {}, "over 1 MB"),
        ([], {}, "no inputs"),
        (["a", "b"], {"id_column": "key"}, "no column called 'key'"),
        (["a", "b"], {"vectors": np.ones((3, 4))}, "for each of the 2 documents"),
        (["a", "b"], {"vectors": [[1], [np.nan]]}, "vector of 1 is zero or not finite"),
        (["a", "b"], {"vectors": "absent.npy"}, "cannot read absent.npy"),
        (["a", "b"], {"vectors": None}, "give a model"),
        (["a", "b"], {"add": True}, "holds no collection"),
    ],
)
def test_bad_documents_are_named_and_leave_nothing(documents, options, message, tmp_path):
    options = {"vectors": np.ones((2, 4)), **options}
    with pytest.raises(InputError, match=message):
        commands.index(None, documents, output=tmp_path / "new", **options)
    assert list(tmp_path.iterdir()) == []


def test_bad_changes_and_queries_are_named(collection, embedder, toy_folder, tmp_path):
    before = (collection / "documents.fhe").read_bytes()
    other = make_checkpoint(tmp_path / "other", task="feature-extraction", seed=1)
    for model, documents, options, message in [
        (embedder[0], TABLE, {}, "holds a collection already"),
        (None, {"id": ["d3"], "text": ["a"]}, {"add": True}, "repeats the id 'd3' of the coll"),
        (None, None, {"remove": ["d1", "x"]}, "has no id 'x'"),
        (other, ["a"], {"add": True}, "other vectors than the one that indexed"),
        (None, ["a"], {"add": True, "vectors": [[1, 2]]}, "have 2 features, and a query has 16"),
        (None, ["a"], {"add": True, "encoder": "server"}, "fixed when a collection is made"),
    ]:
        with pytest.raises(InputError, match=message):
            commands.index(model, documents, output=collection, progress=False, **options)
    assert (collection / "documents.fhe").read_bytes() == before
    for query, options, message in [
        ("a", {"top_k": 0}, "from 1 to 1000"),
        ("a", {"rerank": True}, "indexed with a re-ranker"),
        ("a " * 99, {}, "`truncate=True`"),
        (np.zeros(16), {}, "not all zero"),
        (["a", "b"], {}, "one vector of 16"),
    ]:
        with pytest.raises(InputError, match=message):
            Searcher(collection).search(query, **options)
    with Served(toy_folder, tmp_path) as served, pytest.raises(ServiceError, match="no collection"):
        Searcher(served.url, token=TOKENS["first"])
    damaged = shutil.copytree(collection, tmp_path / "damaged")
    (damaged / "documents.fhe").write_bytes(before[:-99] + b"x" + before[-98:])
    with pytest.raises(FHEFormerError, match="checksum does not match"):
        Searcher(damaged)
