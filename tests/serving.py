"""`fheformer serve` as a process of its own, and a proxy in front of it, on loopback."""

import re
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx2

TOKENS = {name: f"{name}-0123456789abcdef" for name in ("first", "second", "third", "fourth")}


def certificate(folder, name="IP:127.0.0.1"):
    """Return the files of a certificate that signs itself, and of its key."""
    cert, key = folder / "cert.pem", folder / "key.pem"
    make = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName={name}"
    subprocess.run([*make.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    return cert, key


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Served:
    def __init__(self, folder, root, *options, tokens=True, own_state=True):
        self.state, self.log, self.port = root / "state", root / "log", 0
        self._command = [sys.executable, "-m", "fheformer", "serve", folder, "--threads", 1]
        self._command += [*options, *["--state-dir", self.state] * own_state]
        if "--key-memory-gib" not in options:
            self._command += ["--key-memory-gib", 0.2]
        if tokens:
            (root / "tokens").write_text("".join(f"{n} {t}\n" for n, t in TOKENS.items()))
            self._command += ["--tokens", root / "tokens"]

    def start(self):
        """A later start takes the same port."""
        with open(self.log, "w") as log:
            command = map(str, [*self._command, "--port", self.port])
            self.process = subprocess.Popen(list(command), stdout=log, stderr=log)

        def listening():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"Listening on (\S+:(\d+))\n", self.log.read_text())

        self.url, self.port = until(listening).groups()
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def call(self, method, route, who="first", headers=(), **options):
        headers = dict(headers) | ({"authorization": f"Bearer {TOKENS[who]}"} if who else {})
        return httpx2.request(method, self.url + route, headers=headers, trust_env=False, **options)

    def metric(self, name):
        text = self.call("GET", "/metrics").text
        return float(re.search(rf"^{re.escape(name)} (\S+)", text, re.MULTILINE)[1])

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


class Call(NamedTuple):
    method: str
    route: str
    headers: dict
    body: bytes


class Proxy(ThreadingHTTPServer):
    """A reverse proxy that adds no header. It lists the calls in `seen`, and passes the answer to
    a route in `changes` through that function. It hangs up on a body of over `most` bytes.
    """

    def __init__(self, target, port=0, most=float("inf")):
        super().__init__(("127.0.0.1", port), _Forward)
        self.url, self.seen, self.changes = f"http://127.0.0.1:{self.server_port}", [], {}
        self.most = most
        self.upstream = httpx2.Client(base_url=target, trust_env=False, timeout=60)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.upstream.close()


class _Forward(BaseHTTPRequestHandler):
    def forward(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        if (length := int(headers.get("content-length", 0))) > self.server.most:
            return
        body = self.rfile.read(length)
        self.server.seen.append(Call(self.command, self.path, headers, body))
        passed = {name: value for name, value in headers.items() if name != "host"}
        answer = self.server.upstream.request(self.command, self.path, headers=passed, content=body)
        content = self.server.changes.get(self.path, bytes)(answer.content)
        self.send_response_only(answer.status_code)
        self.send_header("content-length", len(content))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_DELETE = forward
