"""Files that an earlier version wrote. Never rewrite them: for a new format, add a folder.

Each folder is a toy conversion with its keys, a request for TEXT, the response, and the logits
or the label. test_stored_release.py has the other kinds.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from fheformer import Client, Request, Response, Searcher, Server, lut, tfhe

TEXT = "good film"
FOLDERS = sorted(Path(__file__).with_name("stored").iterdir())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_stored_files_still_give_their_answer(folder):
    client = Client.from_pretrained(folder, folder / "secret.key", allow_insecure=True)
    # A model that bootstraps has keys too large to keep here.
    keys = folder / "evaluation.keys"
    keys = keys if keys.exists() else client.generate_keys(progress=False)
    server = Server.from_pretrained(folder, keys)
    requests = (Request.load(folder / "request"), client.encrypt(TEXT))
    responses = [server.evaluate(request, progress=False) for request in requests]
    for response in (Response.load(folder / "response"), *responses):
        outputs = client.decrypt(response)
        if client.info.output_type == "label":
            assert outputs.labels == [json.loads((folder / "label.json").read_text())]
        else:
            expected = json.loads((folder / "logits.json").read_text())
            np.testing.assert_allclose(outputs.logits[0], expected, atol=1e-3)


def test_stored_tables_still_open():
    folder = Path(__file__).with_name("stored_tables")
    key = lut.SecretKey.load(folder / "secret.key", allow_insecure=True)
    x = lut.EncryptedArray.load(folder / "array")
    y = lut.Evaluator(lut.EvaluationKeys.load(folder / "table.keys")).apply(abs, x)
    assert key.decrypt(y).tolist() == [[2.5, 0.0], [1.25, 7.0]]


def test_stored_integers_still_open():
    folder = Path(__file__).with_name("stored_integers")
    key = tfhe.SecretKey.load(folder / "secret.key", allow_insecure=True)
    evaluator = tfhe.Evaluator(tfhe.EvaluationKeys.load(folder / "integer.keys"))
    x, indices = (
        tfhe.EncryptedInt.load(folder / "integer"),
        tfhe.EncryptedIndices.load(folder / "indices"),
    )
    public = tfhe.PublicKey.load(folder / "public.key", allow_insecure=True)
    tables = (
        tfhe.EncryptedTable.load(folder / "table"),
        public.encrypt_table([[0, 1], [9, 3]], 9, signed=True),
    )
    found = [tfhe.look_up(table, indices) for table in tables]
    assert [
        key.decrypt(evaluator.maximum(evaluator.apply(lambda v: min(abs(v), 255), x), y))
        for y in found
    ] == [100, 70]
    assert (
        key.decrypt(
            evaluator.apply(range(32), evaluator.apply(lambda v: v % 32, x, 5, signed=False))
        )
        == 26
    )


def test_a_stored_collection_still_opens():
    folder = Path(__file__).with_name("stored_collection")
    ids, texts, scores = zip(*json.loads((folder / "results.json").read_text()), strict=True)
    results = Searcher(folder / "collection").search("good film")
    assert [(each["id"], each["text"]) for each in results] == list(zip(ids, texts, strict=True))
    assert [each["score"] for each in results] == pytest.approx(scores, abs=1e-3)
