"""A plain model of images, with the processor that prepares them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers.image_utils import load_image
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from fheformer.convert.checkpoint.libraries import failing_as, quiet_transformers, reading
from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.errors import CheckpointError, InputError, UnsupportedModelError
from fheformer.inputs.images import is_decoded
from fheformer.inputs.patches import Pixels, Preprocessing
from fheformer.ir.schema import parse
from fheformer.system.paths import user_path

_IMAGES_AT_ONCE = 8


def load_processor(processor: Any, options: dict[str, Any]) -> Any:
    """Take a processor, or the folder or hub id of one. Pillow's is what a client follows."""
    if isinstance(processor, str | os.PathLike):
        with reading(source := os.path.expanduser(processor), "image processor"):
            return AutoImageProcessor.from_pretrained(source, use_fast=False, **options)
    if not hasattr(processor, "preprocess"):
        raise InputError(
            "a model of images needs `image_processor`: one of Transformers', a folder or a hub id"
        )
    return processor


@dataclass
class ImageCheckpoint(Checkpoint):
    """It has no tokenizer."""

    processor: Any = field(default=None, repr=False)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        def setting(switch: str, name: str, default: Any) -> Any:
            is_on = getattr(self.processor, switch, None)
            return getattr(self.processor, name) if is_on else default

        def sides(size: Any) -> tuple[int, int] | None:
            return (size["height"], size["width"]) if size.get("height") else None

        remedy = "It must resize to a size, or by the shortest edge and then crop the centre"
        with failing_as(UnsupportedModelError, f"cannot follow {self.source}'s processor", remedy):
            size, spread = setting("do_resize", "size", {}), setting("do_normalize", "image_std", 1)
            scale = np.ones(3) * setting("do_rescale", "rescale_factor", 1) / spread
            steps = {
                "size": sides(size),
                "shortest_edge": size.get("shortest_edge"),
                "resample": int(setting("do_resize", "resample", 0)),
                "crop": sides(setting("do_center_crop", "crop_size", size)),
                "scale": scale.tolist(),
                "shift": (-np.ones(3) * setting("do_normalize", "image_mean", 0) / spread).tolist(),
            }
            return parse(Preprocessing, steps)

    @property
    def traced_fields(self) -> tuple[str, ...]:
        return ("pixel_values",)

    def length_for(self, max_length: int | None) -> int:
        if max_length not in (None, self._rows):
            raise InputError(
                f"{self.source} cuts every image into {self._rows} rows: leave `max_length` out"
            )
        return self._rows

    @cached_property
    def _rows(self) -> int:
        """Patches and class tokens, as the first layer with weights for each token sees them."""
        shapes: list[torch.Size] = []
        layers = (m for m in self.model.modules() if isinstance(m, torch.nn.Linear))
        hooks = [
            m.register_forward_pre_hook(lambda _, x: shapes.append(x[0].shape)) for m in layers
        ]
        try:
            with self._running(pixels := torch.zeros(1, 3, *self.preprocessing.crop)):
                self.model(pixels)
        finally:
            for hook in hooks:
                hook.remove()
        if not shapes or shapes[0][:-1].numel() < 2:
            raise UnsupportedModelError(
                f"{self.source} does not treat an image as one sequence of patches: use a vision "
                "transformer, such as ViT or DINOv2"
            )
        return int(shapes[0][:-1].numel())

    def forward(self, inputs: Mapping[str, torch.Tensor]) -> torch.Tensor:
        pixels = inputs["pixel_values"]
        mask = torch.ones(len(pixels), self._rows, dtype=torch.int64)
        return self._pooled(self.model(pixels), mask)

    def _outputs(self, pixels: np.ndarray) -> np.ndarray:
        with self._running(given := torch.tensor(pixels)):
            return self.forward({"pixel_values": given}).numpy()

    @contextmanager
    def _running(self, pixels: torch.Tensor) -> Iterator[None]:
        failure = f"{self.source} fails on pixels of {list(pixels.shape)}"
        remedy = "Its forward must take what its processor gives"
        with (
            failing_as(UnsupportedModelError, failure, remedy),
            torch.no_grad(),
            quiet_transformers(),
        ):
            yield

    def reference(self, tokens: Any) -> np.ndarray:
        parts = tokens.batches(_IMAGES_AT_ONCE)
        return np.concatenate([self._outputs(part.pixel_values) for part in parts])

    def own_pixels(self, images: list[Any]) -> np.ndarray:
        """By way of Transformers' own reader and the model's own processor."""
        given = (x if is_decoded(x) else str(user_path(x).absolute()) for x in images)
        opened = [load_image(Image.fromarray(x) if isinstance(x, np.ndarray) else x) for x in given]
        with quiet_transformers():
            return np.asarray(self.processor(opened, return_tensors="pt")["pixel_values"])

    def unpadded_reference(self, tokens: Any) -> list[np.ndarray]:
        parts: list[Pixels] = list(tokens.batches(_IMAGES_AT_ONCE))
        pixels = (self.own_pixels(x.images) if x.images else x.pixel_values for x in parts)
        return [values for part in pixels for values in self._outputs(part)]

    def require_like(self, adapter: Any, rows: int, outputs: int) -> None:
        own = self.unpadded_reference(adapter.prepare(np.zeros((8, 8, 3), np.uint8)))[0]
        if own.shape != (adapter.max_length, outputs)[rows == 1 :]:
            raise CheckpointError(
                f"{self.source} cannot be compared with the converted model, since its outputs are "
                f"{list(own.shape)}: give `reference` the checkpoint that was converted"
            )
