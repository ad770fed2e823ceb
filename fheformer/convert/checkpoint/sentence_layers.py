"""The modules of sentence-transformers that follow its pooling, built from their files."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from fheformer.convert.checkpoint.libraries import reading
from fheformer.convert.checkpoint.repository import Repository
from fheformer.errors import UnsupportedModelError
from fheformer.storage.repository import CONFIG

KINDS = ("Dense", "LayerNorm", "Normalize", "Dropout")
_EMBEDDING = "sentence_embedding"


class UnitLength(nn.Module):
    """`Normalize`, where later layers need it done on the server."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        width = x.shape[-1]
        return nn.functional.rms_norm(x, (width,), eps=1e-12) * width**-0.5


class FirstFeatures(nn.Module):
    """`truncate_dim`."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(x, torch.eye(min(self.count, x.shape[-1]), x.shape[-1]))


class _Dense(nn.Module):
    def __init__(self, config: dict[str, Any], activation: nn.Module) -> None:
        super().__init__()
        sizes = config["in_features"], config["out_features"]
        self.linear = nn.Linear(*sizes, bias=config.get("bias", True))
        self.activation_function, self.residual = activation, None
        if config.get("use_residual"):
            self.residual = nn.Identity() if sizes[0] == sizes[1] else nn.Linear(*sizes, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        output = self.activation_function(self.linear(x))
        return output if self.residual is None else output + self.residual(x)


def load_layer(kind: str, repository: Repository) -> nn.Module:
    config = repository.read_json(CONFIG) or {}
    with reading(repository.source, f"module {repository.subfolder}"):
        ends = {config.get(f"module_{end}_name") or _EMBEDDING for end in ("input", "output")}
        if ends != {_EMBEDDING}:
            raise UnsupportedModelError(
                f"the module {repository.subfolder} of {repository.source} works on something "
                "other than the pooled embedding: use a checkpoint without it"
            )
        if kind == "Normalize":
            return UnitLength()
        with torch.device("meta"):  # so that the configuration's sizes allocate nothing
            if kind == "Dense":
                name = config.get("activation_function", "torch.nn.Tanh")
                layer: nn.Module = _Dense(config, activation_class(name, repository.source)())
            else:
                layer = nn.Sequential()
                layer.add_module("norm", nn.LayerNorm(config["dimension"]))
        weights = repository.read_weights("model.safetensors", "pytorch_model.bin")
        layer.load_state_dict(weights, assign=True)
    return layer.float()


def activation_class(path: str, source: str) -> type[nn.Module]:
    """Look a saved class up in torch.nn, since a checkpoint must not choose what is imported."""
    found = getattr(nn, path.rpartition(".")[2], None) if path.startswith("torch.nn.") else None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise UnsupportedModelError(
            f"{source} has the activation {path!r:.80}, which is not in torch.nn: save it with one "
            "that is"
        )
    return found
