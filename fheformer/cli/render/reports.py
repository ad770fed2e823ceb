"""Each command's result, as text for a person."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from fheformer.cli.render import answers, benchmarks, listings, search, summaries
from fheformer.cli.render.shared import Report
from fheformer.errors import printable

_RENDERERS: dict[str, Callable[[Report], Iterator[str]]] = {
    "run": answers.show_run,
    "convert": summaries.show_inspect,
    "inspect": summaries.show_inspect,
    "keygen": summaries.show_keygen,
    "encrypt": partial(summaries.show_message, "request"),
    "evaluate": partial(summaries.show_message, "response"),
    "decrypt": answers.show_results,
    "serve": summaries.show_serve,
    "query": answers.show_results,
    "distill": summaries.show_distill,
    "generate": answers.show_generate,
    "glue": summaries.show_scores,
    "score": summaries.show_scores,
    "index": search.show_index,
    "search": search.show_search,
    "jobs": listings.show_jobs,
    "keys": listings.show_keys,
    "cache": listings.show_cache,
    "bench": benchmarks.show_bench,
    "env": summaries.show_env,
}


def render(command: str, report: Report) -> str:
    lines = [*_RENDERERS[command](report), *report["notes"]]
    return "\n".join(printable(line, longest=None) for line in lines)
