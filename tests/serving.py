"""`fheformer serve` as a process of its own, on loopback."""

import re
import subprocess
import sys
import time

import httpx2

TOKENS = {name: f"{name}-0123456789abcdef" for name in ("first", "second", "third", "fourth")}


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Served:
    def __init__(self, folder, root, *options, tokens=True):
        self.state, self.log, self.port = root / "state", root / "log", 0
        self._command = [sys.executable, "-m", "fheformer", "serve", folder, *options]
        self._command += ["--state-dir", self.state, "--threads", 1]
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
