"""The survey of docs/models.md: a small random model of each family, simulated beside Transformers.

Usage: python tests/families.py TASK [MODEL_TYPE... | all]; with no types, the popular ones.
It prints a JSON line for each: right, wrong, flagged, refused, crashed, or unbuilt if no small
configuration could be made.
"""

import json
import signal
import sys
import tempfile
import time
import warnings

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers.models.auto import modeling_auto

import fheformer

CLASSIFIERS, DECODERS = "text-classification", "text-generation"
AUTO = {
    CLASSIFIERS: transformers.AutoModelForSequenceClassification,
    DECODERS: transformers.AutoModelForCausalLM,
}
ALL = {
    CLASSIFIERS: modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
    DECODERS: modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
}
POPULAR = {
    CLASSIFIERS: "bert roberta xlm-roberta distilbert electra albert mpnet camembert big_bird "
    "ernie megatron-bert layoutlm modernbert nomic_bert eurobert roformer deberta deberta-v2 "
    "mobilebert squeezebert convbert longformer esm bart t5 gpt2 llama qwen2 qwen3 xlnet",
    DECODERS: "gpt2 llama mistral qwen2 qwen3 gemma gemma2 gemma3_text phi phi3 gpt_neox gpt_neo "
    "gptj opt bloom falcon olmo2 smollm3 granite stablelm starcoder2 gpt_bigcode mixtral",
}
TEXTS = ["the film is good", "how do we work in the city", "a story"]
TOY = {"max_length": 16, "insecure_log_degree": 10}
_SMALL = {
    32: "hidden_size d_model n_embd dim emb_dim embedding_size pooler_hidden_size "
    "word_embed_proj_dim input_embedding_size output_embedding_size",
    64: "intermediate_size d_ff n_inner hidden_dim ffn_dim encoder_ffn_dim decoder_ffn_dim "
    "d_inner ffn_hidden_size moe_intermediate_size",
    2: "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers "
    "num_decoder_layers num_key_value_heads",
    4: "num_attention_heads n_head n_heads num_heads encoder_attention_heads "
    "decoder_attention_heads rotary_dim",
    8: "head_dim d_kv d_head query_pre_attn_scalar",
    6: "sliding_window local_attention window_size",
}
_OWN = {
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "deberta-v2": {
        "relative_attention": True,
        "position_buckets": 8,
        "pos_att_type": ["p2c", "c2p"],
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
        "position_biased_input": False,
    },
    **{kind: {"decoder_start_token_id": 2} for kind in ("t5", "mt5", "umt5")},
}


def tokenizer():
    letters = "abcdefghijklmnopqrstuvwxyz0123456789"
    words = ["<s>", "<pad>", "</s>", "<unk>", *sorted({*" ".join(TEXTS).split(), *letters})]
    words += [f"##{letter}" for letter in letters]
    made = Tokenizer(models.WordPiece({w: i for i, w in enumerate(words)}, unk_token="<unk>"))
    made.normalizer, made.decoder = normalizers.BertNormalizer(), decoders.WordPiece()
    made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    special = [("<s>", 0), ("</s>", 2)]
    made.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> $B </s>", special
    )
    names = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=made, **names)


def build(kind, auto, **changes):
    known = transformers.AutoConfig.for_model(kind).to_dict()
    sizes = {name: size for size, names in _SMALL.items() for name in names.split()}
    settings = {name: size for name, size in sizes.items() if isinstance(known.get(name), int)}
    ids = {
        "num_key_value_heads": 2,
        "cls_token_id": 0,
        "sep_token_id": 2,
        "decoder_start_token_id": 2,
    }
    settings |= {name: value for name, value in ids.items() if name in known}
    if known.get("layer_types"):
        settings["layer_types"] = (sorted(set(known["layer_types"])) * 2)[:2]
    settings |= {
        "vocab_size": len(tokenizer()),
        "bos_token_id": 0,
        "pad_token_id": 1,
        "eos_token_id": 2,
    }
    config = transformers.AutoConfig.for_model(kind, **settings | _OWN.get(kind, {}) | changes)
    with torch.device("meta"):
        assert sum(p.numel() for p in auto.from_config(config).parameters()) < 8e6, "too large"
    torch.manual_seed(0)
    model = auto.from_config(config).float().eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            weight.normal_(
                std=0.5 if "embed" in name or "wte" in name else weight.shape[-1] ** -0.5
            )
        else:
            weight.add_(0.1 * torch.randn_like(weight))
    return model


def plain_logits(model, texts=TEXTS, words=None):
    """Of each text alone. A decoder's are those of the next token."""
    words = words or tokenizer()
    inputs = (words(text, return_tensors="pt", return_token_type_ids=False) for text in texts)
    return np.array([torch.atleast_2d(model(**each).logits[0])[-1].numpy() for each in inputs])


def attempt(task, kind):
    with tempfile.TemporaryDirectory() as folder:
        try:
            expected = plain_logits(plain := build(kind, AUTO[task]))
            plain.save_pretrained(folder)
        except Exception as error:
            return "unbuilt", repr(error)
        try:
            model = fheformer.FHEModel.from_pretrained(
                folder, task=task, tokenizer=tokenizer(), **TOY
            )
            off = np.abs(model.simulate(TEXTS).logits - expected).max()
            return "right" if off <= 0.05 else "wrong", f"{off:.4f}"
        except fheformer.OutOfRangeError as error:
            return "flagged", str(error)
        except fheformer.FHEFormerError as error:
            return "refused", str(error).replace(folder, "")
        except Exception as error:
            return "crashed", repr(error)


def _late(*_):
    raise TimeoutError


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(50)
    transformers.logging.disable_progress_bar()
    signal.signal(signal.SIGALRM, _late)
    task, *kinds = sys.argv[1:]
    for kind in ALL[task] if kinds == ["all"] else kinds or POPULAR[task].split():
        signal.alarm(120)
        start, (outcome, detail) = time.monotonic(), attempt(task, kind)
        line = {"family": kind, "outcome": outcome, "seconds": round(time.monotonic() - start, 1)}
        print(json.dumps({**line, "detail": " ".join(detail.split())[:260]}), flush=True)
