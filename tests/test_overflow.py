"""A word far from every calibration text gets the right answer or a flag, whatever the model."""

import numpy as np
import pytest
import tokenizers
import torch
from support import TOY_LOG_DEGREE, without_built_in_texts

from fheformer import FHEModel

COMMON = 60
RARE = (4, 9, 30, 100, 362, 1086, 2172, 1e4, 1e6)  # some are where a bootstrap wraps to 0


def chain_of_products(x):
    y = x
    for _ in range(24):  # deeper than any chain of levels, so it bootstraps
        y = 0.3 * y * x / 3 + 0.5 * x
    return y


FUNCTIONS = {
    "linear": lambda x: 2 * x + 1,
    "square": lambda x: x * x,
    "eighth power": lambda x: (y := (z := x * x / 9) * z) * y,
    "chain of products": chain_of_products,
    "tanh of a cube": lambda x: torch.tanh(x * x * x / 9),
    "gate": lambda x: x * torch.sigmoid(x / 1000),
}


class BagOfWords(torch.nn.Module):
    def __init__(self, table, function):
        super().__init__()
        self.words, self.function = torch.nn.Embedding.from_pretrained(table), function
        self.mix = torch.nn.Linear(table.shape[1], 1, bias=False)
        torch.nn.init.constant_(self.mix.weight, 1 / table.shape[1])

    def forward(self, input_ids, attention_mask):
        mask = attention_mask[..., None]
        return self.function(self.mix((self.words(input_ids) * mask).sum(1) / mask.sum(1)))


def converted(module, **options):
    names = [f"w{i}" for i in range(module.words.num_embeddings)]
    ids = {name: number for number, name in enumerate(names)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, unk_token="w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    options |= {"max_length": 4, "insecure_log_degree": TOY_LOG_DEGREE}
    with without_built_in_texts():
        model = FHEModel.from_pretrained(
            module, tokenizer=words, calibration=names[:COMMON] * 3, **options
        )
    return model, names


def assert_right_or_flagged(model, texts, answered):
    client, server = model.connect(progress=False)
    encrypted = client.decrypt(server.evaluate(client.encrypt(texts), progress=False))
    assert encrypted.status == model.simulate(texts).status
    assert encrypted.status[:answered] == ["ok"] * answered
    for found, plain in zip(encrypted.results, model.reference(texts), strict=True):
        if found is not None:
            np.testing.assert_allclose(found, plain, atol=0.05, rtol=1e-6)


@pytest.mark.parametrize("largest", [4, 30, 1e6])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_rare_word_of_any_size(name, largest):
    values = [*np.linspace(-3, 3, COMMON), *(size for size in RARE if size <= largest)]
    table = torch.tensor(values).float()[:, None].repeat(1, 8)
    model, names = converted(BagOfWords(table, FUNCTIONS[name]), task="text-classification")
    assert_right_or_flagged(model, names[COMMON - 1 :], answered=1)


def test_a_feature_that_no_calibration_text_has():
    table = torch.zeros(COMMON + 3, 8)
    table[:COMMON, 0], table[COMMON:, 5] = (
        torch.linspace(-1, 1, COMMON),
        torch.tensor([0.01, 0.1, 1]),
    )
    module = BagOfWords(table, FUNCTIONS["linear"])
    module.mix.weight.data[0, 5] = 1e4
    model, names = converted(module, task="text-classification")
    assert_right_or_flagged(model, names[COMMON - 1 :], answered=1)


class GatedThenNormed(torch.nn.Module):
    def __init__(self, table):
        super().__init__()
        self.words = torch.nn.Embedding.from_pretrained(table)
        self.mix, self.gate, self.head = (torch.nn.Linear(8, 8) for _ in range(3))

    def forward(self, input_ids, attention_mask):
        x = self.mix(self.words(input_ids))
        gate = 1 + 0.0005 * self.gate(x)
        for _ in range(3):  # so deep that the variance is bootstrapped
            x = x * gate
        return self.head(torch.nn.functional.layer_norm(x, (8,))[:, 0])


@pytest.mark.parametrize("unseen_feature", [False, True])
def test_a_variance_does_not_wrap_into_its_domain(unseen_feature):
    torch.manual_seed(0)
    sizes = torch.cat([torch.ones(COMMON), torch.linspace(1, 40, 2000)])
    module = GatedThenNormed(table := torch.randn(len(sizes), 8))
    if unseen_feature:
        table[:, 7] = (sizes - 1) / 16
        module.mix.weight.data[:, 7] *= 100
    else:
        table *= sizes[:, None]
    model, names = converted(module, task="text-classification")
    outputs = model.simulate(names, on_out_of_range="flag")
    assert outputs.status[:COMMON] == ["ok"] * COMMON
    assert np.nanmax(np.abs(outputs.logits - model.reference(names))) < 0.05
