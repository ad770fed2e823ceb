"""A container's quota of CPU and its memory, read from made-up files in the kernel's layout."""

import os
from types import SimpleNamespace

import psutil
import pytest

from fheformer import commands
from fheformer.system import cgroups

GIB, UNLIMITED = 2**30, 2**63 - 4096
V2 = ("cgroup2", "rw,nsdelegate", "/", "unified")
CPU, MEMORY = ("cgroup", "rw,cpu,cpuacct", "/", "cpu"), ("cgroup", "rw,memory", "/", "memory")


@pytest.fixture
def inside(tmp_path, monkeypatch):
    """Returns the threads and the free GiB in a container, on a host of 64 cores and 100 GiB."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    memory = SimpleNamespace(total=128 * GIB, available=100 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)

    def measure(membership, mounts, files):
        lines = ["21 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw"]
        for kind, options, root, name in mounts:
            point = str(tmp_path / name).replace(" ", r"\040")
            lines.append(f"30 21 0:26 {root} {point} rw shared:4 - {kind} cgroup {options}")
        for name, text in {"cgroup": membership, "mountinfo": "\n".join(lines), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        report = commands.env()
        return report["threads"], report["free_memory_bytes"] / GIB

    return measure


@pytest.mark.parametrize(
    ("own", "parent", "threads"),
    [
        ("max 100000", "max 100000", 64),
        ("200000 100000", "max 100000", 2),
        ("800000 100000", "150000 50000", 3),
        ("250000 100000", "800000 100000", 3),
        ("1000 100000", "", 1),
        ("9900000 100000", "1 0", 64),
    ],
)
def test_the_tightest_quota_sets_the_threads(inside, own, parent, threads):
    files = {"unified/pod/job/cpu.max": own, "unified/pod/cpu.max": parent}
    assert inside("0::/pod/job", [V2], files) == (threads, 100)


def test_what_other_processes_hold_is_not_free_and_the_page_cache_is(inside):
    stat = (
        f"anon {4 * GIB}\nfile {4 * GIB}\nshmem {GIB}\nactive_file {GIB}\ninactive_file {2 * GIB}"
    )
    files = {"memory.max": 10 * GIB, "memory.current": 8 * GIB, "memory.stat": stat}
    files |= {"job/memory.max": 7 * GIB, "job/memory.current": GIB, "job/memory.stat": "anon 1"}
    files = {f"unified/pod/{name}": text for name, text in files.items()}
    assert inside("0::/pod/job", [V2], files) == (64, 5)


@pytest.mark.parametrize(("top", "below"), [("/", "/docker/1f"), ("/docker/1f", "")])
def test_version_1_on_the_host_and_in_a_container(inside, top, below):
    mounts = [V2, *((kind, flags, top, f"{name} v1") for kind, flags, _, name in (CPU, MEMORY))]
    membership = "5:cpuset:/\n4:memory:/docker/1f/job\n3:cpu,cpuacct:/docker/1f/job\n0::/"
    files = {
        f"cpu v1{below}/cpu.cfs_quota_us": -1,
        f"cpu v1{below}/cpu.cfs_period_us": 100000,
        f"cpu v1{below}/job/cpu.cfs_quota_us": 400000,
        f"cpu v1{below}/job/cpu.cfs_period_us": 100000,
    }
    for group, limit in (("", 8 * GIB), ("/job", UNLIMITED)):
        files[f"memory v1{below}{group}/memory.limit_in_bytes"] = limit
        files[f"memory v1{below}{group}/memory.usage_in_bytes"] = 7 * GIB
        files[f"memory v1{below}{group}/memory.stat"] = f"total_inactive_file {GIB}"
    assert inside(membership, mounts, files) == (4, 2)


def test_a_limit_with_no_figure_of_use_counts_this_process(inside):
    _, free = inside("4:memory:/", [MEMORY], {"memory/memory.limit_in_bytes": 50 * GIB})
    assert free == pytest.approx(50 - psutil.Process().memory_info().rss / GIB, abs=0.02)


@pytest.mark.parametrize("membership", ["", "nonsense", "0::/missing", "0::/../outside"])
def test_files_that_say_nothing_limit_nothing(inside, membership):
    assert inside(membership, [V2], {"unified/memory.max": "max"}) == (64, 100)
