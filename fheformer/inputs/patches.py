"""The input adapter for images: from pixels to the embeddings of their patches."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta
from PIL import Image

from fheformer.errors import FormatError, InputError
from fheformer.inputs.images import Picture, as_images, read_image
from fheformer.ir.schema import Real, parse

_Side = Annotated[int, Meta(ge=1, le=4096)]  # in pixels
_WIDEST_RATIO = 200  # of an image's sides, where resizing keeps it


@dataclass(frozen=True)
class Preprocessing:
    """Resize to `size`, or else to a `shortest_edge`; cut out the centre; scale each channel."""

    size: tuple[_Side, _Side] | None  # each such pair is a height and a width
    shortest_edge: _Side | None
    resample: Annotated[int, Meta(ge=0, le=5)]  # one of Pillow's filters
    crop: tuple[_Side, _Side]
    scale: tuple[Real, Real, Real]
    shift: tuple[Real, Real, Real]

    def pixels(self, image: Image.Image, name: str) -> np.ndarray:
        """Return [channels, height, width]."""
        height, width = self.size or self._kept_in_proportion(image, name)
        image = image.resize((width, height), self.resample)
        top, left = (height - self.crop[0]) // 2, (width - self.crop[1]) // 2
        image = image.crop((left, top, left + self.crop[1], top + self.crop[0]))
        return np.asarray(np.asarray(image) * self.scale + self.shift, np.float32).transpose(
            2, 0, 1
        )

    def _kept_in_proportion(self, image: Image.Image, name: str) -> tuple[int, int]:
        short, long = sorted(image.size)
        if long > _WIDEST_RATIO * short:
            raise InputError(f"{name} is over {_WIDEST_RATIO} times as long as it is wide: crop it")
        edge = self.shortest_edge or short
        sides = edge, int(edge * long / short)
        return sides if image.height < image.width else sides[::-1]


@dataclass
class Pixels:
    """Images as a model takes them. Nothing is padding, and nothing is cut."""

    pixel_values: np.ndarray  # float32 [images, channels, height, width]
    attention_mask: np.ndarray  # ones, [images, rows]
    images: list[Picture] = field(default_factory=list, repr=False)  # as given

    def __len__(self) -> int:
        return len(self.pixel_values)

    @property
    def truncated(self) -> np.ndarray:
        return np.zeros(len(self), bool)

    def batches(self, size: int) -> Iterator[Pixels]:
        for start in range(0, len(self), size):
            yield Pixels(*(array[start : start + size] for array in vars(self).values()))

    def take(self, rows: np.ndarray) -> Pixels:
        return Pixels(self.pixel_values[rows], self.attention_mask[rows])


class PatchEmbedder:
    """`kernel` [width, channels, height, width] embeds each patch, row by row. They follow the rows
    that are no patch, such as a class token, and `offset` [rows, width] is added to all.
    """

    kind: ClassVar[str] = "images"

    def __init__(self, steps: Preprocessing, kernel: np.ndarray, offset: np.ndarray) -> None:
        self._steps, self._kernel, self._offset = steps, kernel, offset
        self.definition = json.dumps(asdict(steps))
        self.max_length, self.width = offset.shape
        self._grid = [
            side // patch for side, patch in zip(steps.crop, kernel.shape[2:], strict=True)
        ]
        self._patches = self._grid[0] * self._grid[1]
        if kernel.shape[:2] != (self.width, 3) or not 0 < self._patches <= self.max_length:
            raise ValueError("its patches do not fit its images")

    def prepare(self, inputs: Any, pair: Any = None, truncate: bool = False) -> Pixels:
        if isinstance(inputs, Pixels):
            return inputs
        if pair is not None:
            raise InputError("this model takes images, and no pair of texts: leave `text_pair` out")
        images = as_images(inputs)
        pixels = np.empty((len(images), 3, *self._steps.crop), np.float32)
        for number, image in enumerate(images):
            name = f"input {number + 1}"
            pixels[number] = self._steps.pixels(read_image(image, name), name)
        return Pixels(pixels, np.ones((len(images), self.max_length), np.int64), images)

    def embed(self, prepared: Pixels) -> np.ndarray:
        (down, across), (height, width) = self._grid, self._kernel.shape[2:]
        pixels = prepared.pixel_values[:, :, : down * height, : across * width]
        patches = pixels.reshape(-1, 3, down, height, across, width).transpose(0, 2, 4, 1, 3, 5)
        rows = (
            patches.reshape(len(pixels), self._patches, -1) @ self._kernel.reshape(self.width, -1).T
        )
        return np.pad(rows, ((0, 0), (self.max_length - self._patches, 0), (0, 0))) + self._offset

    def limits(self) -> np.ndarray:
        scale, shift = (np.array(x)[:, None, None] for x in (self._steps.scale, self._steps.shift))
        middle = (self._kernel * (127.5 * scale + shift)).sum(axis=(1, 2, 3))
        reach = np.abs(self._kernel * 127.5 * scale).sum(axis=(1, 2, 3))
        return np.asarray(np.abs(middle) + reach + np.abs(self._offset).max(axis=0))

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {}, {"kernel": self._kernel, "offset": self._offset}

    @classmethod
    def from_state(
        cls, settings: dict[str, Any], arrays: dict[str, np.ndarray], definition: str
    ) -> PatchEmbedder:
        try:
            arrays = parse(dict[str, np.ndarray], arrays)
            if settings or any(x.dtype.kind != "f" for x in arrays.values()):
                raise ValueError("it holds something other than its tables")
            return cls(parse(Preprocessing, json.loads(definition)), **arrays)
        except (ValueError, TypeError, ZeroDivisionError, RecursionError) as error:
            raise FormatError(
                f"the client's embeddings of images are damaged ({error}); convert the model again"
            ) from error
