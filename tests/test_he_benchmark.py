"""The submission to HomomorphicEncryption.org's BERT benchmark, called as its harness does."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support import python

from fheformer import FHEModel

STAGES = (
    "client_key_generation server_preprocess_model client_preprocess_input "
    "client_encode_encrypt_input server_encrypted_compute client_decrypt_decode client_postprocess"
)
PAIRS = [("a good film", "a dull story"), ("how do vaccines work", "the water")]


@pytest.mark.slow
def test_the_seven_stages_predict_as_the_plain_model_does(toy_checkpoint, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "examples/he_benchmark", tmp_path / "harness")
    root = tmp_path / "harness"
    (data := root / "datasets/small/intermediate").mkdir(parents=True)
    rows = ({"target_idx": n, "sentence1": a, "sentence2": b} for n, (a, b) in enumerate(PAIRS))
    (data / "test_input.txt").write_text("".join(json.dumps(row) + "\n" for row in rows))
    options = {"BENCHMARK_MODEL": str(toy_checkpoint), "BENCHMARK_MAX_LENGTH": "12"}
    for stage in STAGES.split():
        done = python(root / f"submissions/{stage}.py", 1, env=os.environ | options)
        assert done.returncode == 0, done.stderr

    model = FHEModel.from_pretrained(root / "io/server_data/small")
    assert model.info.batch_size > 1
    plain = model.reference(PAIRS)
    found = (root / "io/small/encrypted_model_predictions.txt").read_text().split()
    assert found == [str(logits.argmax()) for logits in plain]
    assert [path.name for path in (root / "io/small/public_keys").iterdir()] == ["evaluation.keys"]
