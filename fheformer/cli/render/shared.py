"""Lines that several commands print."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fheformer.system.memory import format_size

Report = dict[str, Any]

_SHOWN = 8  # values or labels of one output


def first_few(items: list[str]) -> str:
    return " ".join(items[:_SHOWN]) + (" ..." if len(items) > _SHOWN else "")


def machine(report: Report) -> str:
    if report.get("device") not in (None, "cpu"):
        return ", ".join(filter(None, (report["device"], report.get("device_name"))))
    return f"{report['threads']} thread{'s' * (report['threads'] != 1)}, {report['kernel']} kernels"


def time_and_memory(report: Report) -> Iterator[str]:
    stages = (f"{stage} {time:.1f} s" for stage, time in report["seconds"].items() if time)
    yield f"Time        {', '.join(stages)}" + f" ({machine(report)})" * (
        not report.get("simulated")
    )
    yield f"Memory      {format_size(report['peak_memory_bytes'])} at the peak"


def plan(report: Report) -> Iterator[str]:
    security = f"{report['security_bits']} bits" if report["security_bits"] else "none"
    yield f"Security    {security} (ring degree {report['ring_degree']}, log QP {report['log_qp']})"
    counts = f"{report['bootstraps']} bootstraps, {report['key_switches']} key switches"
    yield "Program     " + (f"depth {report['depth']}, {counts}" if "depth" in report else counts)
    if report.get("look_ups"):
        yield f"Tables      {report['look_ups']} batches of look-ups, inside those bootstraps"
    sizes = (
        f"{name.replace('_', ' ')} {format_size(size)}" for name, size in report["bytes"].items()
    )
    yield f"Sizes       {', '.join(sizes)}"
    if report.get("batch_size", 1) > 1:
        yield f"Batch       {report['batch_size']} inputs share that program and those sizes"
