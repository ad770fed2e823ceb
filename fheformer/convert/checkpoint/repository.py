"""Reading a checkpoint's settings and weights."""

from __future__ import annotations

import json
from typing import Any

import safetensors.torch
import torch

from fheformer.convert.checkpoint.libraries import reading
from fheformer.storage.repository import RepositoryFiles


class Repository(RepositoryFiles):
    @property
    def options(self) -> dict[str, Any]:
        """What goes with `source` to a `from_pretrained` of Transformers."""
        place = {"revision": self.commit, "subfolder": self.subfolder}
        return {**self.hub, **place, "trust_remote_code": False}

    def read_json(self, name: str) -> Any:
        """Return a file's contents, or None if there is no such file."""
        if (path := self.find(name)) is None:
            return None
        with reading(self.source, name):
            return json.loads(path.read_bytes())

    def read_weights(self, safe_name: str, pickled_name: str) -> dict[str, torch.Tensor]:
        with reading(self.source, safe_name):
            if path := self.find(safe_name):
                return dict(safetensors.torch.load_file(path))
            if path := self.find(pickled_name):
                return dict(torch.load(path, map_location="cpu", weights_only=True))
            raise FileNotFoundError("there is no such file")
