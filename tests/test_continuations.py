"""Chats that go on, and a checkpoint's generation config, against Transformers."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from support import TOY_LOG_DEGREE
from tiny_models import make_decoder, make_tokenizer

from fheformer import FHEModel, commands, pipeline
from fheformer.convert.checkpoint.text_rules import text_rules
from fheformer.errors import FormatError, InputError
from fheformer.pipelines.text_generation import TextGenerationPipeline
from fheformer.runtime.generation.prompts import prompt_ids
from fheformer.runtime.generation.sampling import Decoding
from fheformer.storage.model_files import ClientModel

TOY = {"insecure_log_degree": TOY_LOG_DEGREE}
CHAT = [{"role": "user", "content": "film"}, {"role": "assistant", "content": "very "}]
PROMPT = [5, 9, 7, 5, 9]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = make_decoder(tmp_path_factory.mktemp("plain"), "gpt2", num_hidden_layers=1)
    settings = {"do_sample": True, "top_k": 3, "repetition_penalty": 5.0}
    transformers.GenerationConfig(**settings).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def folder(source, tmp_path_factory):
    path = tmp_path_factory.mktemp("converted")
    FHEModel.from_pretrained(source, max_length=8, **TOY).save_pretrained(path)
    return path


def configured(source, **settings):
    """Return the plain model with this generation config, and what a conversion keeps of it."""
    plain = transformers.AutoModelForCausalLM.from_pretrained(source)
    plain.generation_config = transformers.GenerationConfig(**settings)
    return plain, text_rules(plain, make_tokenizer())


def continued(plain, rules, decoding, count):
    ids, choose = list(PROMPT), decoding.chooser(rules["sampling"], rules["stop_ids"], PROMPT)
    while len(ids) < len(PROMPT) + count and ids[-1] not in rules["stop_ids"]:
        ids.append(choose(plain(torch.tensor([ids])).logits[0, -1].detach().numpy()))
    return ids


@pytest.mark.parametrize("asked", [None, False])
def test_a_chat_that_ends_with_the_assistant_is_continued(source, folder, asked):
    options = {"max_new_tokens": 2, "do_sample": False, "continue_final_message": asked}
    ours = pipeline("text-generation", folder, backend="simulate", **TOY)(CHAT, **options)
    theirs = transformers.pipeline("text-generation", source)(CHAT, **options)
    assert len(ours[0]["generated_text"]) == (2 if asked is None else 3)
    # Transformers decodes the new tokens alone, which spoils a WordPiece join.
    assert len({str(each).replace(" ", "").replace("#", "") for each in (ours, theirs)}) == 1


@pytest.mark.parametrize("content", ["message.content", "message.content | trim", "'content'"])
def test_a_continued_chat_has_the_text_of_transformers(folder, content, monkeypatch):
    half, tokenizer = ClientModel.load(folder), make_tokenizer()
    tokenizer.chat_template = "{% for message in messages %}<{{ X }}>\n{% endfor %}".replace(
        "X", content
    )
    half.info = replace(half.info, chat_template=tokenizer.chat_template, max_length=99)
    monkeypatch.setattr(half.embedder, "prompt_ids", lambda text, *_: text)
    try:
        theirs = tokenizer.apply_chat_template(CHAT, continue_final_message=True, tokenize=False)
    except ValueError:
        with pytest.raises(InputError, match="cannot be continued"):
            prompt_ids(half, CHAT, Decoding())
    else:
        assert prompt_ids(half, CHAT, Decoding()).ids == theirs


def test_a_stored_model_follows_its_checkpoints_config(source, folder):
    options = {"max_new_tokens": 5, "backend": "simulate", "progress": False, **TOY}
    report = commands.generate(folder, "the film", **options)
    plain = transformers.AutoModelForCausalLM.from_pretrained(source)
    prompt, greedy = torch.tensor([report["prompt_token_ids"]]), {"do_sample": False}
    penalised, free = (
        plain.generate(prompt, max_new_tokens=5, **greedy, **extra)[0, 2:].tolist()
        for extra in ({}, {"repetition_penalty": 1.0})
    )
    assert report["token_ids"] == report["reference_token_ids"] == penalised != free
    assert report["reference_gaps"] == [0] * 5
    with pytest.raises(InputError, match="leave `non_interactive=True` out"):
        commands.generate(folder, "the film", non_interactive=True, **options)


def test_greedy_tokens_follow_each_setting_as_in_transformers(source):
    free = continued(*configured(source), Decoding(), 20)
    first = free[len(PROMPT)]
    for settings in (
        {"repetition_penalty": 3.0},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 2},
        {"suppress_tokens": [first]},
        {"begin_suppress_tokens": [first]},
        {"bad_words_ids": [[PROMPT[-1], first], [3]]},
        {"bad_words_ids": [[first]], "eos_token_id": first},
        {"min_new_tokens": 2, "min_length": 10, "eos_token_id": first},
        {"min_length": 8, "eos_token_id": [3, first]},
    ):
        plain, rules = configured(source, num_beams=1, use_cache=True, **settings)
        (theirs,) = plain.generate(torch.tensor([PROMPT]), max_new_tokens=20).tolist()
        assert continued(plain, rules, Decoding(), 20) == theirs != free, settings


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({}, {"temperature": 30.0}),
        ({"temperature": 1.0}, {}),
        ({"temperature": 4.0, "top_k": 7, "top_p": 0.8}, {}),
        ({"temperature": 4.0, "top_k": 2, "min_p": 0.4}, {"top_k": 0}),
    ],
)
def test_sampling_has_the_distribution_of_transformers_pipeline(source, settings, options):
    plain, rules = configured(source, do_sample=True, **settings)
    tokenizer, seen = transformers.AutoTokenizer.from_pretrained(source), {}
    plain.lm_head.register_forward_hook(lambda _, __, y: seen.update(logits=y[0, -1].numpy()))
    extra = {"max_new_tokens": 1, "output_scores": True, "return_dict_in_generate": True}
    theirs = transformers.pipeline("text-generation", plain, tokenizer=tokenizer)
    answer = theirs.forward(theirs.preprocess("the film"), **extra, **options)
    shares = answer["additional_outputs"]["scores"].ravel().softmax(0).numpy()

    decoding = TextGenerationPipeline.settings({"do_sample": True, "seed": 0, **options})
    choose = decoding.chooser(rules["sampling"])
    counts = Counter(choose(seen["logits"]) for _ in range(1000))
    assert set(counts) <= set(np.flatnonzero(shares))
    assert [counts[token] / 1000 for token in range(len(shares))] == pytest.approx(shares, abs=0.04)


@pytest.mark.parametrize(
    "settings",
    [{"encoder_no_repeat_ngram_size": 2}, {"stop_strings": ["a"]}, {"typical_p": 0.5}],
)
def test_a_setting_that_cannot_be_followed_is_refused(source, settings):
    config = configured(source, do_sample=True, **settings)[1]["sampling"]
    with pytest.raises(InputError, match=f"sets '{next(iter(settings))}'.*convert it again"):
        Decoding(do_sample=True).rules(config)
    if "typical_p" in settings:
        Decoding().rules(config)  # it has no say in a greedy choice


@pytest.mark.parametrize(
    "config", [{"top_k": "5"}, {"top_p": 2}, {"repetition_penalty": 0}, {"bad_words_ids": [[]]}]
)
def test_a_damaged_config_is_named(config):
    with pytest.raises(FormatError, match="generation config is damaged"):
        Decoding().rules(config)
