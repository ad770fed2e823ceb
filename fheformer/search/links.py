"""How a searcher reaches a collection: in this process, or over HTTP."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import msgspec

from fheformer.errors import FHEFormerError, FormatError, InputError, ServiceError
from fheformer.model import FHEModel
from fheformer.runtime.backends.native import NativeBackend
from fheformer.runtime.client import Client
from fheformer.runtime.remote.backend import RemoteBackend
from fheformer.runtime.session import Session
from fheformer.search import plain_encoder
from fheformer.search.host import Host
from fheformer.search.plain_encoder import PlainEncoder
from fheformer.search.protocol import ENCODER_FILE, Manifest, Query, StaleCollectionError, decoded
from fheformer.storage.messages import Request, Response
from fheformer.storage.model_files import ClientModel, ServerModel
from fheformer.system.paths import PathLike, cache_home, user_path

_MOST_MANIFEST_BYTES, _MOST_ENCODER_BYTES = 1 << 23, 1 << 33


class Link(ABC):
    @abstractmethod
    def manifest(self) -> Manifest: ...

    @abstractmethod
    def ask(self, route: str, query: Query, size: int) -> bytes:
        """`route` is "scores" or "fetch", and `size` that of the answer."""

    @abstractmethod
    def plain_encoder(self, wanted: str) -> PlainEncoder: ...

    @abstractmethod
    def session(self, name: str) -> Session:
        """Return a new one, with the converted model in that folder of the collection."""

    @abstractmethod
    def encoded(self, session: Session, request: Request) -> AbstractContextManager[Response]:
        """Have the encoder evaluate. Meanwhile a query can name the request's digest as its job."""

    def close(self) -> None:  # noqa: B027
        """Let go of any connection."""


class LocalLink(Link):
    """The host is still given no secret key."""

    def __init__(self, folder: PathLike, allow_insecure: bool = False, **machine: Any) -> None:
        self._host, self._machine = Host(folder, machine.get("threads")), machine
        self._allow_insecure, self._jobs = allow_insecure, dict[str | None, Response]()

    def manifest(self) -> Manifest:
        return self._host.manifest()

    def ask(self, route: str, query: Query, size: int) -> bytes:
        if route == "fetch":
            return self._host.fetch(query)
        return self._host.scores(query, self._jobs.get(query.job))

    def plain_encoder(self, wanted: str) -> PlainEncoder:
        return _checked(self._host.folder / ENCODER_FILE, wanted)

    def session(self, name: str) -> Session:
        folder = self._host.folder / name
        model = FHEModel(ClientModel.load(folder), ServerModel.load(folder))
        model.info.require_secure(self._allow_insecure)
        return model.session(NativeBackend(**self._machine))

    @contextmanager
    def encoded(self, session: Session, request: Request) -> Iterator[Response]:
        self._jobs[request.digest] = session.backend.evaluate(request, session.backend.progress)
        try:
            yield self._jobs[request.digest]
        finally:
            del self._jobs[request.digest]


class HttpLink(Link):
    def __init__(self, url: str, key_dir: PathLike | None = None, **options: Any) -> None:
        from fheformer.runtime.remote.connection import Connection  # which loads an HTTP library

        access = ("token", "token_file", "ca_file", "wait")
        self._server = Connection(
            url, **{name: options[name] for name in access if name in options}
        )
        self._key_dir, self._options, self._clients = key_dir, options, list[Any]()

    def manifest(self) -> Manifest:
        try:
            data = self._server.read("GET", "/v1/collection", _MOST_MANIFEST_BYTES)
        except ServiceError as error:
            if error.status != 404:
                raise
            raise ServiceError(
                f"{self._server.url} serves no collection: check the URL, or use `fheformer query`"
            ) from error
        return decoded(Manifest, data, "the server's collection")

    def ask(self, route: str, query: Query, size: int) -> bytes:
        try:
            content = msgspec.msgpack.encode(query)
            answer = self._server.read("POST", f"/v1/collection/{route}", size, content=content)
        except ServiceError as error:
            raise StaleCollectionError if error.status == 409 else error from None
        if len(answer) != size:
            raise self._server.stranger()
        return answer

    def plain_encoder(self, wanted: str) -> PlainEncoder:
        home = cache_home() if self._key_dir is None else user_path(self._key_dir)
        path = home / "encoders" / f"{wanted}.fhe"
        with suppress(FHEFormerError):
            return _checked(path, wanted)
        self._server.download("/v1/collection/encoder", path, _MOST_ENCODER_BYTES)
        return _checked(path, wanted)

    def session(self, name: str) -> Session:
        if self._key_dir is None:
            raise InputError(
                f"this collection's {name} runs under encryption, and its keys need a folder: pass "
                "`key_dir`"
            )
        place = f"{self._server.url}/{name}", user_path(self._key_dir) / name
        self._clients.append(client := Client.from_url(*place, **self._options))
        return client.session()

    @contextmanager
    def encoded(self, session: Session, request: Request) -> Iterator[Response]:
        client = cast(RemoteBackend, session.backend).client
        job = client.submit(request)
        try:
            yield client.result(job)
        finally:
            client.drop(job)

    def close(self) -> None:
        for each in (self._server, *self._clients):
            each.close()


def _checked(path: Path, wanted: str) -> PlainEncoder:
    if plain_encoder.stored_id(path) != wanted:
        raise FormatError(f"{path} is another collection's encoder: copy or index it again")
    return PlainEncoder.load(path)
