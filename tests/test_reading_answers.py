"""A multi-label model's labels, and a module's own last sigmoid or softmax."""

import json

import numpy as np
import pytest
import torch
from support import TOY_LOG_DEGREE
from tiny_models import make_tokenizer
from torch import nn

from fheformer import FHEModel, commands, pipeline
from fheformer.cli.main import main
from fheformer.errors import InputError, OutOfRangeError
from fheformer.runtime.outputs import Outputs

TOKENIZER = make_tokenizer()
TEXTS = ["good", "bad", "dull"]
LOGITS = torch.tensor([[2.0, -1.0, 0.5], [-2.0, -1.0, -0.5], [-1.0, 3.0, -3.0]])


class Table(nn.Module):
    """Gives each of TEXTS its row of LOGITS."""

    def __init__(self, last=lambda logits: logits):
        super().__init__()
        self.words, self.head, self.last = nn.Embedding(len(TOKENIZER), 3), nn.Linear(3, 3), last
        self.words.weight.data.zero_()[TOKENIZER.convert_tokens_to_ids(TEXTS)] = 3 * LOGITS
        self.head.weight.data, self.head.bias.data = torch.eye(3), torch.zeros(3)

    def forward(self, input_ids, attention_mask):
        mask = attention_mask[..., None]
        return self.last(self.head((self.words(input_ids) * mask).sum(1) / mask.sum(1)))


def convert(module, **options):
    options |= {"max_length": 4, "insecure_log_degree": TOY_LOG_DEGREE, "calibration": TEXTS * 9}
    return FHEModel.from_pretrained(
        module, tokenizer=TOKENIZER, task="text-classification", **options
    )


def test_every_label_that_applies_is_given_or_none(tmp_path, capsys):
    model = convert(Table(), labels=list("abc"), problem_type="multi_label_classification")
    expected = [["a", "c"], [], ["b"]]
    client, server = model.connect(progress=False)
    assert client.decrypt(server.evaluate(client.encrypt(TEXTS))).labels == expected
    model.save_pretrained(tmp_path / "model")
    (tmp_path / "texts.json").write_text(json.dumps([{"text": text} for text in TEXTS]))
    options = ["--backend", "simulate", "--insecure-log-degree", str(TOY_LOG_DEGREE)]
    assert (
        main(["run", str(tmp_path / "model"), "--input", str(tmp_path / "texts.json"), *options])
        == 0
    )
    shown = capsys.readouterr().out
    assert all(f"]  {x}" in shown for x in ("a, c  score", "(no label applies)\n", "b  score"))


@pytest.mark.parametrize(
    ("last", "labels"),
    [
        (nn.Sigmoid(), [["LABEL_0", "LABEL_2"], [], ["LABEL_1"]]),
        (lambda x: x.sigmoid()[:, 1], ["LABEL_0"] * 3),
        (nn.Softmax(-1), ["LABEL_0", "LABEL_2", "LABEL_1"]),
        (lambda x: 5 * torch.sigmoid(x[:, :1]), ["LABEL_0"] * 3),
    ],
)
def test_a_module_s_last_function_is_applied_once(last, labels, tmp_path):
    model, expected = convert(Table(last)), last(LOGITS).reshape(3, -1).numpy()
    np.testing.assert_allclose(model.simulate(TEXTS).logits, expected, atol=0.05)
    ranked = pipeline("text-classification", model, backend="simulate")(TEXTS)
    np.testing.assert_allclose([x["score"] for x in ranked], expected.max(axis=1), atol=0.05)
    model.save_pretrained(tmp_path)
    options = {"backend": "simulate", "insecure_log_degree": TOY_LOG_DEGREE}
    results = commands.run(tmp_path, TEXTS, reference=Table(last), **options)["results"]
    for side in ("", "reference_"):
        assert [result[side + "label"] for result in results] == labels
        np.testing.assert_allclose([x[side + "logits"] for x in results], expected, atol=0.05)


@pytest.mark.parametrize("output_type", ["logits", "label"])
def test_a_threshold_is_on_the_module_s_own_output(output_type):
    module = Table(lambda x: x[:, 2].sigmoid())  # 0.62, 0.38 and 0.05
    model = convert(module, threshold=0.3, output_type=output_type)
    assert model.simulate(TEXTS).labels == [True, True, False]
    with pytest.raises(InputError, match="between 0 and 1"):
        convert(module, threshold=2.0, output_type=output_type)


def test_a_spoiled_row_has_its_own_status_and_remedy():
    outputs = Outputs([np.zeros(2), None], (1, 2), spoiled=[False, True])
    assert outputs.status == ["ok", "spoiled"]
    with pytest.raises(OutOfRangeError, match=r"input 2 .*`retry_spoiled=True.*shows the server"):
        outputs.logits  # noqa: B018
