"""The client that users open: from a converted model, or from a server."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fheformer.errors import InputError
from fheformer.runtime.base_client import BaseClient
from fheformer.storage.model_files import ClientModel
from fheformer.storage.model_folders import BothHalves
from fheformer.system.paths import PathLike

if TYPE_CHECKING:
    from fheformer.runtime.remote.client import RemoteClient


class Client(BaseClient):
    """The side that holds the secret key. It encrypts inputs and decrypts answers."""

    @classmethod
    def from_pretrained(
        cls,
        folder: PathLike | BothHalves,
        key: PathLike | None = None,
        *,
        threads: int | None = None,
        allow_insecure: bool = False,
        **hub_options: Any,
    ) -> Client:
        """Open the client's half of a converted model.

        Args:
            folder: A converted folder, its client half, a hub id or an `FHEModel`.
            key: A file that `save_secret_key` wrote. Without it, the client makes a new secret key.
            threads: How many threads to use. The default is one for each core.
            allow_insecure: Whether to accept toy parameters, which protect nothing.
            **hub_options: The hub's `revision`, `token`, `cache_dir` and `local_files_only`.

        Returns:
            The client.

        Raises:
            FormatError: The model or the key is damaged, they do not fit each other, or the
                parameters are not secure.
        """
        model = ClientModel.load(folder, **hub_options)
        return cls(model, key, threads=threads, allow_insecure=allow_insecure)

    @staticmethod
    def from_url(url: str, key_dir: PathLike | None, **options: Any) -> RemoteClient:
        """Connect to `fheformer serve`.

        Args:
            url: Where the server listens.
            key_dir: A folder that keeps this client's keys and its half of the model.
            **options: `token` or `token_file` gives the bearer token, which is by default in
                `FHEFORMER_TOKEN`. `ca_file` is a certificate to trust. `model_id` refuses any other
                model. `wait` is how many seconds to keep trying a server that is away or busy.
                `retry_spoiled` applies to every `query`. `threads`, `progress` and `allow_insecure`
                are as elsewhere.

        Returns:
            A client whose `query` encrypts, sends and decrypts.

        Raises:
            ServiceError: The server refused the call, or could not be reached in time.
            FormatError: The server's model is not secure, or is not the one that `model_id` names.
        """
        if key_dir is None:
            raise InputError("with a server, your keys need a folder: pass `key_dir`")
        from fheformer.runtime.remote.client import RemoteClient  # which loads an HTTP library

        return RemoteClient(url, key_dir, **options)
