"""The client's half of the model that a server offers: fetched, checked and remembered."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from fheformer.errors import FHEFormerError, InputError, ServiceError
from fheformer.runtime.remote.connection import Connection
from fheformer.runtime.remote.protocol import MODEL_FILES
from fheformer.storage.container import atomic_file
from fheformer.storage.ids import ID_DIGITS, is_id
from fheformer.storage.model_files import ClientModel
from fheformer.storage.model_identity import checked_id

_MOST_BYTES = 1 << 32


class ServedModel:
    """`offer` is what the server says of its model, and `id` what the files hash to."""

    def __init__(self, server: Connection, key_dir: Path, pinned: str | None) -> None:
        if pinned is not None and not is_id(pinned):
            raise InputError(
                f"`model_id` takes {ID_DIGITS} lower-case hexadecimal digits, not {pinned!r:.50}: "
                "give the id that the server logs at its start"
            )
        self.offer: dict[str, Any] = server.call("GET", "/v1/model")
        self._stated, offered = self.offer.get("model_id"), self.offer.get("checked_id")
        if not (is_id(self._stated) and (offered is None or is_id(offered))):
            raise server.stranger()
        self._server, self._pinned, self.id = server, pinned, ""
        self._models, self._servers = key_dir / "models", key_dir / "servers"
        self._last_used = self._servers / hashlib.sha256(server.url.encode()).hexdigest()[:32]
        self._used_before = [folder.name for folder in self._models.glob("*")]
        if offered is not None:  # a server of version 0.1 offers none
            self._require_pinned(offered)

    def fetch(self) -> ClientModel:
        """Call this and what follows under the key folder's lock."""
        folder = self._models / str(self._stated)
        with suppress(FHEFormerError):
            return self._open(folder)
        for name in MODEL_FILES:
            self._server.download(f"/v1/model/{name}", folder / name, _MOST_BYTES)
        return self._open(folder)

    def change(self) -> str | None:
        """Describe it, if the server had another model when this key folder last used it."""
        try:
            before = self._last_used.read_text(errors="replace")[:ID_DIGITS]
        except OSError:
            # Version 0.1 kept the models that it had used, and not where they came from.
            known = self._servers.exists() or self._stated in self._used_before
            before = self.id if known else " or ".join(self._used_before) or self.id
        if before == self.id:
            return None
        return (
            f"The model at {self._server.url} has changed since you last used it, from {before} to "
            f"{self.id}. To refuse any other than one, pass `model_id`."
        )

    def remember(self) -> None:
        with suppress(OSError):
            if self._last_used.read_bytes() == self.id.encode():
                return
        with atomic_file(self._last_used) as stream:
            stream.write(self.id.encode())

    def _open(self, folder: Path) -> ClientModel:
        self.id = checked_id(folder)
        if self.offer.get("checked_id") not in (None, self.id):
            raise self._not_as_offered()
        self._require_pinned(self.id)
        if (model := ClientModel.load(folder)).info.model_id != self._stated:
            raise self._not_as_offered()
        return model

    def _require_pinned(self, found: str) -> None:
        if self._pinned in (None, found):
            return
        if self._pinned == self._stated:
            raise ServiceError(
                f"{self._server.url} calls its model {self._pinned}, but the files hash to "
                f"{found}: they were altered, or converted by fheformer 0.1, whose ids cannot be "
                "checked; ask the operator for the id that the server logs at its start"
            )
        raise ServiceError(
            f"{self._server.url} serves the model {found}, not {self._pinned}: check the URL, or "
            "give `model_id` the new id if you trust it"
        )

    def _not_as_offered(self) -> ServiceError:
        return ServiceError(
            f"{self._server.url} sent files that are not those of the model that it names: try "
            "again, or tell its operator"
        )
