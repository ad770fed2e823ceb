"""Another kind of input can stand where a text does."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from support import TEXTS, TOY_LOG_DEGREE

from fheformer import FHEModel
from fheformer.errors import InputError
from fheformer.storage import model_files


@dataclass
class Patches:
    values: np.ndarray

    @property
    def attention_mask(self):
        return self.values.any(axis=-1).astype(np.int64)

    @property
    def truncated(self):
        return np.zeros(len(self), bool)

    def __len__(self):
        return len(self.values)

    def batches(self, size):
        return (self.take(slice(start, start + size)) for start in range(0, len(self), size))

    def take(self, rows):
        return Patches(self.values[rows])


@dataclass
class PatchAdapter:
    """Takes arrays, and scales them to embeddings."""

    kind, definition = "patches", "{}"
    max_length: int
    gain: np.ndarray

    @property
    def width(self):
        return len(self.gain)

    def prepare(self, inputs, pair, truncate):
        return inputs if isinstance(inputs, Patches) else Patches(np.asarray(inputs))

    def embed(self, prepared):
        return prepared.values * self.gain

    def state(self):
        return {"max_length": self.max_length}, {"gain": self.gain}

    @classmethod
    def from_state(cls, settings, arrays, definition):
        return cls(**settings, **arrays)


def test_arrays_are_stored_simulated_and_encrypted_as_texts_are(toy_model, tmp_path, monkeypatch):
    monkeypatch.setitem(model_files.ADAPTERS, PatchAdapter.kind, PatchAdapter)
    embedder, tokens = toy_model.client_half.embedder, toy_model.tokenize(TEXTS)
    arrays = embedder.embed(tokens) * tokens.attention_mask[..., None] / 4
    half = replace(toy_model.client_half, adapter=PatchAdapter(12, np.full(embedder.width, 4.0)))
    FHEModel(half, toy_model.server_half).save_pretrained(tmp_path)

    model = FHEModel.from_pretrained(tmp_path, insecure_log_degree=TOY_LOG_DEGREE)
    client, server = model.connect(progress=False)
    encrypted = client.decrypt(server.evaluate(client.encrypt(arrays), progress=False))
    for outputs in (model.simulate(arrays), encrypted):
        np.testing.assert_allclose(outputs.logits, toy_model.reference(TEXTS), atol=0.05)
    with pytest.raises(InputError, match="this one takes patches"):
        model.tokenize("a film")
