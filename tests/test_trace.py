import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tiny_models import FAMILIES, make_checkpoint

from fheformer.convert.checkpoint.loading import load_checkpoint
from fheformer.convert.trace.tracer import trace
from fheformer.errors import InputError, UnsupportedModelError
from fheformer.ir.evaluate import attention_scores, evaluate
from fheformer.ir.graph import Graph, Node, Op

TEXTS = ["a gripping film", "", ("how do vaccines work", "train the immune system"), "z" * 40]


def assert_traces(checkpoint, max_length=13):
    embedder, graph = trace(checkpoint, max_length)
    tokens = embedder.tokenize(TEXTS, truncate=True)

    def check_node(node, value):
        assert value.shape == (len(TEXTS), *node.shape)
        assert node.path

    output = evaluate(graph, embedder.embed(tokens), tokens.attention_mask, check_node)
    expected = checkpoint.reference(tokens).reshape(output.shape)
    assert np.ptp(expected, axis=0).max() > 0.01
    np.testing.assert_allclose(output, expected, atol=2e-5)
    return graph


def nodes_of(graph, op):
    return [node for node in graph.nodes() if node.op is op]


@pytest.fixture
def bert(tmp_path):
    return load_checkpoint(make_checkpoint(tmp_path))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("task", ["text-classification", "question-answering"])
def test_families(tmp_path, family, task):
    graph = assert_traces(load_checkpoint(make_checkpoint(tmp_path, family, task)))
    assert len(nodes_of(graph, Op.NORMALIZE)) == 4  # the embeddings' own is the client's
    assert not nodes_of(graph, Op.MULTIPLY)
    biases = [node.attrs["bias"] for node in nodes_of(graph, Op.ATTENTION)]
    assert [bias is not None for bias in biases] == [family == "mpnet"] * 2
    for node in graph.nodes():
        for array in (value for value in node.attrs.values() if isinstance(value, np.ndarray)):
            assert array.dtype == np.float64
            assert np.abs(array).max() < 10  # no trace of the mask


@pytest.mark.parametrize("task", ["token-classification", "feature-extraction"])
def test_per_token_tasks_with_odd_sizes(tmp_path, task):
    folder = make_checkpoint(tmp_path, task=task, hidden_size=15, num_attention_heads=3)
    assert assert_traces(load_checkpoint(folder)).output.shape[0] == 13


def test_a_model_with_one_token_type_takes_pairs(tmp_path):
    assert_traces(load_checkpoint(make_checkpoint(tmp_path, type_vocab_size=1)))


def test_eager_attention_gives_the_same_graph(bert):
    fused = assert_traces(bert)
    bert.model.set_attn_implementation("eager")
    eager = assert_traces(bert)
    assert [(x.op, x.path) for x in eager.nodes()] == [(x.op, x.path) for x in fused.nodes()]
    assert nodes_of(eager, Op.ATTENTION)[1].path == "bert.encoder.layer.1.attention.self"


def test_a_norm_beside_the_residual_stays_on_the_server(tmp_path):
    graph = assert_traces(load_checkpoint(make_checkpoint(tmp_path, "megatron-bert")))
    assert len(nodes_of(graph, Op.NORMALIZE)) == 5


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("gelu_new", "gelu_tanh"),
        ("gelu_fast", "gelu_tanh"),
        ("gelu_pytorch_tanh", "gelu_tanh"),
        ("silu", "silu"),
        ("quick_gelu", "quick_gelu"),  # x * sigmoid(1.702 x) is close to GELU, but is not it
    ],
)
def test_activations(tmp_path, name, function):
    folder = make_checkpoint(tmp_path, hidden_act=name, num_hidden_layers=1)
    nodes = nodes_of(assert_traces(load_checkpoint(folder)), Op.ACTIVATION)
    assert [node.attrs["function"] for node in nodes] == [function, "tanh"]


class FusedAttention(torch.nn.Module):
    """Attention in another style: one projection, heads in the batch axis, and masked_fill."""

    def __init__(self, hide=lambda keep: ~keep):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.qkv = torch.nn.Parameter(torch.randn(48, 16, generator=generator) / 4)
        self.hide = hide

    def forward(self, x, attention_mask=None, **_):
        batch, tokens, _ = x.shape
        parts = F.linear(x, self.qkv).view(batch, tokens, 2, 24).transpose(1, 2).chunk(3, dim=-1)
        q, k, v = (part.reshape(batch * 2, tokens, 8) for part in parts)
        scores = torch.bmm(q / 3, k.transpose(1, 2)).view(batch, 2, tokens, tokens)
        weights = scores.masked_fill(self.hide(attention_mask), -1e9).softmax(dim=3)
        mixed = torch.bmm(weights.view(batch * 2, tokens, tokens), v)
        return mixed.view(batch, 2, tokens, 8).transpose(1, 2).reshape(batch, tokens, 16), None


def test_a_fused_projection_falls_into_its_parts(bert):
    bert.model.bert.encoder.layer[0].attention.self = FusedAttention()
    _, k, v = nodes_of(assert_traces(bert), Op.ATTENTION)[0].inputs
    assert k.attrs["weight"].shape == v.attrs["weight"].shape == (16, 16)
    assert k.inputs[0].op is Op.INPUT


@pytest.mark.parametrize(
    ("hide", "message"),
    [
        (lambda keep: ~keep.triu(1), "nothing to attend to"),
        (lambda keep: torch.zeros_like(keep), "does not mask padding"),
        (lambda keep: ~keep.roll(-1, dims=-1), "depends on more than the padding"),
    ],
)
def test_other_masks_are_refused(bert, hide, message):
    bert.model.bert.encoder.layer[1].attention.self = FusedAttention(hide)
    with pytest.raises(UnsupportedModelError, match=rf"{message}.*layer\.1\.attention\.self"):
        trace(bert, 13)


def test_a_decoder_gives_features(tmp_path):
    folder = make_checkpoint(tmp_path, task="feature-extraction", is_decoder=True)
    embedder, graph = trace(checkpoint := load_checkpoint(folder), 13)
    tokens = embedder.tokenize(TEXTS, truncate=True)
    output = evaluate(graph, embedder.embed(tokens), text := tokens.attention_mask)
    assert graph.is_causal
    np.testing.assert_allclose(output[text > 0], checkpoint.reference(tokens)[text > 0], atol=2e-5)


class Apply(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_all_unsupported_operations_are_listed_at_once(bert):
    layers = bert.model.bert.encoder.layer
    layers[0].intermediate.intermediate_act_fn = Apply(lambda x: x.sin().cumsum(1))
    layers[1].intermediate.intermediate_act_fn = Apply(lambda x: x / (x * x + 1))
    bert.model.bert.pooler.activation = Apply(torch.sin)
    with pytest.raises(UnsupportedModelError) as error:
        trace(bert, 13)
    path = "bert.encoder.layer.{}.intermediate.intermediate_act_fn".format
    sin, cumsum, div = (line.strip() for line in str(error.value).splitlines()[1:-1])
    assert sin == f"sin (only with `activation='lut'`), in {path(0)}, bert.pooler.activation"
    assert cumsum == f"cumsum, in {path(0)}"
    assert div.startswith("div by")
    assert div.endswith(path(1))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "cannot trace"),
        (lambda x: x * 2 if torch.compiler.is_exporting() else x, "differs from the model"),
        (lambda x: x + x[:, 1:2], "tokens other than"),
        (lambda x: x.half().float(), "rounds hidden states"),
    ],
)
def test_what_cannot_be_traced_faithfully_fails(bert, function, message):
    bert.model.bert.encoder.layer[0].intermediate.intermediate_act_fn = Apply(function)
    with pytest.raises(UnsupportedModelError, match=message):
        trace(bert, 13)


@pytest.mark.parametrize(("family", "most"), [("bert", 64), ("roberta", 62)])
def test_limits_of_max_length(tmp_path, family, most):
    checkpoint = load_checkpoint(make_checkpoint(tmp_path, family, num_hidden_layers=1))
    assert_traces(checkpoint, most)
    assert trace(checkpoint, 3)[1].tokens == 3
    for length, message in [(2, "at least 3"), (most + 1, f"at most {most}"), (8.0, "whole")]:
        with pytest.raises(InputError, match=f"`max_length.*{message}"):
            trace(checkpoint, length)


def test_attention_takes_a_single_query_row():
    random = np.random.default_rng(0)
    hidden, bias = random.normal(size=(2, 5, 6)), random.normal(size=(3, 5, 5))
    mask = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]])
    x = Node(Op.INPUT, (), (5, 6))
    full = Node(Op.ATTENTION, (x, x, x), (5, 6), {"heads": 3, "scale": 0.7, "bias": bias})
    first = Node(Op.FIRST_TOKEN, (x,), (1, 6))
    single = Node(Op.ATTENTION, (first, x, x), (1, 6), {**full.attrs, "bias": bias[:, :1]})
    np.testing.assert_allclose(
        evaluate(Graph(single, 5), hidden, mask), evaluate(Graph(full, 5), hidden, mask)[:, :1]
    )
    scores = attention_scores(single, hidden[:, :1], hidden)
    assert scores.shape == (2, 3, 1, 5)
    expected = 0.7 * hidden[1, 0, 4:] @ hidden[1, 3, 4:] + bias[2, 0, 3]
    assert scores[1, 2, 0, 3] == pytest.approx(expected)
