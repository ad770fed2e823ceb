"""Holding a trace to the user's own tokenizer or processor, on inputs that tell readings apart."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from fheformer.convert.checkpoint.images import ImageCheckpoint
from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.convert.trace.probes import mismatch
from fheformer.errors import InputError, UnsupportedModelError
from fheformer.inputs.columns import Text
from fheformer.inputs.embedder import Embedder
from fheformer.inputs.patches import PatchEmbedder
from fheformer.inputs.tokenizer import TextTokenizer
from fheformer.ir.graph import Graph
from fheformer.ir.tasks import GENERATION

_ORDINARY: list[Text] = ["a good film", ("how", "it is not")]
_ODD = [
    "Good FILM",
    "  a\tb\n c ",
    "Café ﬁ 東京 🙂",
    "it's 1,024.5!",
    "@me http://a.b #c",
    "<b>&amp;",
]


def require_same_tokens(checkpoint: Checkpoint, embedder: Embedder) -> None:
    """The client has the tokenizer's description, and none of the Python around it."""
    long = " ".join(map(str, range(embedder.max_length)))
    special = [f"a {token} b" for token in checkpoint.tokenizer.all_special_tokens[:16]]
    texts: list[Text] = [*_ODD, *special, long, *_ORDINARY, ("how", long), (long, f"a {long}")]
    for text in _accepted(checkpoint, embedder, texts):
        ours = TextTokenizer.tokenize(embedder, [text], truncate=True)
        count = ours.attention_mask.sum()
        for name, own in checkpoint.reader.encode(text, embedder.max_length).items():
            used = name in checkpoint.input_names
            if used and not np.array_equal(own, getattr(ours, name)[0, :count]):
                raise UnsupportedModelError(
                    f"the tokenizer of {checkpoint.source} gives other {name} for {text!r:.60} "
                    "than its tokenizer.json does, which is all that a client runs. Move what its "
                    "class adds into the normalizer or the post-processor of its backend_tokenizer"
                )


def require_same_outputs(checkpoint: Checkpoint, embedder: Embedder, graph: Graph) -> None:
    if not (texts := _accepted(checkpoint, embedder, _ORDINARY)):
        return
    tokens = embedder.tokenize(texts, truncate=True)
    if error := mismatch(embedder, graph, tokens, checkpoint.own_outputs(texts, graph.tokens)):
        raise UnsupportedModelError(
            f"{checkpoint.source} answers otherwise, by {error:.3g}, when it is called with its "
            "tokenizer's own output than with input_ids, attention_mask and token_type_ids padded "
            "on the right. It must need no other input, and not depend on the padding or its side"
        )


def require_same_pixels(checkpoint: ImageCheckpoint, embedder: PatchEmbedder) -> None:
    """The client has the processor's settings, and none of its code."""
    random, (height, width) = np.random.default_rng(0), checkpoint.preprocessing.crop
    for shape in ((height + 37, 2 * width + 5, 3), (height - 3, width // 2 + 1, 3)):
        image = random.integers(256, size=shape, dtype=np.uint8)
        ours, own = embedder.prepare(image).pixel_values, checkpoint.own_pixels([image])
        # Torchvision's filters round a few pixels the other way.
        if ours.shape != own.shape or np.abs(ours - own).mean() > max(
            checkpoint.preprocessing.scale
        ):
            raise UnsupportedModelError(
                f"the image processor of {checkpoint.source} does more than resize, crop the "
                "centre and normalise, which is all that a client does. Pass one that does only "
                "that as `image_processor`"
            )


def _accepted(checkpoint: Checkpoint, embedder: Embedder, texts: list[Text]) -> list[Text]:
    """Return the texts that the client would not refuse."""
    accepted = []
    for text in texts:
        if isinstance(text, str) or checkpoint.task != GENERATION:
            with suppress(InputError):
                embedder.tokenize([text], truncate=True)
                accepted.append(text)
    return accepted
