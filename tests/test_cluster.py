"""Batches and jobs on a local Ray cluster of two worker nodes, and what they survive."""

import json
import logging
import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from gpus import opened
from ray_nodes import local_cluster
from serving import TOKENS, Served, until
from support import TOY_LOG_DEGREE
from tiny_models import make_checkpoint

import fheformer
from fheformer import Client, FHEModel, commands
from fheformer.cli.main import main
from fheformer.errors import ClusterError, FormatError, InputError, MemoryLimitError, ServiceError
from fheformer.serve.cluster.connection import connected
from fheformer.serve.cluster.driver import Cluster
from fheformer.storage.model_files import ServerModel

TEXTS = ["a gripping film", "a dull story", "not very good", "how do vaccines work", "good"]
MANY = TEXTS * 8  # which outlast several polls of their progress, even on a fast machine


@pytest.fixture(scope="module")
def local():
    with local_cluster() as nodes:
        yield nodes


@pytest.fixture
def nodes(local):
    while len(local.up) < 2:
        local.add()
    return local


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """TEXTS make three of its batches, the last part-full."""
    checkpoint = make_checkpoint(tmp_path_factory.mktemp("checkpoint"), num_hidden_layers=1)
    toy = {"max_length": 8, "insecure_log_degree": TOY_LOG_DEGREE}
    return FHEModel.from_pretrained(checkpoint, batch_size=2, **toy)


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    model.save_pretrained(folder := tmp_path_factory.mktemp("converted"))
    return folder


@pytest.fixture(scope="module")
def client(folder):
    return Client.from_pretrained(folder, allow_insecure=True, threads=1)


@pytest.fixture(scope="module")
def halves(folder, client):
    return ServerModel.load(folder), client.generate_keys(progress=False)


def check(client, response, model, texts):
    found = client.decrypt(response).logits
    np.testing.assert_allclose(found, model.reference(texts), atol=0.05)


def endless(request):
    return replace(request, ciphertexts=request.ciphertexts[:1] * 2000, inputs=4000)


def press_ctrl_c():
    raise KeyboardInterrupt


def once_begun(action):
    """Return a progress function that calls `action` once, in the middle of the work."""
    pending = [action]
    return lambda share: pending.pop()() if pending and 0 < share < 1 else None


def loads(log):
    return log.count("loaded the model"), log.count("loaded a set of keys")


def test_workers_load_once_see_no_secret_and_can_be_stopped(
    nodes, client, halves, model, tmp_path, monkeypatch, caplog
):
    import ray

    sent, submit = [], ray.actor.ActorMethod.remote

    def recording(method, *arguments):
        sent.append(ray.cloudpickle.dumps(arguments))
        return submit(method, *arguments)

    monkeypatch.setattr(ray.actor.ActorMethod, "remote", recording)
    monkeypatch.setattr("fheformer.serve.cluster.transfers._PIECE", 100_000)
    caplog.set_level(logging.INFO, "fheformer")
    with closing(Cluster(nodes.address)) as cluster:
        assert (cluster.workers, cluster.machine["threads"]) == (2, 1)
        server, request, shares = cluster.server(*halves), client.encrypt(TEXTS), []
        check(client, server.evaluate(request, progress=shares.append), model, TEXTS)
        assert shares == sorted(shares)
        assert shares[-1] == 1
        assert server.last_measurement.key_switches == model.info.forecast.key_switches

        client.save_secret_key(tmp_path / "secret")
        secret = (tmp_path / "secret").read_bytes()[-512:-256]
        assert not any(secret in call for call in sent)
        assert 2 <= (sum(map(len, sent)) - request.nbytes) / halves[1].nbytes < 3
        with pytest.raises(InputError, match="expected EvaluationKeys"):
            cluster.server(halves[0], client)

        with pytest.raises(ZeroDivisionError):
            server.evaluate(endless(request), progress=once_begun(lambda: 1 / 0))
        with pytest.raises(KeyboardInterrupt):
            server.evaluate(endless(request), progress=once_begun(press_ctrl_c))
        workers = [worker for node in nodes.up for worker in nodes.workers(node)]
        until(lambda: all(worker.cpu_percent(0.2) < 20 for worker in workers), 30)

        ruined = [[b"\xff" * len(blob) for blob in request.ciphertexts[0]]]
        with pytest.raises(FormatError, match=r"^the request is damaged"):
            server.evaluate(replace(request, ciphertexts=ruined, inputs=1), progress=False)
        with pytest.raises(FormatError, match="9 inputs do not make 3 batches"):
            server.evaluate(replace(request, inputs=9), progress=False)
        again = cluster.server(*halves).evaluate(client.encrypt(TEXTS[:2]), progress=False)
        check(client, again, model, TEXTS[:2])
        assert loads(caplog.text) == (2, 2)

        whole = server.evaluate(request, progress=False, resume=tmp_path / "kept")
        (tmp_path / "kept/finished-batch-1.fhe").unlink()
        sent.clear()
        assert server.evaluate(request, progress=False, resume=tmp_path / "kept") == whole
        resent = [any(group[0] in call for call in sent) for group in request.ciphertexts]
        assert resent == [False, True, False]

        ours = [psutil.Process(), *psutil.Process().children(recursive=True)]
        hosts = {
            line.laddr.ip.removeprefix("::ffff:")
            for line in psutil.net_connections()
            if line.pid in {process.pid for process in ours} and line.status == "LISTEN"
        }
        assert hosts == {"127.0.0.1"}
    with pytest.raises(ClusterError, match="closed"):
        server.evaluate(request, progress=False)


def test_run_spreads_a_file_and_prints_only_json(nodes, folder, tmp_path, capfd, caplog):
    (path := tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    caplog.set_level(logging.INFO, "fheformer")
    options = ["--input", path, "--ray", "auto", "--insecure-log-degree", TOY_LOG_DEGREE, "--json"]
    assert main(["run", str(folder), *map(str, options)]) == 0
    results = json.loads(capfd.readouterr().out)["results"]
    assert len(results) == len(TEXTS)
    for result in results:
        np.testing.assert_allclose(result["logits"], result["reference_logits"], atol=0.05)
    assert loads(caplog.text) == (2, 2)


def test_a_named_device_puts_workers_only_where_ray_sees_a_gpu(nodes, folder, caplog):
    opened("opencl")
    node = nodes.add(num_gpus=1)
    caplog.set_level(logging.INFO, "fheformer")
    options = {"ray": "auto", "device": "opencl", "insecure_log_degree": TOY_LOG_DEGREE}
    try:
        report = commands.run(folder, TEXTS[:3], progress=False, **options)
    finally:
        nodes.kill(node)
    assert (report["device"], loads(caplog.text)) == ("opencl", (1, 1))
    for result in report["results"]:
        np.testing.assert_allclose(result["logits"], result["reference_logits"], atol=0.05)


def test_run_refuses_too_low_a_limit_before_it_makes_keys(nodes, folder, monkeypatch, capfd):
    monkeypatch.delattr("fheformer.runtime.base_client.BaseClient.generate_keys")
    options = ["--ray", "auto", "--memory-limit", "1MiB", "--insecure-log-degree", TOY_LOG_DEGREE]
    assert main(["run", str(folder), "--text", "good", *map(str, options)]) == 1
    assert "give --memory-limit" in capfd.readouterr().err


@pytest.mark.slow
def test_a_worker_names_the_limit_that_it_needs_before_there_are_keys(nodes, halves, client, model):
    with (
        closing(Cluster(nodes.address, memory_limit="1MiB")) as cluster,
        pytest.raises(MemoryLimitError, match="give `memory_limit") as refusal,
    ):
        cluster.require_room(halves[0])
    advised = re.search(r"memory_limit='(\d+MiB)", str(refusal.value))[1]
    with closing(Cluster(nodes.address, memory_limit=advised)) as cluster:
        cluster.require_room(halves[0])
        response = cluster.server(*halves).evaluate(client.encrypt(TEXTS), progress=False)
    check(client, response, model, TEXTS)


# Stands for `uv run`, which Ray knows by its command line, and starts a program that fails.
LAUNCHER = """
import subprocess, sys
sys.exit(subprocess.call(sys.argv[1:]))
"""
PROGRAM = """
import sys, psutil
from fheformer.serve.cluster.driver import Cluster
cluster = Cluster(sys.argv[1])
print(psutil.Process().cmdline())
assert "canary" in []
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the command line as Linux has it")
def test_nothing_of_a_query_reaches_the_clusters_records(nodes, tmp_path):
    (tmp_path / "run").write_text(LAUNCHER)
    (tmp_path / "program.py").write_text(PROGRAM)
    line = [Path(sys.executable).with_name("uv"), "run", sys.executable, "program.py"]
    done = subprocess.run(
        [*line, nodes.address, "--text", "good canary"],
        executable=sys.executable,
        capture_output=True,
        text=True,
        cwd=tmp_path,
        timeout=300,
    )
    assert done.stdout.endswith("['fheformer']\n"), done.stderr  # not even the text's length
    assert "AssertionError" in done.stderr
    with connected(nodes.address) as ray:
        jobs, state = ray._private.state.jobs(), ray._private.state.state
        workers = state._connect_and_get_accessor().get_worker_table()
    assert {job["Entrypoint"] for job in jobs} == {"fheformer"}
    assert "working_dir" not in str(jobs)
    files = [path for path in Path(os.environ["RAY_TMPDIR"]).rglob("*") if path.is_file()]
    assert files
    for record in (str(jobs).encode(), *workers, *map(Path.read_bytes, files)):
        assert b"canary" not in record


@pytest.mark.slow
def test_a_node_killed_mid_job_loses_nothing_and_worse_losses_are_named(
    nodes, client, halves, model, caplog, capfd
):
    with closing(Cluster(nodes.address)) as cluster:
        server, request = cluster.server(*halves), client.encrypt(MANY)
        server.evaluate(client.encrypt(TEXTS[:4]), progress=False)  # so both are loaded
        response = server.evaluate(request, progress=once_begun(lambda: nodes.kill(nodes.up[0])))
        (survivor,) = nodes.up
        check(client, response, model, MANY)
        until(lambda: cluster.workers == 1 and "died, and its work goes to another" in caplog.text)

        def kill_worker(record):
            if "loaded the model" in record.getMessage():
                for worker in nodes.workers(survivor):
                    worker.kill()

        log = logging.getLogger("fheformer.cluster")
        caplog.set_level(logging.INFO, log.name)
        log.addFilter(kill_worker)
        try:
            nodes.workers(survivor)[0].kill()
            with pytest.raises(ClusterError, match="3 workers died on batch 1"):
                server.evaluate(request, progress=False)
        finally:
            log.removeFilter(kill_worker)

        with pytest.raises(ClusterError, match="every worker is lost"):
            server.evaluate(request, progress=once_begun(lambda: nodes.kill(survivor)))
    assert not capfd.readouterr().out


@pytest.mark.slow
def test_serve_runs_jobs_side_by_side_and_outlives_its_workers(nodes, folder, model, tmp_path):
    def connect(who):
        toy = {"allow_insecure": True, "progress": False, "threads": 1}
        return Client.from_url(server.url, tmp_path / who, token=TOKENS[who], **toy)

    def state(client, job):
        return client.status(job)["state"]

    one_set = model.info.forecast.key_memory_bytes
    options = "--ray", nodes.address, "--key-memory-gib", 2.5 * one_set / 2**30
    with Served(folder, tmp_path, *options) as server:
        first, second = connect("first"), connect("second")
        long = first.submit(endless(first.encrypt(TEXTS[0])))
        until(lambda: loads(server.log.read_text()) == (2, 2))  # one job is spread
        check(second, second.result(second.submit(second.encrypt(TEXTS[0]))), model, TEXTS[:1])
        assert state(first, long) == "running"
        first.delete(long)
        until(lambda: 'outcome="cancelled"' in server.call("GET", "/metrics").text)
        for client in (second, first):
            check(client, client.evaluate(client.encrypt(TEXTS[:4])), model, TEXTS[:4])
        assert loads(server.log.read_text()) == (2, 4)
        assert server.metric("fheformer_key_memory_bytes") == 2 * one_set

        second.delete_keys()
        until(lambda: server.metric("fheformer_key_memory_bytes") == one_set)
        before = set(server.state.glob("keys/*"))
        (third := connect("third")).upload_keys()
        (stored,) = set(server.state.glob("keys/*")) - before
        stored.write_bytes(stored.read_bytes()[:-32] + bytes(32))
        with pytest.raises(ServiceError, match="ask again"):
            third.query(TEXTS[0])

        job = first.submit(first.encrypt(MANY))
        until(lambda: first.status(job)["progress"] > 0)
        nodes.kill(*nodes.up)
        until(lambda: state(first, job) == "queued")
        assert server.call("GET", "/health").status_code == 503
        nodes.add()
        until(lambda: first.status(job)["progress"] > 0)
        server.kill()
        server.start()
        check(first, first.result(job), model, MANY)
        server.process.terminate()
        assert server.process.wait() == 0
    assert "Traceback" not in server.log.read_text()


@pytest.mark.slow
def test_unfit_nodes_are_named(nodes, monkeypatch, tmp_path):
    with pytest.raises(ClusterError, match="fewer `threads"):
        Cluster(nodes.address, threads=2)
    with monkeypatch.context() as patch:
        patch.setattr(fheformer, "__version__", "0.0.1")
        with pytest.raises(ClusterError, match=r"install fheformer 0\.0\.1"):
            Cluster(nodes.address)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['fheformer'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    bare = nodes.add()
    try:
        with pytest.raises(ClusterError, match="has no fheformer"):
            Cluster(nodes.address)
    finally:
        nodes.kill(bare)


def test_a_wrong_address_or_no_ray_is_named(local, monkeypatch):
    for address in ("", "local", "ray://127.0.0.1:10001", "127.0.0.1:99999", None):
        with pytest.raises(InputError, match="HOST:PORT"):
            Cluster(address)
    with socket.socket() as other:
        other.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{other.getsockname()[1]}"
        with pytest.raises(ClusterError, match="cannot reach Ray"):
            Cluster(address)
        other.listen()
        threading.Thread(target=lambda: other.accept()[0].sendall(b"HTTP/1.1 400")).start()
        with pytest.raises(ClusterError, match="cannot reach Ray"):
            Cluster(address)
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ClusterError, match=r"pip install 'fheformer\[ray\]'"):
        Cluster(local.address)
