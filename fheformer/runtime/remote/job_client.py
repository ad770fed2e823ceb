"""A client's steps with a server, one by one: its keys, and a job from submission to result."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fheformer.errors import FHEFormerError, FormatError, ServiceError, printable
from fheformer.runtime.base_client import BaseClient
from fheformer.runtime.key_folder import KeyFolder
from fheformer.runtime.remote import account
from fheformer.runtime.remote.connection import Connection
from fheformer.runtime.remote.protocol import DEFAULT_WAIT, State
from fheformer.runtime.remote.served_model import ServedModel
from fheformer.runtime.remote.uploads import Uploader
from fheformer.storage.container import MAX_HEADER
from fheformer.storage.keys import OTHER_RECIPE, KeyFile
from fheformer.storage.messages import MOST_INPUTS, Request, Response
from fheformer.system.background import sleep
from fheformer.system.memory import format_size
from fheformer.system.paths import PathLike, file_size
from fheformer.system.progress import share_bar

_FIRST_POLL, _LONGEST_POLL = 0.05, 1.0
_KEEPING_KEYS = " The server's operator can avoid that, by converting with `like`."
_log = logging.getLogger("fheformer.client")


class JobClient(BaseClient):
    """A client that keeps its keys in a folder, and has a server run its requests as jobs."""

    _instead_of_pickling = "call Client.from_url with the same key folder"

    def __init__(
        self,
        url: str,
        key_dir: PathLike,
        *,
        model_id: str | None = None,
        token: str | None = None,
        token_file: PathLike | None = None,
        ca_file: PathLike | None = None,
        wait: float = DEFAULT_WAIT,
        threads: int | None = None,
        progress: bool = True,
        allow_insecure: bool = False,
    ) -> None:
        """`model_id` refuses any other model. The token is by default in FHEFORMER_TOKEN.

        `wait` is how many seconds to keep trying a server that has gone away or is busy.
        """
        self._server = Connection(url, token, token_file, ca_file, wait)
        self._uploader, self._keys = Uploader(self._server), KeyFolder(key_dir)
        self.url, self.key_dir, self.progress = self._server.url, self._keys.path, progress
        self.notes: list[str] = []  # what has been logged: a changed model, and why keys were sent
        served = ServedModel(self._server, self.key_dir, model_id)
        with self._keys.locked():
            model = served.fetch()
            self.served, self.model_id, self.model_change = served.offer, served.id, served.change()
            if self.model_change is not None:
                self._note(self.model_change)
            model.info.require_secure(allow_insecure)
            self._keys = self._keys.for_model(model.info)
            secret = self._keys.secret if self._keys.secret.exists() else None
            super().__init__(model, secret, threads=threads, allow_insecure=allow_insecure)
            if secret is None:
                self.save_secret_key(self._keys.secret)
            served.remember()
        self.most_request_bytes = self._server.number(self.served, "max_request_bytes")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r}, {self.info.summary}, key_id={self.key_id!r})"

    def evaluate(self, request: Request) -> Response:
        """Submit a job and wait for it. It is then deleted, as it is after Ctrl-C.

        Args:
            request: What `encrypt` returned.

        Returns:
            The response, for `decrypt`.

        Raises:
            ServiceError: The server refused the call, or could not be reached in time.
        """
        response = self.collect(self.submit(request), self.progress)
        response.require_answer_to(request)
        return response

    def submit(self, request: Request) -> str:
        """Hand a request to the server, with the keys if it lacks them, and do not wait.

        Args:
            request: What `encrypt` returned.

        Returns:
            The job's id. The same request makes the same job.

        Raises:
            ServiceError: The server refused the call, or could not be reached in time.
        """
        Request.require(request, self.info.model_id, self.key_id)
        self.upload_keys()
        job = request.digest
        self._uploader.send_request(account.route("jobs", job), b"".join(request.encode()))
        return job

    def status(self, job: str) -> dict[str, Any]:
        """Ask how far a job is.

        Args:
            job: The id that `submit` returned.

        Returns:
            Its `state`, its `progress` from 0 to 1, the number of jobs `ahead`, and any `error`.

        Raises:
            ServiceError: The server has no such job, or could not be reached.
        """
        return self._server.call("GET", account.route("jobs", job))

    def has_job(self, job: str) -> bool:
        try:
            return self.status(job).get("state") in (State.QUEUED, State.RUNNING, State.DONE)
        except ServiceError as error:
            if error.status != 404:
                raise
            return False

    def result(self, job: str, progress: bool | None = None) -> Response:
        """Wait for a job, and fetch its response.

        Args:
            job: The id that `submit` returned.
            progress: Whether to show a progress bar. The default is the client's own setting.

        Returns:
            The response, for `decrypt`.

        Raises:
            ServiceError: The job failed or is unknown, or the server could not be reached.
            FormatError: The response answers another request.
        """
        with share_bar("Evaluating", self.progress if progress is None else progress) as heard:
            self._follow(job, heard)
        most = MOST_INPUTS * self.info.forecast.response_bytes + MAX_HEADER
        with tempfile.TemporaryDirectory() as folder:
            route, path = f"{account.route('jobs', job)}/result", Path(folder, job)
            self._server.download(route, path, most)
            response = Response.load(path, "the server's response")
        # A job's id is its request's digest. Version 0.1 tied a result to it only by its file name.
        if response.request_digest not in (None, job):
            raise FormatError(
                "the server's response answers another request: delete the job, and submit it again"
            )
        return replace(response, request_digest=job)

    def collect(
        self, job: str, progress: bool, keep: Callable[[Response], None] | None = None
    ) -> Response:
        """As `result`, but the job is then deleted, once `keep` has had the response."""
        try:
            response = self.result(job, progress)
        except KeyboardInterrupt:
            self.drop(job)
            raise
        if keep is not None:
            keep(response)
        self.drop(job)
        return response

    def jobs(self) -> list[dict[str, Any]]:
        """List the jobs that your token has on the server.

        Returns:
            The `id` and the status of each.

        Raises:
            ServiceError: The server refused the call, or could not be reached in time.
        """
        return account.listing(self._server, "jobs")

    def delete(self, job: str) -> None:
        """Cancel a job, or remove its result from the server.

        Args:
            job: The id that `submit` returned.

        Raises:
            ServiceError: The server refused the call, or could not be reached in time.
        """
        self._server.call("DELETE", account.route("jobs", job))

    def drop(self, job: str) -> None:
        """As `delete`, but left to expire if that fails."""
        with suppress(ServiceError):
            self._server.call("DELETE", account.route("jobs", job), patient=False)

    def forget(self, conversation: str) -> None:
        """Have the server delete a decoder's cache."""
        with suppress(ServiceError):  # it will expire
            self._server.call("DELETE", f"/v1/conversations/{conversation}", patient=False)

    def key_sets(self) -> list[dict[str, Any]]:
        """List the sets of evaluation keys that your token has uploaded.

        Returns:
            The `id`, the size and the last use of each.

        Raises:
            ServiceError: The server refused the call, or could not be reached in time.
        """
        return account.listing(self._server, "keys")

    def delete_keys(self, key_id: str | None = None) -> None:
        """Remove a set of evaluation keys from the server.

        Args:
            key_id: An id from `key_sets`. The default is this client's own.

        Raises:
            ServiceError: The server refused the call, or could not be reached in time.
        """
        self._server.call("DELETE", account.route("keys", key_id or self.key_id))

    def upload_keys(self) -> None:
        """Send what the server lacks of the evaluation keys, making them first if need be."""
        route, path = account.route("keys", self.key_id), self._keys.evaluation
        if (status := self._server.call("GET", route)).get("complete"):
            return
        with self._keys.locked():
            if not (self._renew_if_unusable() or status.get("received")):
                self._note(
                    "The server does not have your keys, so they are uploaded: it has never had "
                    "them, or they expired or were deleted."
                )
            try:
                self._uploader.send_keys(route, path, self.progress)
            except ServiceError as error:
                if error.status != 400:
                    raise
                # The server's start was of an earlier file, or ours has been damaged since.
                self._renew_if_unusable(verify=True)
                self._uploader.send_keys(route, path, self.progress)

    def close(self) -> None:
        """Close the connection to the server."""
        self._server.close()

    def _renew_if_unusable(self, verify: bool = False) -> bool:
        size = format_size(self.info.forecast.key_bytes)
        if self._keys.evaluation.exists():
            if (fault := self._fault_of_keys(verify)) is None:
                return False
            self._note(f"New keys of {size} are made and uploaded, since {fault}")
        elif self._keys.path != self.key_dir:
            self._note(
                f"New keys of {size} are made in {self._keys.path} and uploaded. Those in "
                f"{self.key_dir} stay, but do not fit, since {OTHER_RECIPE}.{_KEEPING_KEYS}"
            )
        elif self.progress:
            _log.warning(
                "%s has no keys yet, so %s are made and uploaded once.", self.key_dir, size
            )
        self._keys.renew_evaluation(self, self.progress)
        return True

    def _fault_of_keys(self, verify: bool) -> str | None:
        path = self._keys.evaluation
        try:
            keys = KeyFile.read(path, verify=verify)
        except FHEFormerError:
            return f"{path} is damaged."
        if keys.key_id != self.key_id:
            return f"{path} belongs to another secret key."
        if (misfit := keys.misfit(self.info)) is not None:
            return f"yours were made for another model: {misfit}.{_KEEPING_KEYS}"
        if file_size(path) > self.info.forecast.key_bytes + MAX_HEADER:
            return "yours were made for a larger model, and are more than the server takes."
        return None

    def _note(self, text: str) -> None:
        self.notes.append(text)
        _log.warning("%s", text)

    def _follow(self, job: str, report: Callable[[float], None]) -> None:
        pause = _FIRST_POLL
        while (status := self.status(job)).get("state") != State.DONE:
            if status.get("state") not in (State.QUEUED, State.RUNNING):
                self.drop(job)
                raise ServiceError(f"the job failed: {printable(status.get('error'))}")
            report(self._server.number(status, "progress"))
            sleep(pause)
            pause = min(1.5 * pause, _LONGEST_POLL)
        report(1)
