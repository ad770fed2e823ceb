"""The commands that list what a server or the cache holds."""

from __future__ import annotations

from collections.abc import Iterator

from fheformer.cli.render.shared import Report
from fheformer.system.memory import format_size


def show_jobs(report: Report) -> Iterator[str]:
    yield from _removed(report, "jobs")
    for job in report["jobs"]:
        details = {
            "queued": f"{job['ahead']} ahead",
            "running": f"{job['progress']:.0%}",
            "failed": job["error"],
        }
        yield f"{job['id']}  {job['state']:<10}{details.get(job['state'], '')}".rstrip()


def show_keys(report: Report) -> Iterator[str]:
    yield from _removed(report, "keys")
    for each in report["keys"]:
        marks = ", unfinished" * (not each["complete"]) + ", in --key-dir" * each["in_key_dir"]
        yield f"{each['id']}  {format_size(each['received'])}, last used {each['last_used']}{marks}"


def _removed(report: Report, kind: str) -> Iterator[str]:
    yield from (f"Removed {name}" for name in report["removed"])
    if not report[kind]:
        yield f"You have no {kind} on this server."


def show_cache(report: Report) -> Iterator[str]:
    if report["freed_bytes"]:
        yield f"Freed {format_size(report['freed_bytes'])}"
    for each in report["conversions"]:
        facts = f"{each['task']}, {each['max_length']} tokens, batches of {each['batch_size']}"
        name = f"{each['source']} ({facts})" if each["source"] else "(unreadable)"
        yield f"{format_size(each['bytes']):>10}  {name}"
    used = format_size(sum(each["bytes"] for each in report["conversions"]))
    yield f"{used} of {format_size(report['limit_bytes'])} in {report['folder']}"
