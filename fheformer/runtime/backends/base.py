"""What a session asks of whatever evaluates its model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from fheformer.errors import InputError
from fheformer.inputs.adapter import Prepared
from fheformer.ir.features import Feature, require_compatible
from fheformer.ir.native import choose_kernel, choose_threads
from fheformer.runtime.base_client import BaseClient
from fheformer.runtime.devices.choice import check_device
from fheformer.runtime.outputs import Outputs
from fheformer.storage.messages import Request, Response, Turn
from fheformer.storage.model_files import ClientModel, ServerModel
from fheformer.system.memory import parse_size

_REQUEST_BYTES = 1 << 28  # of ciphertexts in memory at once, however many the inputs


class Backend(ABC):
    """One way to answer. Requests and responses may have any type: a session only passes them on.

    A back end is made before the conversion, so that it can refuse early, and opened after it.
    """

    name: ClassVar[str]
    supports: ClassVar[frozenset[Feature]] = frozenset()  # beyond one plain input at a time
    feature: ClassVar[Feature | None] = None  # its own place in the table of conflicts
    simulated: ClassVar[bool] = False
    gains_from_batches: ClassVar[bool] = False  # enough for one to be chosen unasked
    watched: ClassVar[bool] = False  # by a server outside this process

    client_half: ClientModel

    def __init__(
        self,
        *,
        threads: int | None = None,
        memory_limit: int | str | None = None,
        device: str = "auto",
        progress: bool = True,
    ) -> None:
        self.threads, self.progress = choose_threads(threads), progress
        self.memory_limit, self.device = memory_limit, device
        check_device(device)
        if memory_limit is not None:
            parse_size(memory_limit)
        # What a report says of the run, in place of the model's forecast.
        self.facts: dict[str, Any] = {"kernel": choose_kernel(), "threads": self.threads}
        self.facts.update(device="cpu", device_name=None)
        self.notes: list[str] = []

    @classmethod
    def require(cls, features: set[Feature]) -> None:
        require_compatible(features | {cls.feature} if cls.feature else features)
        if lacking := sorted(features - cls.supports):
            raise InputError(
                f"the back end {cls.name} does not support {lacking[0].value}: use "
                "`backend='native'`"
            )

    def batches_at_once(self, streamed: bool) -> int:
        """Of one request. Where answers are `streamed`, each is wanted as soon as it can be had."""
        return 1

    @abstractmethod
    def open(self, server_half: ServerModel | None, batches: int) -> None:
        """Make the keys. `client_half` is set by now.

        Args:
            server_half: The model's layers, or None where they are on another machine.
            batches: How many batches the first request will have.
        """

    @abstractmethod
    def encrypt(self, inputs: Prepared) -> Any:
        """Encrypt some inputs.

        Args:
            inputs: Tokens or pixels, as `client_half` takes them.

        Returns:
            A request, of any type.
        """

    def encrypt_turn(
        self, ids: Sequence[int], turn: Turn, count: int, source: Sequence[int]
    ) -> Any:
        """As `Client.encrypt_turn`, for a back end that supports decoders."""
        raise NotImplementedError

    @abstractmethod
    def evaluate(self, request: Any, progress: bool) -> Any:
        """Run the model, without the secret key.

        Args:
            request: What `encrypt` returned.
            progress: Whether to show a progress bar.

        Returns:
            A response, of any type.
        """

    @abstractmethod
    def decrypt(self, response: Any, request: Any) -> Outputs:
        """Read a response.

        Args:
            response: What `evaluate` returned.
            request: The request that it must answer.

        Returns:
            The answers, in the order of the inputs.
        """

    def forget(self, conversation: str) -> None:  # noqa: B027
        """Drop what is kept of a conversation that has ended."""

    def settle(self, answered: bool) -> None:  # noqa: B027
        """Let go of what would resume the requests so far, and drop it if they are `answered`."""

    def close(self) -> None:  # noqa: B027
        """Let go of whatever would outlive this object."""


class ClientBackend(Backend):
    """One whose messages are those of our own client, wherever their server is."""

    name = "native"
    client: BaseClient

    def batches_at_once(self, streamed: bool) -> int:
        each = self.client_half.info.forecast.request_bytes
        return 1 if streamed else max(_REQUEST_BYTES // each, 1)

    def encrypt(self, inputs: Prepared) -> Any:
        return self.client.encrypt(inputs)

    def encrypt_turn(
        self, ids: Sequence[int], turn: Turn, count: int, source: Sequence[int]
    ) -> Request:
        return self.client.encrypt_turn(ids, turn, count, source)

    def decrypt(self, response: Response, request: Any) -> Outputs:
        return self.client.decrypt(response, request=request)
