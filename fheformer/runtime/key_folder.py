"""A client's folder of keys: secret.key, which stays, and evaluation.keys, which is sent.

Two files cannot change in one step. So a new pair waits under hidden names until both are whole,
and removing the old secret key is the step that decides. Whoever next locks the folder finishes a
change that was decided, and undoes one that was not.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from fheformer.errors import InputError, explained
from fheformer.runtime.base_client import BaseClient
from fheformer.storage.container import SECRET_KIND, check_writable, outline
from fheformer.storage.model_info import ModelInfo
from fheformer.system import drafts
from fheformer.system.locks import locked_folder
from fheformer.system.paths import PathLike, user_path


class KeyFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = user_path(path)
        self.secret, self.evaluation = self.path / "secret.key", self.path / "evaluation.keys"
        self._next_secret = self.path / ".next-secret.key"
        self._next_evaluation = self.path / ".next-evaluation.keys"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for the folder, so that two processes never each write half of a set of keys."""
        with ExitStack() as stack:
            with self._explained():
                stack.enter_context(locked_folder(self.path, wait=True))
                self._settle()
            yield

    def for_model(self, info: ModelInfo) -> KeyFolder:
        """Return this folder or, if its secret key has another recipe, one inside it."""
        if not self.secret.exists():
            return self
        with outline(self.secret, SECRET_KIND) as found:
            is_same = found.header.parameter_hash == info.parameter_hash
        return self if is_same else KeyFolder(self.path / "recipes" / info.parameter_hash)

    def key_ids(self) -> set[str]:
        found = set()
        for path in filter(Path.exists, (self.secret, *self.path.glob("recipes/*/secret.key"))):
            with outline(path, SECRET_KIND) as secret:
                found.add(str(secret.header.key_id))
        return found

    def fill(self, client: BaseClient, force: bool, progress: bool) -> None:
        """Write both keys of a new client. Call this under the lock."""
        if os.path.lexists(self.secret) and not force:
            raise InputError(
                f"{self.secret} exists, and what was encrypted under it would be lost: choose "
                "another folder, or pass `force=True`"
            )
        if self.secret.is_dir():
            raise InputError(f"{self.secret} is a folder: move it, or choose another for the keys")
        self._require_room(client)
        with self._explained():
            try:
                client.generate_keys(progress=progress).save(self._next_evaluation)
                client.save_secret_key(self._next_secret)
                self.secret.unlink(missing_ok=True)
            finally:
                self._settle()

    def renew_evaluation(self, client: BaseClient, progress: bool) -> None:
        """Write new evaluation keys for the folder's own secret key. Call this under the lock."""
        self._require_room(client)
        client.generate_keys(progress=progress).save(self.evaluation)

    def _require_room(self, client: BaseClient) -> None:
        check_writable(self.evaluation)
        drafts.require_space(self.path, client.info.forecast.key_bytes, "the evaluation keys")

    def _settle(self) -> None:
        if self._next_secret.exists() and not os.path.lexists(self.secret):
            with suppress(FileNotFoundError):  # it has moved already
                self._next_evaluation.replace(self.evaluation)
            self._next_secret.replace(self.secret)
        # The secret key goes first, since it stands for a whole pair.
        for path in (self._next_secret, self._next_evaluation):
            if path.exists():  # a folder that is only read may be on a read-only disk
                path.unlink()
        for path in (self.secret, self.evaluation, self._next_secret, self._next_evaluation):
            drafts.sweep(self.path, path.name)

    def _explained(self) -> AbstractContextManager[None]:
        return explained(f"keep keys in {self.path}", "choose another folder")
