"""Back ends from outside the package, and the one table of what combines."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import TEXTS, TOY_LOG_DEGREE, python

from fheformer import Backend, FHEModel, Outputs, commands, pipeline
from fheformer.errors import InputError
from fheformer.ir.features import CONFLICTS, Feature


class Counting(Backend):
    """Answers with each text's number of tokens, so that no built-in back end could pass for it."""

    name, simulated = "counting", True

    def open(self, server_half, batches):
        self.shape = self.client_half.wiring.results.shape

    def encrypt(self, tokens):
        return tokens.attention_mask

    def evaluate(self, request, progress):
        return request.sum(axis=1)

    def decrypt(self, response, request):
        return Outputs([np.array([0.0, count]) for count in response], self.shape)


def test_a_pipeline_runs_on_a_class_from_outside(toy_model):
    classify = pipeline("text-classification", toy_model, backend=Counting)
    answers = classify(TEXTS, function_to_apply="none")
    assert [each["score"] for each in answers] == [5, 2, 12]


def test_another_package_names_its_back_end_in_an_entry_point(toy_folder, tmp_path, monkeypatch):
    (installed := tmp_path / "counting-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: counting\nVersion: 1\n")
    declared = "[fheformer.backends]\ncounting = test_backends:Counting\n"
    (installed / "entry_points.txt").write_text(declared)
    monkeypatch.syspath_prepend(tmp_path)
    options = {"progress": False, "insecure_log_degree": TOY_LOG_DEGREE}
    report = commands.run(toy_folder, "a film", backend="counting", **options)
    assert (report["backend"], report["results"][0]["logits"]) == ("counting", [0, 4])
    with pytest.raises(InputError, match="choose one of native, simulate, openfhe, counting"):
        commands.run(toy_folder, "a film", backend="countless", **options)
    with pytest.raises(InputError, match="counting does not support `batch_size`"):
        pipeline("text-classification", "never/opened", backend="counting", batch_size=4)


OPTIONS = {
    Feature.DECODER: {"task": "text-generation"},
    Feature.IMAGES: {"task": "image-classification"},
    Feature.BATCHES: {"batch_size": 4},
    Feature.TABLES: {"activation": "lut"},
    Feature.LABEL: {"output_type": "label"},
    Feature.SERVER_EMBEDDINGS: {"embeddings": "server"},
    Feature.LARGE_REQUESTS: {"large_requests": True},
    Feature.SIMULATE: {"backend": "simulate"},
    Feature.OPENFHE: {"backend": "openfhe"},
    Feature.RAY: {"ray": "127.0.0.1:1"},
    Feature.GPU: {"device": "cuda"},
    Feature.COMPARE: {"compare": True},
    Feature.PROFILE: {"profile": "trace.json"},
    Feature.NON_INTERACTIVE: {"non_interactive": True},
}
PAIRS = [(one, other, reason) for one, others, reason in CONFLICTS for other in others]


@pytest.mark.parametrize(("one", "other", "reason"), PAIRS)
def test_each_conflict_is_refused_before_any_model_is_opened(tmp_path, one, other, reason):
    command = commands.generate if other is Feature.NON_INTERACTIVE else commands.run
    with pytest.raises(InputError, match=re.escape(reason)):
        command(tmp_path / "missing", "a film", **OPTIONS[one], **OPTIONS[other])


def test_a_converted_model_brings_its_own_options_to_the_table(toy_checkpoint, tmp_path):
    toy = {"insecure_log_degree": TOY_LOG_DEGREE}
    model = FHEModel.from_pretrained(toy_checkpoint, max_length=4, batch_size=2, **toy)
    model.save_pretrained(tmp_path)
    arguments = ["run", tmp_path, "--text=a", "--compare", "--insecure-log-degree", TOY_LOG_DEGREE]
    assert (
        "--compare does not combine with --batch-size"
        in python("-m", "fheformer", *arguments).stderr
    )


def test_the_docs_show_that_table():
    def shown(feature):
        flag = re.sub(r"=True|'", "", feature.value).replace("=", " ").replace("_", "-")
        return flag.replace("`", "`--", 1)

    rows = [
        f"| {shown(one)} | {', '.join(map(shown, others))} | {reason} |"
        for one, others, reason in CONFLICTS
    ]
    page = (Path(__file__).parents[1] / "docs/commands.md").read_text()
    table = page.partition("| Option | Does not combine with | Because |\n|---|---|---|\n")[2]
    assert table.partition("\n\n")[0].splitlines() == rows
