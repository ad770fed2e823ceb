"""`bench`'s table."""

from __future__ import annotations

from collections.abc import Iterator

from fheformer.cli.render.shared import Report
from fheformer.system.memory import format_size


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def _details(row: Report, side: str = "") -> str:
    if "levels_left" in row:
        levels = f"{row['levels_left']} levels of {row['scale_bits']} bits"
        return f"{row['worst_slot_bits']} bits in the worst slot, {levels}"
    if "exact_results" in row:
        return f"the median of {row['exact_results']} runs, all exact"
    if "self_check" in row:
        return f"BERT-base at 128 tokens, off by {row['self_check']}"
    if "documents" in row:
        keys, traffic = format_size(row["key_bytes"]), row["traffic_bytes"] / 1e6
        costs = [
            f"scores in {_duration(row['scores_seconds'])}",
            f"{traffic:.1f} MB with {keys} of keys",
        ]
        costs += [f"loaded in {_duration(row['load_seconds'])}"]
        costs += [f"{format_size(row['peak_memory_bytes'])} at the peak"]
    elif "phase_seconds" in row:
        phases = zip(row["phase_seconds"].items(), row["phase_bytes"].values(), strict=True)
        costs = [
            f"{name} {_duration(time)} and {format_size(size)}" for (name, time), size in phases
        ]
    elif "entries" in row:
        costs = [
            f"{row['entries']:,} values",
            f"{row['seconds'] / row['entries'] * 1e3:.2f} ms each",
        ]
        if "two_tables_seconds" in row:
            costs.append(f"two tables in {_duration(row['two_tables_seconds'])}")
        return f"{', '.join(costs)}, off by {row['error']:.2g} on average"
    elif "values" in row:
        costs = [f"the largest of {row['values']:,} logits", f"{row['bootstraps']} bootstraps"]
    else:
        memory = format_size(row[side + "peak_memory_bytes"])
        keys = f"{format_size(row[side + 'key_bytes'])} of keys"
        costs = [f"{keys} in {row[side + 'keygen_seconds']:.0f} s", f"{memory} at the peak"]
        costs += [f"per input of {row['batch_size']}"] * (row["batch_size"] > 1)
    error = row[side + "error"]
    return ", ".join(costs if error is None else [*costs, f"off by {error:.2g}"])


def _place(row: Report) -> str:
    return f" on {row['device_name']}" if row.get("device_name") else ""


def show_bench(report: Report) -> Iterator[str]:
    unit = report["r_seconds"]
    yield f"{'':<16}{'threads':>8}{'ours':>11}{'in R':>9}{'peer':>11}{'speed-up':>10}"
    lasts = {row["name"]: row for row in report["rows"]}
    for row in report["rows"]:
        ours, peer = row["seconds"], row["peer_seconds"]
        in_r = f"{ours / unit:.2f}" if unit else "-"
        theirs, ratio = (
            (_duration(peer), f"{peer / ours:.{1 if peer > ours / 10 else 3}f}x")
            if peer
            else ("-", "-")
        )
        times = f"{_duration(ours):>11}{in_r:>9}{theirs:>11}{ratio:>10}"
        yield f"{row['name']:<16}{row['threads']:>8}{times}  {row['peer'] or ''}".rstrip()
        if row is lasts[row["name"]]:
            yield f"  ours{_place(row)}: {_details(row)}"
        if "peer_error" in row:
            yield f"  peer: {_details(row, 'peer_')}"
    yield f"Our kernels are {report['kernel']}. R is one OpenFHE rotation on one thread."
