"""Distil a checkpoint on GLUE tasks, and print the rows of the docs' accuracy table.

python examples/glue_table.py google/bert_uncased_L-2_H-128_A-2 -o runs/tiny \\
    --tasks sst2 mrpc rte qnli --seeds 0 1 2

Each finished stage is kept in the folder, so the same command continues a run that stopped.
"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fheformer import commands

COLUMNS = ("Teacher", "Converted", "Student", "Converted student")


def remembered(path: Path, stage: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if not path.exists():
        start = time.perf_counter()
        report = {**stage(), "wall_seconds": time.perf_counter() - start}
        path.write_text(json.dumps(report, indent=1))
    kept: dict[str, Any] = json.loads(path.read_text())
    return kept


def measure(options: argparse.Namespace, task: str, seed: int) -> list[float]:
    """Return a score for each column, in the task's first metric, and both counts of flags."""
    folder, data = Path(options.output, f"{task}-{seed}"), {"data_dir": options.data_dir}
    settings = {"glue": task, "seed": seed, "keep": options.keep, **data}
    trained = remembered(
        folder.with_suffix(".distill.json"),
        lambda: commands.distill(options.model, folder, **settings),
    )
    reports = [
        remembered(
            folder.with_suffix(f".{role}.json"),
            lambda role=role: commands.glue(  # type: ignore[misc]
                task, trained[role], max_length=options.max_length, threads=options.threads, **data
            ),
        )
        for role in ("teacher", "student")
    ]
    metrics = [report[kind] for report in reports for kind in ("plain", "converted")]
    return [100 * next(iter(one.values())) for one in metrics] + [r["flagged"] for r in reports]


def print_row(name: str, values: np.ndarray) -> None:
    scores = " | ".join(f"{score:.1f}" for score in values[: len(COLUMNS)])
    print(f"| {name} | {scores} | {values[-2]:.0f}, {values[-1]:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub id or a local checkpoint, with or without a head")
    parser.add_argument("-o", "--output", required=True, help="a folder for this model's runs")
    parser.add_argument("--tasks", nargs="+", required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--data-dir", help="holds a folder for each task; the default is the hub")
    parser.add_argument("--keep", type=float, default=1.0, help="as for `fheformer distill`")
    parser.add_argument("--max-length", type=int, default=128, help="of the conversions")
    parser.add_argument("--threads", type=int, help="for the simulation")
    options = parser.parse_args()

    runs = {task: [measure(options, task, s) for s in options.seeds] for task in options.tasks}
    print(f"| Task | {' | '.join(COLUMNS)} | Flagged |\n{'|---' * (len(COLUMNS) + 2)}|")
    for task, values in runs.items():
        print_row(task, np.mean(values, axis=0))
    if len(runs) > 1:
        print_row("Mean", np.mean(list(runs.values()), axis=(0, 1)))


if __name__ == "__main__":
    main()
