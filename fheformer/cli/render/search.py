"""What `index` made, and what `search` found."""

from __future__ import annotations

from collections.abc import Iterator

from fheformer.cli.flags import with_flags
from fheformer.cli.render.shared import Report
from fheformer.runtime.outputs import OUT_OF_RANGE_REMEDY, SPOILED_REMEDY
from fheformer.system.memory import format_size


def show_index(report: Report) -> Iterator[str]:
    changes = f"{report['added']:,} added, {report['removed']:,} removed"
    yield f"Collection  {report['collection']}: {report['documents']:,} documents ({changes})"
    who = f"the {report['encoder']} embeds a query" if report["encoder"] else "a query is a vector"
    traits = [f"{report['features']} features", report["similarity"], who]
    yield f"Search      {', '.join(traits + ['re-ranked'] * report['reranks'])}"


def show_search(report: Report) -> Iterator[str]:
    if report["truncated"]:
        yield "The query was truncated."
    if report["status"] != "ok":
        yield f"The query is out_of_range: {with_flags(OUT_OF_RANGE_REMEDY)}"
    for rank, result in enumerate(report["results"], 1):
        score = result["status"] if result["score"] is None else f"{result['score']:.4f}"
        yield f"{rank:>3}. {score}  id {result['id']}"
        yield from (f"     {line}".expandtabs() for line in result["text"].splitlines())
    statuses = {result.get("status") for result in report["results"]}
    for status, remedy in (("out_of_range", OUT_OF_RANGE_REMEDY), ("spoiled", SPOILED_REMEDY)):
        if status in statuses:
            yield f"Those that are {status} were not re-ranked, and come last: {with_flags(remedy)}"
    yield ""
    steps = (f"{step} {time:.2f} s" for step, time in report["seconds"].items() if time)
    yield f"Time        {', '.join(steps)}"
    sizes = (f"{name.replace('_', ' ')} {format_size(x)}" for name, x in report["bytes"].items())
    yield f"Sizes       {', '.join(sizes)}"
