"""Executing the notebooks. As a script, this saves their outputs."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbclient
import nbformat

FOLDER = Path(__file__).parents[1] / "notebooks"
NAMES = sorted(path.stem for path in FOLDER.glob("*.ipynb"))


def executed(name):
    """Its files go to a folder that is then removed, and its progress bars are dropped."""
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", 4)
    with TemporaryDirectory() as folder:
        options = {"record_timing": False, "coalesce_streams": True}
        nbclient.NotebookClient(
            notebook, resources={"metadata": {"path": folder}}, **options
        ).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return notebook


if __name__ == "__main__":
    if unknown := sorted(set(sys.argv[1:]) - set(NAMES)):
        sys.exit(f"no notebook {', '.join(unknown)}: choose from {', '.join(NAMES)}")
    for name in sys.argv[1:] or NAMES:
        print(f"Running {name}", flush=True)
        nbformat.write(executed(name), FOLDER / f"{name}.ipynb")
