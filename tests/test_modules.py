"""A user's own torch.nn.Module, and Transformers models that are already in memory."""

import threading

import numpy as np
import pytest
import torch
import transformers
from support import TEXTS, TOY_LOG_DEGREE
from tiny_models import make_checkpoint, make_tokenizer
from torch import nn

from fheformer import FHEFormerError, FHEModel, commands, pipeline
from fheformer.convert.checkpoint.in_memory import copy_module
from fheformer.convert.trace.tracer import trace
from fheformer.errors import CheckpointError, InputError, UnsupportedModelError
from fheformer.ir.evaluate import evaluate
from fheformer.ir.graph import Op

TOY = {"max_length": 12, "insecure_log_degree": TOY_LOG_DEGREE}
TOKENIZER = make_tokenizer()


def masked_mean(h, mask):
    return (h * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


class Classifier(nn.Module):
    """Only parts of torch.nn."""

    def __init__(self, pool=masked_mean, **layer):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.positions = nn.Embedding(len(TOKENIZER), 16), nn.Embedding(20, 16)
        self.norm, self.head, self.pool = nn.LayerNorm(16), nn.Linear(16, 3), pool
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, **layer)
        self.encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=not layer.norm_first)

    def encode(self, ids, mask):
        h = self.norm(self.words(ids) + self.positions(torch.arange(ids.shape[1])))
        return self.encoder(h, src_key_padding_mask=mask == 0)

    def forward(self, ids, mask):
        return self.head(self.pool(self.encode(ids, mask), mask))


class IdsOnly(Classifier):
    def forward(self, tokens):
        return super().forward(tokens, tokens != TOKENIZER.pad_token_id)


class SequenceFirst(Classifier):
    """MultiheadAttention with its defaults, which also returns weights that nothing reads."""

    def encode(self, ids, mask):
        attention = self.encoder.layers[0].self_attn
        attention.batch_first = False
        h = self.words(ids).transpose(0, 1)
        return (h + attention(h, h, h, key_padding_mask=~mask.bool())[0]).transpose(0, 1)


class Returning(Classifier):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, input_ids, attention_mask=None):
        h = self.encode(input_ids, attention_mask)
        return self.function(self.head(h), attention_mask)


def call(module, tokens):
    ids, mask = torch.tensor(tokens.input_ids), torch.tensor(tokens.attention_mask)
    return module.eval()(*[ids, mask][: 2 - isinstance(module, IdsOnly)]).detach().numpy()


def traced(module, task="text-classification", **options):
    """Return the graph, and its outputs on TEXTS with their tokens."""
    embedder, graph = trace(copy_module(module, TOKENIZER, task, **options), 12)
    tokens = embedder.tokenize(TEXTS)
    return graph, evaluate(graph, embedder.embed(tokens), tokens.attention_mask), tokens


def assert_traces(module):
    graph, output, tokens = traced(module)
    np.testing.assert_allclose(output[:, 0], call(module, tokens), atol=2e-5)
    return graph


@pytest.fixture(scope="module")
def converted():
    options = {"tokenizer": TOKENIZER, "labels": ["low", "middle", "high"], **TOY}
    return FHEModel.from_pretrained(Classifier(), task="text-classification", **options)


def test_a_module_of_plain_parts_answers_encrypted(converted):
    expected = call(Classifier(), converted.tokenize(TEXTS))
    assert np.ptp(expected, axis=0).min() > 0.1
    classify = pipeline("text-classification", converted, threads=1, progress=False)
    for answer, logits in zip(classify(TEXTS, function_to_apply="none"), expected, strict=True):
        assert answer["label"] == ["low", "middle", "high"][logits.argmax()]
        assert answer["score"] == pytest.approx(logits.max(), abs=0.02)


def test_a_saved_module_is_compared_only_with_one_that_is_given(converted, tmp_path):
    converted.save_pretrained(tmp_path)
    options = {"backend": "simulate", "insecure_log_degree": TOY_LOG_DEGREE}
    alone = commands.run(tmp_path, "good", **options)
    assert alone["results"][0]["reference_logits"] is None
    assert "Classifier (in memory), which cannot be loaded" in alone["notes"][-1]
    (result,) = commands.run(tmp_path, "good", reference=Classifier(), **options)["results"]
    assert result["reference_logits"] == pytest.approx(converted.reference("good")[0])


def test_the_module_is_left_as_it_was():
    module = Classifier().double().train()
    before = {name: weight.clone() for name, weight in module.state_dict().items()}
    checkpoint = copy_module(module, TOKENIZER, "text-classification")
    trace(checkpoint, 12)
    assert all(part.training for part in module.modules())
    assert all(p.requires_grad and p.dtype == torch.float64 for p in module.parameters())
    assert all(torch.equal(weight, before[name]) for name, weight in module.state_dict().items())
    assert {p.dtype for p in checkpoint.model.parameters()} == {torch.float32}


@pytest.mark.parametrize(
    "make", [SequenceFirst, lambda: Classifier(norm_first=True, activation="gelu")]
)
def test_other_forms_of_attention(make):
    assert Op.ATTENTION in [node.op for node in assert_traces(make()).nodes()]


def test_a_module_may_find_the_padding_by_its_id():
    assert_traces(IdsOnly())
    raw = TOKENIZER.backend_tokenizer
    embedder, _ = trace(copy_module(IdsOnly(), raw, "text-classification"), 12)
    with pytest.raises(InputError, match=r"input 2 holds the padding token '\[PAD\]'"):
        embedder.tokenize(["good", "a [PAD] film"])


def clamped(h, mask):
    wide = mask.unsqueeze(-1).expand_as(h).float()
    return torch.sum(h * wide, 1) / torch.clamp(wide.sum(1), min=1e-9)


def filled(h, mask):
    total = h.masked_fill(mask[..., None] == 0, 0).transpose(1, 2).sum(-1, keepdim=True)
    return total.squeeze(-1) / (mask.sum(1)[:, None] + 1e-9)


def shares_first(h, mask):
    return ((2 * mask / mask.sum(1, keepdim=True))[..., None] * h).sum(dim=-2)


def zeroed_then_first(h, mask):
    return torch.where(mask[..., None] > 0, h, 0.0).tanh()[:, 0]


@pytest.mark.parametrize("pool", [clamped, filled, shares_first, zeroed_then_first])
def test_ways_to_spell_the_pooling(pool):
    ops = [node.op for node in assert_traces(Classifier(pool)).nodes()]
    assert ops.count(Op.TOKEN_MEAN) == (pool is not zeroed_then_first)


@pytest.mark.parametrize(
    ("pool", "message"),
    [
        (lambda h, mask: h.mean(1), "mean over the tokens, without masking the padding"),
        (lambda h, mask: (h * mask[..., None]).sum(1), "not their mean"),
        (lambda h, mask: masked_mean(h, mask * mask.cumsum(1)), "differs between the text's"),
        (lambda h, mask: h[:, 0] - h.mean(), "axis other than the tokens"),
        (lambda h, mask: h.amax(1), "amax, in Classifier"),
    ],
)
def test_other_pooling_is_refused(pool, message):
    with pytest.raises(UnsupportedModelError, match=message):
        traced(Classifier(pool))


@pytest.mark.parametrize(
    "kept",
    [
        lambda ids: ids != TOKENIZER.sep_token_id,
        lambda ids: ids != TOKENIZER.unk_token_id,
        lambda ids: ids < len(TOKENIZER) - 1,
        lambda ids: ~torch.isin(ids, torch.tensor([7, 9])),
    ],
)
def test_a_mean_that_skips_some_tokens_is_not_taken_for_the_plain_one(kept):
    class Skipping(Classifier):
        def forward(self, ids, mask):
            return masked_mean(self.encode(ids, mask), mask * kept(ids))

    with pytest.raises(UnsupportedModelError, match="tells tokens apart by their ids"):
        traced(Skipping())


@pytest.mark.parametrize(
    ("task", "function", "shape"),
    [
        ("text-classification", lambda x, mask: x[:, 0, 0], (1, 1)),
        ("token-classification", lambda x, mask: {"loss": None, "logits": x}, (12, 3)),
        ("question-answering", lambda x, mask: (x[..., 0], x[..., 2]), (12, 2)),
    ],
)
def test_forms_of_output(task, function, shape):
    assert traced(Returning(function), task)[0].output.shape == shape


def test_a_module_that_pools_by_itself_gives_embeddings():
    assert copy_module(Classifier(), TOKENIZER, "feature-extraction").pooling == "own"
    per_token = Returning(lambda x, mask: x)
    assert copy_module(per_token, TOKENIZER, "feature-extraction").pooling is None


class MisnamedMask(Classifier):
    def forward(self, ids, padding=None):
        return self.encoder(self.words(ids), src_key_padding_mask=padding)[:, 0]


def locked():
    module = Classifier()
    module.lock = threading.Lock()
    return module


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (Classifier, {"tokenizer": None}, "pass tokenizer="),
        (Classifier, {"tokenizer": str.split}, "tokenizer must be"),
        (Classifier, {"task": None}, "pass task="),
        (Classifier, {"task": "ner"}, r"returns \[3, 3\].*needs \[batch, tokens, labels\]"),
        (Classifier, {"labels": ["a", "b"]}, "list of 3 strings"),
        (Classifier, {"max_length": None}, r"fails on a batch of \[3, 128\].*`max_length"),
        (Classifier, {"task": "feature-extraction", "pooling": "cls"}, "nothing to pool"),
        (lambda: Returning(lambda x, mask: x[:, 0].argmax(-1)), {}, "returns torch.int64"),
        (lambda: Returning(lambda x, mask: x[:, 0] if x.sum() > 0 else x[:, 1]), {}, "cannot tr"),
        (MisnamedMask, {}, "(?s)does not mask padding.*named attention_mask"),
        (locked, {}, "cannot copy"),
        (dict, {}, "a hub id, a folder or a torch.nn.Module, but this is dict"),
    ],
)
def test_mistakes_are_named(make, options, message):
    options = {"task": "text-classification", "tokenizer": TOKENIZER, **TOY, **options}
    with pytest.raises(FHEFormerError, match=message):
        FHEModel.from_pretrained(make(), **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    settings = {"num_hidden_layers": 1, "id2label": {0: "bad", 1: "good"}}
    return make_checkpoint(tmp_path_factory.mktemp("roberta"), "roberta", **settings)


def test_a_transformers_model_describes_itself(folder):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    found = copy_module(model, folder)
    assert (found.task, found.labels) == ("text-classification", ["bad", "good"])
    assert found.max_positions == 62
    assert traced(model, "feature-extraction", pooling="mean")[0].output.shape == (1, 16)
    with pytest.raises(InputError, match="no head for token-classification"):
        copy_module(model, folder, "ner")
    with pytest.raises(CheckpointError, match="no pooler"):
        copy_module(model, folder, "feature-extraction", pooling="pooler")


class FrozenBackbone(nn.Module):
    def __init__(self, folder):
        super().__init__()
        self.backbone, self.head = transformers.AutoModel.from_pretrained(folder), nn.Linear(16, 4)

    def forward(self, input_ids, attention_mask):
        with torch.no_grad():
            h = self.backbone(input_ids, attention_mask=attention_mask).last_hidden_state
        return self.head(masked_mean(h, attention_mask))


def test_a_head_on_a_transformers_model(folder):
    assert assert_traces(FrozenBackbone(folder)).output.shape == (1, 4)
