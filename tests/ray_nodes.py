"""A Ray cluster of several nodes on this machine, which talks over loopback alone."""

import tempfile
from contextlib import contextmanager, suppress

import psutil
import pytest

ENVIRONMENT = {
    # Despite its name, this makes Ray use loopback on Linux too, and ask no route to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # a stray call must not start a Ray with the defaults
    "RAY_AUTH_MODE": "disabled",
}
NODE = {
    "node_ip_address": "127.0.0.1",
    "object_store_memory": 100 << 20,
    "resources": {"TPU": 0},  # a TPU is looked up in the cloud's metadata
}
HEAD = {
    "num_cpus": 0,
    "no_monitor": True,
    "include_dashboard": False,
    "include_log_monitor": False,
    "_system_config": {  # a dead node is noticed soon, and a busy machine costs no worker
        "health_check_initial_delay_ms": 0,
        "health_check_period_ms": 500,
        "health_check_failure_threshold": 3,
        "memory_monitor_refresh_ms": 0,
    },
}


class Nodes:
    def __init__(self, cluster):
        self._cluster = cluster
        cluster.add_node(**NODE, **HEAD)
        self.address = cluster.address

    @property
    def up(self):
        """The nodes that have a CPU."""
        return list(self._cluster.worker_nodes)

    def add(self, **options):
        return self._cluster.add_node(**NODE, num_cpus=1, **options)

    def workers(self, node):
        """Return the processes of our actors there."""
        found = []
        for process in self._processes(node):
            with suppress(psutil.Error):
                found += [process] * "".join(process.cmdline()).startswith("ray::Worker")
        return found

    def kill(self, *nodes):
        """As a power cut would. Ray's own way is slow enough for a worker to finish its job."""
        for process in [each for node in nodes for each in self._processes(node)]:
            with suppress(psutil.Error):
                process.kill()
        for node in nodes:
            self._cluster.remove_node(node, allow_graceful=False)

    def _processes(self, node):
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        return [*raylet.children(recursive=True), raylet]


@contextmanager
def local_cluster():
    # pytest's folders have names too long for a socket.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(dir="/tmp") as folder:
        for name, value in {**ENVIRONMENT, "RAY_TMPDIR": folder}.items():
            patch.setenv(name, value)
        patch.delenv("RAY_ADDRESS", raising=False)
        cluster = pytest.importorskip("ray.cluster_utils").Cluster()
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)  # if imported before
        # This process probes three clouds' metadata addresses, even with usage statistics off.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        try:
            yield Nodes(cluster)
        finally:
            cluster.shutdown()
