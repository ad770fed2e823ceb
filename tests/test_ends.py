"""`--output-type label` and `--embeddings server`."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from serving import Served
from support import TEXTS, TOY_LOG_DEGREE
from test_glue import SENTENCES, write_sst2
from tiny_models import make_checkpoint, make_decoder

from fheformer import Client, FHEModel, OutOfRangeError, _native, commands, pipeline
from fheformer.cli.main import main
from fheformer.convert.label import with_decision
from fheformer.convert.recipes import choose_recipe
from fheformer.convert.schedule.planner import Plan
from fheformer.errors import ConversionError, FormatError, InputError
from fheformer.ir.embeddings import entry_count, looked_up
from fheformer.ir.native import compile_program, make_context
from fheformer.ir.program import Code, Instruction, Program
from fheformer.runtime.simulator import Simulator
from fheformer.storage.model_files import ClientModel, ServerModel

TOY = {"max_length": 12, "insecure_log_degree": TOY_LOG_DEGREE}
BOTH = {"output_type": "label", "embeddings": "server"}


@pytest.fixture(scope="module")
def three_labels(tmp_path_factory):
    checkpoint = make_checkpoint(
        tmp_path_factory.mktemp("three"), num_labels=3, num_hidden_layers=1
    )
    return FHEModel.from_pretrained(checkpoint, **BOTH, **TOY)


@pytest.fixture(scope="module")
def folder(three_labels, tmp_path_factory):
    three_labels.save_pretrained(path := tmp_path_factory.mktemp("ends"))
    return path


def plain_labels(model, texts):
    return [model.info.labels[logits.argmax()] for logits in model.reference(texts)]


def one_step(log_degree, step, slots, levels):
    """Return a new secret, a function that runs the step on blobs, and its program."""
    recipe = choose_recipe(log_degree, 1, 40, step.op is Code.EXPAND, log_degree < 14)
    program = Program(recipe, slots, levels, [step], step.outputs)
    context, compiled = make_context(recipe, 2), compile_program(program)
    secret = _native.SecretKey(context)
    executor = _native.Executor(context, compiled, secret.make_keys(compiled.key_specs()))
    return secret, lambda blobs: executor.run(blobs)[0], program


@pytest.mark.parametrize(
    ("rows", "batch", "columns", "width", "firsts"),
    [
        (4, 1, 8, 6, [0]),
        (8, 1, 16, 24, [0, 16]),
        (4, 1, 256, 200, [-1, 0]),
        (2, 1, 512, 900, [0, 512]),
        (4, 4, 16, 24, [0, 16]),
        (2, 2, 256, 300, [0, 256]),
        (8, 64, 2, 6, [2, 4]),
    ],
)
def test_a_look_up_fills_the_slots_with_the_simulated_noise(rows, batch, columns, width, firsts):
    random, slots, tokens = np.random.default_rng(0), rows * batch * columns, max(rows - 1, 2)
    shapes = {"words": (37, width), "offsets": (tokens, 2, width), "vectors": (3, width)}
    attrs = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    attrs |= {"epsilon": 1e-3 if rows == 4 else None, "rows": rows, "firsts": np.array(firsts)}
    attrs |= {"period": slots, "batch": batch, "bounds": [16.0] * len(firsts)}
    inputs = list(range(len(firsts)))
    step = Instruction(Code.EXPAND, inputs, [len(inputs) + i for i in inputs], attrs)
    secret, run, program = one_step(11, step, slots, [0] * len(inputs))
    sent = random.uniform(-1, 1, (len(inputs), slots)) * (np.array(firsts) < 0)[:, None]
    mixed = np.append([73, 74], random.integers(75, size=batch * tokens - 2)).reshape(batch, -1)
    errors = []  # of several requests, since most of the noise lies in a few frequencies
    for entries in (0 * mixed, *[mixed] * 4):
        expected = sent + np.vstack(looked_up(attrs, entries, slots))
        selectors = secret.encrypt_entries(entries.T.ravel().tolist(), entry_count(attrs))
        blobs = run([secret.encrypt_packet(sent, attrs["bounds"]), selectors])
        errors.append(np.array([secret.decrypt(blob, 0, slots) for blob in blobs]) - expected)
    assert np.abs(errors).max() < (2e-4 if columns > 2 else 3e-4)
    simulated = Simulator(program).run(sent[None], mixed)[0] - expected
    assert 0.3 < np.std(errors[1:]) / simulated.std() < 2


@pytest.mark.parametrize(("log_degree", "labels"), [(10, 1), (10, 2), (10, 11), (14, 2), (14, 3)])
def test_a_decision_is_right_at_near_ties(log_degree, labels):
    """Logits that peak at 10 are told apart to 0.01 among several, and to 0.001 between two."""
    places = np.arange(labels)
    attrs = {"period": 8, "bound": 640.0, "places": places, "health_limit": 1000.0}
    attrs |= {"health_period": 1, "health_places": np.array([2])}
    step = Instruction(
        Code.DECIDE, [0, 1, 2], [3], {**attrs, "threshold": 7.0 if labels == 1 else None}
    )
    secret, run, program = one_step(log_degree, step, 8, [0] * 3)
    gap = 0.01 if labels > 2 else 0.001

    def codes(logits, health):
        slots = np.append(np.pad(logits, (0, 16 - labels), constant_values=99), [health] * 8)
        slots = slots.reshape(3, 8)
        (blob,) = run([secret.encrypt(part, 0) for part in slots])
        assert len(blob) < 7000
        return secret.decrypt_label(blob), Simulator(program).run(slots[None])[0, 0, 0]

    for best, margin in ((best, m) for best in range(max(labels, 2)) for m in (gap, 500)):
        logits = 7 - margin * (places != best) if labels > 1 else [7 + margin * (2 * best - 1)]
        assert codes(logits, -850) == (best + 1, best + 1)
    assert codes(logits, 1150) == codes(logits, 1e9) == (0, 0)


@pytest.mark.parametrize("log_degree", [10, 14])
def test_a_decision_reads_its_own_health_values_and_no_others(log_degree):
    attrs = {"period": 8, "bound": 640.0, "places": np.array([4, 5]), "threshold": None}
    attrs |= {"health_limit": 2.0**24, "health_period": 256, "health_places": np.array([320, 600])}
    secret, run, program = one_step(
        log_degree, Instruction(Code.DECIDE, [0, 1, 2], [3], attrs), 256, [0] * 3
    )
    for first, second, code in ((0.85, -0.85, 2), (1.15, 0, 0), (0, 1.15, 0), (1.15, -1.15, 0)):
        slots = np.full((3, 256), 2.0**34)  # the neighbours are as far out as is harmless
        slots[0] = np.resize([600, -600, 0, 0, 1, 1.001, -600, 600], 256)
        slots.flat[attrs["health_places"]] = first * 2**24, second * 2**24
        (blob,) = run([secret.encrypt(part, 0) for part in slots])
        assert secret.decrypt_label(blob) == Simulator(program).run(slots[None])[0, 0, 0] == code


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "electra", "mpnet"])
def test_the_servers_embeddings_give_the_plain_outputs(family, tmp_path):
    task = "token-classification" if family == "distilbert" else "text-classification"
    checkpoint = make_checkpoint(tmp_path, family, task, num_hidden_layers=1)
    model = FHEModel.from_pretrained(checkpoint, embeddings="server", **TOY)
    found = [model.simulate(TEXTS).logits]
    if family in ("bert", "distilbert"):
        client, server = model.connect(progress=False)
        found.append(client.decrypt(server.evaluate(client.encrypt(TEXTS), progress=False)).logits)
    for logits in found:
        for ours, plain in zip(logits, model.reference(TEXTS), strict=True):
            np.testing.assert_allclose(ours, plain, atol=0.02)
    assert not any(table.size for table in model.client_half.embedder.state()[1].values())
    if family == "roberta":
        with pytest.raises(InputError, match="padding token"):
            model.simulate("a [PAD] film")


def test_both_options_work_through_files_and_are_shown(three_labels, folder, tmp_path, capsys):
    toy, keys = {"allow_insecure": True}, tmp_path / "keys"
    request, response, secret = tmp_path / "request", tmp_path / "response", keys / "secret.key"
    commands.keygen(folder / "client", keys, progress=False, **toy)
    commands.encrypt(folder / "client", TEXTS, key=secret, output=request, **toy)
    commands.evaluate(folder / "server", request, keys=keys / "evaluation.keys", output=response)
    results = commands.decrypt(folder / "client", response, key=secret, **toy)["results"]
    assert [one["label"] for one in results] == plain_labels(three_labels, TEXTS)
    assert {(one["status"], one["logits"]) for one in results} == {("ok", None)}
    report = commands.inspect(folder)
    for name, path in (("request", request), ("response", response)):
        assert 0 < path.stat().st_size - len(TEXTS) * report["bytes"][name] < 1000
    assert main(["inspect", str(folder / "server")]) == 0
    assert "label only, embeddings on the server" in capsys.readouterr().out
    assert (
        main(["decrypt", str(folder), str(response), "--key", str(secret), "--allow-insecure"]) == 0
    )
    assert f"encrypted  {results[0]['label']}\n" in capsys.readouterr().out


def test_both_options_work_over_http(three_labels, folder, tmp_path):
    with Served(folder, tmp_path, tokens=False) as served:
        client = Client.from_url(served.url, tmp_path / "keys", allow_insecure=True)
        outputs = client.query(TEXTS[2:])
    assert outputs.labels == plain_labels(three_labels, TEXTS[2:])
    with pytest.raises(InputError, match="read `labels`"):
        _ = outputs.logits


def test_an_input_out_of_range_has_no_label(three_labels):
    client, server = three_labels.connect(progress=False)
    wiring = three_labels.client_half.wiring
    loud = replace(wiring, packet_bounds=[bound / 110 for bound in wiring.packet_bounds])
    client.half = replace(client.half, wiring=loud)  # so the mask arrives 110 times too large
    response = server.evaluate(client.encrypt("a film"), progress=False)
    assert client.decrypt(response, on_out_of_range="flag").labels == [None]
    with pytest.raises(OutOfRangeError):
        _ = client.decrypt(response).labels


@pytest.mark.parametrize("output_type", ["label", "logits"])
def test_a_threshold_labels_a_lone_output(output_type, tmp_path, capsys):
    checkpoint = make_checkpoint(tmp_path, num_labels=1, num_hidden_layers=1)
    with pytest.raises(InputError, match="needs `threshold"):
        FHEModel.from_pretrained(checkpoint, output_type="label", **TOY)
    scores = np.sort(np.ravel(FHEModel.from_pretrained(checkpoint, **TOY).reference(SENTENCES)))
    widest = np.diff(scores).argmax()
    threshold = float(scores[widest : widest + 2].mean())
    model = FHEModel.from_pretrained(
        checkpoint, output_type=output_type, threshold=threshold, **TOY
    )
    expected = [bool(score > threshold) for (score,) in model.reference(SENTENCES)]
    assert model.simulate(SENTENCES).labels == expected
    texts = [SENTENCES[expected.index(side)] for side in (False, True)]
    answers = pipeline("text-classification", model, progress=False)(texts)
    assert [(one["label"], one["score"] is None) for one in answers] == [
        (side, output_type == "label") for side in (False, True)
    ]
    options = [
        "--max-length=12",
        "--insecure-log-degree=10",
        "--backend=simulate",
        "--text",
        texts[0],
    ]
    options += ["--output-type", output_type, f"--threshold={threshold}"]
    assert main(["run", str(checkpoint), *options, "--json"]) == 0
    (result,) = json.loads(capsys.readouterr().out)["results"]
    assert result["label"] is result["reference_label"] is False
    assert main(["run", str(checkpoint), *options]) == 0
    assert capsys.readouterr().out.count("False") == 2


@pytest.fixture(scope="module")
def multi_label(tmp_path_factory):
    settings = {"num_labels": 3, "problem_type": "multi_label_classification"}
    return make_checkpoint(tmp_path_factory.mktemp("multi"), num_hidden_layers=1, **settings)


@pytest.mark.parametrize(
    ("bias", "threshold", "expected"),
    [([5, -5, 6], None, [0, 2]), ([-5, -6, -7], None, []), ([5, 12, -5], 8, [1])],
)
def test_a_multi_label_model_gets_every_label_over_the_threshold(
    multi_label, bias, threshold, expected, tmp_path
):
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(multi_label)
    plain.classifier.bias.data = torch.tensor(bias, dtype=torch.float32)
    options = {"tokenizer": multi_label, "output_type": "label", "threshold": threshold}
    model = FHEModel.from_pretrained(plain, **options, **TOY)
    names = [f"LABEL_{index}" for index in expected]
    assert model.simulate(TEXTS).labels == [names] * len(TEXTS)
    model.save_pretrained(tmp_path)
    model = FHEModel.from_pretrained(tmp_path, **TOY)
    if len(expected) < 2:
        return

    client, server = model.connect(progress=False)
    response = server.evaluate(client.encrypt(TEXTS[0]), progress=False)
    assert client.decrypt(response).labels == [names]
    assert response.nbytes == model.info.forecast.response_bytes
    with pytest.raises(FormatError, match="number of ciphertexts"):
        client.decrypt(replace(response, ciphertexts=[response.ciphertexts[0][:2]]))
    assert client.half.wiring.gather(np.array([[[2], [0], [1]]])) == [None]


def test_a_multi_label_model_that_picks_one_label_is_refused(folder):
    half = ClientModel.load(folder)
    half.info = replace(half.info, multi_label=True)
    with pytest.raises(FormatError, match=r"best label alone.*convert it again"):
        Client(half, allow_insecure=True)
    with pytest.raises(FormatError, match="best label alone"):
        FHEModel(half, ServerModel.load(folder)).simulate(TEXTS)


def test_glue_scores_labels_alone(toy_checkpoint, toy_model, tmp_path):
    write_sst2(
        tmp_path / "sst2/validation.tsv", SENTENCES, np.argmax(toy_model.reference(SENTENCES), 1)
    )
    options = {"data_dir": tmp_path, "predictions": tmp_path / "each.json", "progress": False}
    report = commands.glue("sst2", toy_checkpoint, **options, **BOTH, **TOY)
    assert (report["converted"], report["flagged"], report["output_error"]) == (
        {"accuracy": 1},
        0,
        None,
    )
    records = json.loads((tmp_path / "each.json").read_text())
    assert {(one["status"], one["converted_logits"]) for one in records} == {("ok", None)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_type": "class"}, "must be logits or label"),
        ({"embeddings": 1}, "must be client or server"),
        ({"threshold": float("nan")}, "must be a number"),
        ({"threshold": 0}, "one output"),
        ({"output_type": "label", "task": "feature-extraction"}, "is for text-classification"),
        ({"embeddings": "server", "large_requests": True}, "look-ups fill small requests"),
        ({"embeddings": "server", "backend": "openfhe"}, "only CKKS"),
    ],
)
def test_what_does_not_go_together_is_refused(toy_checkpoint, options, message):
    with pytest.raises(InputError, match=message):
        commands.run(toy_checkpoint, "a film", progress=False, **options, **TOY)


def test_other_refusals(toy_model, folder, tmp_path):
    with pytest.raises(InputError, match="a decoder does not combine with `embeddings"):
        FHEModel.from_pretrained(make_decoder(tmp_path, "gpt2"), embeddings="server", **TOY)
    with pytest.raises(InputError, match="`output_type` and `embeddings` cannot change"):
        FHEModel.from_pretrained(folder, output_type="logits", embeddings="client", **TOY)
    plan = Plan(toy_model.server_half.stages, toy_model.client_half.wiring, toy_model.info.forecast)
    with pytest.raises(ConversionError, match="make `tolerance` over twice that"):
        with_decision(plan, vars(toy_model.info), None, 1e-7)


def test_a_secret_key_without_its_part_for_tfhe_is_named(folder, tmp_path):
    client = Client.from_pretrained(folder, allow_insecure=True)
    older = client._secret.coefficients()[: 2 << TOY_LOG_DEGREE]
    client._secret = _native.SecretKey(client._context, older)
    client.save_secret_key(tmp_path / "key")
    with pytest.raises(FormatError, match="no part for TFHE"):
        Client.from_pretrained(folder, tmp_path / "key", allow_insecure=True)
