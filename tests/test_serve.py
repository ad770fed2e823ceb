"""A server over HTTP: its answers, its limits, and what it survives."""

import json
import os
import resource
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import httpx2
import numpy as np
import pytest
from serving import TOKENS, Proxy, Served, certificate, until
from support import python

from fheformer import Client, FHEFormerError, commands
from fheformer.errors import ServiceError

TEXTS = ["a gripping film", "a dull story", "not very good", "how do vaccines work"]
LONG_JOB = TEXTS * 8
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")


@pytest.fixture(scope="module")
def keys(toy_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    commands.keygen(toy_folder, folder, allow_insecure=True, progress=False)
    return folder


@pytest.fixture(scope="module")
def server(toy_folder, tmp_path_factory):
    with Served(toy_folder, tmp_path_factory.mktemp("server"), "--queue", 4) as served:
        yield served


def connect(server, keys, who="first", **options):
    toy = {"allow_insecure": True, "progress": False, "threads": 1}
    return Client.from_url(server.url, keys, token=TOKENS.get(who), **toy, **options)


def refusal(call, *arguments):
    with pytest.raises(ServiceError) as caught:
        call(*arguments)
    return caught.value.status


def check(client, job, toy_model, texts):
    found = client.decrypt(client.result(job)).logits
    np.testing.assert_allclose(found, toy_model.reference(texts), atol=0.05)


def local_secret(server):
    (path,) = Path(os.environ["XDG_STATE_HOME"]).glob(f"fheformer/local/*-127.0.0.1-{server.port}")
    return path


def running(client, job):
    until(lambda: client.status(job)["progress"] > 0)
    assert client.status(job)["state"] == "running"


def test_query_fetches_the_model_makes_keys_and_gets_the_answer(server, toy_model, tmp_path):
    (tmp_path / "token").write_text(TOKENS["second"] + "\r\n", encoding="utf-8-sig")
    options = ["--key-dir", tmp_path / "keys", "--token-file", tmp_path / "token", "--json"]
    for text in TEXTS[:2]:
        done = python(
            "-m", "fheformer", "query", server.url, "--text", text, *options, "--allow-insecure"
        )
        assert done.returncode == 0, done.stderr
        (result,) = json.loads(done.stdout)["results"]
        np.testing.assert_allclose(result["logits"], toy_model.reference(text)[0], atol=0.05)
        assert ("Uploading keys" in done.stderr) == (text == TEXTS[0])
    assert not list(server.state.glob("jobs/*"))
    # Past its first line, the log has sizes and times alone.
    for line in server.log.read_text().splitlines()[1:]:
        assert line.split(maxsplit=2)[2].startswith(("Accepted a request of", "A job ended after"))


def test_a_server_cannot_talk_a_client_into_toy_parameters(server, tmp_path):
    with pytest.raises(FHEFormerError, match="toy parameters"):
        Client.from_url(server.url, tmp_path, token=TOKENS["first"])


def test_four_clients_get_their_own_answers_within_the_key_memory(toy_folder, toy_model, tmp_path):
    one_set = toy_model.info.forecast.key_memory_bytes
    with Served(toy_folder, tmp_path, "--key-memory-gib", 2.5 * one_set / 2**30) as server:

        def ask(who, text):
            return connect(server, tmp_path / who, who).query(text).logits[0]

        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(ask, TOKENS, TEXTS))
        np.testing.assert_allclose(found, toy_model.reference(TEXTS), atol=0.05)
        assert server.metric("fheformer_key_sets") == 4
        assert server.metric("fheformer_key_memory_bytes") == 2 * one_set


def test_a_client_reaches_nothing_of_anothers(server, keys, toy_model):
    client = connect(server, keys)
    request = client.encrypt(TEXTS[0])
    job = client.submit(request)
    own = [("GET", f"/v1/jobs/{job}"), ("GET", f"/v1/jobs/{job}/result")]
    own += [("DELETE", f"/v1/jobs/{job}"), ("DELETE", f"/v1/keys/{client.key_id}")]
    for method, route in own:
        assert server.call(method, route, "third").status_code == 404
    for method, route in [*own, ("GET", "/metrics"), ("GET", "/v1/model/client.fhe")]:
        assert server.call(method, route, None).status_code == 401
    assert not server.call("GET", f"/v1/keys/{client.key_id}", "third").json()["complete"]
    borrowed = server.call("PUT", f"/v1/jobs/{job}", "third", content=b"".join(request.encode()))
    assert borrowed.status_code == 409
    assert server.call("GET", "/health", None).json() == {"status": "ok"}
    check(client, job, toy_model, TEXTS[:1])


def test_the_queue_is_bounded_and_jobs_are_unique_and_can_be_cancelled(server, keys, toy_model):
    client = connect(server, keys, wait=0)
    requests = [client.encrypt(texts) for texts in (LONG_JOB, *TEXTS)]
    jobs = list(map(client.submit, requests[:4]))
    assert client.submit(requests[1]) == jobs[1]
    assert refusal(client.submit, requests[4]) == 429
    running(client, jobs[0])
    assert client.status(jobs[3])["ahead"] == 3
    for job in (jobs[2], jobs[1], jobs[0]):
        client.delete(job)
        assert refusal(client.status, job) == 404
    check(client, jobs[3], toy_model, TEXTS[2:3])
    assert server.metric('fheformer_jobs_total{outcome="cancelled"}') == 1


def test_an_upload_resumes_after_a_broken_connection_and_a_kill(toy_folder, keys, tmp_path):
    data = (keys / "evaluation.keys").read_bytes()
    with Served(toy_folder, tmp_path) as server:
        client = connect(server, keys)
        route = f"/v1/keys/{client.key_id}"
        with socket.create_connection(("127.0.0.1", server.port)) as line:
            head = f"PUT {route}?size={len(data)} HTTP/1.1\r\nhost: localhost\r\n"
            head += (
                f"authorization: Bearer {TOKENS['first']}\r\ncontent-length: {len(data)}\r\n\r\n"
            )
            line.sendall(head.encode() + data[: len(data) // 2])
        until(lambda: server.call("GET", route).json()["received"] > len(data) // 4)
        server.kill()
        received = server.start().call("GET", route).json()["received"]
        assert len(data) // 4 < received <= len(data) // 2
        assert server.call("PUT", f"{route}?size={len(data)}", content=b"x").status_code == 409
        client.upload_keys()
        assert [path.read_bytes() for path in server.state.glob("keys/*")] == [data]


def test_a_damaged_start_of_an_upload_is_sent_again(server, keys):
    client = connect(server, keys, "fourth")
    size = (keys / "evaluation.keys").stat().st_size
    server.call("PUT", f"/v1/keys/{client.key_id}?size={size}", "fourth", content=b"wrong")
    assert client.query(TEXTS[0]).status == ["ok"]


def test_keys_that_rot_on_the_server_are_sent_again(toy_folder, keys, tmp_path):
    with Served(toy_folder, tmp_path) as server:
        (client := connect(server, keys)).upload_keys()
        (stored,) = server.state.glob("keys/*")
        stored.write_bytes(stored.read_bytes()[:-32] + bytes(32))
        with pytest.raises(ServiceError, match="ask again"):
            client.query(TEXTS[0])
        assert client.query(TEXTS[0]).status == ["ok"]


def test_a_job_fails_only_after_two_kills_with_no_progress_between(
    toy_folder, toy_model, keys, tmp_path
):
    with Served(toy_folder, tmp_path) as server:
        client = connect(server, keys)
        first, second, third = (
            client.submit(client.encrypt(texts)) for texts in (LONG_JOB, TEXTS * 2, TEXTS[:1])
        )
        (kept,) = until(lambda: list(server.state.glob("jobs/*.resume")))

        def advance_and_stop(stop):
            done = len(list(kept.glob("finished-*.fhe")))
            until(lambda: len(list(kept.glob("finished-*.fhe"))) > done)
            stop()
            server.process.wait()

        for stop in ("kill", "kill", "terminate"):
            advance_and_stop(getattr(server.process, stop))
            server.start()
        advance_and_stop(server.process.kill)
        shutil.copytree(kept, tmp_path / "before")
        server.start()
        running(client, first)
        server.kill()
        shutil.rmtree(kept)
        (tmp_path / "before").rename(kept)  # as if that kill had come before any more was done
        server.start()
        with pytest.raises(ServiceError, match="went down twice"):
            client.result(first)

        running(client, second)
        server.process.terminate()
        assert server.process.wait() == 0
        server.start()
        running(client, second)
        server.kill()
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(check, client, second, toy_model, TEXTS * 2)
            server.start()
            waiting.result()
        check(client, third, toy_model, TEXTS[:1])


def test_a_killed_server_resumes_mid_job_and_keeps_no_progress_after(
    toy_folder, toy_model, keys, tmp_path
):
    with Served(toy_folder, tmp_path) as server:
        client = connect(server, keys)
        job = client.submit(client.encrypt(TEXTS))
        (first,) = until(lambda: list(server.state.glob("jobs/*.resume/finished-batch-0.fhe")))
        server.kill()
        written = first.stat().st_mtime_ns
        server.start()
        until(lambda: client.status(job)["progress"] > 0.5)
        assert first.stat().st_mtime_ns == written
        check(client, job, toy_model, TEXTS)

        cancelled = client.submit(client.encrypt(LONG_JOB))
        until(lambda: list(server.state.glob("jobs/*.resume/*")))
        client.delete(cancelled)
        until(lambda: [path.suffix for path in server.state.glob("jobs/*")] == [".response"])


@linux_only
def test_a_full_disk_loses_nothing(toy_folder, toy_model, keys, tmp_path):
    with Served(toy_folder, tmp_path) as server:
        client = connect(server, keys, wait=0)
        job = client.submit(client.encrypt(TEXTS * 2))
        limit = server.process.pid, resource.RLIMIT_FSIZE
        before = resource.prlimit(*limit)
        resource.prlimit(*limit, (4096, before[1]))
        assert refusal(client.submit, client.encrypt(TEXTS[0])) == 507
        assert refusal(connect(server, keys, "second", wait=0).upload_keys) == 507
        until(lambda: server.call("GET", "/health").status_code == 503)
        resource.prlimit(*limit, (1 << 20, before[1]))  # room for a result, and not for keys
        until(lambda: client.status(job)["state"] == "done")
        assert "no room for uploads" in server.call("GET", "/health").json()["status"]
        resource.prlimit(*limit, before)
        assert server.call("GET", "/health").json() == {"status": "ok"}
        check(client, job, toy_model, TEXTS * 2)
        assert connect(server, keys, "second").query(TEXTS[0]).status == ["ok"]


def test_keys_and_results_have_quotas_and_expire(toy_folder, keys, tmp_path):
    with Served(toy_folder, tmp_path, "--max-keys", 1, "--max-jobs", 1) as server:
        client = connect(server, keys)
        client.result(job := client.submit(client.encrypt(TEXTS[0])))
        assert refusal(client.query, TEXTS[1]) == 403
        other = f"/v1/keys/{'0' * 32}?size=100"
        assert server.call("PUT", other, content=b"x").status_code == 403
        assert server.call("PUT", other, "second", content=b"x").status_code == 200
    with Served(toy_folder, tmp_path, "--result-hours", 1e-5) as server:
        until(lambda: server.call("GET", f"/v1/jobs/{job}").status_code == 404)
        assert len(list(server.state.glob("keys/*"))) == 2
        connect(server, keys).delete_keys()
        assert len(list(server.state.glob("keys/*"))) == 1
    with Served(toy_folder, tmp_path, "--key-days", 1e-6) as server:
        until(lambda: not list(server.state.glob("keys/*")))


def test_bad_uploads_are_named_and_leave_nothing(server, keys):
    client = connect(server, keys)
    client.upload_keys()
    request = client.encrypt(TEXTS[0])
    parts = list(request.encode())
    data, job = b"".join(parts), f"/v1/jobs/{parts[-1].hex()[:32]}"
    miscounted = b"".join(replace(request, inputs=2).encode())
    request.model_id = "0" * 32
    other_model = b"".join(request.encode())
    request.model_id, request.ciphertexts[0][0] = client.info.model_id, b"short"
    secret, stored = (keys / "secret.key").read_bytes(), set(server.state.rglob("*"))
    for route, content, status, message in [
        (job, b"", 400, "not a fheformer file"),
        (job, data[:-1], 400, "damaged"),
        (job, data[:-40] + bytes(8) + data[-32:], 400, "checksum"),
        (job, miscounted, 400, "2 inputs do not make 1 batches"),
        (job, other_model, 400, "another model"),
        (job, b"".join(request.encode()), 400, "wrong sizes"),
        (f"/v1/jobs/{'0' * 32}", data, 400, "first 32 digits"),
        ("/v1/jobs/UPPER", data, 404, "hexadecimal"),
        (f"/v1/keys/{'1' * 32}?size={len(secret)}", secret, 400, "holds the secret key"),
        (f"/v1/keys/{'1' * 32}?size={1 << 40}", b"x", 413, "at most"),
        (f"/v1/keys/{'1' * 32}?size=1", b"xx", 413, "over the 1 bytes"),
        (f"/v1/keys/{'1' * 32}?size=many", b"x", 400, "whole numbers"),
        ("/v1/model", b"", 405, "method"),
    ]:
        answer = server.call("PUT", route, content=content)
        assert (answer.status_code, message in answer.json()["error"]) == (status, True), (
            answer.text
        )
        assert str(server.state) not in answer.text
    assert set(server.state.rglob("*")) == stored


def test_a_request_that_only_evaluation_finds_wrong_fails_alone(server, keys):
    client = connect(server, keys)
    request = client.encrypt(TEXTS[0])
    request.ciphertexts[0][0] = b"\xff" * len(request.ciphertexts[0][0])
    with pytest.raises(ServiceError, match="request is damaged"):
        client.evaluate(request)
    assert client.query(TEXTS[0]).status == ["ok"]


def test_without_tokens_it_answers_only_its_user_and_bounds_requests(
    toy_folder, toy_model, keys, tmp_path
):
    size = 1.5 * toy_model.info.forecast.request_bytes
    with Served(toy_folder, tmp_path, "--max-request-mib", size / 2**20, tokens=False) as server:
        assert server.call("GET", "/v1/model", None, {"host": "example.test"}).status_code == 403
        client = connect(server, keys, None)
        assert refusal(client.submit, client.encrypt(TEXTS[:2])) == 413
        unsized = iter([bytes(int(size))] * 2)
        secret = local_secret(server)
        assert secret.stat().st_mode & 0o777 == 0o600
        own = {"authorization": f"Bearer {secret.read_text()}"}
        job = f"/v1/jobs/{'0' * 32}"
        assert server.call("PUT", job, None, own, content=unsized).status_code == 413
        assert client.query(TEXTS[:2]).status == ["ok", "ok"]
        assert connect(server, keys, "first").served  # a token for some other server does no harm

        with Proxy(server.url) as proxy:
            for route in ("/v1/model", "/v1/model/client.fhe", "/metrics", job):
                assert httpx2.get(proxy.url + route, trust_env=False).status_code == 401
            with pytest.raises(ServiceError, match="`tokens"):
                connect(proxy, keys, None)
            assert not any("authorization" in call.headers for call in proxy.seen)
        with pytest.raises(FHEFormerError, match="another server uses it"):
            commands.serve(toy_folder, state_dir=server.state, port=0)


def test_a_local_secret_goes_only_to_the_running_server_that_made_it(toy_folder, keys, tmp_path):
    with Served(toy_folder, tmp_path, tokens=False) as server:
        client, first = connect(server, keys, None), local_secret(server).read_text()
        server.kill()
        with Proxy("http://unused", int(server.port)) as successor:
            successor.upstream = httpx2.Client(
                base_url=server.url, transport=httpx2.MockTransport(lambda _: httpx2.Response(404))
            )
            assert refusal(connect, successor, keys, None) == 404
        assert "authorization" not in successor.seen[0].headers

        with ThreadPoolExecutor(1) as pool:  # a client outlasts a restart, and so a new secret
            waiting = pool.submit(client.query, TEXTS[0])
            server.start()
            assert waiting.result().status == ["ok"]
        assert (secret := local_secret(server)).read_text() != first

        with socket.socket(socket.AF_INET6) as other:  # which `localhost` may name first
            with suppress(OSError):  # a machine with no IPv6
                other.bind(("::1", int(server.port)))
                other.listen()
            server.url = f"http://localhost:{server.port}"
            assert connect(server, keys, None).served
        server.process.terminate()
        assert server.process.wait() == 0
        assert not secret.exists()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_is_verified(toy_folder, keys, tmp_path):
    cert, key = certificate(tmp_path)
    with Served(toy_folder, tmp_path, "--tls-cert", cert, "--tls-key", key, tokens=False) as server:
        with pytest.raises(ServiceError, match="`ca_file"):
            connect(server, keys)
        assert connect(server, keys, ca_file=cert).query(TEXTS[0]).status == ["ok"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host": "0.0.0.0"}, "`tokens"),
        ({"port": 70000}, "`port"),
        ({"queue": 0}, "`queue"),
        ({"key_days": float("nan")}, "`key_days"),
        ({"key_memory_gib": 1e-6}, "raise `key_memory_gib"),
        ({"memory_limit": "lots"}, "`memory_limit` must be"),
        ({"memory_limit": "1MiB", "key_memory_gib": 0.2}, "raise `memory_limit"),
        ({"tls_cert": "cert.pem"}, "give both"),
        ({"tls_cert": __file__, "tls_key": __file__}, "in PEM"),
        ({"tokens": __file__}, "line 1"),
    ],
)
def test_bad_options_are_named(toy_folder, tmp_path, options, message):
    with pytest.raises(FHEFormerError, match=message):
        commands.serve(toy_folder, **{"state_dir": tmp_path, "port": 0, **options})


def test_a_url_that_serves_nothing_is_named(server, tmp_path):
    with pytest.raises(FHEFormerError, match="must be like"):
        Client.from_url("localhost:8000", tmp_path)
    with pytest.raises(ServiceError, match="check the route"):
        Client.from_url(server.url + "/elsewhere", tmp_path)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ServiceError, match="cannot reach"):
            Client.from_url(f"http://127.0.0.1:{closed.getsockname()[1]}", tmp_path)
    assert not list(tmp_path.iterdir())
