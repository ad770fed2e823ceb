"""--batch-size through the public interfaces, on a toy ring."""

import json
import re
from itertools import groupby
from types import SimpleNamespace

import numpy as np
import pytest
from serving import TOKENS, Proxy, Served
from support import TEXTS, TOY_LOG_DEGREE, without_built_in_texts
from tiny_models import make_checkpoint

from fheformer import Client, FHEModel, Server, commands, pipeline
from fheformer.cli.main import main
from fheformer.errors import FormatError, InputError, OutOfRangeError
from fheformer.runtime.outputs import Outputs
from fheformer.runtime.recovery import recover

TOY = {"max_length": 12, "insecure_log_degree": TOY_LOG_DEGREE}
MIXED = [*TEXTS, "a very dull story of water in the city", "good", "not bad"]
TRIO = [MIXED[3], "good", MIXED[3]]  # the second drives the pooler further
RECOVERED = ["ok", "out_of_range", "ok"]


@pytest.fixture(scope="module")
def one_layer(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("one"), num_hidden_layers=1)


@pytest.fixture(scope="module")
def folder(one_layer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("batched")
    commands.convert(one_layer, folder, batch_size=3, progress=False, **TOY)
    return folder


@pytest.mark.parametrize(("size", "backend"), [(32, "native"), (2, "simulate"), (8, "simulate")])
def test_a_part_full_batch_of_mixed_lengths(toy_checkpoint, size, backend):
    options = {"batch_size": size, "backend": backend, "progress": False, **TOY}
    report = commands.run(toy_checkpoint, MIXED[:5], **options)
    assert report["batch_size"] == size
    assert len(report["results"]) == 5
    for result in report["results"]:
        np.testing.assert_allclose(result["logits"], result["reference_logits"], atol=0.02)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bert", {"task": "token-classification"}),
        ("distilbert", {"task": "feature-extraction", "pooling": "mean"}),
        ("roberta", {"task": "feature-extraction", "pooling": "cls"}),
        ("mpnet", {"task": "text-classification"}),
    ],
)
def test_other_tasks_and_families(tmp_path, family, options):
    shape = {"hidden_size": 18, "num_attention_heads": 3}
    checkpoint = make_checkpoint(tmp_path, family, options["task"], **shape)
    model = FHEModel.from_pretrained(checkpoint, batch_size=16, **options, **TOY)
    for ours, plain in zip(model.simulate(MIXED).results, model.reference(MIXED), strict=True):
        np.testing.assert_allclose(ours, plain, atol=0.05)


def test_files_carry_several_batches(folder, tmp_path):
    secret, request, response = (tmp_path / name for name in ("secret.key", "request", "response"))
    toy = {"allow_insecure": True}
    assert commands.keygen(folder, tmp_path, progress=False, **toy)["batch_size"] == 4
    sent = commands.encrypt(folder, MIXED, key=secret, output=request, **toy)
    assert 2 <= request.stat().st_size / sent["bytes"]["request"] < 2.1
    keys = tmp_path / "evaluation.keys"
    done = commands.evaluate(folder, request, keys=keys, output=response, progress=False)
    results = commands.decrypt(folder, response, key=secret, **toy)["results"]
    assert done["inputs"] == len(results) == 6
    expected = FHEModel.from_pretrained(folder, **TOY).reference(MIXED)
    np.testing.assert_allclose([result["logits"] for result in results], expected, atol=0.02)


def test_a_message_that_misstates_its_inputs_is_refused(folder):
    client, server = FHEModel.from_pretrained(folder, **TOY).connect(progress=False)
    request = client.encrypt("good")
    response = server.evaluate(request, progress=False)
    request.inputs = response.inputs = 5
    with pytest.raises(FormatError):
        server.evaluate(request, progress=False)
    with pytest.raises(FormatError, match="batches"):
        client.decrypt(response)


def narrowed(checkpoint, stretch, batch_size=4, **ends):
    """Return a model whose last polynomial's domain just misses one text, and the statuses."""

    def tanh(x, budget):
        low, high = x.range()
        radius = (high - low + 1) / (1 + stretch)  # puts `high` at `stretch` of the unit domain
        return x.approximate(np.tanh, (low - 1, low - 1 + 2 * radius), 1e-3)

    options = {"calibration": TRIO * 43, "approximations": {"tanh": tanh}, "tolerance": None}
    with without_built_in_texts():
        model = FHEModel.from_pretrained(
            checkpoint, batch_size=batch_size, **ends, **options, **TOY
        )
    status = model.simulate(TRIO).status
    assert status == RECOVERED
    return model, status


def test_an_input_just_out_of_range_is_flagged_alone(one_layer):
    model, status = narrowed(one_layer, 1.004)
    client, server = model.connect(progress=False)
    outputs = client.decrypt(server.evaluate(client.encrypt(TRIO), progress=False))
    assert outputs.status == status
    assert not any(outputs.spoiled)
    for ours, plain in zip(outputs.results, model.reference(TRIO), strict=True):
        assert ours is None or np.abs(ours - plain).max() < 0.02


@pytest.fixture(scope="module")
def spoiling(one_layer, tmp_path_factory):
    """The folder of a model in which TRIO[1] spoils its batch."""
    narrowed(one_layer, 1.03)[0].save_pretrained(folder := tmp_path_factory.mktemp("spoiling"))
    return folder


def test_a_spoiled_batch_is_reported_for_every_input_and_recovered(spoiling):
    model, status = FHEModel.from_pretrained(spoiling, **TOY), RECOVERED
    client, server = model.connect(progress=False)
    culprit = TRIO[1]
    request = client.encrypt([*TRIO, culprit, culprit])
    outputs = client.decrypt(server.evaluate(request, progress=False))
    assert outputs.status == ["spoiled"] * 4 + ["out_of_range"]
    assert outputs.spoiled == [True] * 4 + [False]  # the last was alone in its batch
    with pytest.raises(OutOfRangeError, match="spoiled"):
        _ = outputs.logits

    report = commands.run(spoiling, TRIO, progress=False, **TOY)
    assert [result["status"] for result in report["results"]] == status
    assert "spoiled" in report["notes"][-1]
    for result in report["results"]:
        if result["status"] == "ok":
            np.testing.assert_allclose(result["logits"], result["reference_logits"], atol=0.02)


def statuses(report):
    return [result["status"] for result in report["results"]]


def view(calls):
    """All that a server sees, but for random ids, ciphertexts' bits, and the number of polls."""

    def masked(call):
        fields = call.body[20 : 20 + int.from_bytes(call.body[12:16], "little")]
        route = re.sub(r"(?<=jobs/)\w{32}", "JOB", call.route)
        return call.method, route, list(call.headers.items()), len(call.body), fields

    return [
        each
        for key, same in groupby(map(masked, calls))
        for each in ([key] if key[:2] == ("GET", "/v1/jobs/JOB") else same)
    ]


def test_a_server_sees_the_same_for_any_texts_unless_asked_to_retry(
    spoiling, tmp_path, monkeypatch
):
    monkeypatch.setenv("FHEFORMER_TOKEN", TOKENS["first"])
    model = FHEModel.from_pretrained(spoiling, **TOY)
    healthy = next(text for text in MIXED if model.simulate([text]).status == ["ok"])
    assert healthy != TRIO[0]
    one_batch = 1.5 * model.info.forecast.request_bytes / 2**20
    toy = {"allow_insecure": True, "progress": False, "threads": 1}
    with (
        Served(spoiling, tmp_path, "--max-request-mib", one_batch) as server,
        Proxy(server.url) as proxy,
    ):

        def ask(texts, **options):
            proxy.seen.clear()
            report = commands.query(proxy.url, texts, key_dir=tmp_path / "keys", **toy, **options)
            return report, view(proxy.seen)

        client = Client.from_url(proxy.url, tmp_path / "keys", token=TOKENS["first"], **toy)
        assert client.query(TRIO).status == ["spoiled"] * 3
        views = []
        for texts, expected in [
            ([healthy] * 5, ["ok"] * 5),
            ([*TRIO, healthy, healthy], ["spoiled"] * 4 + ["ok"]),
            ([TRIO[0]] * 4 + [TRIO[1]], ["ok"] * 4 + ["out_of_range"]),
        ]:
            report, seen = ask(texts)
            assert statuses(report) == expected
            views.append(seen)
        assert views[0] == views[1] == views[2]
        assert [call[0] for call in views[0]].count("PUT") == 2

        report, seen = ask(TRIO, retry_spoiled=True)
        assert statuses(report) == RECOVERED
        assert [call[0] for call in seen].count("PUT") == 5
        np.testing.assert_allclose(
            report["results"][2]["logits"], model.reference(TRIO)[2], atol=0.02
        )


@pytest.fixture
def sent(monkeypatch):
    """The number of inputs in each request that a stand-in for a cluster is sent."""
    counts = []

    class Recording(Server):
        def evaluate(self, request, **options):
            counts.append(request.inputs)
            return super().evaluate(request, **options)

    cluster = SimpleNamespace(machine={}, notes=[], workers=1, server=Recording, close=list)
    cluster.require_room = lambda model: None
    monkeypatch.setattr("fheformer.serve.cluster.backend.Cluster", lambda *_, **__: cluster)
    return counts


def test_run_resends_to_a_cluster_only_when_asked(spoiling, sent):
    options = {"ray": "auto", "progress": False, **TOY}
    assert (statuses(commands.run(spoiling, TRIO, **options)), sent) == (["spoiled"] * 3, [3])
    report = commands.run(spoiling, TRIO, retry_spoiled=True, **options)
    assert (statuses(report), sent) == (RECOVERED, [3, 3, 2])


def test_glue_resends_to_a_cluster_only_when_asked_even_on_a_rerun(spoiling, sent, tmp_path):
    rows = [f"{text}\t1\n" for text in (*TRIO, TRIO[0], TRIO[0])]
    (tmp_path / "dev.tsv").write_text("sentence\tlabel\n" + "".join(rows))
    files = {"data_dir": tmp_path, "resume": tmp_path / "kept", "predictions": tmp_path / "p.json"}

    def score(**options):
        sent.clear()
        report = commands.glue(
            "sst2",
            spoiling,
            backend="native",
            ray="auto",
            progress=False,
            **files,
            **TOY,
            **options,
        )
        written = [row["status"] for row in json.loads(files["predictions"].read_text())]
        return [report[name] for name in ("spoiled", "flagged", "resumed")], written, sent

    spoiled, recovered = ["spoiled"] * 4 + ["ok"], [*RECOVERED, "ok", "ok"]
    assert score() == ([4, 0, 0], spoiled, [4, 1])
    assert score() == ([4, 0, 5], spoiled, [])
    assert score(retry_spoiled=True) == ([0, 1, 1], recovered, [4, 3])
    assert score() == ([0, 1, 5], recovered, [])


@pytest.mark.parametrize("foreseen", [(), (2,), (2, 5)])
def test_recovery_finds_what_the_simulation_missed(toy_model, foreseen):
    tokens = toy_model.tokenize(list("abcdefg"))
    names = tokens.input_ids[:, 1].tolist()

    def answers(part, bad, spoils):
        rows = [names.index(name) for name in part.input_ids[:, 1]]
        lost = spoils and len(rows) > 1 and any(row in bad for row in rows)
        results = [None if lost or row in bad else np.array([row]) for row in rows]
        return Outputs(results, (1, 1), spoiled=[lost] * len(rows))

    results = recover(
        tokens,
        lambda part: answers(part, (2, 5), True),
        lambda part: answers(part, foreseen, False),
    )
    assert [x if x is None else x[0] for x in results] == [0, 1, None, 3, 4, None, 6]


def test_auto_follows_the_memory_and_the_number_of_inputs(one_layer):
    def chosen(**options):
        return FHEModel.from_pretrained(one_layer, batch_size="auto", **options, **TOY).info

    roomy = chosen(memory_limit="64GiB")
    assert roomy.batch_size >= 8
    assert chosen(memory_limit=2**30 + roomy.forecast.memory_bytes).batch_size < roomy.batch_size
    assert chosen(expected_inputs=1).batch_size == 1


def test_a_pipeline_takes_a_batch_size(one_layer):
    classify = pipeline("text-classification", one_layer, batch_size=4, backend="simulate", **TOY)
    assert classify.model.info.batch_size == 4
    assert len(classify(TRIO * 2)) == 6
    with pytest.raises(InputError, match="one input in one pass"):
        commands.run(one_layer, "good", batch_size=4, backend="openfhe", **TOY)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--batch-size", "0"], "auto or from 1"),
        (["--batch-size", "many"], "auto or from 1"),
        (["--batch-size", "9" * 5000], "auto or from 1"),
        (["--batch-size", "33"], "room for 32 inputs"),
        (["--memory-limit", "lots"], "16GiB"),
        (["--ray", "127.0.0.1:1", "--backend", "simulate"], "not combine with --backend simulate"),
    ],
)
def test_bad_flags_are_named(one_layer, capsys, flags, cause):
    toy = ["--max-length", "12", "--insecure-log-degree", str(TOY_LOG_DEGREE)]
    assert main(["run", str(one_layer), "--text", "good", *toy, *flags]) == 1
    assert cause in capsys.readouterr().err


def test_a_converted_folder_keeps_its_batch_size(folder, capsys):
    assert main(["inspect", str(folder), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["batch_size"] == 4
    for same in (3, 4, "auto", None):
        assert FHEModel.from_pretrained(folder, batch_size=same, **TOY).info.batch_size == 4
    with pytest.raises(InputError, match="`batch_size` cannot change"):
        FHEModel.from_pretrained(folder, batch_size=8, **TOY)
