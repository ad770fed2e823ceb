"""Each task through `pipeline` and `run`, beside Transformers' own answers."""

import json
import re

import numpy as np
import pytest
import torch
import transformers
from support import TOY_LOG_DEGREE, python
from tiny_models import make_byte_level_tokenizer, make_checkpoint

from fheformer import Client, FHEModel, OutOfRangeError, Server, pipeline
from fheformer.cli.main import main
from fheformer.convert.checkpoint.loading import load_checkpoint
from fheformer.convert.trace.tracer import trace
from fheformer.errors import CheckpointError, InputError
from fheformer.ir.evaluate import evaluate
from fheformer.runtime.recovery import Answer

TOY = {"max_length": 16, "insecure_log_degree": TOY_LOG_DEGREE}
TAGS = dict(enumerate(["O", "B-PER", "I-PER", "I-LOC", "MISC"]))
TEXTS = ["Ann is in Oslo, é 猫!", "", "a good film", "the xyzzy water plugh"]
QUESTION, CONTEXT = "who is it", "It was Ann of Oslo."
STRATEGIES = ["none", "simple", "first", "average", "max"]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    def converted(task, family="bert", conversion=None, **config):
        folder = tmp_path_factory.mktemp(task)
        make_checkpoint(folder, family, task, num_hidden_layers=1, **config)
        return FHEModel.from_pretrained(folder, **TOY, **(conversion or {}))

    return converted


@pytest.fixture(scope="module")
def tagger(build):
    return build("token-classification", "electra", id2label=TAGS)


@pytest.fixture(scope="module")
def reader(build):
    return build("question-answering", "distilbert")


@pytest.fixture(scope="module")
def encoder(build):
    return build("feature-extraction", "mpnet", {"pooling": "mean", "normalize": True})


@pytest.fixture(scope="module")
def scorer(build):
    return build("text-classification", num_labels=1, problem_type="regression")


def answer_with(monkeypatch, results):
    """Have every session answer with `results(model, tokens)`."""
    real = FHEModel.session

    def session(model, *arguments):
        made = real(model, *arguments)
        made._answers = lambda tokens, *_: map(Answer, results(model, tokens))
        return made

    monkeypatch.setattr(FHEModel, "session", session)


@pytest.fixture
def exact(monkeypatch):
    """Answer with the plain model, so that no near tie between labels can fall the other way."""
    answer_with(monkeypatch, FHEModel.reference)


@pytest.fixture
def run(tmp_path, capsys):
    def call(model, *arguments):
        model.save_pretrained(tmp_path)
        capsys.readouterr()
        toy = ["--backend", "simulate", "--insecure-log-degree", str(TOY_LOG_DEGREE)]
        return main(["run", str(tmp_path), *toy, *arguments]), "".join(capsys.readouterr())

    return call


def ours(model, **options):
    options = {"backend": "simulate", "progress": False, "threads": 1, **options}
    return pipeline(model.info.task, model, **options)


def theirs(model, **options):
    return transformers.pipeline(model.info.task, model.info.source, **options)


@pytest.mark.parametrize("strategy", STRATEGIES[1:])
@pytest.mark.parametrize("stride", [0, 3, 13])
def test_a_long_texts_entities_are_those_of_transformers(tagger, exact, strategy, stride):
    text, options = " ".join(TEXTS * 2), {"aggregation_strategy": strategy, "stride": stride}
    expected = theirs(tagger)
    expected.tokenizer.model_max_length = TOY["max_length"]
    assert len(found := ours(tagger)(text, **options)) > 3
    assert found == near(expected(text, **options))


def test_an_answer_is_found_in_any_window(reader, exact):
    context = "the film is good " * 6
    found = ours(reader)(QUESTION, context, doc_stride=2, top_k=999, max_answer_len=1)
    assert {each["start"] for each in found} == {m.start() for m in re.finditer(r"\w+", context)}
    alone = ours(reader)(QUESTION, context[: 2 * 17 + 8], top_k=999, max_answer_len=1)[0]
    assert found[0]["score"] >= alone["score"] - 1e-6  # which is the first window's best


def test_a_cut_text_is_marked_in_every_kind_of_answer(tagger, reader, encoder, scorer):
    texts = ["a good film", "a good film " * 9]
    for model in (tagger, encoder, scorer):
        whole, cut = ours(model, truncation=True)(texts, **{"top_k": 1} if model is scorer else {})
        assert (hasattr(whole, "truncated"), cut.truncated) == (False, True)
        assert model.simulate(texts, truncate=True).truncated == [False, True]
    whole, cut = ours(reader, long_texts="truncate")(QUESTION, texts)
    assert ("truncated" in whole, cut["truncated"]) == (False, True)
    assert ours(scorer, truncate=True)(texts[1])[0]["truncated"]
    assert "truncated" not in ours(scorer, truncate=True)(texts[1], long_texts="window")[0]


def test_the_command_puts_each_tag_beside_its_word(tagger, run, exact):
    text = TEXTS[3]
    code, out = run(tagger, "--text", text, "--long-texts", "window", "--json")
    (result,) = json.loads(out)["results"]
    assert (code, [each["word"] for each in result["words"]]) == (0, text.split())
    assert result["entities"] == near(theirs(tagger)(text, aggregation_strategy="simple"))
    tags = {x["start"]: x["entity"] for x in theirs(tagger)(text, ignore_labels=[])}
    shown = " ".join(f"{word[0]}/{tags[word.start()]}" for word in re.finditer(r"\w+", text))
    assert shown in run(tagger, "--text", text)[1]


def near(answer, error=1e-5):
    if isinstance(answer, list):
        return [near(item, error) for item in answer]
    return {**answer, "score": pytest.approx(answer["score"], abs=error)}


def test_regression_on_pairs(scorer):
    pairs = [{"text": "a good film", "text_pair": "a dull story"}, {"text": "a", "text_pair": "a"}]
    assert ours(scorer)(pairs) == near(theirs(scorer)(pairs), 0.02)
    listing = ours(scorer, top_k=None), theirs(scorer, top_k=None)
    assert listing[0]("good") == near(listing[1]("good"), 0.02)


@pytest.mark.usefixtures("exact")
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_entities_are_those_of_transformers(tagger, strategy):
    options = {"aggregation_strategy": strategy}
    found, expected = ours(tagger, **options), theirs(tagger, **options)
    assert len(expected(TEXTS[0])) > 1
    assert found(TEXTS) == near(expected(TEXTS))
    for ignored in ([], ["PER", "I-LOC"]):
        assert found(TEXTS[0], ignore_labels=ignored) == near(
            expected(TEXTS[0], ignore_labels=ignored)
        )


@pytest.mark.usefixtures("exact")
@pytest.mark.filterwarnings("ignore:Tokenizer does not support real words")
def test_entities_with_a_byte_level_tokenizer(build):
    tokenizer = make_byte_level_tokenizer()
    model = build("token-classification", "roberta", id2label=TAGS, tokenizer=tokenizer)
    for strategy in STRATEGIES:
        options = {"aggregation_strategy": strategy, "ignore_labels": []}
        text = "a film,  good city é"
        assert ours(model)(text, **options) == near(theirs(model)(text, **options))


def test_entities_encrypted(tagger):
    expected = theirs(tagger)("a good film", ignore_labels=[])
    assert ours(tagger, backend="native")("a good film", ignore_labels=[]) == near(expected, 0.01)


def test_features_for_each_token(build):
    model = build("feature-extraction", "albert")
    found, expected = ours(model), theirs(model)
    np.testing.assert_allclose(found(TEXTS[0]), expected(TEXTS[0]), atol=0.05)
    for pair in zip(found(TEXTS), expected(TEXTS), strict=True):
        np.testing.assert_allclose(*pair, atol=0.05)


def unit_means(model):
    means = np.array([np.mean(features[0], axis=0) for features in theirs(model)(TEXTS)])
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def test_every_route_gives_the_pooled_and_normalised_embedding(encoder, tmp_path):
    encoder.save_pretrained(tmp_path)
    opened = FHEModel.from_pretrained(tmp_path, pooling="mean", **TOY)
    client = Client.from_pretrained(tmp_path, threads=1, allow_insecure=True)
    server = Server.from_pretrained(tmp_path, client.generate_keys(progress=False), threads=1)
    expected = unit_means(encoder)
    np.testing.assert_allclose(opened.reference(TEXTS), expected, atol=1e-5)
    for found in (
        client.decrypt(server.evaluate(client.encrypt(TEXTS), progress=False)).logits,
        opened.simulate(TEXTS).logits,
        ours(opened)(TEXTS),
    ):
        np.testing.assert_allclose(found, expected, atol=0.005)
        np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1)
    assert np.shape(ours(opened)("good")) == (1, 16)
    with pytest.raises(InputError, match="`pooling` and `normalize` cannot change"):
        FHEModel.from_pretrained(tmp_path, pooling="cls", normalize=False, **TOY)


@pytest.mark.parametrize(("family", "pooling"), [("bert", "cls"), ("albert", "pooler")])
def test_the_first_token_and_the_pooler(tmp_path, family, pooling):
    make_checkpoint(tmp_path, family, "feature-extraction", num_hidden_layers=1)
    embedder, graph = trace(load_checkpoint(tmp_path, pooling=pooling), 8)
    tokens = embedder.tokenize(["a good film"])
    plain = transformers.AutoModel.from_pretrained(tmp_path)(torch.tensor(tokens.input_ids[:, :5]))
    expected = plain.pooler_output if pooling == "pooler" else plain.last_hidden_state[:, 0]
    found = evaluate(graph, embedder.embed(tokens), tokens.attention_mask)
    np.testing.assert_allclose(found[:, 0], expected.detach(), atol=1e-5)


@pytest.mark.parametrize("family", ["bert", "distilbert"])  # one not saved, and one never there
def test_a_missing_pooler_is_refused(tmp_path, family):
    make_checkpoint(tmp_path, family, "token-classification")
    with pytest.raises(CheckpointError, match=r"no pooler.*`pooling` mean"):
        FHEModel.from_pretrained(tmp_path, task="feature-extraction", pooling="pooler")


def every_answer(model, longest=15, whole_words=True):
    """Score each span of the context with Transformers' tokenizer and model, the best first."""
    inputs = transformers.AutoTokenizer.from_pretrained(model.info.source)(QUESTION, CONTEXT)
    plain = transformers.AutoModelForQuestionAnswering.from_pretrained(model.info.source)
    context = [i for i, text in enumerate(inputs.sequence_ids()) if text == 1]
    others = torch.tensor([i not in (0, *context) for i in range(len(inputs.input_ids))])
    logits = plain(torch.tensor([inputs.input_ids]))[:2]
    starts, ends = (x[0].masked_fill(others, -1e9).softmax(0).tolist() for x in logits)

    def characters(i):
        word = inputs.word_to_chars(inputs.token_to_word(i), sequence_index=1)
        return word if whole_words else inputs.token_to_chars(i)

    spans = [(starts[i] * ends[j], i, j) for i in context for j in context if 0 <= j - i < longest]
    answers = {}
    for score, i, j in sorted(spans, reverse=True):
        start, end = characters(i).start, characters(j).end
        answer = {"answer": CONTEXT[start:end], "score": score, "start": start, "end": end}
        answers.setdefault((start, end), answer)
    return list(answers.values()), starts[0] * ends[0]


@pytest.mark.usefixtures("exact")
def test_answers_are_the_best_spans(reader):
    ask = ours(reader, truncate=True)
    expected, no_answer = every_answer(reader)
    assert ask(QUESTION, CONTEXT, top_k=99) == near(expected)
    short = ask(QUESTION, CONTEXT, top_k=99, max_answer_len=2, align_to_words=False)
    assert short == near(every_answer(reader, 2, whole_words=False)[0])
    empty = near({"answer": "", "score": no_answer, "start": 0, "end": 0})
    assert empty in ask(QUESTION, CONTEXT, top_k=99, handle_impossible_answer=True)


@pytest.mark.usefixtures("exact")
def test_ways_to_ask(reader):
    ask, both = ours(reader, truncate=True), {"question": QUESTION, "context": CONTEXT}
    best, other = near(every_answer(reader)[0][0]), near(ask("why", CONTEXT))
    assert ask(**both) == ask(both) == best
    assert ask([both, both]) == [best, best]
    assert ask(question=[QUESTION, "why"], context=CONTEXT) == [best, other]
    assert ask(question=(QUESTION, "why"), context=CONTEXT) == [best, other]
    for truncation, message in (("do_not_truncate", "`max_length"), ("only_second", "truncation")):
        with pytest.raises(InputError, match=message):
            ask(question=QUESTION, context=CONTEXT * 9, truncation=truncation)
    assert ask(question=["why", QUESTION], context=[CONTEXT] * 2) == [other, best]


def test_run_reports_answers(reader, run):
    arguments = ("--text", QUESTION, "--text-pair", CONTEXT)
    best, out = every_answer(reader)[0][0], run(reader, *arguments, "--json")[1]
    (result,) = json.loads(out)["results"]
    for side in ("", "reference_"):
        assert {key: result[side + key] for key in best} == near(best, 0.01)
    assert run(reader, *arguments)[1].count(f"{best['answer']!r}  score") == 2
    code, out = run(reader, "--text", QUESTION)
    assert (code, "--text-pair" in out) == (1, True)


def test_run_reports_the_cosine(encoder, run):
    report = json.loads(run(encoder, "--text", TEXTS[0], "--json", "--normalize")[1])
    (result,) = report["results"]
    assert (report["pooling"], report["normalize"]) == ("mean", True)
    assert result["cosine"] == pytest.approx(unit_means(encoder)[0] @ result["logits"], abs=1e-6)
    assert f"cosine     {result['cosine']:.6f}\n" in run(encoder, "--text", TEXTS[0])[1]
    assert "--pooling cannot change" in run(encoder, "--text", "a", "--pooling", "cls")[1]


def test_inputs_out_of_range(tagger, reader, encoder, run, monkeypatch):
    def second_is_flagged(model, tokens):
        return [None if i else values for i, values in enumerate(model.reference(tokens))]

    answer_with(monkeypatch, second_is_flagged)
    blank = {"score": None, "start": None, "end": None, "status": "out_of_range"}
    for model, text, expected in [
        (tagger, "good", [{"entity": None, "word": None, **blank}]),
        (reader, {"question": "who", "context": "it"}, {"answer": None, **blank}),
        (encoder, "good", None),
    ]:
        with pytest.raises(OutOfRangeError, match="input 2"):
            ours(model)([text, text])
        first, second = ours(model, on_out_of_range="flag")([text, text])
        assert first != second == expected

    answer_with(monkeypatch, lambda *_: [None])
    for model, key in [(reader, "answer"), (encoder, "cosine")]:
        code, out = run(model, "--text", "who", "--text-pair", "it", "--json")
        assert (code, json.loads(out)["results"][0][key]) == (3, None)


@pytest.mark.parametrize(
    ("name", "inputs", "options", "message"),
    [
        ("tagger", ["a"], {"aggregation_strategy": "best"}, "one of none, simple"),
        ("tagger", ["a"], {"ignore_labels": "O"}, "must be a list"),
        ("tagger", ["a"], {"top_k": 1}, "takes truncate, .* aggregation_strategy"),
        ("tagger", [("a", "pair")], {}, "single texts"),
        ("reader", ["who"], {}, "needs its context"),
        ("reader", ["who", " "], {}, "both a question and a context"),
        ("reader", [None, "it"], {}, "must be a string"),
        ("reader", [["who"], ["a", "b"]], {}, "1 questions and 2 contexts"),
        ("reader", ["who", "it"], {"top_k": 0}, "top_k must be"),
        ("reader", ["who", "very " * 20], {}, "`max_length"),
        ("encoder", ["a"], {"pooling": "cls"}, r"pass it to pipeline\(\)"),
    ],
)
def test_bad_calls_are_named(request, name, inputs, options, message):
    with pytest.raises(InputError, match=message):
        ours(request.getfixturevalue(name))(*inputs, **options)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("feature-extraction", {"pooling": "max"}, "one of mean, cls, last, pooler"),
        ("text-classification", {"normalize": True}, "`task='feature-extraction'"),
        ("text-classification", {"labels": ["a"]}, r"config\.json"),
        ("text-classification", {"max_lenght": 8}, "unknown option 'max_lenght'"),
    ],
)
def test_bad_options_are_named(scorer, task, options, message):
    with pytest.raises(InputError, match=message):
        pipeline(task, scorer.info.source, **options)


def test_pipelines_on_a_converted_folder_load_no_torch(tagger, tmp_path):
    tagger.save_pretrained(tmp_path)
    script = f"""
import sys, fheformer
tag = fheformer.pipeline("ner", sys.argv[1], backend="simulate", **{TOY})
assert tag("a good film", aggregation_strategy="max", ignore_labels=[])
assert "torch" not in sys.modules and "transformers" not in sys.modules
"""
    done = python("-c", script, tmp_path)
    assert done.returncode == 0, done.stderr
