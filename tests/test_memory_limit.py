"""`--memory-limit`: the whole process stays within it, and the answer is the same to the bit."""

import json
import os
import re
import resource
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from support import python
from wide_program import write_wide

from fheformer import Request, Server, commands
from fheformer.errors import InputError, MemoryLimitError
from fheformer.runtime.base_client import BaseClient
from fheformer.runtime.server import require_room
from fheformer.storage.model_files import ServerModel
from fheformer.system.memory import parse_size

MIB = 2**20
STORED = Path(__file__).with_name("stored_release")


@pytest.fixture(scope="module")
def wide(toy_model, tmp_path_factory):
    """Some 300 MiB of registers are live at once."""
    return write_wide(tmp_path_factory.mktemp("wide"), toy_model.info)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "fheformer"


def evaluate(folder, output, *options, **popen):
    files = (folder, folder / "request", "--keys", folder / "keys", "-o", output)
    return python("-m", "fheformer", "evaluate", *files, "--json", *options, **popen)


def advised(message):
    return re.search(r"give .*?memory.limit.*?(\d+MiB)", message)[1]


def tight_server(folder):
    with pytest.raises(MemoryLimitError) as refusal:
        Server.from_pretrained(folder, folder / "keys", memory_limit="1MiB")
    return Server.from_pretrained(folder, folder / "keys", memory_limit=advised(str(refusal.value)))


def open_files(folder):
    paths = (os.path.realpath(f"/dev/fd/{number}") for number in os.listdir("/dev/fd"))
    return [path for path in paths if path.startswith(str(folder))]


def test_sizes_are_read_as_people_write_them():
    for text in ("16GiB", "16G", "16GB", " 16 gb", "16", 16, "16384MiB", 2**34, str(2**34)):
        assert parse_size(text) == 2**34
    assert [parse_size(text) for text in ("1.5g", "0.5", "512MiB")] == [3 << 29, 1 << 29, 1 << 29]
    for bad in ("", "lots", "0", 0, -1, "-1G", "nan", "1e9", "16 GiBs", "9" * 5000, True, None):
        with pytest.raises(InputError, match="such as 16GiB"):
            parse_size(bad)


def test_the_least_limit_that_is_advised_holds_and_changes_no_bit(wide, tmp_path):
    refused = evaluate(wide, tmp_path / "tight", "--memory-limit", "20MiB")
    assert refused.returncode == 1
    assert "Traceback" not in refused.stderr
    assert list(tmp_path.iterdir()) == []

    limit = advised(refused.stderr)
    free = json.loads(evaluate(wide, tmp_path / "free").stdout)
    tight = json.loads(evaluate(wide, tmp_path / "tight", "--memory-limit", limit).stdout)
    assert tight["peak_memory_bytes"] <= parse_size(limit) < free["peak_memory_bytes"] / 2
    assert tight["spilled_bytes"] > free["spilled_bytes"] == 0
    assert (tmp_path / "tight").read_bytes() == (tmp_path / "free").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["free", "tight"]


def test_thirty_times_the_batches_take_no_more_memory(toy_model, tmp_path):
    peaks = []
    for batches in (5, 150):  # 25 MiB more of request, and 15 MiB more of response
        folder = write_wide(tmp_path / str(batches), toy_model.info, width=2, batches=batches)
        peaks.append(json.loads(evaluate(folder, folder / "response").stdout)["peak_memory_bytes"])
    assert peaks[1] < peaks[0] + 4 * MIB


def test_a_limit_is_refused_before_the_keys_are_read(wide, tmp_path):
    damaged = bytearray((wide / "keys").read_bytes())
    damaged[-1] ^= 1
    (tmp_path / "keys").write_bytes(damaged)
    with pytest.raises(MemoryLimitError, match="give `memory_limit"):
        Server.from_pretrained(wide, tmp_path / "keys", memory_limit="1MiB")


BEFORE_AND_AFTER_THE_KEYS = """
import re, sys
from fheformer import Client, Server
from fheformer.errors import MemoryLimitError
from fheformer.runtime.server import require_room
from fheformer.storage.model_files import ServerModel

folder, batches = sys.argv[1], int(sys.argv[2])
model, limit, step = ServerModel.load(folder), 2**20, 2**20
while True:  # to the least that is accepted
    try:
        require_room(model, threads=2, memory_limit=limit, client_batches=batches)
        break
    except MemoryLimitError as error:
        advised = int(re.search(r"memory_limit=.(\\d+)MiB", str(error))[1]) * step
        limit = max(limit + step, int(0.97 * advised) - 20 * step)
client = Client.from_pretrained(folder, threads=2, allow_insecure=True)
server = Server(model, client.generate_keys(), threads=2, memory_limit=limit)
request = client.encrypt(["good"] * batches * model.info.batch_size)
server.evaluate(request, progress=lambda share: sys.exit(0))
"""


@pytest.mark.parametrize(("name", "batches"), [("lut", 1), ("large-requests", 300), ("decoder", 1)])
def test_a_limit_that_is_accepted_before_the_keys_is_not_refused_after_them(name, batches):
    done = python("-c", BEFORE_AND_AFTER_THE_KEYS, STORED / name, batches)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("client_batches", [0, 1])
def test_keys_that_do_not_exist_yet_count_against_the_limit(client_batches):
    model = ServerModel.load(STORED / "bootstraps")
    limit = psutil.Process().memory_info().rss + 512 * MIB
    require_room(model, memory_limit=limit, client_batches=client_batches)
    specs = model.info.forecast.key_specs
    many = replace(model.info.forecast, key_specs=specs * (2**30 // model.info.forecast.key_bytes))
    larger = ServerModel(replace(model.info, forecast=many), model.stages)
    with pytest.raises(MemoryLimitError, match="give `memory_limit"):
        require_room(larger, memory_limit=limit, client_batches=client_batches)


@pytest.mark.parametrize(("command", "name"), [("run", "bootstraps"), ("generate", "decoder")])
def test_a_command_refuses_a_limit_before_it_makes_keys(monkeypatch, command, name):
    monkeypatch.delattr(BaseClient, "generate_keys")
    options = {"memory_limit": "1MiB", "insecure_log_degree": 10}
    options |= {"max_new_tokens": 1} if command == "generate" else {}
    with pytest.raises(MemoryLimitError, match="give `memory_limit"):
        getattr(commands, command)(STORED / name, "good", **options)


def test_with_no_limit_it_spills_what_is_not_free(wide, monkeypatch):
    request, memory = Request.load(wide / "request"), psutil.virtual_memory()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory._replace(available=100 * MIB))
    server = Server.from_pretrained(wide, wide / "keys")
    server.evaluate(request, progress=False)
    assert server.last_spilled > 0
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory._replace(available=MIB))
    with pytest.raises(MemoryLimitError, match="is free"):
        Server.from_pretrained(wide, wide / "keys")


def test_a_spilling_evaluation_stops_cleanly_and_resumes(wide, tmp_path, cache):
    request, server = Request.load(wide / "request"), tight_server(wide)
    expected = server.evaluate(request, progress=False)
    assert server.last_spilled > 0
    assert list(cache.iterdir()) == []

    def interrupt(share):
        if share > 0.7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as _kept:
        server.evaluate(request, progress=interrupt, resume=tmp_path / "progress")
    assert open_files(tmp_path) == []
    assert server.evaluate(request, progress=False, resume=tmp_path / "progress") == expected
    assert server.last_resumed == pytest.approx(0.6, abs=0.01)
    assert server.last_spilled > 0


def test_a_disk_that_takes_no_more_is_named(wide, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))

    limit = advised(evaluate(wide, tmp_path / "response", "--memory-limit", "1MiB").stderr)
    for options, message in (((), "cannot write"), (("--memory-limit", limit), "cannot wait in")):
        done = evaluate(wide, tmp_path / "response", *options, preexec_fn=small_disk)
        assert done.returncode == 1
        assert "Traceback" not in done.stderr
        assert message in done.stderr
        assert "free some space" in done.stderr
        assert list(tmp_path.iterdir()) == []
