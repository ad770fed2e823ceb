"""Those that score SST-2 need the hub's GLUE, or its files under GLUE_DIR."""

import nbformat
import pytest

from notebooks import FOLDER, NAMES, executed


def printed(notebook):
    return "".join(o.get("text", "") for cell in notebook.cells for o in cell.get("outputs", ()))


@pytest.mark.slow
def test_the_first_notebook_runs():
    status, encrypted, plain = printed(executed("first_answer")).split()[-5::2]
    assert status == "ok"
    assert float(encrypted) == pytest.approx(float(plain), abs=0.05)


@pytest.mark.parametrize("name", NAMES)
def test_each_is_saved_as_it_ran_from_top_to_bottom(name):
    cells = [c for c in nbformat.read(FOLDER / f"{name}.ipynb", 4).cells if c.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert any(cell.outputs for cell in cells)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("inside_a_conversion", "First wrong: bert.encoder.layer.0"),
        ("distillation_and_glue", "student"),
        ("client_and_server", "over HTTP: ['ok']"),
        ("own_data", "keys uploaded:  False"),
        ("private_search", "'id': 'remote'"),
        ("tables_and_decisions", "relevant: [True, False]"),
    ],
)
def test_the_other_notebooks_run(name, words):
    assert words in printed(executed(name))


@pytest.mark.slow
def test_the_softmax_notebook_shows_a_shallower_softmax():
    default, own = (row.split() for row in printed(executed("own_softmax")).splitlines()[-2:])
    assert float(default[2].rstrip("%")) >= 98
    assert int(own[-2]) < int(default[-2])
