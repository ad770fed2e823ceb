"""Train a two-layer BERT whose activation is a step, which no polynomial can follow, and run it.

python examples/step_activation.py SST-2/train.tsv SST-2/dev.tsv
"""

import csv
import sys

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from fheformer import FHEFormerError, FHEModel

CHECKPOINT = "google/bert_uncased_L-2_H-128_A-2"
TOKENS, STEPS, BATCH, ENCRYPTED = 32, 1500, 32, 3


class Step(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        step = (x > 0).float()
        if not self.training:
            return step
        soft = torch.sigmoid(4 * x)  # lends its gradient
        return step + soft - soft.detach()


def read(path: str) -> tuple[list[str], np.ndarray]:
    with open(path, encoding="utf-8") as stream:
        rows = list(csv.DictReader(stream, delimiter="\t", quoting=csv.QUOTE_NONE))
    return [row["sentence"] for row in rows], np.array([int(row["label"]) for row in rows])


if len(sys.argv) != 3:
    sys.exit(__doc__)
(texts, labels), (unseen, truth) = map(read, sys.argv[1:])
torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(CHECKPOINT)
module = AutoModelForSequenceClassification.from_pretrained(CHECKPOINT).train()
for layer in module.bert.encoder.layer:
    layer.intermediate.intermediate_act_fn = Step()
optimizer = torch.optim.AdamW(module.parameters(), 2e-4)
for batch in torch.randint(len(texts), (STEPS, BATCH)).tolist():
    cut = {"padding": True, "truncation": True, "max_length": TOKENS, "return_tensors": "pt"}
    inputs = tokenizer([texts[i] for i in batch], **cut)
    module(**inputs, labels=torch.tensor(labels[batch])).loss.backward()
    optimizer.step()
    optimizer.zero_grad()

options = {"tokenizer": tokenizer, "max_length": TOKENS, "calibration": texts}
try:
    FHEModel.from_pretrained(module.eval(), **options)
except FHEFormerError as error:
    print(error, end="\n\n")
model = FHEModel.from_pretrained(module, activation="lut", tolerance=0.25, **options)
print(model.info.self_check)

tokens = model.tokenize(unseen, truncate=True)
plain, simulated = model.reference(tokens), model.simulate(tokens, on_out_of_range="flag").results
for name, outputs in (("plain", plain), ("simulated", simulated)):
    right = [x is not None and x.argmax() == label for x, label in zip(outputs, truth, strict=True)]
    print(f"{name} accuracy {np.mean(right):.4f}")
client, server = model.connect()
request = client.encrypt(unseen[:ENCRYPTED], truncate=True)
for found, expected in zip(client.decrypt(server.evaluate(request)).logits, plain, strict=False):
    print(f"encrypted {found.round(4)}, plain {expected.round(4)}")
