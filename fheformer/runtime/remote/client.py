"""A Client that has a server to send its requests to."""

from __future__ import annotations

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fheformer.errors import FHEFormerError, FormatError, InputError, ServiceError, printable
from fheformer.inputs.texts import Texts
from fheformer.inputs.tokens import Tokens
from fheformer.ir.features import Feature
from fheformer.runtime.backends.base import ClientBackend
from fheformer.runtime.base_client import BaseClient
from fheformer.runtime.generation.prompts import Prompt, prompt_ids
from fheformer.runtime.generation.sampling import Decoding
from fheformer.runtime.key_folder import KeyFolder
from fheformer.runtime.outputs import OnOutOfRange, Outputs
from fheformer.runtime.remote.connection import Connection
from fheformer.runtime.remote.protocol import DEFAULT_WAIT, State
from fheformer.runtime.remote.served_model import ServedModel
from fheformer.runtime.session import Session
from fheformer.storage.container import MAX_HEADER
from fheformer.storage.ids import ID_DIGITS, is_id
from fheformer.storage.keys import KeyFile
from fheformer.storage.messages import MOST_INPUTS, Request, Response
from fheformer.system.background import run_ahead, sleep
from fheformer.system.paths import PathLike, file_size
from fheformer.system.progress import progress_bar

_UPLOAD_CHUNK = 1 << 25
_MOST_CONFLICTS = 90  # a second apart, which outlasts the server's patience with a dead upload
_FIRST_POLL, _LONGEST_POLL, _BAR_STEPS = 0.05, 1.0, 1000
_log = logging.getLogger("fheformer.client")


class RemoteClient(BaseClient):
    """On first use it fetches its half of the model, and makes and uploads its keys."""

    def __init__(
        self,
        url: str,
        key_dir: PathLike,
        *,
        model_id: str | None = None,
        retry_spoiled: bool = False,
        token: str | None = None,
        ca_file: PathLike | None = None,
        wait: float = DEFAULT_WAIT,
        threads: int | None = None,
        progress: bool = True,
        allow_insecure: bool = False,
    ) -> None:
        """`model_id` refuses any other model, and `retry_spoiled` applies to every `query`.

        `wait` is how many seconds to keep trying a server that has gone away or is busy.
        """
        self._server, self._keys = Connection(url, token, ca_file, wait), KeyFolder(key_dir)
        self._progress, self._retry_spoiled = progress, retry_spoiled
        served = ServedModel(self._server, self._keys.path, model_id)
        with self._keys.locked():
            model = served.fetch()
            self.served, self.model_id, self.model_change = served.offer, served.id, served.change()
            if self.model_change is not None:
                _log.warning("%s", self.model_change)
            secret = self._keys.secret if self._keys.secret.exists() else None
            super().__init__(model, secret, threads=threads, allow_insecure=allow_insecure)
            if secret is None:
                self.save_secret_key(self._keys.secret)
            served.remember()

    def query(
        self,
        texts: Texts | Tokens,
        text_pair: str | None = None,
        *,
        truncate: bool = False,
        retry_spoiled: bool = False,
        on_out_of_range: OnOutOfRange = "raise",
    ) -> Outputs:
        """Encrypt, have the server evaluate, and decrypt.

        `retry_spoiled` sends a spoiled batch again in halves, which shows the server which of its
        inputs were flagged.
        """
        inputs = self.half.adapter.prepare(texts, text_pair, truncate)
        return self.session(retry_spoiled).outputs(inputs, on_out_of_range)

    def generate(self, prompt: Prompt, **decoding: Any) -> Iterator[str]:
        """Yield a decoder's new text so far, after each token. The options are `Decoding`'s."""
        ids = prompt_ids(self.half, prompt, settings := Decoding(**decoding))
        texts = (new.text for new in self.session().generate(ids, settings))
        # A server would see the time that a caller spends on each token, and so where they end.
        yield from texts if settings.stop_early else run_ahead(texts)

    def session(self, retry_spoiled: bool = False) -> Session:
        backend = _RemoteBackend(self, self._number(self.served, "max_request_bytes"))
        return Session(backend, self.half, retry_spoiled=retry_spoiled or self._retry_spoiled)

    def forget(self, conversation: str) -> None:
        """Have the server delete a decoder's cache."""
        self._drop(f"/v1/conversations/{conversation}")

    def evaluate(self, request: Request) -> Response:
        """Submit a job and wait for it. It is then deleted, as it is after Ctrl-C."""
        job = self.submit(request)
        try:
            response = self.result(job)
        except KeyboardInterrupt:
            self._drop(_job_route(job))
            raise
        self._drop(_job_route(job))
        response.require_answer_to(request)
        return response

    def submit(self, request: Request) -> str:
        """Return the job's id. The same request makes the same job."""
        Request.require(request, self.info.model_id, self.key_id)
        self.upload_keys()
        parts = list(request.encode())
        job, size = parts[-1].hex()[:ID_DIGITS], str(sum(map(len, parts)))
        self._server.call("PUT", f"/v1/jobs/{job}", content=parts, headers={"content-length": size})
        return job

    def status(self, job: str) -> dict[str, Any]:
        """Return its `state`, its `progress` from 0 to 1, the jobs `ahead`, and any `error`."""
        return self._server.call("GET", _job_route(job))

    def result(self, job: str) -> Response:
        """Wait for a job, and fetch its response. One to any other request is refused."""
        with progress_bar("Evaluating", [1] * _BAR_STEPS, self._progress) as advance:
            self._follow(job, lambda share: advance(int(min(share, 1) * _BAR_STEPS)))
        most = MOST_INPUTS * self.info.forecast.response_bytes + MAX_HEADER
        with tempfile.TemporaryDirectory() as folder:
            self._server.download(f"{_job_route(job)}/result", path := Path(folder, job), most)
            response = Response.load(path, "the server's response")
        # A job's id is its request's digest. Version 0.1 tied a result to it only by its file name.
        if response.request_digest not in (None, job):
            raise FormatError(
                "the server's response answers another request: delete the job, and submit it again"
            )
        return replace(response, request_digest=job)

    def delete(self, job: str) -> None:
        """Cancel a job, or remove its result from the server."""
        self._server.call("DELETE", _job_route(job))

    def delete_keys(self) -> None:
        """Remove this client's evaluation keys from the server."""
        self._server.call("DELETE", f"/v1/keys/{self.key_id}")

    def upload_keys(self) -> None:
        """Send what the server lacks of the evaluation keys, making them first if need be."""
        if self._server.call("GET", f"/v1/keys/{self.key_id}").get("complete"):
            return
        with self._keys.locked():
            if not self._has_keys():
                self._keys.renew_evaluation(self, self._progress)
            try:
                self._send_keys()
            except ServiceError as error:
                if error.status != 400:
                    raise
                # The server's start was of an earlier file, or ours has been damaged since.
                if not self._has_keys(verify=True):
                    self._keys.renew_evaluation(self, self._progress)
                self._send_keys()

    def close(self) -> None:
        self._server.close()

    def _has_keys(self, verify: bool = False) -> bool:
        with suppress(FHEFormerError):
            keys = KeyFile.read(self._keys.evaluation, verify=verify)
            # Keys for a larger model may fit, and still be more than the server takes.
            small = file_size(self._keys.evaluation) <= self.info.forecast.key_bytes + MAX_HEADER
            return keys.key_id == self.key_id and keys.fits(self.info) and small
        return False

    def _send_keys(self) -> None:
        route, size, conflicts = f"/v1/keys/{self.key_id}", file_size(self._keys.evaluation), 0
        steps = [1] * -(-size // _UPLOAD_CHUNK)
        with (
            open(self._keys.evaluation, "rb") as file,
            progress_bar("Uploading keys", steps, self._progress) as advance,
        ):
            while not (status := self._server.call("GET", route)).get("complete"):
                if (offset := int(self._number(status, "received"))) > size:
                    self.delete_keys()
                    offset = 0
                advance(offset // _UPLOAD_CHUNK)
                file.seek(offset)
                place, chunk = {"offset": offset, "size": size}, file.read(_UPLOAD_CHUNK)
                try:
                    self._server.call("PUT", route, params=place, content=chunk)
                except ServiceError as error:
                    # A chunk that was sent again finds that part of it had arrived.
                    if error.status != 409 or (conflicts := conflicts + 1) > _MOST_CONFLICTS:
                        raise
                    time.sleep(_LONGEST_POLL)
            advance(len(steps))

    def _follow(self, job: str, report: Callable[[float], None]) -> None:
        pause = _FIRST_POLL
        while (status := self.status(job)).get("state") != State.DONE:
            if status.get("state") not in (State.QUEUED, State.RUNNING):
                self._drop(_job_route(job))
                raise ServiceError(f"the job failed: {printable(status.get('error'))}")
            report(self._number(status, "progress"))
            sleep(pause)
            pause = min(1.5 * pause, _LONGEST_POLL)
        report(1)

    def _drop(self, route: str) -> None:
        with suppress(ServiceError):  # it will expire
            self._server.call("DELETE", route, patient=False)

    def _number(self, answer: dict[str, Any], name: str) -> float:
        if not (isinstance(value := answer.get(name), int | float) and 0 <= value < 1 << 62):
            raise self._server.stranger()
        return value


class _RemoteBackend(ClientBackend):
    supports, watched = frozenset(Feature) - {Feature.COMPARE, Feature.PROFILE}, True

    client: RemoteClient

    def __init__(self, client: RemoteClient, most_bytes: float) -> None:
        super().__init__()
        self.client, self._most_bytes = client, 0.99 * most_bytes  # of a request, less its header

    def batches_at_once(self, streamed: bool) -> int:
        allowed = int(self._most_bytes // self.client.info.forecast.request_bytes)
        return max(min(super().batches_at_once(streamed), allowed), 1)

    def open(self, server_half: object, batches: int) -> None:
        self.client.upload_keys()

    def evaluate(self, request: Request, progress: bool) -> Response:
        return self.client.evaluate(request)

    def forget(self, conversation: str) -> None:
        self.client.forget(conversation)


def _job_route(job: str) -> str:
    if not is_id(job):
        raise InputError(f"{job!r:.50} is not a job's id: give what `submit` returned")
    return f"/v1/jobs/{job}"
