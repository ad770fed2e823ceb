"""MkDocs' hooks. The pages link to each other as files do, so that they read well in a checkout."""

import posixpath
import re
from pathlib import Path
from typing import Any

import pages
from mkdocs.structure.files import File, Files

_ROOT = Path(__file__).parents[2]
_LINK = re.compile(r"(!?)\[([^\]]*)\]\((?!https?:)([\w./-]+)(#[\w-]+)?\)")
# Where each page that is not in docs/ comes from.
_SOURCES = {"index.md": "README.md"}
_SOURCES |= {name: name for name in ("CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md")}
_SOURCES |= {
    f"notebooks/{x.stem}.md": f"notebooks/{x.name}" for x in _ROOT.glob("notebooks/*.ipynb")
}
_PAGES = {source: page for page, source in _SOURCES.items()}


def on_files(files: Files, config: Any) -> Files:
    lines = {"command-line.md": pages.command_line(), "python.md": pages.python()}
    for page, source in _SOURCES.items():
        path = _ROOT / source
        lines[page] = pages.notebook(path) if path.suffix == ".ipynb" else iter([path.read_text()])
    for page, own in lines.items():
        files.append(File.generated(config, page, content="\n".join(own)))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    here = page.file.src_uri
    folder = posixpath.dirname(_SOURCES.get(here, f"docs/{here}"))

    def moved(link: re.Match[str]) -> str:
        mark, words, path, anchor = link.groups("")
        source = posixpath.normpath(posixpath.join(folder, path))
        if source not in _PAGES and not source.startswith("docs/"):
            return words  # a file of the code, which the site does not have
        target = _PAGES.get(source, source.removeprefix("docs/"))
        return f"{mark}[{words}]({posixpath.relpath(target, posixpath.dirname(here))}{anchor})"

    return _LINK.sub(moved, markdown)
