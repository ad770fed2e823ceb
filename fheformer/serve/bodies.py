"""Streaming the bodies of HTTP calls to and from files."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import BinaryIO

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from fheformer.errors import ServiceError

BINARY = "application/octet-stream"
_CHUNK = 1 << 22
_MOST_DIGITS = 20  # of a length: `int` raises on thousands
# A sender that takes longer over a chunk would hold its place in the queue for nothing.
_CHUNK_SECONDS = 300.0
_SILENT_SECONDS = 60.0


def check_length(request: Request, most: int) -> None:
    """Refuse a body that says that it is too long, before any of it is read."""
    length = request.headers.get("content-length", "0")
    if not length.isdecimal() or len(length) > _MOST_DIGITS or int(length) > most:
        raise too_long(most)


async def append(request: Request, path: Path, most: int) -> None:
    """Add up to `most` bytes to the file. What came before a broken connection stays."""
    pending = bytearray()
    with open(path, "ab") as stream:
        try:
            async for chunk in _arriving(request, most):
                pending += chunk
                if len(pending) >= _CHUNK:
                    full, pending = pending, bytearray()
                    await run_in_threadpool(stream.write, full)
        finally:
            stream.write(pending)
        stream.flush()
        await run_in_threadpool(os.fsync, stream.fileno())


async def read(request: Request, most: int) -> bytes:
    check_length(request, most)
    return b"".join([chunk async for chunk in _arriving(request, most)])


async def _arriving(request: Request, most: int) -> AsyncIterator[bytes]:
    clock, chunks = asyncio.get_running_loop().time, aiter(request.stream())
    count, deadline = 0, clock() + _CHUNK_SECONDS
    while True:
        try:
            patience = min(deadline - clock(), _SILENT_SECONDS)
            if (chunk := await asyncio.wait_for(anext(chunks, None), patience)) is None:
                return
        except asyncio.TimeoutError as error:
            raise ServiceError("the upload stalled: send it again", 408) from error
        if count % _CHUNK + len(chunk) >= _CHUNK:
            deadline = clock() + _CHUNK_SECONDS
        if (count := count + len(chunk)) > most:
            raise too_long(most)
        yield chunk


def send(file: BinaryIO, close: bool) -> StreamingResponse:
    """Reads by position, so that many responses can share one open file."""
    size = os.fstat(file.fileno()).st_size

    def chunks() -> Iterator[bytes]:
        try:
            for start in range(0, size, _CHUNK):
                yield os.pread(file.fileno(), _CHUNK, start)
        finally:
            if close:
                file.close()

    headers = {"content-length": str(size)}
    return StreamingResponse(chunks(), headers=headers, media_type=BINARY)


def too_long(most: int) -> ServiceError:
    return ServiceError(
        f"the upload is over the {most} bytes that the server takes: send fewer inputs at once", 413
    )
