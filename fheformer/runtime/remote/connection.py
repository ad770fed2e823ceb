"""Calls to a server, which wait out a restart, a full disk or a full queue. No key is here."""

from __future__ import annotations

import json
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.request import getproxies

import httpx2
from socksio import SOCKSError

from fheformer.errors import InputError, ServiceError, explained, printable
from fheformer.runtime.remote import local_secret
from fheformer.runtime.remote.protocol import DEFAULT_WAIT, TOKEN, TOKEN_RULE, is_loopback
from fheformer.runtime.remote.token_files import own_token
from fheformer.storage.container import atomic_file
from fheformer.system.paths import PathLike, user_path

_Result = TypeVar("_Result")

_PORTS = {"http": 80, "https": 443}
_PASSING = (408, 429, 502, 503, 504, 507)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 5.0
_TIMEOUT = httpx2.Timeout(120.0, connect=10.0)  # checking a set of keys takes a while
_MOST_JSON_BYTES = 1 << 22
_PROXIES = "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY"
_PROXY_REMEDY = "give it as http://HOST:PORT or socks5://HOST:PORT, or unset it"


class Connection:
    def __init__(
        self,
        url: str,
        token: str | None = None,
        token_file: PathLike | None = None,
        ca_file: PathLike | None = None,
        wait: float = DEFAULT_WAIT,
    ) -> None:
        """`wait` is how long, in seconds, to keep trying a server that has answered before."""
        try:
            address = httpx2.URL(url)
            usable = address.scheme in _PORTS and address.host and not address.userinfo
        except (httpx2.InvalidURL, TypeError):
            usable = False
        if not usable or not 0 < (address.port or 1) < 1 << 16:
            raise InputError("the URL must be like http://localhost:8000 or https://HOST:PORT")
        local, token = is_loopback(address.host), own_token(token, token_file)
        if token is not None and not TOKEN.fullmatch(token):
            raise InputError(f"a token is {TOKEN_RULE}: check yours")
        if token is not None and address.scheme == "http" and not local:
            raise InputError(
                f"over http, anyone on the way to {url} could copy your token: use https"
            )
        if not (isinstance(wait, int | float) and wait >= 0):
            raise InputError(f"`wait` must be a number of seconds, but is {wait!r}")
        self.url, self._wait, self._met = str(address).rstrip("/"), wait, False
        self._place = address.host, address.port or _PORTS[address.scheme]
        self._has_proxy = not local and bool(getproxies().keys() & {address.scheme, "all"})
        trust = True if ca_file is None else _trusting(ca_file)
        try:
            self._http = httpx2.Client(
                base_url=address,
                headers={"accept-encoding": "identity"}
                | ({"authorization": f"Bearer {token}"} if token else {}),
                verify=trust,
                timeout=_TIMEOUT,
                trust_env=not local,  # a proxy has another loopback
            )
        except (ValueError, httpx2.InvalidURL):  # whose message may hold a password
            raise InputError(f"{_PROXIES} cannot be used: {_PROXY_REMEDY}") from None

    def close(self) -> None:
        self._http.close()

    def call(
        self, method: str, route: str, patient: bool = True, reconnects: bool = True, **options: Any
    ) -> dict[str, Any]:
        """Return the JSON object that answers. `content` must be readable more than once.

        Without `reconnects`, only a server that says that it is busy is waited for.
        """

        def attempt() -> dict[str, Any]:
            with self._exchange(method, route, **options) as response:
                return {} if response.status_code == 204 else self._json(response)

        return self._retried(attempt, patient, reconnects)

    def read(self, method: str, route: str, most: int, **options: Any) -> bytes:
        def attempt() -> bytes:
            with self._exchange(method, route, **options) as response:
                return b"".join(self._limited(response, most))

        return self._retried(attempt, patient=True)

    def download(self, route: str, path: Path, most: int) -> None:
        def attempt() -> None:
            with self._exchange("GET", route) as response, atomic_file(path) as stream:
                stream.writelines(self._limited(response, most))

        self._retried(attempt, patient=True)

    def number(self, answer: dict[str, Any], name: str) -> float:
        if not (isinstance(value := answer.get(name), int | float) and 0 <= value < 1 << 62):
            raise self.stranger()
        return value

    def stranger(self) -> ServiceError:
        return ServiceError(f"{self.url} does not answer as `fheformer serve` does: check the URL")

    @contextmanager
    def _exchange(self, method: str, route: str, **options: Any) -> Iterator[httpx2.Response]:
        request = self._http.build_request(method, route, **options)
        if (secret := local_secret.find(*self._place)) is not None:
            # `localhost` has two addresses, and another user may be listening on the other.
            request.extensions["sni_hostname"] = request.url.host
            request.url = request.url.copy_with(host=secret.address)
            request.headers["authorization"] = f"Bearer {secret.token}"
        with closing(self._http.send(request, stream=True)) as response:
            if response.status_code == 401 and local_secret.find(*self._place) != secret:
                raise httpx2.ConnectError("it restarted", request=request)
            self._check(response)
            yield response

    def _retried(
        self, attempt: Callable[[], _Result], patient: bool, reconnects: bool = True
    ) -> _Result:
        deadline, pause = time.monotonic() + self._wait, _FIRST_PAUSE
        while True:
            try:
                return attempt()
            except httpx2.RequestError as error:
                remedy = "check the URL, and that the server runs"
                if self._has_proxy:
                    remedy += f". Calls go through {_PROXIES}, so check that too"
                if "certificate" in str(error).lower():
                    remedy = "give its certificate, or its issuer's, with `ca_file`"
                cause = str(error) or type(error).__name__
                failure = ServiceError(f"cannot reach {self.url} ({cause}): {remedy}")
                if not reconnects:
                    raise failure from error
            except SOCKSError as error:
                raise ServiceError(f"{_PROXIES} speaks no SOCKS 5: {_PROXY_REMEDY}") from error
            except ServiceError as error:
                if error.status not in _PASSING:
                    raise
                failure = error
            if not (patient and self._met) or time.monotonic() + pause > deadline:
                raise failure
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _check(self, response: httpx2.Response) -> None:
        if response.is_success:
            self._met = True
            return
        message = f"{self.url} answered {response.status_code}: check the URL, or try again later"
        if response.status_code == 413:
            message = f"a proxy at {self.url} refuses uploads of this size: have its limit raised"
        with suppress(ServiceError, KeyError):
            message = f"the server refused: {printable(self._json(response)['error'])}"
        raise ServiceError(message, response.status_code)

    def _json(self, response: httpx2.Response) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            answer = json.loads(b"".join(self._limited(response, _MOST_JSON_BYTES)))
            if isinstance(answer, dict):
                return answer
        raise self.stranger()

    def _limited(self, response: httpx2.Response, most: int) -> Iterator[bytes]:
        for chunk in response.iter_raw():  # never decompressed, so its size is what it seems
            if (most := most - len(chunk)) < 0:
                raise self.stranger()
            yield chunk


def _trusting(ca_file: PathLike) -> ssl.SSLContext:
    with explained(f"use {ca_file}", "give a certificate in PEM"):
        return ssl.create_default_context(cafile=user_path(ca_file))
