"""A checkpoint of sentence-transformers gives what its `encode` or `predict` gives."""

import json

import numpy as np
import pytest
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from support import TOY_LOG_DEGREE
from tiny_models import make_byte_level_tokenizer, make_checkpoint
from torch import manual_seed, nn

from fheformer import FHEModel, commands, pipeline
from fheformer.convert.checkpoint.in_memory import copy_module
from fheformer.convert.checkpoint.loading import load_checkpoint
from fheformer.convert.trace.tracer import trace
from fheformer.errors import UnsupportedModelError
from fheformer.ir.evaluate import evaluate

TOY = {"max_length": 12, "insecure_log_degree": TOY_LOG_DEGREE}
TEXTS = ["a GOOD film", "the water is very bad in this city and the work is dull too"]
PAIRS = [("how do vaccines work", "vaccines train"), ("who is it", "a dull story")]
PROMPTED = {"prompts": {"query": "what "}, "default_prompt_name": "query"}


@pytest.fixture(scope="module")
def body(tmp_path_factory):
    """Its tokenizer tells the cases apart."""
    options = {"tokenizer": make_byte_level_tokenizer(), "num_hidden_layers": 1}
    return str(
        make_checkpoint(tmp_path_factory.mktemp("body"), task="feature-extraction", **options)
    )


def embedder(body, pooling="mean", *layers, **options):
    return SentenceTransformer(
        modules=[modules.Transformer(body), modules.Pooling(16, pooling), *layers], **options
    )


def edit(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def traced(checkpoint):
    client, graph = trace(checkpoint, checkpoint.length_for(12))
    tokens = client.tokenize(TEXTS, truncate=True)
    return evaluate(graph, client.embed(tokens), tokens.attention_mask)[:, 0]


def test_an_embedder_saved_long_ago(body, tmp_path):
    manual_seed(0)
    folder = tmp_path / "own"
    embedder(body, "cls", modules.Dense(16, 8), modules.Normalize(), **PROMPTED).save(str(folder))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length":10,"do_lower_case":true}')
    (folder / "1_Pooling/config.json").write_text(
        '{"word_embedding_dimension": 16, "pooling_mode_cls_token": true}'
    )
    expected = SentenceTransformer(str(folder)).encode(TEXTS)
    FHEModel.from_pretrained(folder, **TOY).save_pretrained(tmp_path / "converted")
    options = {"backend": "simulate", "insecure_log_degree": TOY_LOG_DEGREE, "truncate": True}
    report = commands.run(tmp_path / "converted", TEXTS, **options)
    assert (report["task"], report["max_length"]) == ("sentence-embedding", 10)
    plain = [result["reference_logits"] for result in report["results"]]
    np.testing.assert_allclose(plain, expected, atol=1e-5)
    embed = pipeline("sentence-embedding", tmp_path / "converted", **options)
    np.testing.assert_allclose(embed(TEXTS), expected, atol=0.01)
    assert np.shape(embed(TEXTS[0])) == (8,)
    assert np.shape(pipeline("feature-extraction", embed.model, backend="simulate")("a")) == (1, 8)


def test_an_embedder_in_memory_with_every_kind_of_layer(body):
    manual_seed(0)
    dense = modules.Dense(16, 12, bias=False, activation_function=nn.GELU(), use_residual=True)
    layers = (
        modules.Normalize(),
        dense,
        modules.LayerNorm(12),
        modules.Dropout(),
        modules.Normalize(),
    )
    model = embedder(body, "mean", *layers, truncate_dim=5)
    model.max_seq_length = 9
    np.testing.assert_allclose(traced(copy_module(model, None)), model.encode(TEXTS), atol=1e-4)


def test_the_user_s_pooling_and_task_win(body, tmp_path):
    embedder(body, "max", modules.Normalize()).save(str(tmp_path))
    with pytest.raises(UnsupportedModelError, match=r"pools by max.*`pooling"):
        load_checkpoint(tmp_path)
    wanted = embedder(body, "cls")
    wanted.max_seq_length = 12
    found = load_checkpoint(tmp_path, pooling="cls")
    np.testing.assert_allclose(traced(found), wanted.encode(TEXTS), atol=1e-4)
    assert found.normalize
    assert not load_checkpoint(tmp_path, pooling="cls", normalize=False).normalize
    features = load_checkpoint(tmp_path, "feature-extraction")
    assert (features.pooling, features.normalize) == (None, False)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("1_Pooling/config.json", {"include_prompt": False}, "leaves its prompt out"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, "pools by cls and mean"),
        ("2_Dense/config.json", {"activation_function": "os.abort"}, r"not in torch\.nn"),
        ("2_Dense/config.json", {"module_input_name": "token_embeddings"}, "other than the pooled"),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {}}}, "processing_kwargs"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "SparseEncoder"),
        ("modules.json", {"type": "mine.Dense"}, r"the module mine\.Dense"),
    ],
)
def test_what_cannot_be_followed_is_refused(body, tmp_path, file, changes, message):
    embedder(body, "mean", modules.Dense(16, 8), **PROMPTED).save(
        str(tmp_path), create_model_card=False
    )
    if file == "modules.json":
        *others, last = json.loads((tmp_path / file).read_text())
        (tmp_path / file).write_text(json.dumps([*others, {**last, **changes}]))
    else:
        edit(tmp_path / file, **changes)
    with pytest.raises(UnsupportedModelError, match=message):
        load_checkpoint(tmp_path)


@pytest.fixture(scope="module")
def ranker(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("ranker"), num_labels=1, num_hidden_layers=1)


def test_a_cross_encoder_gives_what_predict_gives(ranker, tmp_path):
    own = CrossEncoder(str(ranker), **PROMPTED)
    own.save(str(tmp_path), create_model_card=False)
    model, expected = FHEModel.from_pretrained(tmp_path, **TOY), own.predict(PAIRS)
    assert model.info.task == "text-classification"
    np.testing.assert_allclose(model.simulate(PAIRS).logits[:, 0], expected, atol=0.01)
    np.testing.assert_allclose(np.ravel(model.reference(PAIRS)), expected, atol=1e-5)
    scores = [each["score"] for each in pipeline(None, model, backend="simulate")(PAIRS)]
    np.testing.assert_allclose(scores, expected, atol=0.01)


@pytest.mark.parametrize(
    "saved",
    [
        {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"},
        {"sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"}},
    ],
)
def test_an_earlier_cross_encoder_names_its_activation_in_its_configuration(tmp_path, saved):
    edit(make_checkpoint(tmp_path, num_labels=1) / "config.json", **saved)
    assert load_checkpoint(tmp_path).score_function == "none"
    assert load_checkpoint(tmp_path, "text-classification").score_function == "sigmoid"
