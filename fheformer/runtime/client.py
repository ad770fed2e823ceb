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
    """Tokenises, embeds and encrypts inputs, and decrypts answers."""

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
        """Open a converted folder, its client half or a hub id, with a new secret key or `key`.

        `hub_options` are the hub's `revision`, `token`, `cache_dir` and `local_files_only`.
        """
        model = ClientModel.load(folder, **hub_options)
        return cls(model, key, threads=threads, allow_insecure=allow_insecure)

    @staticmethod
    def from_url(url: str, key_dir: PathLike | None, **options: Any) -> RemoteClient:
        """Return a client of `fheformer serve`, whose `query` encrypts, sends and decrypts.

        `key_dir` keeps its keys and its half of the model. The options are `model_id`, `token`,
        `token_file`, `ca_file`, `wait`, `retry_spoiled`, `threads`, `progress`, `allow_insecure`.
        """
        if key_dir is None:
            raise InputError("with a server, your keys need a folder: pass `key_dir`")
        from fheformer.runtime.remote.client import RemoteClient  # which loads an HTTP library

        return RemoteClient(url, key_dir, **options)
