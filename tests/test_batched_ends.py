"""`--output-type label` and `--embeddings server` with `--batch-size`."""

from dataclasses import replace

import numpy as np
import pytest
import transformers
from serving import Served
from test_batches import MIXED, RECOVERED, TOY, TRIO, narrowed
from test_ends import BOTH, plain_labels
from tiny_models import make_checkpoint

from fheformer import Client, FHEModel, commands
from fheformer.errors import FormatError
from fheformer.runtime.transport import unseal

GAP = 0.1  # twice the tolerance, from which a label is the plain model's


@pytest.fixture(scope="module")
def one_layer(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("one"), num_hidden_layers=1)


def telling(folder, labels, **settings):
    """Return a checkpoint whose logits lie on both sides of 0 for MIXED, and far apart."""
    checkpoint = make_checkpoint(folder, num_labels=labels, num_hidden_layers=1, **settings)
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(checkpoint)
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    ordered = plain(**tokenizer(MIXED, padding=True, return_tensors="pt")).logits.sort(0).values
    widest, gain = ordered.diff(dim=0).max(0), 1 / ordered.std(0)
    middle = ordered[widest.indices, range(labels)] + widest.values / 2
    plain.classifier.bias.data = ((plain.classifier.bias - middle) * gain).detach()
    plain.classifier.weight.data *= gain.detach()[:, None]
    plain.save_pretrained(checkpoint)
    return checkpoint


def exchange(model, texts):
    client, server = model.connect(progress=False)
    request = client.encrypt(texts)
    response = server.evaluate(request, progress=False)
    batches, forecast = len(request.ciphertexts), model.info.forecast
    assert request.nbytes == batches * forecast.request_bytes
    assert response.nbytes == batches * forecast.response_bytes
    return client, response


@pytest.mark.parametrize(("size", "ends"), [(2, {"output_type": "label"}), (8, BOTH)])
def test_each_input_gets_its_own_label(tmp_path, size, ends):
    checkpoint = telling(tmp_path / "plain", 3)
    FHEModel.from_pretrained(checkpoint, batch_size=size, **ends, **TOY).save_pretrained(tmp_path)
    model = FHEModel.from_pretrained(tmp_path, **TOY)
    assert model.client_half.wiring.health_outputs == 1 + (size > 2)  # the larger is regrouped
    clear = np.diff(np.sort(model.reference(MIXED)))[:, -1] > GAP
    texts = [text for text, is_clear in zip(MIXED, clear, strict=True) if is_clear]
    expected = plain_labels(model, texts)
    assert len(set(expected)) > 1
    assert model.simulate(texts).labels == expected
    client, response = exchange(model, texts)
    assert client.decrypt(response).labels == expected
    assert [len(blobs) for blobs in response.ciphertexts] == [size + 1] * -(-len(texts) // size)
    with pytest.raises(FormatError, match="number of ciphertexts"):
        client.decrypt(replace(response, ciphertexts=[one[:-1] for one in response.ciphertexts]))


def test_each_input_gets_every_label_that_applies(tmp_path):
    checkpoint = telling(tmp_path, 2, problem_type="multi_label_classification")
    model = FHEModel.from_pretrained(checkpoint, batch_size=2, **BOTH, **TOY)
    passed = np.array(model.reference(MIXED)) > 0
    expected = [[f"LABEL_{index}" for index in np.flatnonzero(row)] for row in passed]
    assert model.simulate(MIXED).labels == expected
    other = next(place for place, labels in enumerate(expected) if labels != expected[0])
    client, response = exchange(model, [MIXED[0], MIXED[other]])
    assert client.decrypt(response).labels == [expected[0], expected[other]]


def test_each_input_meets_the_threshold_on_its_own_over_http(tmp_path):
    checkpoint, folder = telling(tmp_path / "plain", 1), tmp_path / "model"
    commands.convert(checkpoint, folder, batch_size=4, threshold=0, progress=False, **BOTH, **TOY)
    model = FHEModel.from_pretrained(folder, **TOY)
    expected = [bool(score > 0) for (score,) in model.reference(MIXED)]
    assert model.simulate(MIXED).labels == expected
    with Served(folder, tmp_path, tokens=False) as served:
        client = Client.from_url(served.url, tmp_path / "keys", allow_insecure=True)
        assert client.query(MIXED).labels == expected


@pytest.mark.parametrize(
    ("task", "size"), [("text-classification", 16), ("token-classification", 4)]
)
def test_the_server_looks_up_every_input(tmp_path, task, size):
    checkpoint = make_checkpoint(tmp_path, "bert", task, num_hidden_layers=1)
    model = FHEModel.from_pretrained(checkpoint, embeddings="server", batch_size=size, **TOY)
    texts = [("a film", "not bad"), *MIXED[:4]] if size > 4 else MIXED[:3]
    client, response = exchange(model, texts)
    for outputs in (model.simulate(texts), client.decrypt(response)):
        for ours, plain in zip(outputs.logits, model.reference(texts), strict=True):
            np.testing.assert_allclose(ours, plain, atol=0.02)


@pytest.mark.parametrize(("stretch", "harmless"), [(1.004, True), (1.007, False)])
def test_an_input_is_flagged_alone_while_it_is_harmless(one_layer, stretch, harmless):
    model, _ = narrowed(one_layer, stretch, batch_size=8, output_type="label")
    client, response = exchange(model, TRIO)
    assert client.decrypt(response).status == (RECOVERED if harmless else ["spoiled"] * 3)
    codes = unseal(client._secret, client.half.wiring, response.ciphertexts[0]).ravel()
    (label,) = np.argmax(model.reference(TRIO[0]), axis=1) + 1
    assert list(codes) == [label, 0, *[label] * 6, harmless]


def test_an_input_far_out_of_range_spoils_the_labels_until_recovered(one_layer, tmp_path):
    model, _ = narrowed(one_layer, 1.03, **BOTH)
    client, response = exchange(model, TRIO)
    assert client.decrypt(response).status == ["spoiled"] * 3
    model.save_pretrained(tmp_path)
    results = commands.run(tmp_path, TRIO, progress=False, **TOY)["results"]
    assert [one["status"] for one in results] == RECOVERED
    assert [one["label"] for one in results[::2]] == plain_labels(model, TRIO[::2])


def test_auto_counts_the_selectors(one_layer):
    options = {"batch_size": "auto", "expected_inputs": 4, **BOTH, **TOY}
    free = FHEModel.from_pretrained(one_layer, **options).info
    limit = int(2**30 + 1.1 * free.forecast.memory_bytes)  # with no room for a request's copy
    bounded = FHEModel.from_pretrained(one_layer, memory_limit=limit, **options).info
    assert bounded.batch_size < free.batch_size == 4
