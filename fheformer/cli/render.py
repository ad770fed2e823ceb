"""Each command's result, as text for a person."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fheformer.pipelines.spans import ANSWER_KEYS
from fheformer.runtime.memory import format_size
from fheformer.runtime.model_info import SelfCheck
from fheformer.runtime.outputs import OUT_OF_RANGE_REMEDY, SPOILED_REMEDY
from fheformer.runtime.record import format_share

Report = dict[str, Any]

_SHOWN = 8  # values or labels of one output


def render(command: str, report: Report) -> str:
    lines = [*_RENDERERS[command](report), *report["notes"]]
    # Labels and paths come from users' files, and must not drive the terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _some(items: list[str]) -> str:
    return " ".join(items[:_SHOWN]) + (" ..." if len(items) > _SHOWN else "")


def _answer(result: Report, side: str = "") -> str:
    if "answer" in result:
        answer, score, start, end = (result[side + key] for key in ANSWER_KEYS)
        return f"{answer!r}  score {score:.4f}, characters {start} to {end}"
    label, logits = result[side + "label"], result[side + "logits"]
    names = "" if label is None else _some(list(map(str, np.ravel(label))))
    if logits is None:
        return names
    return f"[{_some([f'{value:.4f}' for value in np.ravel(logits)])}]  {names}".rstrip()


def _threads(report: Report) -> str:
    return f"{report['threads']} thread{'s' * (report['threads'] != 1)}, {report['kernel']} kernels"


def _results(report: Report) -> Iterator[str]:
    ours = "simulated" if report.get("simulated") else "encrypted"
    for number, result in enumerate(report["results"], 1):
        logits, plain = result["logits"], result.get("reference_logits")
        yield f"Input {number}{' (truncated)' * result.get('truncated', False)}"
        if result["status"] != "ok":
            remedy = SPOILED_REMEDY if result.get("spoiled") else OUT_OF_RANGE_REMEDY
            yield f"  {ours:<11}out_of_range: {remedy}"
        else:
            yield f"  {ours:<11}{_answer(result)}"
        if plain is not None:
            yield f"  {'plain':<11}{_answer(result, 'reference_')}"
        if logits is not None and plain is not None:
            yield f"  {'error':<11}{np.abs(np.subtract(logits, plain)).max():.4f}"
        if result.get("cosine") is not None:
            worst = "" if report["pooling"] else " at the worst token"
            yield f"  {'cosine':<11}{result['cosine']:.6f}{worst}"


def _run(report: Report) -> Iterator[str]:
    yield from _results(report)
    yield ""
    if report["simulated"]:
        yield "Simulated: nothing was encrypted. These figures are for an encrypted run."
    yield from _plan(report)
    yield from _spent(report)
    if "profile" in report:
        yield from _profile(report["profile"])
    if "comparison" in report:
        yield from _comparison(report["comparison"])


def _comparison(comparison: Report) -> Iterator[str]:
    layers, fault = comparison["layers"], comparison["first_wrong"]
    width = max(len(layer["name"]) for layer in layers) + 2
    yield ""
    yield f"{'':<{width}}{'plain':>9}{'simulated':>11}{'decrypted':>11}"
    yield f"{'':<{width}}{'size':>9}{'off by':>11}{'off by':>11}"
    for layer in layers:
        errors = (layer[f"{side}_error"] for side in ("simulated", "decrypted"))
        cells = "".join(f"{'-' if error is None else format_share(error):>11}" for error in errors)
        mark = "  <-" * (fault is not None and fault["name"] == layer["name"])
        yield f"{layer['name']:<{width}}{layer['plain_size']:>9.3g}{cells}{mark}"
    yield ""
    yield "No layer goes wrong." if fault is None else f"First wrong {fault['name']}"
    if fault is not None:
        yield f"            {fault['advice']}"


def _env(report: Report) -> Iterator[str]:
    for name, value in report.items():
        if isinstance(value, dict):
            yield name.capitalize()
            yield from (f"  {key:<24}{each or 'not installed'}" for key, each in value.items())
        elif name.endswith("_bytes"):
            title = name.removesuffix("_bytes").replace("_", " ").capitalize()
            yield f"{title:<26}{format_size(value)}"
        elif name != "notes":
            shown = ", ".join(value) if isinstance(value, list) else value
            yield f"{name.capitalize():<26}{shown}"


def _generate(report: Report) -> Iterator[str]:
    ours = "simulated" if report.get("simulated") else "encrypted"
    yield f"  {ours:<11}{report['text']!r}"
    if report["status"] != "ok":
        yield f"  {'then':<11}out_of_range: {OUT_OF_RANGE_REMEDY}"
    if report["reference_text"] is not None:
        yield f"  {'plain':<11}{report['reference_text']!r}"
    yield ""
    rounds = _some([f"{seconds:.1f}" for seconds in report["round_seconds"]])
    yield f"Rounds      {len(report['round_seconds'])}, of {rounds} s"
    if report["seed"] is not None:
        yield f"Sampled     with --seed {report['seed']}"
    yield from _spent(report)
    if report.get("simulated"):
        yield "Simulated: nothing was encrypted."


def _profile(profile: Report) -> Iterator[str]:
    for title in ("layer", "operation"):
        yield ""
        yield f"By {title}"
        for name, seconds in profile[f"by_{title}"].items():
            yield f"  {name:<44}{seconds:>9.2f} s{seconds / profile['seconds']:>7.1%}"
    cores = (f"{time:.1f} s on {n}" for n, time in profile["predicted_seconds_by_cores"].items())
    yield ""
    yield f"Cores       {', '.join(cores)} (predicted)"
    yield f"Critical    {profile['critical_path_seconds']:.1f} s in the longest chain of steps"
    yield f"Trace       {profile['trace']}, which ui.perfetto.dev opens"


def _keygen(report: Report) -> Iterator[str]:
    size = format_size(report["bytes"]["evaluation_keys"])
    yield f"Keep        {report['secret_key']}"
    yield f"Send once   {report['evaluation_keys']} ({size})"


def _message(kind: str, report: Report) -> Iterator[str]:
    count, cut = report["inputs"], report.get("truncated")
    batches = -(-count // report["batch_size"])
    facts = [f"{count} input{'s' * (count != 1)}", format_size(batches * report["bytes"][kind])]
    yield f"Wrote       {report[kind]} ({', '.join(facts + [f'{cut} truncated'] * bool(cut))})"
    if report.get("resumed"):
        yield f"Resumed     {report['resumed']:.0%} was done by an earlier run"
    if report.get("spilled_bytes"):
        yield f"Spilled     {format_size(report['spilled_bytes'])} to disk, for want of memory"
    if "kernel" in report:
        yield from _spent(report)


def _serve(report: Report) -> Iterator[str]:
    yield f"Stopped with {report['unfinished_jobs']} jobs unfinished, in {report['state_dir']}"


def _glue(report: Report) -> Iterator[str]:
    count, plain, error = report["examples"], report["plain"], report["output_error"]
    ours = "converted (simulated)" if report["simulated"] else "converted (encrypted)"
    yield f"{report['glue_task']}, {count} example{'s' * (count != 1)}: {report['source']}"
    yield f"{'':<22}{'plain':>8}  {ours}"
    for name, value in report["converted"].items():
        theirs = "-" if plain is None else f"{plain[name]:.4f}"
        yield f"{name:<22}{theirs:>8}{value:>11.4f}"
    if plain is not None:
        yield f"{'agreement':<30}{report['agreement']:>11.4f}"
    yield ""
    if error is not None:
        yield f"Error       mean {error['mean']:.2g}, worst {error['worst']:.2g} in the outputs"
    remedy = ", counted as wrong: convert again with more texts like them in --calibration"
    yield f"Flagged     {report['flagged']} out of range" + remedy * bool(report["flagged"])
    yield f"Truncated   {report['truncated']} cut to {report['max_length']} tokens, for both models"
    if report["resumed"]:
        yield f"Resumed     {report['resumed']} from an earlier run, whose time is not counted"
    yield from _plan(report)
    yield from _spent(report)
    if report["simulated"]:
        yield "Simulated: nothing was encrypted. To encrypt each example, pass --backend native."


def _spent(report: Report) -> Iterator[str]:
    stages = (f"{stage} {time:.1f} s" for stage, time in report["seconds"].items() if time)
    yield f"Time        {', '.join(stages)}" + f" ({_threads(report)})" * (
        not report.get("simulated")
    )
    yield f"Memory      {format_size(report['peak_memory_bytes'])} at the peak"


def _plan(report: Report) -> Iterator[str]:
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


def _inspect(report: Report) -> Iterator[str]:
    check, predicted = report.get("simulated_self_check"), report["predicted"]
    traits = [report["task"], f"{report['max_length']} tokens"]
    traits += [f"{report.get('pooling')} pooling"] * bool(report.get("pooling"))
    traits += ["normalized"] * report.get("normalize", False)
    traits += ["label only"] * (report.get("output_type") == "label")
    traits += [f"threshold {report.get('threshold')}"] * (report.get("threshold") is not None)
    traits += ["embeddings on the server"] * (report.get("embeddings") == "server")
    yield f"Model       {report['source']} ({', '.join(traits)})"
    yield from _plan(report)
    each = "an input" if report.get("batch_size", 1) == 1 else "a batch"
    each = "a prompt" if "token_seconds" in predicted else each
    yield (
        f"Predicted   {predicted['evaluate_seconds']:.0f} s {each} ({_threads(report)}), "
        f"{format_size(predicted['memory_bytes'])} of memory"
    )
    if "token_seconds" in predicted:
        picked = predicted.get("picked_token_seconds")
        other = f", or {picked:.0f} s with --non-interactive" if picked else ""
        yield f"            {predicted['token_seconds']:.0f} s for each later token{other}"
    if check is None:
        return
    yield f"Error       {SelfCheck(**check).summary}"
    if report["activation"] == "lut" and check["tolerance"] is not None:
        yield f"Tolerance   {check['tolerance']:g}, with --activation lut"
    if "html" in report:
        yield f"Wrote       {report['html']}"


def _distill(report: Report) -> Iterator[str]:
    yield f"Teacher     {report['teacher']}"
    kept = (f"{own} of {whole} {name}" for name, (own, whole) in report["kept"].items())
    yield f"Student     {report['student']} ({', '.join(kept)})"
    yield (
        f"Trained     {report['epochs']} epochs of {report['texts']} texts, "
        f"{report['truncated']} truncated ({report['device']}{', bfloat16' * report['bfloat16']})"
    )
    yield f"Held out    a loss of {report['held_out_loss']:.2g} on {report['held_out']} texts"
    for name, scores in (report["scores"] or {}).items():
        metrics = ", ".join(f"{metric} {value:.4f}" for metric, value in scores.items())
        yield f"Validation  {name}: {metrics}"


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def _details(row: Report, side: str = "") -> str:
    if "levels_left" in row:
        levels = f"{row['levels_left']} levels of {row['scale_bits']} bits"
        return f"{row['worst_slot_bits']} bits in the worst slot, {levels}"
    if "exact_results" in row:
        return f"the median of {row['exact_results']} runs, all exact"
    if "phase_seconds" in row:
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
        costs = [f"keys in {row[side + 'keygen_seconds']:.0f} s", f"{memory} at the peak"]
        costs += [f"per input of {row['batch_size']}"] * (row["batch_size"] > 1)
    error = row[side + "error"]
    return ", ".join(costs if error is None else [*costs, f"off by {error:.2g}"])


def _bench(report: Report) -> Iterator[str]:
    unit = report["r_seconds"]
    yield f"{'':<16}{'threads':>8}{'ours':>11}{'in R':>9}{'peer':>11}{'speed-up':>10}"
    lasts = {row["name"]: row for row in report["rows"]}
    for row in report["rows"]:
        ours, peer = row["seconds"], row["peer_seconds"]
        in_r = f"{ours / unit:.2f}" if unit else "-"
        theirs, ratio = (_duration(peer), f"{peer / ours:.1f}x") if peer else ("-", "-")
        times = f"{_duration(ours):>11}{in_r:>9}{theirs:>11}{ratio:>10}"
        yield f"{row['name']:<16}{row['threads']:>8}{times}  {row['peer'] or ''}".rstrip()
        if row is lasts[row["name"]]:
            yield f"  ours: {_details(row)}"
        if "peer_error" in row:
            yield f"  peer: {_details(row, 'peer_')}"
    yield f"Our kernels are {report['kernel']}. R is one OpenFHE rotation on one thread."


_RENDERERS: dict[str, Callable[[Report], Iterator[str]]] = {
    "run": _run,
    "convert": _inspect,
    "inspect": _inspect,
    "keygen": _keygen,
    "encrypt": partial(_message, "request"),
    "evaluate": partial(_message, "response"),
    "decrypt": _results,
    "serve": _serve,
    "query": _results,
    "distill": _distill,
    "generate": _generate,
    "glue": _glue,
    "bench": _bench,
    "env": _env,
}
