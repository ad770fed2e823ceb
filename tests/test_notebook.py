from pathlib import Path

import nbclient
import nbformat
import pytest


@pytest.mark.slow
def test_the_first_notebook_runs(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[1] / "notebooks/first_answer.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert outputs[-1]["text"].count("['ok']") == 1
