"""The manual's pages that are made from the parser, the docstrings and the notebooks."""

import argparse
import html
import json
from collections.abc import Iterator
from pathlib import Path

from public import PUBLIC

from fheformer.cli.arguments import all_parsers


def command_line() -> Iterator[str]:
    yield "# Every command and flag\n"
    yield "This page has what `--help` prints. [Commands](commands.md) explains the shared flags.\n"
    for parser in all_parsers()[1:]:
        summary = parser.description or ""
        yield f"## {parser.prog}\n\n{summary[0].upper()}{summary[1:]}.\n"
        yield "| Argument | Meaning |\n|---|---|"
        for group in parser._action_groups:
            actions = [action for action in group._group_actions if action.dest != "help"]
            if actions and group not in (parser._positionals, parser._optionals):
                yield f"| *{group.title}* | |"
            yield from map(_row, actions)
        yield ""


def _row(action: argparse.Action) -> str:
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    words = [", ".join(action.option_strings), str(value) * (action.nargs != 0)]
    meaning = html.escape((action.help or "") % vars(action), quote=False)
    required = " (required)" * bool(action.required and action.option_strings)
    return f"| `{' '.join(filter(None, words))}` | {meaning}{required} |"


def python() -> Iterator[str]:
    yield "# Every function and class\n"
    yield "This page is made from the docstrings. [The Python API](api.md) is the overview.\n"
    for title, names in PUBLIC.items():
        yield f"## {title}\n"
        for name, members in names.items():
            yield f"::: {name}\n    options:\n      members: {json.dumps(members or False)}\n"
    yield "## Errors\n\n::: fheformer.errors\n    options:"
    yield "      {filters: ['Error$'], show_root_heading: false, show_root_toc_entry: false}"


def notebook(path: Path) -> Iterator[str]:
    for cell in json.loads(path.read_text())["cells"]:
        source = "".join(cell["source"])
        yield source + "\n" if cell["cell_type"] == "markdown" else f"```python\n{source}\n```\n"
        for output in cell.get("outputs", ()):
            shown = output.get("data", {"text/plain": output.get("text", "")})
            if "text/html" in shown:
                yield f"<div>{''.join(shown['text/html'])}</div>\n"
            else:
                yield f"```text\n{''.join(shown['text/plain']).rstrip()}\n```\n"
