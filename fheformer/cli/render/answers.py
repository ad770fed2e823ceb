"""Answers, and what `run` shows beside them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fheformer.cli.flags import with_flags
from fheformer.cli.render.shared import Report, first_few, plan, time_and_memory
from fheformer.pipelines.spans import ANSWER_KEYS
from fheformer.runtime.generation.conversation import NEAR_TIE_REMEDY
from fheformer.runtime.outputs import OUT_OF_RANGE_REMEDY, SPOILED_REMEDY
from fheformer.storage.record import format_share


def _answer(result: Report, side: str = "") -> str:
    if "answer" in result:
        answer, score, start, end = (result[side + key] for key in ANSWER_KEYS)
        return f"{answer!r}  score {score:.4f}, characters {start} to {end}"
    if (words := result.get(side + "words")) is not None:
        return " ".join(f"{word['word']}/{word['label']}" for word in words)
    if (ranked := result.get(side + "labels")) and np.ndim(result[side + "logits"]) == 2:
        pairs = zip(ranked, result[side + "scores"], strict=True)
        return ", ".join(f"{label!r} {score:.4f}" for label, score in pairs)
    if masks := result.get(side + "predictions"):
        lists = masks if isinstance(masks[0], list) else [masks]
        best = ([f"{x['token_str']!r} {x['score']:.4f}" for x in each] for each in lists)
        return "; ".join(map(", ".join, best))
    label, logits = result[side + "label"], result[side + "logits"]
    names = "" if label is None else first_few(list(map(str, np.ravel(label))))
    if label == []:
        names = "(no label applies)"
    elif isinstance(label, list) and np.ndim(logits) < 2:  # a multi-label model's, so none is cut
        names = ", ".join(label)
    if (scores := np.ravel(result.get(side + "score") or []).tolist()) and scores != logits:
        names += f"  score {', '.join(f'{score:.4f}' for score in scores)}"
    if logits is None:
        return names
    return f"[{first_few([f'{value:.4f}' for value in np.ravel(logits)])}]  {names}".rstrip()


def show_results(report: Report) -> Iterator[str]:
    ours = "simulated" if report.get("simulated") else "encrypted"
    if "results" not in report:
        yield from _written(report)
    for number, result in enumerate(report.get("results", ()), 1):
        logits, plain = result["logits"], result.get("reference_logits")
        yield f"Input {number}{' (truncated)' * result.get('truncated', False)}"
        if result["status"] != "ok":
            remedy = SPOILED_REMEDY if result["status"] == "spoiled" else OUT_OF_RANGE_REMEDY
            yield f"  {ours:<11}{result['status']}: {with_flags(remedy)}"
        else:
            yield f"  {ours:<11}{_answer(result)}"
            for each in result.get("entities") or ():
                tag, place = each.get("entity_group") or each["entity"], "{start} to {end}"
                found = f"{each['word']!r} {tag}  score {each['score']:.4f}"
                yield f"  {'entity':<11}{found}, characters {place.format(**each)}"
        if plain is not None:
            yield f"  {'plain':<11}{_answer(result, 'reference_')}"
        if logits is not None and plain is not None:
            yield f"  {'error':<11}{np.abs(np.subtract(logits, plain)).max():.4f}"
        if result.get("cosine") is not None:
            worst = "" if report["pooling"] else " at the worst token"
            yield f"  {'cosine':<11}{result['cosine']:.6f}{worst}"


def _written(report: Report) -> Iterator[str]:
    facts = [f"{report['rows']} row{'s' * (report['rows'] != 1)}"]
    facts += [f"{report['resumed']} from an earlier run"] * bool(report["resumed"])
    facts += [f"{report['truncated']} truncated"] * bool(report["truncated"])
    yield f"Wrote       {report['output']} ({', '.join(facts)})"
    for name, remedy in (("flagged", OUT_OF_RANGE_REMEDY), ("spoiled", SPOILED_REMEDY)):
        if report[name]:
            yield f"{name.capitalize():<12}{report[name]} with no answer: {with_flags(remedy)}"


def show_run(report: Report) -> Iterator[str]:
    yield from show_results(report)
    yield ""
    if report["simulated"]:
        yield "Simulated: nothing was encrypted. These figures are for an encrypted run."
    yield from plan(report)
    yield from time_and_memory(report)
    yield from _insight(report)


def _insight(report: Report) -> Iterator[str]:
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


def show_generate(report: Report) -> Iterator[str]:
    ours = "simulated" if report.get("simulated") else "encrypted"
    yield f"  {ours:<11}{report['text']!r}" + " (the prompt was truncated)" * report["truncated"]
    if (status := report["status"]) != "ok":
        remedy = NEAR_TIE_REMEDY if status == "near_tie" else OUT_OF_RANGE_REMEDY
        yield f"  {'then':<11}{status}: {with_flags(remedy)}"
    if report["reference_text"] is not None:
        yield f"  {'plain':<11}{report['reference_text']!r}"
    yield ""
    rounds = first_few([f"{seconds:.1f}" for seconds in report["round_seconds"]])
    yield f"Rounds      {len(report['round_seconds'])}, of {rounds} s"
    if report["seed"] is not None:
        yield f"Sampled     with --seed {report['seed']}"
    yield from time_and_memory(report)
    if report.get("simulated"):
        yield "Simulated: nothing was encrypted."
    yield from _insight(report)


def _profile(profile: Report) -> Iterator[str]:
    for title in ("layer", "operation"):
        yield ""
        yield f"By {title}"
        for name, seconds in profile[f"by_{title}"].items():
            yield f"  {name:<44}{seconds:>9.2f} s{seconds / profile['seconds']:>7.1%}"
    cores = (f"{time:.1f} s on {n}" for n, time in profile["predicted_seconds_by_cores"].items())
    yield ""
    if profile["predicted_seconds_by_cores"]:
        yield f"Cores       {', '.join(cores)} (predicted)"
    yield f"Critical    {profile['critical_path_seconds']:.1f} s in the longest chain of steps"
    yield f"Trace       {profile['trace']}, which ui.perfetto.dev opens"
