"""A Client that has a server to send its requests to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fheformer.inputs.texts import Texts
from fheformer.inputs.tokens import Tokens
from fheformer.inputs.windows import TextOptions
from fheformer.runtime.generation.prompts import Prompt, prompt_ids
from fheformer.runtime.generation.sampling import Decoding
from fheformer.runtime.outputs import OnOutOfRange, Outputs
from fheformer.runtime.remote.backend import RemoteBackend
from fheformer.runtime.remote.job_client import JobClient
from fheformer.runtime.session import Session
from fheformer.system.paths import PathLike


class RemoteClient(JobClient):
    """On first use it fetches its half of the model, and makes and uploads its keys."""

    def __init__(
        self, url: str, key_dir: PathLike, *, retry_spoiled: bool = False, **options: Any
    ) -> None:
        """`retry_spoiled` applies to every `query`. The other options are `JobClient`'s."""
        super().__init__(url, key_dir, **options)
        self._retry_spoiled = retry_spoiled

    def query(
        self,
        texts: Texts | Tokens,
        text_pair: str | None = None,
        *,
        retry_spoiled: bool = False,
        on_out_of_range: OnOutOfRange = "raise",
        **reading: Any,
    ) -> Outputs:
        """Encrypt, have the server evaluate, and decrypt.

        `retry_spoiled` sends a spoiled batch again in halves, which shows the server which of its
        inputs were flagged.
        `reading` has `truncate`, `long_texts`, `stride`, `text_column` and `pair_column`.
        """
        inputs = TextOptions(**reading).prepare(self.half.adapter, texts, text_pair)
        return self.session(retry_spoiled).outputs(inputs, on_out_of_range).indexed_like(texts)

    def generate(self, prompt: Prompt, **decoding: Any) -> Iterator[str]:
        """Yield a decoder's new text so far, after each token. The options are `Decoding`'s."""
        ids = prompt_ids(self.half, prompt, settings := Decoding(**decoding))
        yield from self.session().stream(ids, settings)

    def session(self, retry_spoiled: bool = False) -> Session:
        retries = retry_spoiled or self._retry_spoiled
        return Session(RemoteBackend(self), self.half, retry_spoiled=retries)
