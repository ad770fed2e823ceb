"""What is converted is the user's own model: its adapter, its weights and its tokenizer."""

import json
import shutil
import sys

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import TOY_LOG_DEGREE
from tiny_models import make_byte_level_tokenizer, make_checkpoint, make_tokenizer
from torch import nn

from fheformer import FHEModel
from fheformer.convert.checkpoint.in_memory import copy_module
from fheformer.convert.checkpoint.loading import load_checkpoint
from fheformer.convert.trace.tracer import trace
from fheformer.errors import CheckpointError, InputError, UnsupportedModelError
from fheformer.ir.evaluate import evaluate

TOKENIZER = make_tokenizer()
PAIR = ("how do vaccines work", "vaccines train the immune system")
MULTI = {"id2label": dict(enumerate("abc")), "problem_type": "multi_label_classification"}
load = transformers.AutoModelForSequenceClassification.from_pretrained


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("base"), num_hidden_layers=1, **MULTI)


@torch.no_grad()
def own(model, tokenizer=TOKENIZER):
    returned = model.eval()(**tokenizer(*PAIR, return_tensors="pt"))
    return getattr(returned, "logits", returned).numpy()


def assert_is(checkpoint, expected):
    embedder, graph = trace(checkpoint, 12)
    tokens = embedder.tokenize([PAIR])
    traced = evaluate(graph, embedder.embed(tokens), tokens.attention_mask)
    np.testing.assert_allclose(traced[:, 0], expected, atol=1e-4)


def adapted(model, task_type="SEQ_CLS", **options):
    torch.manual_seed(0)
    modules = {"target_modules": ["query", "value"], "init_lora_weights": False}
    return peft.get_peft_model(model, peft.LoraConfig(task_type=task_type, **modules, **options))


class Wrapper(nn.Module):
    def __init__(self, inner, last=lambda logits: logits):
        super().__init__()
        self.inner, self.last = inner, last

    def forward(self, *args, **kwargs):
        return self.last(self.inner(*args, **kwargs).logits)


@pytest.mark.parametrize("wrap", [adapted, Wrapper, lambda x: Wrapper(adapted(x), lambda y: y / 2)])
def test_a_wrapper_keeps_token_types_labels_and_problem_type(base, wrap):
    model = wrap(load(base))
    found = copy_module(model, TOKENIZER, "text-classification")
    assert (found.labels, found.info_fields()["multi_label"]) == (["a", "b", "c"], True)
    assert_is(found, own(model))


def test_a_wrapper_that_reorders_the_outputs_does_not_inherit_their_names(base):
    model = Wrapper(load(base), lambda logits: logits.flip(-1))
    assert copy_module(model, TOKENIZER, "text-classification").labels[0] == "LABEL_0"


def test_token_types_reach_a_parameter_with_another_name(base):
    class Renaming(Wrapper):
        def forward(self, ids, mask=None, segment_ids=None):
            return self.inner(ids, attention_mask=mask, token_type_ids=segment_ids)

    assert_is(copy_module(Renaming(load(base)), TOKENIZER, "text-classification"), own(load(base)))


@pytest.mark.parametrize("beside", [False, True])
def test_an_adapter_folder_is_merged(base, tmp_path, beside):
    model = adapted(load(base), use_dora=True)
    model.save_pretrained(tmp_path)
    if beside:
        shutil.copytree(base, tmp_path, dirs_exist_ok=True)
        path = tmp_path / "adapter_config.json"
        path.write_text(path.read_text().replace(str(base), "moved/away"))
    found = load_checkpoint(tmp_path)
    assert np.abs(own(model) - own(load(base))).max() > 0.01
    assert found.labels == ["a", "b", "c"]
    assert_is(found, own(model))


def test_an_adapter_that_transformers_saved_keeps_the_base_s_head(base, tmp_path):
    model = load(base)
    model.add_adapter(peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False))
    model.save_pretrained(tmp_path)
    np.testing.assert_allclose(own(load_checkpoint(tmp_path).model), own(model), atol=1e-4)


def test_an_adapter_brings_its_own_head_to_a_base_without_one(tmp_path):
    body = make_checkpoint(tmp_path / "body", task="feature-extraction", num_hidden_layers=1)
    model = adapted(load(body, num_labels=5))
    model.save_pretrained(tmp_path / "adapter")
    np.testing.assert_allclose(
        own(load_checkpoint(tmp_path / "adapter").model), own(model), atol=1e-4
    )


def test_an_adapter_is_never_left_out(base, tmp_path, monkeypatch):
    adapted(load(base)).save_pretrained(tmp_path)
    shutil.copytree(base, tmp_path, dirs_exist_ok=True)
    weights = load_file(path := tmp_path / "adapter_model.safetensors")
    save_file({**weights, "base_model.model.stray.lora_A.weight": torch.ones(1)}, path)
    with pytest.raises(CheckpointError, match=r"no place for .*stray"):
        load_checkpoint(tmp_path)
    save_file({name: x.clone() for name, x in weights.items() if "value" not in name}, path)
    with pytest.raises(CheckpointError, match=r"lacks .*value\.lora_A"):
        load_checkpoint(tmp_path)
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(CheckpointError, match="pip install peft"):
        load_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("name", "allowed"),
    [
        ("cls.predictions.transform.dense.weight", True),
        ("cls.seq_relationship.bias", True),
        ("bert.embeddings.position_ids", True),
        ("cls.mine.weight", False),
        ("crf.transitions", False),
        ("temperature", False),
        ("bert.pooler.second.weight", False),
        ("bert.encoder.layer.1.output.dense.bias", False),
    ],
)
def test_only_stock_weights_may_go_unused(base, tmp_path, name, allowed):
    shutil.copytree(base, tmp_path, dirs_exist_ok=True)
    weights = {**load_file(base / "model.safetensors"), name: torch.ones(2)}
    save_file(weights, tmp_path / "model.safetensors")
    if allowed:
        load_checkpoint(tmp_path)
        return
    for task in (None, "feature-extraction"):
        with pytest.raises(CheckpointError, match=f"does not use: .*{name.removeprefix('bert.')}"):
            load_checkpoint(tmp_path, task)


def test_a_subclass_without_weights_of_its_own_is_refused_too(base, tmp_path):
    shutil.copytree(base, tmp_path, dirs_exist_ok=True)
    config = json.loads((base / "config.json").read_text())
    config["architectures"] = ["MeanBertForSequenceClassification"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(CheckpointError, match=r"MeanBert.*its own class"):
        load_checkpoint(tmp_path)


class Bag(nn.Module):
    def __init__(self, positions=0):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.head = nn.Embedding(400, 8), nn.Linear(8, 2)
        self.positions = nn.Parameter(torch.randn(positions, 8)) if positions else 0

    def forward(self, input_ids, attention_mask):
        h, mask = (self.words(input_ids) + self.positions).tanh(), attention_mask[..., None]
        return self.head((h * mask).sum(1) / mask.sum(1))


def convert(module, tokenizer):
    options = {"max_length": 12, "insecure_log_degree": TOY_LOG_DEGREE}
    return FHEModel.from_pretrained(
        module, tokenizer=tokenizer, task="text-classification", **options
    )


def test_a_tokenizer_s_settings_survive_saving(tmp_path):
    tokenizer = make_byte_level_tokenizer()
    tokenizer.backend_tokenizer.pre_tokenizer.add_prefix_space = True
    tokenizer.split_special_tokens = True
    tokenizer.truncation_side = tokenizer.padding_side = "left"
    convert(Bag(), tokenizer).save_pretrained(tmp_path)
    model = FHEModel.from_pretrained(tmp_path, insecure_log_degree=TOY_LOG_DEGREE)
    for text in ("film </s>", "a good film, " * 9 + "<s>"):
        given = tokenizer(text, truncation=True, max_length=12, return_tensors="pt")
        expected = Bag()(given["input_ids"], given["attention_mask"]).detach()
        np.testing.assert_allclose(model.simulate(text, truncate=True).logits, expected, atol=0.02)
        plain = model.reference(text, truncate=True, model=Bag())
        np.testing.assert_allclose(plain, expected, atol=1e-5)


def test_the_reference_reads_a_text_with_its_own_tokenizer(toy_model, toy_checkpoint, tmp_path):
    shutil.copytree(toy_checkpoint, tmp_path, dirs_exist_ok=True)
    (untyped := make_tokenizer(token_types=False)).save_pretrained(tmp_path)
    plain, tokens = load(toy_checkpoint), toy_model.tokenize([PAIR])
    assert np.abs(own(plain) - own(plain, untyped)).max() > 0.01
    found = toy_model.reference(tokens, model=tmp_path)
    np.testing.assert_allclose(found, own(plain, untyped), atol=1e-5)


def test_edited_tokens_are_taken_as_they_are(toy_model, toy_checkpoint):
    tokens = toy_model.tokenize([PAIR])
    tokens.token_type_ids[:] = 0
    expected = own(load(toy_checkpoint), make_tokenizer(token_types=False))
    np.testing.assert_allclose(toy_model.reference(tokens), expected, atol=1e-5)


@pytest.mark.parametrize("counts", [(9000, 9000), (9001, 9000), (1, 9000)])
def test_the_reference_cuts_a_very_long_pair_where_the_client_does(toy_model, counts):
    pair = ("good film " * counts[0], "dull story " * counts[1])
    outputs = toy_model.simulate([pair], truncate=True)
    np.testing.assert_allclose(
        toy_model.reference([pair], truncate=True), outputs.logits, atol=0.02
    )


def test_what_a_tokenizer_does_in_python_is_refused():
    class Cleaning(transformers.PreTrainedTokenizerFast):
        def __call__(self, text, *args, **kwargs):
            text = text if isinstance(text, str) else [each.replace("@", "") for each in text]
            return super().__call__(text, *args, **kwargs)

    with pytest.raises(UnsupportedModelError, match="other input_ids for '@me"):
        convert(Bag(), Cleaning(tokenizer_object=TOKENIZER.backend_tokenizer))


def test_a_model_that_depends_on_left_padding_is_refused():
    tokenizer = make_tokenizer()
    trace(copy_module(Bag(12), tokenizer, "text-classification", max_length=12), 12)
    tokenizer.padding_side = "left"
    with pytest.raises(UnsupportedModelError, match="padding or its side"):
        convert(Bag(12), tokenizer)


def test_a_question_is_never_cut(tmp_path):
    folder = make_checkpoint(tmp_path, task="question-answering", num_hidden_layers=1)
    embedder, _ = trace(load_checkpoint(folder), 12)
    pair = ("who is it that does the work", "the city and the water")
    expected = TOKENIZER(*pair, truncation="only_second", max_length=12)["input_ids"]
    assert embedder.tokenize([pair], truncate=True).input_ids[0].tolist() == expected
    with pytest.raises(InputError, match="leaves its context no room"):
        embedder.tokenize([("why " * 9, "water")], truncate=True)
