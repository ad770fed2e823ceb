"""A client's folder of keys: secret.key, which stays, and evaluation.keys, which is sent."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fheformer.errors import InputError
from fheformer.runtime.client import Client
from fheformer.runtime.storage.container import PathLike, user_path


class KeyFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = user_path(path)
        self.secret, self.evaluation = self.path / "secret.key", self.path / "evaluation.keys"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for the folder, so that two processes never each write half of a set of keys."""
        with ExitStack() as stack:
            try:
                self.path.mkdir(0o700, parents=True, exist_ok=True)
                stack.callback(os.close, descriptor := os.open(self.path, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            except OSError as error:
                raise InputError(
                    f"cannot keep keys in {self.path}: {error.strerror}; choose another folder"
                ) from error
            yield

    def fill(self, client: Client, force: bool, progress: bool) -> None:
        """Write both keys of a new client. Call this under the lock."""
        if os.path.lexists(self.secret) and not force:
            raise InputError(
                f"{self.secret} exists, and what was encrypted under it would be lost: choose "
                "another folder, or pass --force"
            )
        # The large file goes first: if the disk fills, an older pair of keys is still whole.
        client.generate_keys(progress=progress).save(self.evaluation)
        client.save_secret_key(self.secret, force=force)
