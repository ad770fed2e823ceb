"""The rows of the server's jobs, when their files are ahead of them."""

import os
from pathlib import Path

import pytest

from fheformer.serve import job_store
from fheformer.serve.folder import Name, StateFolder
from fheformer.serve.limits import Limits
from fheformer.storage.model_files import load_info

INFO = load_info(Path(__file__).parent / "stored/1-packets")
# As version 0.1 could leave them, oldest first.
FILES = [
    ["restarted"],
    ["response", "started"],
    ["request", "outgoing"],
    ["failure"],
    ["started"],
    ["incoming"],
]
NAMES = [Name("a" * 32, f"{9 - number:032}") for number in range(len(FILES))]


def opened(root):
    return job_store.JobStore(root / "jobs", INFO, Limits())


@pytest.fixture
def folder(tmp_path):
    folder = StateFolder(tmp_path / "jobs")
    for age, (name, stages) in enumerate(zip(NAMES, FILES, strict=True)):
        for stage in stages:
            folder.path(name, stage).write_text(stage)
            os.utime(folder.path(name, stage), (age, age))
    return folder


@pytest.mark.parametrize("writes", range(6))
def test_a_folder_without_rows_opens_whole_after_a_kill(folder, tmp_path, monkeypatch, writes):
    execute, left = job_store.execute, iter(range(writes, 0, -1))

    def killed(path, statement, *values):
        rows = execute(path, statement, *values)
        if statement.startswith(("CREATE", "INSERT")) and next(left, None) is None:
            raise KeyboardInterrupt
        return rows

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(job_store, "execute", killed)
        opened(tmp_path)
    jobs = opened(tmp_path)
    assert jobs.status(NAMES[3])["error"] == "failure"
    with jobs.open_result(NAMES[1]) as result:
        assert result.read() == b"response"
    started = [jobs.start(9, 0) for _ in range(len(jobs))]
    assert [(job.name, job.request.read_text(), job.spent) for job in started] == [
        (NAMES[0], "restarted", True),
        (NAMES[2], "request", False),
        (NAMES[4], "started", False),
    ]
    assert len(os.listdir(tmp_path / "jobs")) == 5
    again = opened(tmp_path)  # as after a crash
    assert [again.start(9, 0).spent for _ in started] == [True, False, True]


def test_a_row_follows_its_file_and_a_result_keeps_its_age(folder, tmp_path):
    opened(tmp_path)
    folder.remove(NAMES[0], "request")
    folder.path(NAMES[2], "response").write_text("new")
    (jobs := opened(tmp_path)).expire()
    assert [jobs.exists(name) for name in NAMES] == [False, False, True, False, True, False]
    assert sorted(path.suffix for path in (tmp_path / "jobs").iterdir()) == [
        ".request",
        ".response",
    ]
