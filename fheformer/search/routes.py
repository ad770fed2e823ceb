"""A collection's HTTP routes. Those of its converted models lie under their names."""

# FastAPI reads the annotations as the routes are defined, so they must not be postponed.
import time
from collections.abc import Callable
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool

from fheformer.errors import ServiceError
from fheformer.search.protocol import (
    MOST_REQUEST_BYTES,
    Query,
    decoded,
)
from fheformer.search.service import SearchService
from fheformer.serve import bodies, routes
from fheformer.serve.tokens import Gate


def _service(request: Request) -> SearchService:
    service: SearchService = request.app.state.service
    return service


Served = Annotated[SearchService, Depends(_service)]
_router = APIRouter(prefix="/v1/collection")


@_router.get("")
def manifest(service: Served) -> Response:
    return Response(msgspec.msgpack.encode(service.host.manifest()), media_type=bodies.BINARY)


@_router.get("/encoder")
def encoder(service: Served) -> Response:
    if service.encoder_file is None:
        raise ServiceError("this collection has no encoder for its clients", 404)
    return bodies.send(service.encoder_file, close=False)


@_router.post("/scores")
async def scores(service: Served, owner: routes.Owner, request: Request) -> Response:
    return await _answer(service, request, lambda query: service.scores(owner, query))


@_router.post("/fetch")
async def fetch(service: Served, request: Request) -> Response:
    return await _answer(service, request, service.host.fetch)


async def _answer(
    service: SearchService, request: Request, work: Callable[[Query], bytes]
) -> Response:
    if service.waiting >= service.limits.queue:
        raise ServiceError("the server's queue is full: try again later", 429)
    service.waiting += 1
    try:
        query = decoded(Query, await bodies.read(request, MOST_REQUEST_BYTES), "the query")
        start, answer = time.monotonic(), await run_in_threadpool(work, query)
    finally:
        service.waiting -= 1
    service.metrics.jobs.labels("done").inc()
    service.metrics.seconds.observe(time.monotonic() - start)
    return Response(answer, media_type=bodies.BINARY)


def make_search_app(service: SearchService, gate: Gate) -> FastAPI:
    app = routes.make_app(service, gate, _router)
    for name, model in service.models.items():
        app.mount(f"/{name}", routes.make_app(model, gate))
    return app
