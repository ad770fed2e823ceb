"""The ways in which a caller may give an image or several, and reading one."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image, ImageOps

from fheformer.errors import InputError, first_line
from fheformer.system.paths import PathLike, user_path

# A file's path, a PIL image, or an array of bytes: [height, width] or [height, width, channels].
Picture: TypeAlias = "PathLike | Image.Image | np.ndarray"

# Pillow knows more, but hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"}


def is_decoded(item: object) -> bool:
    is_bytes = isinstance(item, np.ndarray) and item.dtype == np.uint8 and item.ndim in (2, 3)
    return is_bytes or isinstance(item, Image.Image)


def is_one_image(images: object) -> bool:
    if isinstance(images, str | os.PathLike):
        return not os.path.isdir(user_path(images))
    return (
        is_decoded(images)
        or isinstance(images, bytes | Mapping)
        or not isinstance(images, Iterable)
    )


def image_files(folder: PathLike) -> list[Path]:
    """Return those in a folder and its subfolders, by name, less the hidden ones."""
    root = user_path(folder)
    found = (path for path in root.rglob("*") if path.suffix.lower() in _SUFFIXES)
    shown = (path for path in found if not any(p[0] == "." for p in path.relative_to(root).parts))
    return sorted(filter(Path.is_file, shown))


def as_images(images: Any) -> list[Picture]:
    """Take one image, several, or a folder of them."""
    if is_one_image(images):
        return [images]
    is_folder = isinstance(images, str | os.PathLike)
    if not (found := list(image_files(images) if is_folder else images)):
        place = f" in {images}" if is_folder else ""
        raise InputError(f"there are no images{place}: give at least one, as JPEG or PNG")
    return found


def read_image(item: Any, name: str) -> Image.Image:
    """Return it upright and in RGB, as Transformers' pipelines do."""
    if isinstance(item, str) and item.lower().startswith(("http://", "https://")):
        raise InputError(f"{name} is a URL: download it, and give the file")
    if isinstance(item, str | os.PathLike):
        name = f"{name} ({str(item)!r:.200})"
    elif not is_decoded(item):
        raise InputError(
            f"{name} is {type(item).__name__}, and this model takes images: give a file's path, a "
            "PIL image, or an array of uint8 with the channels last"
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            if is_decoded(item):
                return _upright(Image.fromarray(item) if isinstance(item, np.ndarray) else item)
            with Image.open(user_path(item), formats=_FORMATS) as opened:
                return _upright(opened)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(
            f"{name} has over {Image.MAX_IMAGE_PIXELS:,} pixels: scale it down"
        ) from error
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each of Pillow's decoders raises its own kind
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(
            f"cannot read {name} as an image: {cause}. Give a whole file in one of these formats: "
            f"{', '.join(_FORMATS)}"
        ) from error


def _upright(image: Image.Image) -> Image.Image:
    if not image.width * image.height:
        raise ValueError("it has no pixels")
    if image.mode.startswith(("I", "F")):  # which a conversion to RGB would clip to white
        raise ValueError("it has more than 8 bits to a pixel, so save it with 8")
    return ImageOps.exif_transpose(image).convert("RGB")
