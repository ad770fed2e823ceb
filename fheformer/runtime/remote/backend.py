"""A server at a URL, as a session's back end."""

from __future__ import annotations

import sys
from typing import NamedTuple

from tqdm import tqdm

from fheformer.errors import FormatError
from fheformer.inputs.adapter import Prepared
from fheformer.ir.features import Feature
from fheformer.runtime.backends.base import ClientBackend
from fheformer.runtime.outputs import Outputs
from fheformer.runtime.remote.job_client import JobClient
from fheformer.runtime.remote.pending import PendingJobs, Record
from fheformer.storage.messages import Request, Response


class _Asked(NamedTuple):
    request: Request
    record: Record | None


class RemoteBackend(ClientBackend):
    supports, watched = frozenset(Feature) - {Feature.COMPARE, Feature.PROFILE}, True

    client: JobClient

    def __init__(self, client: JobClient) -> None:
        super().__init__(progress=client.progress)
        self.client, self.jobs = client, list[str]()
        self._pending = PendingJobs(client.key_dir / "jobs")

    def batches_at_once(self, streamed: bool) -> int:
        most = 0.99 * self.client.most_request_bytes  # less its header
        allowed = int(most // self.client.info.forecast.request_bytes)
        return max(min(super().batches_at_once(streamed), allowed), 1)

    def open(self, server_half: object, batches: int) -> None:
        self.client.upload_keys()

    def encrypt(self, inputs: Prepared) -> _Asked:
        client = self.client
        whose = " ".join((client.url, client.model_id, client.key_id)).encode()
        arrays = (x.tobytes() for x in vars(inputs).values() if hasattr(x, "tobytes"))
        return _Asked(client.encrypt(inputs), self._pending.claim([whose, *arrays]))

    def evaluate(self, request: _Asked | Request, progress: bool) -> Response:
        if isinstance(request, Request):  # a decoder's turn
            return self.client.evaluate(request)
        (fresh, record), client = request, self.client
        if record and record.job and (kept := record.response()):
            self._announce(record.job, "was answered before this query stopped")
            client.drop(record.job)
            return kept
        if record and (job := record.job) and client.has_job(job):
            self._announce(job, "is picked up where this query stopped")
        else:
            if record:
                record.note(fresh.digest)
            self._announce(job := client.submit(fresh), "is submitted")
        return client.collect(job, progress, record.keep if record else None)

    def decrypt(self, response: Response, request: _Asked | Request) -> Outputs:
        if isinstance(request, Request):
            return self.client.decrypt(response, request=request)
        # It is tied to its job already, which may be that of an earlier encryption.
        if (response.inputs, response.turn) != (request.request.inputs, None):
            raise FormatError("the response answers another request: ask again")
        return self.client.decrypt(response)

    def forget(self, conversation: str) -> None:
        self.client.forget(conversation)

    def settle(self, answered: bool) -> None:
        self._pending.release(answered)

    def _announce(self, job: str, event: str) -> None:
        self.jobs.append(job)
        if self.progress:
            tqdm.write(f"Job {job} {event}.", file=sys.stderr)
