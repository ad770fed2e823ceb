"""Distil a checkpoint on GLUE tasks, and print the rows of the docs' accuracy table.

python examples/glue_table.py google/bert_uncased_L-2_H-128_A-2 -o runs/tiny \\
    --tasks sst2 mrpc rte qnli --seeds 0 1 2

The first four columns are for the first seed, and the next two are means over all the seeds.
Each finished stage is kept in the folder, so the same command continues a run that stopped.
"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from fheformer import commands

ROLES = ("teacher", "student")
COLUMNS = ("Teacher", "Converted", "Student", "Converted student", "Teachers", "Students")


def remembered(path: Path, stage: Callable[..., dict[str, Any]], **options: Any) -> dict[str, Any]:
    if not path.exists():
        start = time.perf_counter()
        report = {**stage(**options), "wall_seconds": time.perf_counter() - start}
        path.write_text(json.dumps(report, indent=1))
    kept: dict[str, Any] = json.loads(path.read_text())
    return kept


def measure(options: argparse.Namespace, task: str) -> list[float]:
    """Return a score for each column, in the task's first metric, and both counts of flags."""
    folders = [Path(options.output, f"{task}-{seed}") for seed in options.seeds]
    distill = partial(commands.distill, options.model, glue=task, data_dir=options.data_dir)
    runs = [
        remembered(
            path.with_suffix(".distill.json"), distill, output=path, seed=seed, keep=options.keep
        )
        for path, seed in zip(folders, options.seeds, strict=True)
    ]
    glue = partial(
        commands.glue,
        task,
        data_dir=options.data_dir,
        max_length=options.max_length,
        limit=options.limit,
    )
    reports = [
        remembered(
            folders[0].with_suffix(f".{role}.json"),
            glue,
            model=runs[0][role],
            threads=options.threads,
        )
        for role in ROLES
    ]
    scores = [percent(report[kind]) for report in reports for kind in ("plain", "converted")]
    means = [fmean(percent(run["scores"][role]) for run in runs) for role in ROLES]
    return scores + means + [report["flagged"] for report in reports]


def percent(metrics: dict[str, float]) -> float:
    return 100 * next(iter(metrics.values()))


def print_row(name: str, values: list[float]) -> None:
    scores = " | ".join(f"{score:.1f}" for score in values[: len(COLUMNS)])
    print(f"| {name} | {scores} | {values[-2]:.3g}, {values[-1]:.3g} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub id or a local checkpoint, with or without a head")
    parser.add_argument("-o", "--output", required=True, help="a folder for this model's runs")
    parser.add_argument("--tasks", nargs="+", required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--data-dir", help="holds a folder for each task; the default is the hub")
    parser.add_argument("--keep", type=float, default=1.0, help="as for `fheformer distill`")
    parser.add_argument("--max-length", type=int, default=128, help="of the conversions")
    parser.add_argument("--limit", type=int, help="the examples in the first four columns")
    parser.add_argument("--threads", type=int, help="for the simulation")
    options = parser.parse_args()

    rows = {task: measure(options, task) for task in options.tasks}
    if len(rows) > 1:
        rows["Mean"] = list(map(fmean, zip(*rows.values(), strict=True)))
    print(f"| Task | {' | '.join(COLUMNS)} | Flagged |\n{'|---' * (len(COLUMNS) + 2)}|")
    for name, values in rows.items():
        print_row(name, values)


if __name__ == "__main__":
    main()
