"""Decoders, from their checkpoints to their continuations."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from serving import TOKENS, Served
from support import TOY_LOG_DEGREE
from tiny_models import make_decoder

from fheformer import Client, FHEFormerError, FHEModel, Request, commands, pipeline
from fheformer.bench.argmax import encrypted_marks
from fheformer.cli.main import main
from fheformer.convert.decoder.argmax import NEAR_TIE
from fheformer.errors import FormatError, InputError, OutOfRangeError
from fheformer.runtime.generation.sampling import Decoding
from fheformer.storage.messages import Turn

PROMPT, LENGTH = "how do vaccines", 8
TOY = {"insecure_log_degree": TOY_LOG_DEGREE}
QUIET = {"progress": False, **TOY}


def greedy(checkpoint, ids, count):
    """Transformers' own continuation."""
    plain = transformers.AutoModelForCausalLM.from_pretrained(checkpoint)
    whole = plain.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
    return whole[0, len(ids) :].tolist()


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Converts each family when it is first asked for."""
    root = tmp_path_factory.mktemp("decoders")

    def folder(family):
        if not (root / family).exists():
            source = make_decoder(root / f"{family}-plain", family)
            FHEModel.from_pretrained(source, max_length=LENGTH, **TOY).save_pretrained(
                root / family
            )
        return root / family

    return folder


@pytest.fixture(scope="module")
def model(folders):
    return FHEModel.from_pretrained(folders("gpt2"), **TOY)


@pytest.fixture(scope="module")
def sides(model):
    return model.connect(progress=False)


@pytest.mark.parametrize("non_interactive", [False, True])
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_an_encrypted_continuation_is_the_plain_one(folders, family, non_interactive):
    options = {"max_new_tokens": 3, "non_interactive": non_interactive}
    report = commands.generate(folders(family), PROMPT, **options, **QUIET)
    expected = greedy(report["source"], report["prompt_token_ids"], 3)
    assert len(set(expected)) > 1
    assert report["token_ids"] == report["reference_token_ids"] == expected
    assert report["reference_gaps"] == [0, 0, 0]
    assert len(report["round_seconds"]) == (1 if non_interactive else 3)


def test_each_turn_gives_the_plain_logits_up_to_the_last_position(model, sides):
    client, server = sides
    words = ["how", "do", "vaccines", "work", "in", "the", "immune", "system"]
    ids = model.tokenize(" ".join(words)).input_ids[0].tolist()
    for number, count in enumerate(range(LENGTH - 2, LENGTH + 1)):
        request = client.encrypt_turn(ids[:count], Turn("0" * 32, number, False))
        (logits,) = client.decrypt(server.evaluate(request, progress=False)).logits
        np.testing.assert_allclose(logits, model.reference(" ".join(words[:count]))[0], atol=0.05)
    assert model.info.forecast.stage_work["step"] < model.info.forecast.stage_work["prefill"]


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_simulation_gives_the_plain_logits_at_every_position(folders, family):
    model = FHEModel.from_pretrained(folders(family), **TOY)
    words = ["the", "film", "was", "not", "very", "good"]
    (logits,) = model.simulate_positions(model.tokenize(" ".join(words)))
    prompts = [" ".join(words[: count + 1]) for count in range(len(words))]
    np.testing.assert_allclose(logits, model.reference(prompts), atol=0.05)
    np.testing.assert_allclose(model.simulate(prompts[:1]).logits[0], logits[0], atol=0.05)


def test_a_first_token_that_dwarfs_the_others_is_still_right(tmp_path):
    plain = transformers.AutoModelForCausalLM.from_pretrained(make_decoder(tmp_path, "gpt2"))
    plain.transformer.wpe.weight.data[0, 3] = 3000
    model = FHEModel.from_pretrained(plain, tokenizer=tmp_path, max_length=LENGTH, **TOY)
    np.testing.assert_allclose(model.simulate(PROMPT).logits, model.reference(PROMPT), atol=0.05)


def test_a_tie_is_settled_by_the_client_and_an_end_token_stops_the_text(tmp_path):
    source = make_decoder(tmp_path, "gpt2", tie_word_embeddings=False)
    plain = transformers.AutoModelForCausalLM.from_pretrained(source)
    ids = transformers.AutoTokenizer.from_pretrained(source)(PROMPT)["input_ids"]
    (best,) = greedy(source, ids, 1)
    plain.lm_head.weight.data[4] = plain.lm_head.weight.data[best]
    model = FHEModel.from_pretrained(plain, tokenizer=source, max_length=LENGTH, **TOY)
    model.save_pretrained(folder := tmp_path / "converted")
    options = {"max_new_tokens": 3, "non_interactive": True, "backend": "simulate", **QUIET}
    report = commands.generate(folder, PROMPT, reference=plain, **options)
    assert report["token_ids"][0] in (4, best)
    assert len(report["token_ids"]) == 3
    assert max(report["reference_gaps"]) < 0.1
    assert len(report["round_seconds"]) >= 3

    model.client_half.info = replace(model.info, stop_ids=[4, best])
    heard = []
    pipeline("text-generation", model, backend="simulate")(
        PROMPT, max_new_tokens=3, on_text=heard.append
    )
    assert len(heard) == 1


@pytest.mark.parametrize(("count", "seed"), [(5, 0), (700, 1)])
def test_the_argmax_tells_values_apart_from_the_stated_gap_on(count, seed):
    random = np.random.default_rng(seed)
    values = random.uniform(-0.45, 0.45, count)
    best, second = random.choice(count, 2, replace=False)
    values[[best, second]] = 0.47, 0.47 - NEAR_TIE
    marks, _ = encrypted_marks(values - values.mean(), 2, TOY_LOG_DEGREE)
    np.testing.assert_allclose(marks, np.arange(count) == best, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [0, 1, 0, 0]),
        ({"temperature": 1}, [0.2, 0.4, 0.1, 0.3]),
        ({"temperature": 0.5}, np.array([4, 16, 1, 9]) / 30),
        ({"temperature": 1e-320}, [0, 1, 0, 0]),
        ({"top_k": 2}, [0, 4 / 7, 0, 3 / 7]),
        ({"top_p": 0.75}, [2 / 9, 4 / 9, 0, 3 / 9]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4 / 7, 0, 3 / 7]),
    ],
)
def test_sampling_follows_the_distribution(options, shares):
    choose = Decoding(seed=0, **options).chooser()
    counts = Counter(choose(np.log([0.2, 0.4, 0.1, 0.3])) for _ in range(3000))
    assert set(counts) == set(np.flatnonzero(shares))
    assert [counts[token] / 3000 for token in range(4)] == pytest.approx(shares, abs=0.03)


def test_the_pipeline_continues_texts_and_chats_as_transformers_does(model):
    ours = pipeline("text-generation", model, backend="simulate", max_new_tokens=2)
    theirs = transformers.pipeline("text-generation", model.info.source, do_sample=False)
    for prompt in (PROMPT, [PROMPT, "the film"], [{"role": "user", "content": "good film"}]):
        # Transformers decodes the new tokens alone, which spoils a WordPiece join.
        answers = ours(prompt), theirs(prompt, max_new_tokens=2)
        assert (
            len({json.dumps(answer).replace(" ", "").replace("#", "") for answer in answers}) == 1
        )


def test_the_command_shows_tokens_as_they_come_and_repeats_a_sample(folders, capsys):
    arguments = ["generate", folders("gpt2"), "--prompt", "a film", "--chat", "--top-k", 5]
    arguments += ["--max-new-tokens", 3, "--backend", "simulate", "--insecure-log-degree", 10]
    assert main([*map(str, arguments), "--seed", "3", "--json"]) == 0
    out, err = capsys.readouterr()
    report = json.loads(out)
    assert report["token_ids"] == report["reference_token_ids"]
    assert report["prompt_token_ids"][0] == 0
    assert f"Token 3: {report['text']!r}" in err
    assert main([*map(str, arguments), "--seed", "3"]) == 0
    assert f"simulated  {report['text']!r}" in capsys.readouterr().out


def test_truncation_keeps_the_end_of_the_prompt(folders, model):
    options = {"max_new_tokens": 6, "backend": "simulate", "truncate": True, **QUIET}
    report = commands.generate(folders("gpt2"), f"why is it that {PROMPT}", **options)
    assert report["prompt_token_ids"] == model.tokenize(PROMPT).input_ids[0, :3].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_new_tokens": 7}, "need a `max_length` of 9"),
        ({"max_new_tokens": 0}, "`max_new_tokens` must be"),
        ({"prompt": ""}, "no tokens"),
        ({"prompt": [{"role": "user"}]}, "a role and a content"),
        ({"temperature": float("nan")}, "`temperature` must be"),
        ({"top_p": 0}, "`top_p` must be"),
        ({"top_k": 2, "non_interactive": True}, "the server picks"),
        ({"backend": "openfhe"}, "does not combine with a decoder"),
        ({"key_dir": "keys"}, "`key_dir` goes with a server"),
    ],
)
def test_bad_options_are_named(folders, options, message):
    with pytest.raises(InputError, match=message):
        commands.generate(folders("gpt2"), **{"prompt": PROMPT, **options}, **QUIET)


def test_what_is_not_for_decoders_says_so(model, toy_folder, tmp_path):
    with pytest.raises(FHEFormerError, match="generate needs a decoder"):
        commands.generate(toy_folder, PROMPT, **QUIET)
    with pytest.raises(InputError, match="one prompt at a time"):
        FHEModel.from_pretrained(model.info.source, batch_size=4, **TOY)
    (tmp_path / "texts.txt").write_text("a film\n" * 200)
    with pytest.raises(InputError, match="only encoders are distilled"):
        commands.distill(model.info.source, tmp_path / "student", train=tmp_path / "texts.txt")


def test_a_prompt_out_of_range_gets_no_token(folders):
    model = FHEModel.from_pretrained(folders("gpt2"), **TOY)
    arrays = model.client_half.embedder._tables[0].arrays
    arrays["words"] = 30 * arrays["words"]
    generate = pipeline("text-generation", model, progress=False, max_new_tokens=2)
    for non_interactive in (False, True):
        with pytest.raises(OutOfRangeError, match="new token 1"):
            generate("a film is", non_interactive=non_interactive)


@pytest.mark.slow
def test_a_configuration_alone_predicts_the_cost(tmp_path, capsys):
    source = make_decoder(tmp_path / "plain", "llama", num_hidden_layers=3, vocab_size=3000)
    real = commands.convert(source, tmp_path / "converted", max_length=LENGTH, progress=False)
    (source / "model.safetensors").unlink()
    found = commands.inspect(source / "config.json", max_length=LENGTH)
    assert (found["from_configuration"], real["from_configuration"]) == (True, False)
    for key in ("bootstraps", "key_switches"):
        assert 0.5 < found[key] / real[key] < 2
    assert main(["inspect", str(source), "--max-length", str(LENGTH)]) == 0
    assert "a prediction from the configuration alone" in capsys.readouterr().out


def test_a_turn_needs_the_one_before_it(sides):
    client, server = sides
    with pytest.raises(FormatError, match="no longer holds this conversation"):
        server.evaluate(client.encrypt_turn([5, 6], Turn("1" * 32, 1, False)), progress=False)
    with pytest.raises(FormatError, match="too many tokens"):
        server.evaluate(client.encrypt_turn([5], Turn("1" * 32, 0, False), 2), progress=False)


def test_a_forged_turn_is_refused(sides, tmp_path):
    client, server = sides
    client.encrypt_turn([5], Turn("3" * 32, 0, False)).save(path := tmp_path / "request")
    request = Request.load(path)
    forgeries = [{"number": n} for n in (-1, 1, 1.5, 2**70, None)] + [{"picks": 1}]
    forgeries += [{"conversation": name} for name in ("../keys", 3, "")]
    for change in forgeries:
        replace(request, turn=replace(request.turn, **change)).save(path)
        with pytest.raises(FormatError):
            server.evaluate(Request.load(path), progress=False)
    server.evaluate(request, progress=False)
    step = client.encrypt_turn([5, 6], Turn("3" * 32, 1, False))
    with pytest.raises(FormatError, match="damaged"):
        server.evaluate(replace(step, ciphertexts=[step.ciphertexts[0] * 2]), progress=False)
    server.evaluate(step, progress=False)  # the refusal has cost the conversation nothing


def test_both_modes_work_over_http_and_a_cache_outlives_the_server(folders, model, tmp_path):
    ids = model.tokenize(PROMPT).input_ids[0, :3].tolist()
    expected, toy = greedy(model.info.source, ids, 2), {"allow_insecure": True, "progress": False}
    (tmp_path / "token").write_text(TOKENS["first"])
    with Served(folders("gpt2"), tmp_path, "--max-conversations", 1) as server:
        options = {"key_dir": tmp_path / "keys", "token_file": tmp_path / "token", **toy}
        report = commands.generate(
            server.url, PROMPT, max_new_tokens=2, non_interactive=True, **options
        )
        assert report["token_ids"] == expected
        assert not list(server.state.glob("caches/*"))

        client = Client.from_url(server.url, tmp_path / "keys", token=TOKENS["first"], **toy)
        client.evaluate(client.encrypt_turn(ids, Turn("2" * 32, 0, False)))
        texts = client.generate(PROMPT, max_new_tokens=2)
        next(texts)
        (cache,) = server.state.glob("caches/*")
        route = f"/v1/conversations/{cache.stem[-32:]}"
        assert "2" * 32 not in route
        assert server.call("DELETE", route, who="second").status_code == 404
        server.kill()
        server.start()
        assert list(texts) == [report["text"]]
        assert not list(server.state.glob("caches/*"))
