from pathlib import Path

import nbclient
import nbformat
import pytest


def last_output(name, folder):
    notebook = nbformat.read(Path(__file__).parents[1] / f"notebooks/{name}.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", ())][-1]["text"]


@pytest.mark.slow
def test_the_first_notebook_runs(tmp_path):
    assert last_output("first_answer", tmp_path).count("['ok']") == 1


@pytest.mark.slow
def test_the_softmax_notebook_shows_a_shallower_softmax(tmp_path):
    """Needs the hub's GLUE, or SST-2 under GLUE_DIR."""
    default, own = (row.split() for row in last_output("own_softmax", tmp_path).splitlines()[-2:])
    assert float(default[2].rstrip("%")) >= 98
    assert int(own[-2]) < int(default[-2])
