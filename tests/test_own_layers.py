"""The ways in which people spell their own layers."""

import math

import numpy as np
import pytest
import torch
from support import TEXTS, TOY_LOG_DEGREE
from tiny_models import make_tokenizer
from torch import nn
from torch.nn import functional

from fheformer import FHEModel, pipeline
from fheformer.convert.checkpoint.in_memory import copy_module
from fheformer.convert.trace.tracer import trace
from fheformer.errors import UnsupportedModelError
from fheformer.ir.evaluate import evaluate
from fheformer.ir.graph import Op

TOKENIZER, WIDTH = make_tokenizer(token_types=False), 16
TOY = {"tokenizer": TOKENIZER, "max_length": 12, "insecure_log_degree": TOY_LOG_DEGREE}
GAIN, WEIGHTS = (
    torch.linspace(0.5, 2, WIDTH),
    torch.arange(3 * 256.0).sin().reshape(3, WIDTH, 2, 8) / 3,
)


class Around(nn.Module):
    """`layer` takes [batch, tokens, width] and the mask, and `last` the pooled outputs."""

    def __init__(self, layer, last=lambda x: x):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.first = nn.Embedding(len(TOKENIZER), WIDTH), nn.Linear(WIDTH, WIDTH)
        self.same = nn.Conv1d(WIDTH, WIDTH, 3, padding="same", dilation=2)
        self.grouped = nn.Conv1d(WIDTH, WIDTH, 3, groups=4)
        self.batch, self.head = nn.BatchNorm1d(WIDTH), nn.Linear(WIDTH, 3)
        for values in (self.batch.running_mean, self.batch.running_var, *self.batch.parameters()):
            nn.init.uniform_(values, 0.5, 2)
        self.layer, self.last = layer, last

    def forward(self, input_ids, attention_mask):
        h = self.layer(self, self.first(self.words(input_ids)), attention_mask).tanh()
        mask = attention_mask[..., None]
        return self.last(self.head(self.batch((h * mask).sum(1) / mask.sum(1))))


def alone(module):
    inputs = (TOKENIZER(*([t] if isinstance(t, str) else t), return_tensors="pt") for t in TEXTS)
    return np.array([module.eval()(**each)[0].detach().numpy() for each in inputs])


def traced_ops(layer):
    embedder, graph = trace(
        copy_module(module := Around(layer), TOKENIZER, "text-classification"), 12
    )
    tokens = embedder.tokenize(TEXTS)
    outputs = evaluate(graph, embedder.embed(tokens), tokens.attention_mask)
    np.testing.assert_allclose(outputs[:, 0], alone(module), atol=3e-5)
    return [node.attrs.get("function", node.op) for node in graph.nodes()]


def centred(x):
    return x - x.mean(-1, keepdim=True)


@pytest.mark.parametrize(
    "norm",
    [
        lambda x: centred(x) / (centred(x).pow(2).mean(-1, keepdim=True) + 1e-5).sqrt() * GAIN,
        lambda x: centred(x) * torch.rsqrt(x.var(-1, unbiased=False, keepdim=True) + 1e-3),
        lambda x: GAIN * centred(x) / (x.std(-1, keepdim=True) + 1e-6) + 0.1,
        lambda x: x * ((x * x).sum(-1) / WIDTH + 1e-6)[..., None] ** -0.5,
        lambda x: functional.normalize(x, dim=-1),
        lambda x: functional.normalize(x.mT, dim=1).mT,
        lambda x: functional.layer_norm(x.unflatten(-1, (2, 8)), [8], GAIN[:8]).flatten(2),
    ],
)
def test_a_norm_by_hand_is_one_norm(norm):
    ops = traced_ops(lambda _, x, mask: norm(x))
    assert (ops.count(Op.NORMALIZE), ops.count(Op.MULTIPLY), ops.count(Op.ADD)) == (1, 0, 0)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2))), "gelu"),
        (lambda x: x * (torch.erf(x / 1.41421) + 1) / 2, "gelu"),
        (lambda x: x * torch.special.ndtr(x), "gelu"),
        (lambda x: 0.5 * x * torch.erfc(-x * 0.70710678), "gelu"),
        (lambda x: 0.5 * x * (1 + torch.tanh(0.7979 * (x + 0.044715 * x**3.0))), "gelu_tanh"),
        (lambda x: x * torch.sigmoid(1.702 * x), "quick_gelu"),
    ],
)
def test_any_spelling_of_gelu_is_one_function(function, name):
    assert [op for op in traced_ops(lambda _, x, mask: function(x)) if not isinstance(op, Op)] == [
        name,
        "tanh",
    ]


def by_einsum(_, x, mask):
    q, k, v = (torch.einsum("btd,dhf->bthf", x, weight) for weight in WEIGHTS)
    scores = torch.einsum("bkhf,bqhf->bqhk", k, q) / 3
    weights = scores.masked_fill(mask[:, None, None] == 0, -math.inf).softmax(-1)
    return torch.einsum("bqhk,bkhf->bqhf", weights, v).flatten(2)


def one_key_head(_, x, mask):
    q = torch.einsum("...d,dhf->...hf", x, WEIGHTS[0])
    scores = torch.einsum("bqhf,bkf->bhqk", q, x[..., :8])
    weights = torch.where(mask[:, None, None] > 0, scores, -1e9).softmax(-1)
    return torch.einsum("bhqk,bkf->bqhf", weights, x[..., 8:]).flatten(2)


def convolutions(own, x, mask):
    return own.grouped(functional.pad(own.batch(own.same(x.mT)).tanh(), (2, 0))).mT


@pytest.mark.parametrize(
    ("layer", "op"),
    [
        (by_einsum, Op.ATTENTION),
        (one_key_head, Op.ATTENTION),
        (convolutions, Op.SHIFT),
        (lambda _, x, mask: x * (x @ GAIN)[..., None].sigmoid(), Op.MULTIPLY),
        (lambda _, x, mask: torch.cat([x[..., :4].relu(), x[..., 4:]], -1), Op.ADD),
    ],
)
def test_other_layers(layer, op):
    assert op in traced_ops(layer)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda _, x, mask: x / x.std(-1, keepdim=True), "root of another tensor"),
        (lambda _, x, mask: centred(x) / (x.std(-1, keepdim=True) + 0.1), "other than in a norm"),
        (lambda own, x, mask: functional.pad(own.grouped(x.mT), (1, 1)).mT, "choice of tokens"),
        (lambda _, x, mask: x.roll(1, 1) + x, "choice of tokens"),
        (lambda _, x, mask: functional.max_pool1d(x.mT, 3, 1, 1).mT, "A maximum does not convert"),
    ],
)
def test_what_only_looks_like_them_is_refused(layer, message):
    with pytest.raises(UnsupportedModelError, match=message):
        traced_ops(layer)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_convolution_reads_no_padding_under_encryption(batch_size):
    module = Around(convolutions)
    model = FHEModel.from_pretrained(
        module, task="text-classification", batch_size=batch_size, **TOY
    )
    client, server = model.connect(progress=False)
    answers = client.decrypt(server.evaluate(client.encrypt(TEXTS), progress=False))
    np.testing.assert_allclose(answers.logits, alone(module), atol=0.01)


@pytest.mark.parametrize(
    "last", [functional.normalize, lambda x: x.softmax(-1), lambda x: x.log_softmax(-1)]
)
def test_the_client_applies_the_last_step_of_features(last):
    module = Around(lambda _, x, mask: x, last)
    model = FHEModel.from_pretrained(module, task="feature-extraction", **TOY)
    assert {domain.function for domain in model.server_half.record.domains} == {"tanh"}
    np.testing.assert_allclose(model.simulate(TEXTS).logits, alone(module), atol=0.01)
    extract = pipeline(None, model, backend="simulate")
    np.testing.assert_allclose(extract(TEXTS), alone(module), atol=0.01)
    np.testing.assert_allclose(model.reference(TEXTS), alone(module), atol=1e-5)


def test_a_relu_too_sharp_for_one_series_takes_several():
    module = Around(lambda _, x, mask: (60 * x).relu() - (60 * x - 1).relu())
    model = FHEModel.from_pretrained(module, task="text-classification", tolerance=0.01, **TOY)
    assert sum(domain.function == "relu" for domain in model.server_half.record.domains) > 2
    np.testing.assert_allclose(model.simulate(TEXTS).logits, alone(module), atol=0.01)


@pytest.mark.parametrize("size", [1e-3, 1e4])
def test_a_residual_stream_may_have_any_size(size):
    def blocks(own, x, mask):
        x = x * size
        for _ in range(2):
            x = x + size * own.first(functional.rms_norm(x, [WIDTH], eps=1e-12)).tanh()
        return functional.rms_norm(x, [WIDTH], eps=1e-12)

    model = FHEModel.from_pretrained(module := Around(blocks), task="text-classification", **TOY)
    client, server = model.connect(progress=False)
    answers = client.decrypt(server.evaluate(client.encrypt(TEXTS), progress=False))
    np.testing.assert_allclose(answers.logits, alone(module), atol=0.01)
