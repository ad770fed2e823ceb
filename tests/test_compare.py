"""`run --compare`."""

import numpy as np
import pytest
from support import TOY_LOG_DEGREE
from tiny_models import make_checkpoint

from fheformer import FHEModel, commands
from fheformer.cli.main import main
from fheformer.errors import InputError
from fheformer.ir.program import Code
from fheformer.runtime.execution import routes

TOY = {"max_length": 12, "insecure_log_degree": TOY_LOG_DEGREE}


def compared(model, text="a gripping film", **options):
    report = commands.run(model, text, compare=True, progress=False, **{**TOY, **options})
    return report["comparison"]


def test_every_layer_of_a_sound_model_is_close(toy_folder):
    comparison = compared(toy_folder)
    names = [layer["name"] for layer in comparison["layers"]]
    kinds = [name.rpartition(" ")[2] for name in names]
    assert kinds == [*["(attention)", *["(residual)", "(norm)"] * 2] * 2, "output"]
    assert all(".layer.0." in name for name in names[:5])
    for layer in comparison["layers"]:
        assert 0 < layer["simulated_error"] < 0.02
        assert 0.5 < layer["decrypted_error"] / layer["simulated_error"] < 2
    assert comparison["first_wrong"] is None


@pytest.mark.parametrize(
    ("family", "task", "options"),
    [
        ("distilbert", "token-classification", {"large_requests": True}),
        ("mpnet", "feature-extraction", {"pooling": "mean"}),
        ("albert", "text-classification", {"output_type": "label", "embeddings": "server"}),
    ],
)
def test_other_models_and_options(family, task, options, tmp_path):
    checkpoint = make_checkpoint(tmp_path, family, task, num_hidden_layers=1)
    comparison = compared(checkpoint, **options)
    assert len(comparison["layers"]) == 6
    assert max(layer["decrypted_error"] for layer in comparison["layers"]) < 0.02


def test_a_bad_approximation_is_named(toy_checkpoint):
    options = {"approximations": {"gelu": lambda x, budget: x * 0.5}, "tolerance": None}
    comparison = compared(toy_checkpoint, backend="simulate", **options)
    fault = comparison["first_wrong"]
    assert fault["name"] == "bert.encoder.layer.0.output (residual)"
    assert fault["cause"] == "approximation"
    assert {layer["decrypted_error"] for layer in comparison["layers"]} == {None}


def test_a_domain_that_is_left_is_named(toy_checkpoint):
    def narrow(x, budget):
        return x.approximate(np.tanh, (-0.2, 0.2), 1e-3).precise() * 0 + x

    model = FHEModel.from_pretrained(
        toy_checkpoint, approximations={"tanh": narrow}, tolerance=None, **TOY
    )
    model.save_pretrained(folder := toy_checkpoint.parent / "narrow")
    fault = compared(folder, backend="simulate")["first_wrong"]
    assert (fault["name"], fault["cause"]) == ("bert.pooler.activation", "range")


def test_a_fault_in_the_runtime_is_named(toy_folder, monkeypatch, capsys):
    compile_program = routes.compile_program

    def with_a_wrong_matrix(program):
        step = next(s for s in program.instructions if s.op is Code.DENSE and "1.output" in s.path)
        step.attrs = {**step.attrs, "weights": step.attrs["weights"] * np.float32(0.5)}
        return compile_program(program)

    monkeypatch.setattr(routes, "compile_program", with_a_wrong_matrix)
    main(["run", str(toy_folder), "--text=a film", "--compare", "--insecure-log-degree=10"])
    shown = capsys.readouterr().out
    assert "First wrong bert.encoder.layer.1.output (residual)" in shown
    assert "the ciphertext is not" in shown


def test_refusals(toy_folder, tmp_path):
    for text, options, message in (
        (["a", "film"], {}, "give one text"),
        ("a", {"batch_size": 4}, "not combine with `batch_size`"),
        ("a", {"reference": make_checkpoint(tmp_path, num_hidden_layers=1)}, "not this conversion"),
    ):
        with pytest.raises(InputError, match=message):
            compared(toy_folder, text, **options)
