"""The server's HTTP routes."""

# FastAPI reads the annotations as the routes are defined, so they must not be postponed.
import logging
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from fheformer.errors import FHEFormerError, ServiceError
from fheformer.runtime.remote.protocol import is_loopback
from fheformer.serve import bodies
from fheformer.serve.folder import Name
from fheformer.serve.limits import Limits
from fheformer.serve.service import Service
from fheformer.serve.tokens import ONLY_LOCAL, Gate
from fheformer.storage.container import MAX_HEADER
from fheformer.storage.ids import ID_DIGITS, is_id
from fheformer.system.paths import file_size

_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "5"}}
_log = logging.getLogger("fheformer.serve")


def _owner(request: Request) -> str:
    gate: Gate = request.app.state.gate
    if gate.is_local and not is_loopback(request.url.hostname or ""):
        raise ServiceError(ONLY_LOCAL, 403)
    return gate.owner(request.headers.get("authorization", ""))


def _name(owner: Annotated[str, Depends(_owner)], id: str) -> Name:
    if not is_id(id):
        raise ServiceError(f"an id is {ID_DIGITS} lower-case hexadecimal digits: check it", 404)
    return Name(owner, id)


def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Owner = Annotated[str, Depends(_owner)]
Named = Annotated[Name, Depends(_name)]
Served = Annotated[Service, Depends(_service)]
public, private = APIRouter(), APIRouter()


@public.get("/health")
def health(service: Served) -> Response:
    problem = service.problem
    return JSONResponse({"status": problem or "ok"}, 503 if problem else 200)


@public.get("/metrics", dependencies=[Depends(_owner)])
def metrics(service: Served) -> Response:
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@private.get("/v1/model")
def model(service: Served) -> dict[str, Any]:
    return {
        "model_id": service.info.model_id,
        "checked_id": service.checked_id,
        "max_request_bytes": _largest_request(service),
        **service.evaluator.machine,
    }


@private.get("/v1/model/{file}")
def model_file(service: Served, file: str) -> Response:
    if file not in service.model_files:
        raise ServiceError(f"the client's half is {' and '.join(service.model_files)}", 404)
    return bodies.send(service.model_files[file], close=False)


@private.get("/v1/keys")
def key_sets(service: Served, owner: Owner) -> dict[str, Any]:
    return {"keys": service.keys.listing(owner)}


@private.get("/v1/keys/{id}")
def key_status(service: Served, name: Named) -> dict[str, Any]:
    return service.keys.status(name)


@private.put("/v1/keys/{id}")
async def upload_keys(
    service: Served,
    name: Named,
    request: Request,
    size: Annotated[int, Query(gt=0)],
    offset: Annotated[int, Query(ge=0)] = 0,
) -> dict[str, Any]:
    with service.keys.upload(name, offset, size) as path:
        bodies.check_length(request, size - offset)
        await bodies.append(request, path, size - offset)
        if file_size(path) == size:
            await run_in_threadpool(service.keys.complete, name)
    return service.keys.status(name)


@private.delete("/v1/keys/{id}", status_code=204)
def delete_keys(service: Served, name: Named) -> None:
    service.keys.delete(name)


@private.get("/v1/jobs")
def jobs(service: Served, owner: Owner) -> dict[str, Any]:
    return {"jobs": service.jobs.listing(owner)}


@private.put("/v1/jobs/{id}")
async def submit(
    service: Served,
    name: Named,
    request: Request,
    size: Annotated[int | None, Query(gt=0)] = None,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    if service.jobs.exists(name):
        return JSONResponse(service.jobs.status(name))
    if (whole := size or _largest_request(service)) > _largest_request(service):
        raise bodies.too_long(_largest_request(service))
    bodies.check_length(request, whole - offset)
    with service.jobs.upload(name, offset) as path:
        await bodies.append(request, path, whole - offset)
        if (received := file_size(path)) < (size or 0):
            return JSONResponse({"received": received}, 202)
        await run_in_threadpool(service.jobs.accept, name, service.keys.use)
    _log.info("Accepted a request of %d bytes", received)
    return JSONResponse(service.jobs.status(name), 201)


@private.get("/v1/jobs/{id}")
def job_status(service: Served, name: Named) -> dict[str, Any]:
    return service.jobs.status(name)


@private.get("/v1/jobs/{id}/result")
def result(service: Served, name: Named) -> Response:
    return bodies.send(service.jobs.open_result(name), close=True)


@private.delete("/v1/jobs/{id}", status_code=204)
def delete_job(service: Served, name: Named) -> None:
    service.jobs.delete(name)


@private.delete("/v1/conversations/{id}", status_code=204)
def delete_conversation(service: Served, name: Named) -> None:
    service.caches.delete(name)


def make_app(service: Any, gate: Gate, own: APIRouter = private) -> FastAPI:
    """Any service has `problem` and `metrics`. Its `own` routes are for those that `gate` knows."""
    # Traces would carry the routes, which name keys and jobs, to whatever collects them.
    app = FastAPI(openapi_url=None, telemetry={"tracing": False, "metrics": False, "logs": False})
    app.state.service, app.state.gate = service, gate
    app.include_router(public)
    app.include_router(own, dependencies=[Depends(_owner)])
    for kind in (FHEFormerError, OSError, HTTPException, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, _refuse)
    return app


def _largest_request(service: Service) -> int:
    """The default grows to hold one batch, or every request would be refused."""
    one_batch = service.info.forecast.request_bytes + MAX_HEADER
    limit = service.limits.max_request_mib
    return max(int(limit * 2**20), one_batch if limit == Limits.max_request_mib else 0)


def _refuse(request: Request, error: Exception) -> Response:
    status, message = 400, str(error)
    if isinstance(error, ServiceError):
        status = error.status or status
    elif isinstance(error, OSError):
        status, message = 507, f"the server's disk failed ({error.strerror}): try again later"
    elif isinstance(error, HTTPException):
        status, message = error.status_code, f"{error.detail}: check the route and its method"
    elif isinstance(error, RequestValidationError):
        message = "an upload needs ?size=BYTES&offset=BYTES, as whole numbers"
    _service(request).metrics.refusals.labels(status).inc()
    return JSONResponse({"error": message}, status, _HEADERS.get(status))
