"""The commands that make, score or describe something."""

from __future__ import annotations

from collections.abc import Iterator

from fheformer.cli.render.shared import Report, machine, plan, time_and_memory
from fheformer.storage.model_info import SelfCheck
from fheformer.system.memory import format_size


def show_keygen(report: Report) -> Iterator[str]:
    size = format_size(report["bytes"]["evaluation_keys"])
    yield f"Keep        {report['secret_key']}"
    yield f"Send once   {report['evaluation_keys']} ({size})"


def show_message(kind: str, report: Report) -> Iterator[str]:
    count, cut = report["inputs"], report.get("truncated")
    batches = -(-count // report["batch_size"])
    facts = [f"{count} input{'s' * (count != 1)}", format_size(batches * report["bytes"][kind])]
    yield f"Wrote       {report[kind]} ({', '.join(facts + [f'{cut} truncated'] * bool(cut))})"
    if report.get("resumed"):
        yield f"Resumed     {report['resumed']:.0%} was done by an earlier run"
    if report.get("spilled_bytes"):
        yield f"Spilled     {format_size(report['spilled_bytes'])} to disk, for want of memory"
    if "kernel" in report:
        yield from time_and_memory(report)


def show_serve(report: Report) -> Iterator[str]:
    yield f"Stopped with {report['unfinished_jobs']} jobs unfinished"
    if report["state_dir"] is not None:
        yield f"Keys and jobs stay in the folder {report['state_dir']}"


def show_scores(report: Report) -> Iterator[str]:
    count, plain, error = report["examples"], report["plain"], report["output_error"]
    ours = "converted (simulated)" if report["simulated"] else "converted (encrypted)"
    name = report.get("glue_task") or report["input"]
    yield f"{name}, {count} example{'s' * (count != 1)}: {report['source']}"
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
    yield from (f"Wrote       {path}" for path in report.get("submission", ()))
    yield from plan(report)
    yield from time_and_memory(report)
    if report["simulated"]:
        yield "Simulated: nothing was encrypted. To encrypt each example, pass --backend native."


def show_inspect(report: Report) -> Iterator[str]:
    check, predicted = report.get("simulated_self_check"), report["predicted"]
    traits = [report["task"], f"{report['max_length']} tokens"]
    traits += [f"{report.get('pooling')} pooling"] * bool(report.get("pooling"))
    traits += ["normalized"] * report.get("normalize", False)
    traits += ["multi-label"] * report.get("multi_label", False)
    traits += ["label only"] * (report.get("output_type") == "label")
    traits += [f"threshold {report.get('threshold')}"] * (report.get("threshold") is not None)
    traits += ["embeddings on the server"] * (report.get("embeddings") == "server")
    yield f"Model       {report['source']} ({', '.join(traits)})"
    yield from plan(report)
    each = "an input" if report.get("batch_size", 1) == 1 else "a batch"
    each = "a prompt" if "token_seconds" in predicted else each
    yield (
        f"Predicted   {predicted['evaluate_seconds']:.0f} s {each} ({machine(report)}), "
        f"{format_size(predicted['memory_bytes'])} of memory"
    )
    if "token_seconds" in predicted:
        picked = predicted.get("picked_token_seconds")
        other = f", or {picked:.0f} s with --non-interactive" if picked else ""
        yield f"            {predicted['token_seconds']:.0f} s for each later token{other}"
    if "gpu" in report:
        yield from _gpu_counts(report["gpu"], each)
    if check is None:
        return
    yield f"Keys        {report['keys_id']}: any model with this id takes the same ones"
    if given := report.get("given_keys"):
        verdict = "fit" if given["fit"] else f"do not fit, since {given['reason']}"
        yield f"            The keys in {given['path']} {verdict}"
    yield f"Error       {SelfCheck(**check).summary}"
    if report["activation"] == "lut" and check["tolerance"] is not None:
        yield f"Tolerance   {check['tolerance']:g}, with --activation lut"
    if "html" in report:
        yield f"Wrote       {report['html']}"


def _gpu_counts(gpu: Report, each: str) -> Iterator[str]:
    yield f"On a GPU    {format_size(gpu['memory_bytes'])} of its memory"
    for name, unit in (("evaluate", each), ("token", "a later token")):
        if counts := gpu.get(name):
            work = f"{counts['launches']:,} launches move {counts['moved_bytes'] / 1e9:,.1f} GB"
            bound = f"{counts['h100_bound_seconds']:.2g} s on an H100 (counted, not timed)"
            yield f"            {work} for {unit}, which allows {bound}"


def show_distill(report: Report) -> Iterator[str]:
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
    if report["agreement"] is not None:
        yield f"            they agree on {report['agreement']:.1%}"


def show_env(report: Report) -> Iterator[str]:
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
