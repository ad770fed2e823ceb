"""The side that holds the text and the secret key, wherever its model came from."""

from __future__ import annotations

import secrets
from collections.abc import Sequence

import numpy as np

from fheformer import _native
from fheformer.errors import FormatError, InputError
from fheformer.inputs.adapter import Prepared
from fheformer.inputs.texts import Texts
from fheformer.inputs.tokens import Tokens
from fheformer.ir.embeddings import side_by_side
from fheformer.ir.native import make_context, native_parameters
from fheformer.runtime.generation.inputs import answer_wiring, turn_slots
from fheformer.runtime.outputs import OnOutOfRange, Outputs
from fheformer.runtime.transport import open_register, seal, unseal
from fheformer.storage import container
from fheformer.storage.container import SECRET_KIND, Header
from fheformer.storage.ids import is_id
from fheformer.storage.keys import EvaluationKeys
from fheformer.storage.messages import MOST_INPUTS, Request, RequestFile, Response, Turn
from fheformer.storage.model_files import ClientModel
from fheformer.system.memory import require_memory
from fheformer.system.paths import PathLike
from fheformer.system.progress import progress_bar
from fheformer.system.sharing import Shared


class BaseClient(Shared):
    """Tokenises, embeds and encrypts inputs, and decrypts answers."""

    _instead_of_pickling = "call save_secret_key, and open another client with that file"

    def __init__(
        self,
        model: ClientModel,
        key: PathLike | None = None,
        *,
        threads: int | None = None,
        allow_insecure: bool = False,
    ) -> None:
        model.info.require_secure(allow_insecure)
        model.require_every_label()
        self.info = model.info
        self.half = model.rounded()
        self._context = make_context(model.info.recipe, threads)
        if key is None:
            self._secret, self.key_id = _native.SecretKey(self._context), secrets.token_hex(16)
        else:
            self._secret, self.key_id = self._load_secret(key)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.info.summary}, key_id={self.key_id!r})"

    def generate_keys(self, *, progress: bool = True) -> EvaluationKeys:
        """Make the keys that a server needs to evaluate this client's requests.

        Args:
            progress: Whether to show progress bars on standard error.

        Returns:
            The evaluation keys, which cannot decrypt.

        Raises:
            MemoryLimitError: The keys do not fit in the memory that is free.
        """
        recipe, forecast = self.info.recipe, self.info.forecast
        require_memory(forecast.key_memory_bytes, "making the keys")
        weights = list(map(native_parameters(recipe).key_limbs, forecast.key_specs))
        with progress_bar("Making keys", weights, progress) as advance:
            handle = self._secret.make_keys(forecast.key_specs, advance)
        return EvaluationKeys(handle, recipe, self.key_id)

    def save_secret_key(self, path: PathLike, *, force: bool = False) -> None:
        """Write the secret key. Never send this file to a server.

        Args:
            path: The file to write, which only its owner can read.
            force: Whether to replace another secret key that is there.

        Raises:
            InputError: The file holds another secret key, or cannot be written.
        """
        blob = self._secret.coefficients().tobytes()
        header = Header(SECRET_KIND, self.info.parameter_hash, self.key_id)
        container.write(path, header, [len(blob)], [blob], force)

    def tokenize(
        self, texts: Texts | Tokens, text_pair: str | None = None, *, truncate: bool = False
    ) -> Tokens:
        """Turn texts into the model's tokens.

        Args:
            texts: A text, a `(text, pair)` tuple, a list of them, or a table. A model of images
                takes images.
            text_pair: The second text, if `texts` is a single string.
            truncate: Whether to cut a text that is longer than the model takes.

        Returns:
            The `input_ids` and `attention_mask` of each text, padded to the model's length.

        Raises:
            InputError: A text is too long, or is no text.
        """
        return self.half.embedder.prepare(texts, text_pair, truncate)

    def encrypt(
        self, texts: Texts | Prepared, text_pair: str | None = None, *, truncate: bool = False
    ) -> Request:
        """Encrypt one input or several.

        Args:
            texts: A text, a `(text, pair)` tuple, a list of them, or a table. A model of images
                takes images.
            text_pair: The second text, if `texts` is a single string.
            truncate: Whether to cut a text that is longer than the model takes.

        Returns:
            One request for all of them. Its size depends on their number alone.

        Raises:
            InputError: A text is too long, or there are more than 4,096 inputs.
        """
        inputs, wiring = self.half.adapter.prepare(texts, text_pair, truncate), self.half.wiring
        count = len(inputs)
        if count > MOST_INPUTS:
            raise InputError(f"a request holds {MOST_INPUTS} inputs, not {count}: split them up")
        batches = -(-count // wiring.batch)
        require_memory(batches * self.info.forecast.request_bytes, f"encrypting {count} inputs")
        ciphertexts, degree = [], 1 << self.info.recipe.log_degree
        for batch in inputs.batches(wiring.batch):  # slots take more memory than their ciphertexts
            ciphertexts.append(seal(self._secret, wiring, self.half.input_slots(batch), degree))
            if (entries := self.half.entries(batch)) is not None:
                picks = side_by_side(entries, wiring.batch).ravel().tolist()
                size = self.half.embedder.entry_count
                ciphertexts[-1].append(self._secret.encrypt_entries(picks, size))
        ids = self.info.parameter_hash, self.key_id, self.info.model_id
        return Request(*ids, ciphertexts, count)

    def encrypt_turn(
        self, ids: Sequence[int], turn: Turn, count: int = 1, source: Sequence[int] = ()
    ) -> Request:
        """Encrypt a decoder's prompt, or its last token after turn 0, to ask for `count` more.

        An encoder-decoder's prompt is the `source`, and its `ids` begin with its start token.
        """
        if not self.half.stages:
            raise InputError(f"this model is for {self.info.task}, and takes no turns: use encrypt")
        degree, groups = 1 << self.info.recipe.log_degree, []
        for wiring, slots in turn_slots(self.half, ids, not turn.number, count, source):
            groups.append(seal(self._secret, wiring, slots, degree))
        return Request(
            self.info.parameter_hash, self.key_id, self.info.model_id, groups, count, turn
        )

    def decrypt(
        self,
        response: Response,
        *,
        request: Request | RequestFile | None = None,
        on_out_of_range: OnOutOfRange = "raise",
    ) -> Outputs:
        """Decrypt a response. Each value is rounded far under the tolerance, to protect the key.

        Args:
            response: What the server returned.
            request: If given, a response to any other request is refused.
            on_out_of_range: "raise" makes it an error to read the answer of an input that left the
                calibrated ranges. With "flag", that answer is NaN or None.

        Returns:
            The answers, in the order of the inputs.

        Raises:
            FormatError: The response is damaged, or is for another key, model or request.
        """
        Response.require(response, self.info.model_id, self.key_id)
        if request is not None:
            response.require_answer_to(request)
        wiring = self.half.wiring
        if response.turn and self.half.stages:
            wiring = answer_wiring(self.half, response.turn.picks)
        results: list[np.ndarray | None] = []
        spoiled: list[bool] = []
        try:
            if len(response.ciphertexts) != -(-response.inputs // wiring.batch):
                raise ValueError("the number of batches is wrong")
            for blobs in response.ciphertexts:
                count = min(wiring.batch, response.inputs - len(results))
                slots = unseal(self._secret, wiring, blobs)
                lost = wiring.is_spoiled(slots)
                results += [None] * count if lost else wiring.gather(slots[None])[:count]
                spoiled += [lost and count > 1] * count
        except ValueError as error:
            raise FormatError(f"the response is damaged ({error}): evaluate again") from error
        shape = wiring.output_shape
        return Outputs(results, shape, on_out_of_range, self.info, spoiled)

    def read_register(self, saved: bytes) -> np.ndarray:
        """Decrypt one of the server's registers, which only a process with both sides has."""
        chain = native_parameters(self.info.recipe)
        return open_register(self._secret, chain, saved, self.half.wiring.slots)

    def response_secret(self, ring: _native.SmallRing) -> _native.SearchSecret:
        """Return the secret of responses, for a search that a server feeds one into."""
        return _native.SearchSecret(ring, self._secret)

    def _load_secret(self, path: PathLike) -> tuple[_native.SecretKey, str]:
        with container.read(path, SECRET_KIND) as (header, blobs):
            if header.parameter_hash != self.info.parameter_hash:
                raise FormatError(f"{path} was made for other parameters: make the keys again")
            (blob,) = blobs
            if not is_id(header.key_id):
                raise ValueError("its id is malformed")
            secret = _native.SecretKey(self._context, np.frombuffer(blob, np.int8))
            if not secret.has_tfhe and any(
                "tfhe" in spec[0] for spec in self.info.forecast.key_specs
            ):
                raise FormatError(
                    f"{path} has no part for TFHE, which this model needs: make new keys"
                )
            return secret, str(header.key_id)
