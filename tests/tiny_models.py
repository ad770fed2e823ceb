"""Small seeded checkpoints with random weights, made without any download."""

import json
import string
from pathlib import Path

import torch
import transformers
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

FAMILIES = ("bert", "distilbert", "roberta", "electra", "albert", "mpnet")

WORDS = (
    "the a an of to in on and or but is are was were it this that how what who when where why do "
    "does not very film story good bad gripping dull water city work vaccines system immune train"
)

_AUTO_CLASSES = {
    "text-classification": "AutoModelForSequenceClassification",
    "token-classification": "AutoModelForTokenClassification",
    "question-answering": "AutoModelForQuestionAnswering",
    "feature-extraction": "AutoModel",
    "text-generation": "AutoModelForCausalLM",
    "fill-mask": "AutoModelForMaskedLM",
    "encoder-decoder": "AutoModelForSeq2SeqLM",
}


def make_tokenizer(token_types=True):
    """A lower-casing WordPiece tokenizer. A word outside WORDS takes one token per letter."""
    characters = string.ascii_lowercase + string.digits
    # MPNet insists that the padding id is 1.
    pieces = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *WORDS.split()]
    pieces += [*characters, *string.punctuation, *(f"##{c}" for c in characters)]
    vocabulary = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 0), ("[SEP]", 2)],
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        cls_token="[CLS]",
        pad_token="[PAD]",
        sep_token="[SEP]",
        unk_token="[UNK]",
        mask_token="[MASK]",
        model_input_names=["input_ids", *["token_type_ids"] * token_types, "attention_mask"],
    )


def make_byte_level_tokenizer():
    """Like RoBERTa's: a word's first token holds the space before it, which its offsets omit."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.RobertaProcessing(
        ("</s>", 2), ("<s>", 0), trim_offsets=True, add_prefix_space=False
    )
    trainer = trainers.BpeTrainer(
        special_tokens=["<s>", "<pad>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([WORDS], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, cls_token="<s>", pad_token="<pad>", sep_token="</s>"
    )


def make_checkpoint(folder, family="bert", task="text-classification", **config_overrides):
    """Save a model of width 16 with 2 layers of 2 heads and 64 positions, and return its folder.

    Overrides take BERT's names in every family. `seed` chooses the weights, and `tokenizer`
    replaces the WordPiece one.
    """
    seed = config_overrides.pop("seed", 0)
    tokenizer = config_overrides.pop("tokenizer", None)
    if tokenizer is None:
        tokenizer = make_tokenizer(token_types=family in ("bert", "electra", "albert"))
    settings = {
        "vocab_size": len(tokenizer),
        "pad_token_id": tokenizer.pad_token_id,
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": 64,
    }
    if family in ("electra", "albert"):
        settings["embedding_size"] = 8
    settings.update(config_overrides)
    if family == "distilbert":
        settings["hidden_dim"] = settings.pop("intermediate_size")
        settings["activation"] = settings.pop("hidden_act", "gelu")
    config = transformers.AutoConfig.for_model(family, **settings)
    model = getattr(transformers, _AUTO_CLASSES[task]).from_config(config)
    _randomise(model, torch.Generator().manual_seed(seed))
    folder = Path(folder)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def make_decoder(folder, family, **config_overrides):
    """A "gpt2" or a "llama" like `make_checkpoint`'s, with tied heads and a chat template."""
    tokenizer = make_tokenizer(token_types=False)
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(single="$A")
    tokenizer.chat_template = (
        "{% for message in messages %}{{ cls_token }} {{ message.role[0] }} {{ message.content }} "
        "{% endfor %}{% if add_generation_prompt %}{{ sep_token }}{% endif %}"
    )
    settings = {"bos_token_id": None, "eos_token_id": None, "tie_word_embeddings": True}
    if family == "llama":
        settings |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    settings |= {"tokenizer": tokenizer, **config_overrides}
    return make_checkpoint(folder, family, "text-generation", **settings)


def make_vision_model(folder, family, auto="AutoModelForImageClassification", **config_overrides):
    """A "vit" or a "dinov2" of one layer, with its family's processor, for 3 by 3 patches."""
    settings = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    settings |= {
        "num_hidden_layers": 1,
        "image_size": 12 if family == "vit" else 20,
        "patch_size": 4,
    }
    config = transformers.AutoConfig.for_model(family, **settings | config_overrides)
    model, square = getattr(transformers, auto).from_config(config), {"height": 12, "width": 12}
    _randomise(model, torch.Generator().manual_seed(0))
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.weight.data /= 4
    model.save_pretrained(folder)
    if family == "vit":
        steps = {"image_processor_type": "ViTImageProcessor", "size": square}
    else:
        steps = {
            "image_processor_type": "BitImageProcessor",
            "size": {"shortest_edge": 15},
            "crop_size": square,
        }
    Path(folder, "preprocessor_config.json").write_text(json.dumps(steps))
    return Path(folder)


@torch.no_grad()
def _randomise(model, generator):
    """Transformers' initial weights are so small that attention is uniform and logits vanish."""
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            noise = torch.randn(parameter.shape, generator=generator)
            if name == "bias":
                parameter.copy_(0.1 * noise)
            elif parameter.ndim == 1:
                parameter.copy_(1 + 0.1 * noise)
            elif isinstance(module, torch.nn.Embedding):
                parameter.copy_(noise)
            else:
                parameter.copy_(noise / parameter.shape[-1] ** 0.5)
