"""Built-in calibration images, drawn by seed.

Most are "dead leaves": shapes of all sizes that hide each other, whose edges and spectrum are much
like a photograph's (Lee, Mumford and Huang, 2001). Scenes, pages, textures and flat colours add the
extremes.
"""

from __future__ import annotations

import string
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

_SIDE = 256


@lru_cache(maxsize=1)
def builtin_images(count: int) -> tuple[Image.Image, ...]:
    random = np.random.default_rng(0)
    kinds = (_leaves, _scene, _leaves, _clouds, _scene, _page, _leaves, _stripes, _scene, _plain)
    return tuple(_varied(kinds[n % len(kinds)](random), random) for n in range(count))


def _varied(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """As a camera would: out of focus, dark or bright, with grain, or in grey."""
    blurred = image.filter(ImageFilter.GaussianBlur(float(random.choice([0, 0, 0.7, 2]))))
    pixels = np.asarray(blurred) * random.choice([0.3, 0.8, 1, 1, 1, 1.4])
    pixels += random.normal(0, random.choice([0, 0, 2, 10]), pixels.shape)
    varied = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    return varied.convert("L") if random.random() < 0.15 else varied


def _colour(random: np.random.Generator, saturation: float = 50) -> tuple[int, ...]:
    shade = random.uniform(0, 255) + random.normal(0, saturation, 3)
    return tuple(shade.clip(0, 255).astype(int).tolist())


def _clouds(random: np.random.Generator) -> Image.Image:
    """Noise whose amplitude falls with its frequency."""
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(_SIDE)] * 2)) + 1 / _SIDE
    spectrum = np.fft.fft2(random.normal(size=(3, _SIDE, _SIDE))) / frequency ** random.uniform(
        0.5, 2
    )
    fields = np.fft.ifft2(spectrum).real.T
    mixed = (
        (fields - fields.mean(axis=(0, 1)))
        / fields.std()
        @ random.normal([[40], [0], [0]], 15, (3, 3))
    )
    return Image.fromarray((mixed + _colour(random, 20)).clip(0, 255).astype(np.uint8))


def _shapes(
    image: Image.Image, random: np.random.Generator, sizes: Any, spread: float
) -> Image.Image:
    draw, saturation = ImageDraw.Draw(image), random.uniform(10, 70)
    for size in sizes:
        centre, colour = (
            _SIDE * random.uniform(0.5 - spread, 0.5 + spread, 2),
            _colour(random, saturation),
        )
        if random.random() < 0.5:
            radii = size * random.uniform(0.4, 1, 2)
            shape = draw.ellipse if random.random() < 0.7 else draw.rectangle
            shape([*centre - radii, *centre + radii], colour)
        else:
            draw.polygon((centre + random.normal(0, size, (4, 2))).ravel().tolist(), colour)
    return image


def _leaves(random: np.random.Generator) -> Image.Image:
    sizes = random.uniform(1.5, 8) / np.sqrt(random.uniform(0.003, 1, 1500))
    return Image.blend(_shapes(_clouds(random), random, sizes, 0.5), _clouds(random), 0.25)


def _scene(random: np.random.Generator) -> Image.Image:
    """One object, with smaller parts on it, before a sky and a ground."""
    image = _plain(random)
    if random.random() < 0.7:
        image.paste(_clouds(random), (0, int(random.uniform(0.3, 0.8) * _SIDE)))
    sizes = random.uniform(20, 70) / np.arange(1, random.integers(3, 80)) ** 0.7
    return Image.blend(_shapes(image, random, sizes, 0.2), _clouds(random), random.choice([0, 0.2]))


def _page(random: np.random.Generator) -> Image.Image:
    side = int(random.choice([32, 96, _SIDE]))
    letters = random.choice(list(string.ascii_lowercase + string.digits + " " * 8), (20, 50))
    image = Image.new("RGB", (side, side), "white")
    ImageDraw.Draw(image).text((4, 4), "\n".join(map("".join, letters)), "black")
    return image.resize((_SIDE, _SIDE))


def _stripes(random: np.random.Generator) -> Image.Image:
    waves = np.sin(np.indices((_SIDE, _SIDE)).T @ random.normal(0, 0.3, (2, 2))).prod(axis=-1)
    share = (waves * random.choice([0.5, 5]) + 0.5).clip(0, 1)[..., None]
    return Image.fromarray(
        (share * _colour(random) + (1 - share) * _colour(random)).astype(np.uint8)
    )


def _plain(random: np.random.Generator) -> Image.Image:
    top = [(0, 0, 0), (255, 255, 255), _colour(random), _colour(random)][random.integers(4)]
    rows = np.linspace(top, top if random.random() < 0.5 else _colour(random), _SIDE)
    return Image.fromarray(rows[:, None].repeat(_SIDE, axis=1).astype(np.uint8))
