"""What sentence-transformers does around a Transformers model, read from its files."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from tokenizers import normalizers
from torch import nn

from fheformer.convert.checkpoint import sentence_layers
from fheformer.convert.checkpoint.libraries import reading
from fheformer.convert.checkpoint.repository import Repository
from fheformer.errors import UnsupportedModelError
from fheformer.storage.repository import CONFIG, MODULES

_FAMILIES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_OLD_POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "lasttoken": "last"}
_ACTIVATIONS = {nn.Identity: "none", nn.Sigmoid: "sigmoid", nn.Softmax: "softmax"}
# Settings of the Transformer module that `encode` and `predict` ignore, or that are read here.
_KNOWN_SETTINGS = {
    *("max_seq_length", "do_lower_case", "transformer_task", "modality_config"),
    *("module_output_name", "unpad_inputs", "query_length", "document_length", "query_expansion"),
}
_DOCUMENT_PROMPTS = ("document", "passage", "corpus")
_TEXT_OUTPUTS = {"feature-extraction": "last_hidden_state", "sequence-classification": "logits"}


class SentenceModules:
    """Empty, and so false, for a checkpoint that lists no modules."""

    def __init__(self, repository: Repository) -> None:
        self._source = repository.source
        with reading(self._source, MODULES):
            self._modules = [
                (_kind(entry["type"]), repository.within(entry["path"]))
                for entry in repository.read_json(MODULES) or []
            ]
            settings = self._modules and repository.read_json("config_sentence_transformers.json")
            self._settings = dict(settings or {})
        first = self._modules[0] if self._modules else ("Transformer", repository)
        if first[0] != "Transformer":
            raise self._refusal(f"starts with the module {first[0]}", "")
        self.transformer = first[1]

    def __bool__(self) -> bool:
        return bool(self._modules)

    @property
    def is_cross_encoder(self) -> bool:
        return self._settings.get("model_type") == "CrossEncoder"

    @property
    def prompt(self) -> str:
        with reading(self._source, "prompts"):
            name = self._settings.get("default_prompt_name")
            return "" if name is None else str(self._settings["prompts"][name] or "")

    def for_search(self, has_own_pooling: bool) -> tuple[tuple[str, str], str]:
        """Return the prompts of a query and of a document, and how their vectors are compared."""
        with reading(self._source, "prompts"):
            prompts = {
                name: str(x) for name, x in (self._settings.get("prompts") or {}).items() if x
            }
            query = prompts.get("query", "")
            document = next(filter(None, map(prompts.get, _DOCUMENT_PROMPTS)), "")
        if (query or document) and not has_own_pooling:
            self._pooling(is_prompted=True)
        similarity = self._settings.get("similarity_fn_name") or "cosine"
        if similarity not in ("cosine", "dot"):
            raise self._refusal(f"compares vectors by {similarity}", "")
        return (query, document) if query or document else (self.prompt, self.prompt), similarity

    def set_up(self, tokenizer: Any) -> int | None:
        """Give `tokenizer` the Transformer module's casing, and return the most tokens it reads."""
        if not self:
            return None
        names = (f"sentence_{family}_config.json" for family in _FAMILIES)
        settings: Any = next(filter(None, map(self.transformer.read_json, names)), {})
        with reading(self._source, "sentence_bert_config.json"):
            output = _TEXT_OUTPUTS.get(settings.get("transformer_task", "feature-extraction"))
            usual = {"text": {"method": "forward", "method_output_name": output}}
            unknown = [name for name in settings if settings[name] and name not in _KNOWN_SETTINGS]
            unknown += ["transformer_task"] * (output is None)
            unknown += ["modality_config"] * (settings.get("modality_config", usual) != usual)
            if unknown:
                raise self._refusal(f"sets {unknown[0]} for its Transformer")
            if settings.get("do_lower_case"):
                backend = tokenizer.backend_tokenizer
                steps = [] if backend.normalizer is None else [backend.normalizer]
                backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *steps])
            return int(settings.get("max_seq_length") or tokenizer.model_max_length)

    def embedding(self, pooling: str | None) -> tuple[str | None, nn.Module | None, bool]:
        """Return the pooling, the layers after it, and whether the result is then normalised."""
        if not self:
            return pooling, None, False
        kind = self._settings.get("model_type", "SentenceTransformer")
        if kind != "SentenceTransformer":
            raise self._refusal(f"is a {kind}")
        kinds = [kind for kind, _ in self._modules[1:]]
        for place, kind in enumerate(kinds):
            if kind not in (sentence_layers.KINDS if place else ("Pooling",)):
                raise self._refusal(f"has the module {kind} in place {place + 1}")
        if not (kinds or pooling):
            raise self._refusal("has no pooling", " Pass `pooling` mean or cls.")
        layers = OrderedDict(
            (f"{place}_{kind}", sentence_layers.load_layer(kind, files))
            for place, (kind, files) in enumerate(self._modules[2:], 2)
            if kind != "Dropout"
        )
        with reading(self._source, "truncate_dim"):
            if count := self._settings.get("truncate_dim"):
                layers["truncate_dim"] = sentence_layers.FirstFeatures(int(count))
        normalize = False
        while layers and isinstance(next(reversed(layers.values())), sentence_layers.UnitLength):
            layers.popitem()
            normalize = True
        head = nn.Sequential(layers).eval().requires_grad_(False) if layers else None
        return pooling or self._pooling(), head, normalize

    def _pooling(self, is_prompted: bool = False) -> str:
        config = self._modules[1][1].read_json(CONFIG)
        with reading(self._source, "pooling"):
            flags = (name.removeprefix("pooling_mode_") for name in config if config[name] is True)
            old = [_OLD_POOLINGS.get(flag, flag) for flag in flags if flag != "include_prompt"]
            modes = config.get("pooling_mode") or old or ["mean"]
            mode = modes if isinstance(modes, str) else " and ".join(modes)
            mode = _OLD_POOLINGS.get(mode, mode)
        remedy = " For other embeddings than its own, pass `pooling` mean or cls."
        if mode not in _OLD_POOLINGS.values():
            raise self._refusal(f"pools by {mode}", remedy)
        if (self.prompt or is_prompted) and not config.get("include_prompt", True):
            raise self._refusal("leaves its prompt out of the pooling", remedy)
        return mode

    def require_lone_transformer(self) -> None:
        if len(self._modules) > 1:
            raise self._refusal(f"scores with the module {self._modules[1][0]}", "")

    def activation(self, config: Any) -> str | None:
        """Return what `predict` applies to the logits, or None if this is no cross-encoder."""
        with reading(self._source, "activation"):
            path = (
                self._settings.get("activation_fn")
                or (getattr(config, "sentence_transformers", None) or {}).get("activation_fn")
                or getattr(config, "sbert_ce_default_activation_function", None)
            )
            if path is None:
                if not (self or hasattr(config, "sentence_transformers")):
                    return None
                return "sigmoid" if config.num_labels == 1 else "none"
            found = sentence_layers.activation_class(path, self._source)
        if found not in _ACTIVATIONS:
            remedy = " For its logits, pass `task='text-classification'`."
            raise self._refusal(f"ends in {found.__name__}", remedy)
        return _ACTIVATIONS[found]

    def _refusal(self, what: str, remedy: str | None = None) -> UnsupportedModelError:
        if remedy is None:
            remedy = " For its Transformers model alone, pass `task='feature-extraction'`."
        return UnsupportedModelError(
            f"{self._source} {what:.200}, so fheformer cannot give what sentence-transformers "
            f"gives.{remedy or ' Use another checkpoint.'}"
        )


def _kind(path: str) -> str:
    """The library's classes have moved between its packages, and anyone else's keep their path."""
    return path.rpartition(".")[2] if path.startswith("sentence_transformers.") else path
