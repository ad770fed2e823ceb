"""Sending keys and requests in pieces, as large as whatever stands before the server takes."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fheformer.errors import ServiceError
from fheformer.runtime.remote.connection import Connection
from fheformer.system.paths import file_size
from fheformer.system.progress import share_bar

_FIRST_PIECE = 1 << 20  # the most that nginx takes by default
_SMALLEST_PIECE, _LARGEST_PIECE = 1 << 14, 1 << 25
_MOST_CONFLICTS = 90  # a second apart, which outlasts the server's patience with a dead upload
_MOST_RESTARTS = 3


class Uploader:
    """Pieces double in size until one is refused."""

    def __init__(self, server: Connection) -> None:
        self._server, self._size, self._most = server, _FIRST_PIECE, _LARGEST_PIECE
        self._passed = _SMALLEST_PIECE

    def send_keys(self, route: str, path: Path, progress: bool) -> None:
        """Go on from what the server has."""
        size, conflicts, status = file_size(path), 0, self._server.call("GET", route)
        with open(path, "rb") as file, share_bar("Uploading keys", progress) as heard:

            def read(offset: int, count: int) -> bytes:
                file.seek(offset)
                return file.read(count)

            while not status.get("complete"):
                if (offset := int(self._server.number(status, "received"))) > size:
                    self._server.call("DELETE", route)
                    offset = 0
                heard(offset / size)
                try:
                    status, _ = self._put(route, read, offset, size)
                except ServiceError as error:
                    # A piece that was sent again finds that part of it had arrived.
                    if error.status != 409 or (conflicts := conflicts + 1) > _MOST_CONFLICTS:
                        raise
                    time.sleep(1)
                    status = self._server.call("GET", route)
            heard(1)

    def send_request(self, route: str, data: bytes) -> None:
        offset, restarts, status = 0, 0, dict[str, Any]()
        while offset < len(data) and "state" not in status:
            try:
                status, offset = self._put(
                    route, lambda at, n: data[at : at + n], offset, len(data)
                )
            except ServiceError as error:
                # A server that restarts forgets the requests that were arriving.
                if error.status != 416 or (restarts := restarts + 1) > _MOST_RESTARTS:
                    raise
                offset = 0

    def _put(
        self, route: str, read: Callable[[int, int], bytes], offset: int, size: int
    ) -> tuple[dict[str, Any], int]:
        """Send one piece, and return the answer and where the piece ended."""
        place, is_broken = {"offset": offset, "size": size}, False
        sizes = self._size, self._most
        while True:
            piece = read(offset, self._size)
            is_trial = len(piece) > self._passed
            try:
                status = self._server.call(
                    "PUT", route, reconnects=not is_trial, params=place, content=piece
                )
            except ServiceError as error:
                # A proxy may hang up on a long body, before its refusal can be read.
                hung_up = error.status is None and is_trial
                if not (hung_up or error.status == 413) or len(piece) <= _SMALLEST_PIECE:
                    self._size, self._most = sizes  # the piece's size was not the cause
                    raise
                if hung_up and not is_broken:
                    self._server.call("GET", "/v1/model")  # which waits out a restart
                else:
                    self._size = self._most = 1 << (len(piece) - 1).bit_length() - 1
                is_broken = hung_up
                continue
            self._passed = max(self._passed, len(piece))
            if len(piece) == self._size:
                self._size = min(2 * self._size, self._most)
            return status, offset + len(piece)
