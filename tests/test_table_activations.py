"""`--activation lut`, from the tracer to an encrypted answer."""

import json

import numpy as np
import pytest
import torch
from support import TEXTS, TOY_LOG_DEGREE, run_encrypted
from test_modules import TOKENIZER, TOY, Classifier
from tiny_models import make_decoder
from torch import nn
from torch.nn import functional

from fheformer import FHEModel, _native, commands
from fheformer.cli.main import main
from fheformer.convert.approximate.rows import AllRows
from fheformer.convert.approximate.table import by_table
from fheformer.convert.approximate.tensor import Budget, Tensor
from fheformer.convert.checkpoint.in_memory import copy_module
from fheformer.convert.recipes import choose_recipe
from fheformer.convert.trace.tracer import trace
from fheformer.errors import ConversionError, InputError, UnsupportedModelError
from fheformer.ir.evaluate import evaluate
from fheformer.ir.functions import ACTIVATIONS, function_of
from fheformer.ir.graph import Graph, Node, Op
from fheformer.ir.program import Code, Instruction, Program
from fheformer.runtime.simulator import Simulator

TASK = "text-classification"
OWN = {"tokenizer": TOKENIZER, "task": TASK, **TOY}
CURVES = {
    "step": lambda x: (x > 0).float(),
    "staircase": lambda x: torch.floor(8 * x) / 8 * (x >= 0),
    "where": lambda x: torch.where(x < 0.3, torch.zeros_like(x), x.sin() + 1),
    "erf": lambda x: 0.5 * x * (1 + torch.erf(x / 2**0.5)),
    "softsign": lambda x: x / (1 + x.abs()),
    "cast": lambda x: (3 * x).to(torch.int64).float(),
    "mish": functional.mish,
    "in place": nn.ELU(inplace=True),
    "prelu": nn.PReLU(),
    "two activations": lambda x: torch.tanh(x) * torch.sigmoid(2 * x) + x,
}


pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor")


def traced(curve):
    source = copy_module(Classifier(activation=curve), TOKENIZER, TASK, max_length=12)
    return trace(source, 12, tables=True)[1]


@pytest.mark.parametrize("name", CURVES)
def test_any_elementwise_function_becomes_one_table(name):
    (node,) = (node for node in traced(CURVES[name]).nodes() if node.op is Op.ACTIVATION)
    points = np.random.default_rng(0).normal(0, 3, 500).astype(np.float32)
    with torch.no_grad():
        expected = CURVES[name](torch.tensor(points))
    assert node.inputs[0].op is Op.LINEAR
    np.testing.assert_allclose(function_of(node.attrs)(points), expected, atol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.cumsum(-1),
        lambda x: x.flip(1).abs(),
        lambda x: x.softmax(-1),
        lambda x: x.clamp(min=torch.arange(32.0)),
        lambda x: x + torch.rand_like(x),
        lambda x: torch.maximum(x, x @ torch.eye(32).flip(0)),
    ],
)
def test_what_is_not_one_function_of_each_element_is_still_refused(function):
    with pytest.raises(UnsupportedModelError):
        traced(function)


def test_a_step_is_refused_by_polynomials_and_runs_encrypted_by_table():
    module = Classifier(activation=CURVES["step"])
    with pytest.raises(UnsupportedModelError, match=r"gt \(only with `activation='lut'`\), in enc"):
        FHEModel.from_pretrained(module, **OWN)
    model = FHEModel.from_pretrained(module, activation="lut", **OWN)
    client, server = model.connect(progress=False)
    found = client.decrypt(server.evaluate(client.encrypt(TEXTS), progress=False)).logits
    np.testing.assert_allclose(found, model.reference(TEXTS), atol=0.1)
    assert server.last_measurement.key_switches == model.info.forecast.key_switches


def test_tables_never_loosen_the_tolerance():
    module = Classifier(activation=CURVES["step"])
    module.head.weight.data *= 30
    options = {"activation": "lut", **OWN}
    with pytest.raises(ConversionError, match=r"`tolerance=0\.05"):
        FHEModel.from_pretrained(module, **options)
    assert FHEModel.from_pretrained(module, tolerance=0.25, **options).info.self_check.flagged == 0


def test_it_works_through_the_files_and_in_batches(toy_checkpoint, tmp_path, capsys):
    def command(*arguments):
        assert main([*map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    folder, keys, request, response = (tmp_path / name for name in ("m", "k", "q", "r"))
    toy = "--max-length", 8, "--batch-size", 2, "--insecure-log-degree", TOY_LOG_DEGREE
    command("convert", toy_checkpoint, "-o", folder, "--activation", "lut", *toy)
    report = command("inspect", folder)
    assert (report["activation"], report["look_ups"]) == ("lut", 3)
    (texts := tmp_path / "texts.txt").write_text("a gripping film\nnot good\n")
    secret = "--key", keys / "secret.key", "--allow-insecure"
    command("keygen", folder, "-o", keys, "--allow-insecure")
    assert 0 < (keys / "evaluation.keys").stat().st_size - report["bytes"]["evaluation_keys"] < 9000
    command("encrypt", folder, "--input", texts, "-o", request, *secret)
    command("evaluate", folder, request, "--keys", keys / "evaluation.keys", "-o", response)
    results = command("decrypt", folder, response, *secret)["results"]
    model = FHEModel.from_pretrained(folder, insecure_log_degree=TOY_LOG_DEGREE)
    expected = model.reference(texts.read_text().splitlines())
    np.testing.assert_allclose([result["logits"] for result in results], expected, atol=0.02)

    with pytest.raises(InputError, match="`activation` cannot change"):
        FHEModel.from_pretrained(folder, activation="poly", insecure_log_degree=TOY_LOG_DEGREE)
    with pytest.raises(InputError, match="poly or lut"):
        FHEModel.from_pretrained(toy_checkpoint, activation="table")
    with pytest.raises(InputError, match="not combine with `activation"):
        commands.run(toy_checkpoint, ["good"], backend="openfhe", activation="lut")


def test_a_decoder_generates_through_tables(tmp_path):
    toy = {"max_length": 8, "insecure_log_degree": TOY_LOG_DEGREE, "activation": "lut"}
    checkpoint = make_decoder(tmp_path, "llama", num_hidden_layers=1)
    report = commands.generate(checkpoint, "a good film", max_new_tokens=2, **toy)
    assert report["look_ups"] == 1
    assert max(report["reference_gaps"]) < 0.1


def tabulated(function, samples):
    """Return the graph of a table that was calibrated on `samples`, and its guarded input."""
    x = Node(Op.INPUT, (), samples.shape[1:])
    keep = np.ones(samples.shape[:2], bool)
    result = by_table(
        function,
        Tensor(x, samples.astype(np.float32), AllRows(samples, keep), ""),
        Budget(1e-3, 0.3),
    )
    graph = Graph(result.node, samples.shape[1])
    return graph, Graph(graph.nodes()[1], graph.tokens), keep


def test_outliers_neither_wrap_nor_coarsen_the_other_features():
    random, spreads = np.random.default_rng(0), np.r_[np.ones(300), 30, 200]
    seen, unseen = random.normal(0, spreads, (2, 20, 8, len(spreads)))
    graph, guarded, keep = tabulated(ACTIVATIONS["gelu"], seen)
    errors = np.abs(evaluate(graph, unseen, keep) - ACTIVATIONS["gelu"](unseen)).max(axis=(0, 1))
    assert (errors < 4e-3 * spreads).all()  # on one arc, the rest would be off by 0.03
    assert np.abs(evaluate(guarded, unseen, keep)).max() < 1
    assert np.abs(evaluate(guarded, 20 * unseen, keep)).max(axis=(0, 1)).min() > 1


def test_a_margin_keeps_to_where_the_function_has_values():
    samples = np.random.default_rng(0).uniform(1, 5, (20, 8, 4))
    graph, _, keep = tabulated(np.log, samples)
    np.testing.assert_allclose(evaluate(graph, samples, keep), np.log(samples), atol=1e-3)
    with pytest.raises(ConversionError, match="not finite"):
        tabulated(np.log, samples - 2)


@pytest.mark.parametrize("period", [16, 2048])
def test_simulation_has_a_tables_noise_and_wraps_as_it_does(period):
    table = np.arange(_native.TABLE_SIZE, dtype=np.int32)
    step = Instruction(Code.LOOK_UP, [0], [1], {"period": period, "table": table})
    recipe = choose_recipe(12, 1, 40, insecure=True)
    program = Program(recipe, 2048, [0], [step], [1])
    inputs = np.tile(np.linspace(-3, 3, period), 2048 // period)[None, None]
    exact = _native.TABLE_AMPLITUDE * np.sin(2 * np.pi * inputs[0, 0])
    real, simulated = run_encrypted(program, inputs[0])[0], Simulator(program).run(inputs)[0, 0]
    assert np.abs(real - exact).max() < 0.02
    assert period < 100 or 0.75 < (real - exact).std() / (simulated - exact).std() < 1.3
