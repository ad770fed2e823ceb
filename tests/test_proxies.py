"""A client and a server with a proxy between them, all on loopback."""

import os
import shutil
import socket
import socketserver
import subprocess
import threading
from contextlib import closing, contextmanager, suppress

import numpy as np
import pytest
from serving import TOKENS, Proxy, Served, certificate, until

from fheformer import Client, FHEFormerError

TEXTS = ["a gripping film", "a dull story"]
TOY = {"allow_insecure": True, "progress": False, "token": TOKENS["first"], "wait": 0}
NGINX = shutil.which("nginx", path=f"{os.defpath}:/usr/sbin")
# This only keeps nginx's files in the test's folder.
AROUND_A_SITE = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path other; uwsgi_temp_path other; scgi_temp_path other;
    {}
}}
"""
LEAST_SITE = """server {{
    listen 443 ssl;
    ssl_certificate /etc/fheformer/cert.pem; ssl_certificate_key /etc/fheformer/key.pem;
    location / {{ proxy_pass {}; {} }}
}}"""
needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")


@contextmanager
def nginx(folder, site):
    """Move the site to loopback and to a new certificate, and yield its URL and that."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    cert, _ = certificate(folder)
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}")
    site = site.replace("/etc/fheformer", str(folder))
    (folder / "nginx.conf").write_text(AROUND_A_SITE.format(site))
    with subprocess.Popen([NGINX, "-e", "stderr", "-p", folder, "-c", "nginx.conf"]) as process:
        try:
            until((folder / "nginx.pid").exists, 20)
            yield f"https://127.0.0.1:{port}", cert
        finally:
            process.kill()


def check(client, toy_model, texts=TEXTS):
    with closing(client):
        found = client.query(texts).logits
    np.testing.assert_allclose(found, toy_model.reference(texts), atol=0.05)


@needs_openssl
@pytest.mark.skipif(not NGINX, reason="needs nginx")
@pytest.mark.parametrize("more", ["", "client_max_body_size 40k;"])
def test_a_first_query_passes_nginx(toy_folder, toy_model, tmp_path, more):
    assert toy_model.info.forecast.key_bytes > 1 << 22
    assert 8 * toy_model.info.forecast.request_bytes > 40 << 10
    with (
        Served(toy_folder, tmp_path) as server,
        nginx(tmp_path, LEAST_SITE.format(server.url, more)) as (url, cert),
    ):
        check(Client.from_url(url, tmp_path / "keys", ca_file=cert, **TOY), toy_model, TEXTS * 4)


def test_a_proxy_that_hangs_up_gets_smaller_pieces(toy_folder, toy_model, tmp_path):
    with Served(toy_folder, tmp_path) as server, Proxy(server.url, most=300_000) as proxy:
        check(Client.from_url(proxy.url, tmp_path / "keys", **TOY), toy_model)
        assert max(len(call.body) for call in proxy.seen) == 1 << 18


def test_a_request_arrives_in_pieces_that_may_repeat(toy_folder, tmp_path):
    with Served(toy_folder, tmp_path, "--max-jobs", 1) as server:
        (client := Client.from_url(server.url, tmp_path / "keys", **TOY)).upload_keys()
        data = b"".join((request := client.encrypt("good")).encode())

        def put(start, stop, job=request.digest):
            route = f"/v1/jobs/{job}?size={len(data)}&offset={start}"
            return server.call("PUT", route, content=data[start:stop]).status_code

        assert [put(100, 200), put(0, 100), put(100, 300), put(100, 200)] == [416, 202, 202, 202]
        assert put(0, 100, "0" * 32) == 403
        assert [each["state"] for each in client.jobs()] == ["uploading"]
        client.delete(request.digest)
        assert [put(200, None), put(0, 200), put(200, None), put(200, None)] == [416, 202, 201, 200]
        assert client.decrypt(client.result(request.digest)).status == ["ok"]


class Socks(socketserver.BaseRequestHandler):
    """Connects every caller to the server's `port` on loopback, whatever name it asks for."""

    def handle(self):
        self.request.recv(256)
        self.request.sendall(b"\5\0")
        self.server.asked.append(self.request.recv(256))
        self.request.sendall(b"\5\0\0\1" + bytes(6))
        with socket.create_connection(("127.0.0.1", self.server.port)) as upstream:
            threading.Thread(target=relay, args=(upstream, self.request), daemon=True).start()
            relay(self.request, upstream)


def relay(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)


@needs_openssl
def test_a_socks_proxy_works_or_is_named(toy_folder, toy_model, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    cert, key = certificate(tmp_path, "DNS:server.test")
    with (
        Served(toy_folder, tmp_path, "--tls-cert", cert, "--tls-key", key) as server,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as socks,
    ):
        socks.port, socks.asked, socks.daemon_threads = int(server.port), [], True
        threading.Thread(target=socks.serve_forever, args=(0.02,), daemon=True).start()
        place, options = f"127.0.0.1:{socks.server_address[1]}", {"ca_file": cert, **TOY}
        monkeypatch.setenv("ALL_PROXY", f"socks5://{place}")
        check(Client.from_url("https://server.test", tmp_path / "keys", **options), toy_model)
        assert b"server.test" in socks.asked[0]
        socks.shutdown()
        monkeypatch.setenv("ALL_PROXY", f"socks4://user:secret@{place}")
        with pytest.raises(FHEFormerError, match=r"^the proxy in .* socks5://HOST:PORT"):
            Client.from_url("https://server.test", tmp_path / "keys", **options)
