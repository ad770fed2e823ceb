"""FHEModel and pipeline on small random checkpoints."""

import numpy as np
import pytest
import transformers
from support import TEXTS, TOY_LOG_DEGREE, without_built_in_texts
from tiny_models import WORDS, make_checkpoint, make_tokenizer

from fheformer import FHEFormerError, FHEModel, OutOfRangeError, pipeline
from fheformer.errors import ConversionError, InputError
from fheformer.ir.program import Code

TOY = {"max_length": 12, "insecure_log_degree": TOY_LOG_DEGREE}


def worst_error(outputs, model, texts):
    pairs = zip(outputs.logits, model.reference(texts), strict=True)
    return max(np.abs(found - expected).max() for found, expected in pairs)


@pytest.mark.parametrize(
    ("family", "task", "config"),
    [
        ("distilbert", "text-classification", {"num_labels": 3}),  # a ReLU in its head
        ("roberta", "token-classification", {"hidden_size": 18, "num_attention_heads": 3}),
        ("mpnet", "feature-extraction", {"hidden_size": 40, "num_attention_heads": 5}),
        ("albert", "question-answering", {"intermediate_size": 70}),
    ],
)
def test_models_answer_within_the_tolerance_encrypted(tmp_path, family, task, config):
    checkpoint = make_checkpoint(tmp_path, family, task, num_hidden_layers=1, **config)
    model = FHEModel.from_pretrained(checkpoint, task=task, **TOY)
    client, server = model.connect(progress=False)
    encrypted = client.decrypt(server.evaluate(client.encrypt(TEXTS), progress=False))
    real, predicted = (worst_error(o, model, TEXTS) for o in (encrypted, model.simulate(TEXTS)))
    assert real < 0.05
    assert 0.5 < real / predicted < 2
    assert server.last_measurement.key_switches == model.info.forecast.key_switches


def test_a_tighter_tolerance_spends_depth(toy_checkpoint, toy_model):
    tight = FHEModel.from_pretrained(toy_checkpoint, tolerance=0.001, **TOY)
    assert tight.info.forecast.depth > toy_model.info.forecast.depth
    assert worst_error(tight.simulate(TEXTS), tight, TEXTS) < 0.001


def uniform_attention(scores, mask, budget):
    return mask / scores.shape[-1]


def test_a_poor_approximation_fails_unless_the_tolerance_is_off(toy_checkpoint, toy_model):
    options = {"approximations": {"softmax": uniform_attention}, **TOY}
    with pytest.raises(ConversionError, match=r"meets `tolerance=0\.05.* softmax at bert\S+\.self"):
        FHEModel.from_pretrained(toy_checkpoint, **options)
    model = FHEModel.from_pretrained(toy_checkpoint, tolerance=None, **options)
    assert model.info.self_check.mean_error > 0.05
    assert model.info.forecast.bootstraps < toy_model.info.forecast.bootstraps
    client, server = model.connect(progress=False)
    encrypted = client.decrypt(server.evaluate(client.encrypt(TEXTS), progress=False))
    np.testing.assert_allclose(encrypted.logits, model.simulate(TEXTS).logits, atol=1e-3)


def test_a_failure_names_the_layer_whose_range_was_left(toy_checkpoint):
    def narrow_tanh(x, budget):
        low, high = x.range()
        return x.approximate(np.tanh, (low * 0.995, high * 0.995), 1e-3)

    # The texts that set the ranges are all alike, and the held-out ones are not.
    order = np.argsort(np.random.default_rng(0).permutation(128))
    texts = ["a dull story" if place % 4 == 3 else "a gripping film" for place in order]
    options = {"approximations": {"tanh": narrow_tanh}, "calibration": texts, **TOY}
    named = r"32 of 32 .* left its range was bert\.\S+"
    with without_built_in_texts(), pytest.raises(ConversionError, match=named):
        FHEModel.from_pretrained(toy_checkpoint, **options)


def test_a_few_outlier_features_cost_only_their_own_ciphertext(tmp_path):
    checkpoint = make_checkpoint(tmp_path, num_hidden_layers=2, intermediate_size=128)
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(checkpoint)
    plain.bert.encoder.layer[0].intermediate.dense.weight.data[[5, 40, 77, 110]] *= 12
    plain.save_pretrained(checkpoint)
    model = FHEModel.from_pretrained(checkpoint, **TOY)
    degrees = [
        len(step.attrs["coefficients"])
        for step in model.server_half.stages.start.instructions
        if step.op is Code.POLYNOMIAL and "layer.0.intermediate" in step.path
    ]
    assert degrees[-1] > max(degrees[:-1])
    assert worst_error(model.simulate(TEXTS), model, TEXTS) < 0.05


def test_odd_inputs_are_answered_closely_or_flagged(toy_checkpoint):
    with without_built_in_texts():
        model = FHEModel.from_pretrained(toy_checkpoint, calibration=[TEXTS[0]] * 128, **TOY)
    tokens = model.tokenize(["good " * n for n in range(11)] * 30)
    inner = tokens.attention_mask > 0
    tokens.input_ids[inner] = np.random.default_rng(0).choice(tokens.input_ids.max(), inner.sum())
    tokens.input_ids[0], tokens.attention_mask[0] = (
        getattr(model.tokenize("a gripping film"), name) for name in ("input_ids", "attention_mask")
    )
    pairs = zip(model.simulate(tokens).results, model.reference(tokens), strict=True)
    errors = [np.abs(found - plain).max() for found, plain in pairs if found is not None]
    assert 0 < len(errors) < len(inner)
    assert max(errors) < 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"approximations": {"sofmax": uniform_attention}}, "one of softmax"),
        ({"approximations": {"gelu": lambda x, budget: 1.0}}, "must return a Tensor"),
        ({"approximations": {"gelu": lambda x, budget: x / x}}, "cannot divide by a tensor"),
        ({"approximations": {"gelu": lambda x, budget: x * np.ones(5)}}, "does not fit"),
        ({"tolerance": 0}, "positive number"),
        ({"tolerance": float("nan")}, "positive number"),
        ({"calibration": []}, "no inputs"),
        ({"insecure_log_degree": 3}, "from 10 to 17"),
    ],
)
def test_bad_options_are_named(toy_checkpoint, options, message):
    with pytest.raises(FHEFormerError, match=message):
        FHEModel.from_pretrained(toy_checkpoint, **{**TOY, **options})


@pytest.mark.parametrize("ring", [TOY_LOG_DEGREE, pytest.param(None, marks=pytest.mark.slow)])
def test_an_input_two_percent_past_a_domain_is_flagged_encrypted(toy_checkpoint, ring):
    text = "a gripping film"

    def converted(stretch):
        def tanh(x, budget):
            low, high = x.range()
            low -= high - low
            radius = (high - low) / (1 + stretch)  # puts `high` at `stretch` of the unit domain
            return x.approximate(np.tanh, (low, low + 2 * radius), 1e-3)

        options = {"calibration": [text] * 128, "approximations": {"tanh": tanh}, **TOY}
        options["insecure_log_degree"] = ring
        with without_built_in_texts():
            return FHEModel.from_pretrained(toy_checkpoint, tolerance=None, **options)

    assert pipeline("text-classification", converted(0.99), progress=False)(text)[0]["score"] > 0
    model = converted(1.02)
    assert model.info.security_bits == (0 if ring else 128)
    client, server = model.connect(progress=False)
    response = server.evaluate(client.encrypt(text), progress=False)
    assert client.decrypt(response).status == model.simulate(text).status == ["out_of_range"]
    with pytest.raises(OutOfRangeError, match="`calibration"):
        _ = client.decrypt(response).logits
    assert np.isnan(client.decrypt(response, on_out_of_range="flag").logits).all()
    with pytest.raises(OutOfRangeError):
        pipeline("text-classification", model, backend="simulate")(text)
    flagging = pipeline("text-classification", model, backend="simulate", on_out_of_range="flag")
    assert flagging(text) == [{"label": None, "score": None, "status": "out_of_range"}]


def test_a_users_texts_narrow_no_range(toy_checkpoint, toy_model, tmp_path):
    (tmp_path / "texts.txt").write_text("a good film\na dull story\n" * 100)
    model = FHEModel.from_pretrained(
        toy_checkpoint, calibration=tmp_path / "texts.txt", tolerance=None, **TOY
    )
    check = model.info.self_check
    assert (check.user_texts, check.builtin_texts, check.held_out) == (200, 512, 178)
    draw = np.random.default_rng(0)
    others = [tuple(" ".join(draw.choice(WORDS.split(), 4)) for _ in "ab") for _ in range(200)]
    flagged = (
        set(np.flatnonzero(np.array(m.simulate(others).status) != "ok")) for m in (model, toy_model)
    )
    assert next(flagged) <= next(flagged)


def approximately(answer):
    if isinstance(answer, list):
        return [approximately(item) for item in answer]
    return {"label": answer["label"], "score": pytest.approx(answer["score"], abs=0.01)}


def test_the_pipeline_answers_as_transformers_does(toy_checkpoint, toy_model):
    ours = pipeline("sentiment-analysis", toy_model, progress=False)
    theirs = transformers.pipeline("text-classification", str(toy_checkpoint))
    pair = {"text": "how do vaccines work", "text_pair": "vaccines train the immune system"}
    for inputs, options in [
        ("a gripping film", {}),
        (["a gripping film", "dull"], {}),
        (pair, {}),
        ([pair], {"top_k": None}),
        ("a gripping film", {"top_k": 2, "function_to_apply": "sigmoid"}),
    ]:
        assert ours(inputs, **options) == approximately(theirs(inputs, **options))
    with pytest.raises(InputError, match="`max_length"):
        ours("very " * 20)
    cut = [answer | {"truncated": True} for answer in approximately(theirs("very " * 10))]
    assert ours("very " * 20, truncation=True) == cut


def test_a_saved_model_opens_unchanged(toy_model, toy_folder):
    opened = FHEModel.from_pretrained(toy_folder, insecure_log_degree=TOY_LOG_DEGREE)
    assert opened.info == toy_model.info
    np.testing.assert_array_equal(opened.simulate(TEXTS).logits, toy_model.simulate(TEXTS).logits)
    np.testing.assert_array_equal(opened.reference(TEXTS), toy_model.reference(TEXTS))
    with pytest.raises(InputError, match="`max_length` cannot change"):
        FHEModel.from_pretrained(toy_folder, max_length=16, insecure_log_degree=TOY_LOG_DEGREE)


@pytest.mark.parametrize(
    ("config", "problem"),
    [({"num_labels": 1}, "1 outputs"), ({"max_position_embeddings": 8}, "only 8 positions")],
)
def test_an_unlike_reference_is_refused(toy_model, tmp_path, config, problem):
    with pytest.raises(FHEFormerError, match=problem):
        toy_model.reference("good", model=make_checkpoint(tmp_path, **config))


def test_a_mapping_of_lists_is_a_table_and_no_pair(toy_model):
    classify = pipeline("text-classification", toy_model, backend="simulate")
    assert classify({"text": ["a film", "good"]}) == classify(["a film", "good"])


def test_a_model_converted_with_another_tokenizer_finds_its_reference(tmp_path):
    checkpoint = make_checkpoint(tmp_path / "bare", num_hidden_layers=1)
    for path in checkpoint.glob("tokenizer*"):
        path.unlink()
    model = FHEModel.from_pretrained(checkpoint, tokenizer=make_tokenizer(), **TOY)
    model.save_pretrained(tmp_path / "converted")
    opened = FHEModel.from_pretrained(tmp_path / "converted", **TOY)
    np.testing.assert_array_equal(opened.reference(TEXTS), model.reference(TEXTS))


def test_a_polynomial_may_differ_by_feature(toy_checkpoint):
    def cubic(x, budget):
        return x.polynomial([np.linspace(0, 1, x.shape[-1]), 1.0, 0, 0.1], x.range(1.0))

    options = {"approximations": {"tanh": cubic}, "tolerance": None, **TOY}
    assert FHEModel.from_pretrained(toy_checkpoint, **options).info.self_check.flagged == 0
