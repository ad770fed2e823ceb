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
    """What `Client.from_url` returns. It has a `Client`'s methods too.

    On first use it fetches its half of the model, and makes and uploads its keys.
    """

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
        """Encrypt the inputs, have the server evaluate them, and decrypt the answers.

        Args:
            texts: A text, a `(text, pair)` tuple, a list of them, or a table. A model of images
                takes images.
            text_pair: The second text, if `texts` is a single string.
            retry_spoiled: Whether to send a spoiled batch again in halves. That shows the server
                which of its inputs were out of range.
            on_out_of_range: "raise" makes it an error to read the answer of an input that left the
                calibrated ranges. With "flag", that answer is NaN or None.
            **reading: `truncate`, `long_texts` and `stride` say what happens to a long text, and
                `text_column` and `pair_column` name a table's columns.

        Returns:
            The answers, in the order of the inputs.

        Raises:
            InputError: A text is too long, or is no text.
            ServiceError: The server refused the call, or could not be reached in time.
        """
        inputs = TextOptions(**reading).prepare(self.half.adapter, texts, text_pair)
        return self.session(retry_spoiled).outputs(inputs, on_out_of_range).indexed_like(texts)

    def generate(self, prompt: Prompt, **decoding: Any) -> Iterator[str]:
        """Have the server's decoder continue a prompt.

        Args:
            prompt: A text, or a chat as a list of messages.
            **decoding: The options of the `generate` command, such as `max_new_tokens` and `top_k`.

        Yields:
            The new text so far, after each token.

        Raises:
            OutOfRangeError: A token left the calibrated ranges.
            ServiceError: The server refused the call, or could not be reached in time.
        """
        ids = prompt_ids(self.half, prompt, settings := Decoding(**decoding))
        yield from self.session().stream(ids, settings)

    def session(self, retry_spoiled: bool = False) -> Session:
        retries = retry_spoiled or self._retry_spoiled
        return Session(RemoteBackend(self), self.half, retry_spoiled=retries)
