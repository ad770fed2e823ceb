"""Modern encoders, decoders and encoder-decoders, beside Transformers itself."""

import numpy as np
import pytest
import torch
import transformers
from families import (
    AUTO,
    CLASSIFIERS,
    DECODERS,
    POPULAR,
    TEXTS,
    TOY,
    attempt,
    build,
    plain_logits,
    tokenizer,
)
from tokenizers import processors

from fheformer import FHEModel, commands, pipeline
from fheformer.convert.checkpoint.in_memory import copy_module
from fheformer.convert.trace.tracer import trace
from fheformer.errors import InputError, UnsupportedModelError
from fheformer.ir.evaluate import evaluate
from fheformer.storage.messages import Turn

REFUSED = {
    "convbert": "overlapping chunks",
    "longformer": "ModernBERT",
    "mixtral": "mixture of experts",
}
QUICK = {(CLASSIFIERS, "convbert"), (CLASSIFIERS, "esm"), (DECODERS, "phi3"), (DECODERS, "mixtral")}
SHORT = {**TOY, "max_length": 11}  # which leaves rows that no token fills
QUIET = {"progress": False, "insecure_log_degree": 10}
SEQ2SEQ = transformers.AutoModelForSeq2SeqLM


@pytest.mark.parametrize(
    ("task", "kind"),
    [
        pytest.param(task, kind, marks=[] if (task, kind) in QUICK else [pytest.mark.slow])
        for task, kinds in POPULAR.items()
        for kind in kinds.split()
    ],
)
def test_the_survey(task, kind):
    outcome, detail = attempt(task, kind)
    assert outcome == ("refused" if kind in REFUSED else "right"), detail
    assert REFUSED.get(kind, "") in detail


def traced_logits(plain, texts, words):
    embedder, graph = trace(copy_module(plain, words), 12)
    tokens = embedder.tokenize(texts)
    outputs = evaluate(graph, embedder.embed(tokens), tokens.attention_mask)
    last = np.minimum(tokens.attention_mask.sum(axis=1), outputs.shape[1]) - 1
    return outputs[np.arange(len(texts)), last]


@pytest.mark.parametrize(
    ("task", "kind", "changes"),
    [
        (CLASSIFIERS, "deberta", {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}),
        (CLASSIFIERS, "mobilebert", {"num_hidden_layers": 1}),
        (CLASSIFIERS, "squeezebert", {"num_hidden_layers": 1}),
        (CLASSIFIERS, "xlnet", {"n_layer": 1}),
        (CLASSIFIERS, "roformer", {"num_hidden_layers": 1}),
        (DECODERS, "gptj", {"n_layer": 1}),
        (DECODERS, "gpt_neo", {}),
        (DECODERS, "opt", {"num_hidden_layers": 1, "word_embed_proj_dim": 16}),
        (DECODERS, "falcon", {"num_hidden_layers": 1, "alibi": True}),
        (DECODERS, "stablelm", {"num_hidden_layers": 1, "qk_layernorm": True}),
    ],
)
def test_a_trace_is_exact(task, kind, changes):
    plain = build(kind, AUTO[task], **changes)
    expected = plain_logits(plain)
    assert np.ptp(expected, axis=0).max() > 0.01
    np.testing.assert_allclose(traced_logits(plain, TEXTS, tokenizer()), expected, atol=2e-4)


@pytest.mark.parametrize(("pad_id", "text"), [(2, "a story </s> </s>"), (None, "a story <pad>")])
def test_a_decoder_classifies_by_the_token_that_transformers_takes(pad_id, text):
    words = tokenizer()
    words.backend_tokenizer.post_processor = processors.TemplateProcessing("$A")
    plain = build("gpt2", AUTO[CLASSIFIERS], n_layer=1, pad_token_id=pad_id)
    texts = [*TEXTS, text, "</s>", "a </s> film"]
    expected = plain_logits(plain, texts, words)
    np.testing.assert_allclose(traced_logits(plain, texts, words), expected, atol=2e-4)


def test_a_protein_model_keeps_its_tokenizer_and_refuses_the_token_that_it_rescales_by(tmp_path):
    symbols = ["<cls>", "<pad>", "<eos>", "<unk>", *"LAGVSERT", "<mask>"]
    (tmp_path / "vocab.txt").write_text("\n".join(symbols))
    words = transformers.EsmTokenizer(str(tmp_path / "vocab.txt"))
    own = {"token_dropout": True, "position_embedding_type": "rotary", "mask_token_id": 12}
    plain, chains = build("esm", AUTO[CLASSIFIERS], num_hidden_layers=1, **own), ["LAGV", "SE?RT T"]
    expected = plain_logits(plain, chains, words)
    np.testing.assert_allclose(traced_logits(plain, chains, words), expected, atol=2e-4)
    with pytest.raises(InputError, match="holds the token '<mask>'"):
        traced_logits(plain, ["LA<mask>V"], words)


@pytest.mark.parametrize(
    ("kind", "changes", "batch_size"),
    [
        ("modernbert", {"local_attention": 4, "classifier_pooling": "mean"}, 1),
        ("modernbert", {"local_attention": 4}, 4),
        ("deberta-v2", {"num_hidden_layers": 1}, 1),
        ("deberta-v2", {"num_hidden_layers": 1}, 8),
        ("bart", {"encoder_layers": 1, "decoder_layers": 1}, 1),
        ("bloom", {"n_layer": 1}, 4),
    ],
)
def test_a_classifier_answers_encrypted(kind, changes, batch_size):
    plain = build(kind, AUTO[CLASSIFIERS], **changes)
    model = FHEModel.from_pretrained(plain, tokenizer=tokenizer(), batch_size=batch_size, **SHORT)
    client, server = model.connect(progress=False)
    texts = TEXTS[: batch_size + 1]
    answers = client.decrypt(server.evaluate(client.encrypt(texts), progress=False))
    np.testing.assert_allclose(answers.logits, plain_logits(plain, texts), atol=0.02)


def test_a_decoder_embeds_by_its_last_token():
    plain = build(
        "qwen3", transformers.AutoModel, num_hidden_layers=1, layer_types=["full_attention"]
    )
    options = {"tokenizer": tokenizer(), "backend": "simulate", **SHORT}
    embeddings = pipeline("sentence-embedding", plain, **options)(TEXTS)
    inputs = (tokenizer()(text, return_tensors="pt") for text in TEXTS)
    expected = [plain(**each).last_hidden_state[0, -1].numpy() for each in inputs]
    np.testing.assert_allclose(embeddings, expected, atol=0.02)


def test_the_encoder_of_t5_embeds_by_its_mean(tmp_path):
    plain = build("t5", transformers.AutoModelForTextEncoding, num_layers=1)
    plain.save_pretrained(tmp_path)
    options = {"tokenizer": tokenizer(), "backend": "simulate", **SHORT}
    embedding = pipeline("sentence-embedding", tmp_path, **options)(TEXTS[0])
    (features,) = plain(**tokenizer()(TEXTS[0], return_tensors="pt")).last_hidden_state
    np.testing.assert_allclose(embedding, features.mean(dim=0), atol=0.02)


def turns(model, ids, counts, source=()):
    """Yield the decrypted logits after each count of the tokens."""
    client, server = model.connect(progress=False)
    for number, count in enumerate(counts):
        request = client.encrypt_turn(ids[:count], Turn("0" * 32, number, False), 1, source)
        yield client.decrypt(server.evaluate(request, progress=False)).logits[0]


CAPS = {
    "attn_logit_softcapping": 1.5,
    "final_logit_softcapping": 2.0,
    "attn_implementation": "eager",
}


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("gemma2", {**CAPS, "sliding_window": 3}),
        ("qwen3", {"num_hidden_layers": 1, "layer_types": ["full_attention"]}),
        ("bloom", {"n_layer": 1}),
    ],
)
def test_each_step_has_its_own_window_bias_and_angles(kind, changes):
    plain, ids = build(kind, AUTO[DECODERS], **changes), tokenizer()(TEXTS[1])["input_ids"]
    model = FHEModel.from_pretrained(plain, tokenizer=tokenizer(), **{**TOY, "max_length": 7})
    expected = plain(torch.tensor([ids[:7]])).logits[0, 4:]
    np.testing.assert_allclose(list(turns(model, ids, (5, 6, 7))), expected, atol=0.02)


@pytest.fixture(scope="module")
def translators(tmp_path_factory):
    """The plain and the converted model of each family, made when first asked for."""
    made, layers = (
        {},
        {"t5": ("num_layers", "num_decoder_layers"), "bart": ("encoder_layers", "decoder_layers")},
    )

    def make(kind):
        if kind not in made:
            folder = tmp_path_factory.mktemp(kind)
            plain = build(
                kind, SEQ2SEQ, **dict.fromkeys(layers[kind], 1), tie_word_embeddings=False
            )
            if kind == "bart":
                plain.generation_config.update(num_beams=4, forced_bos_token_id=0)
            plain.save_pretrained(folder / "plain")
            tokenizer().save_pretrained(folder / "plain")
            FHEModel.from_pretrained(folder / "plain", **SHORT).save_pretrained(
                folder / "converted"
            )
            made[kind] = plain, folder / "converted"
        return made[kind]

    return make


def test_an_encoder_decoder_keeps_its_source_between_turns(translators):
    plain, folder = translators("t5")
    source, answer = tokenizer()(TEXTS[0])["input_ids"], [2, 7, 30, 12, 9, 9, 40, 5]
    expected = plain(torch.tensor([source]), decoder_input_ids=torch.tensor([answer])).logits[0]
    model = FHEModel.from_pretrained(folder, **SHORT)
    np.testing.assert_allclose(
        list(turns(model, answer, (6, 7, 8), source)), expected[5:], atol=0.02
    )
    np.testing.assert_allclose(model.simulate(TEXTS[0]).logits[0], expected[0], atol=0.02)
    np.testing.assert_allclose(model.reference(TEXTS[0])[0], expected[0], atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "options"), [("t5", {"non_interactive": True}), ("bart", {"num_beams": 1})]
)
def test_an_encoder_decoder_generates_what_transformers_does(translators, kind, options):
    plain, folder = translators(kind)
    report = commands.generate(
        folder, TEXTS[1], max_new_tokens=4, backend="simulate", **options, **QUIET
    )
    inputs = tokenizer()(TEXTS[1], return_tensors="pt")
    (expected,) = plain.generate(**inputs, max_new_tokens=4, num_beams=1).tolist()
    assert report["token_ids"] == report["reference_token_ids"] == expected[1:]
    assert report["prompt_token_ids"] == inputs["input_ids"][0].tolist()
    answer = pipeline(None, folder, backend="simulate", **QUIET)(
        TEXTS[1], max_new_tokens=4, **options
    )
    assert answer == [{"generated_text": tokenizer().decode(expected, skip_special_tokens=True)}]


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("a", {}, "`num_beams=1`"),
        ("a", {"num_beams": 2}, "no beam search"),
        ("a " * 10, {"num_beams": 1}, "has 12 tokens, but `max_length` is 11"),
        ("a", {"num_beams": 1, "max_new_tokens": 12}, "12 new tokens are more"),
    ],
)
def test_an_encoder_decoders_limits_are_named(translators, prompt, options, message):
    with pytest.raises(InputError, match=message):
        commands.generate(translators("bart")[1], prompt, backend="simulate", **options, **QUIET)


@pytest.mark.parametrize(("kind", "task"), [("roberta", "fill-mask"), ("gpt2", CLASSIFIERS)])
def test_a_cost_is_predicted_from_the_configuration(tmp_path, kind, task):
    build(kind, AUTO[CLASSIFIERS]).config.save_pretrained(tmp_path)
    report = commands.inspect(tmp_path, task=task, max_length=4)
    assert (report["task"], report["from_configuration"]) == (task, True)
    assert report["bootstraps"] > 4


def test_a_refusal_comes_before_any_calibration(monkeypatch):
    monkeypatch.setattr("fheformer.convert.passes.calibrate", None)
    encoder = build("bert", AUTO[DECODERS], num_hidden_layers=1)
    with pytest.raises(UnsupportedModelError, match=r"(?s)sees later tokens.*It is an encoder"):
        FHEModel.from_pretrained(encoder, tokenizer=tokenizer(), **SHORT)


def test_a_modern_model_is_not_distilled_into_something_else(tmp_path):
    build("roformer", AUTO[CLASSIFIERS], num_hidden_layers=1).save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    (texts := tmp_path / "texts.txt").write_text("\n".join(TEXTS * 30))
    with pytest.raises(UnsupportedModelError, match="convert it as it is"):
        commands.distill(tmp_path, tmp_path / "student", train=texts, max_length=11)
