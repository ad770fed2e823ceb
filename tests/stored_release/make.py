"""Made the files beside it, once, with the code of commit 99bf33b. Never run it on them again.

    cd EMPTY_FOLDER && PYTHONPATH=CHECKOUT/tests CHECKOUT/.venv/bin/python PATH/make.py

Keys that bootstrap take 8 MB even in the smallest ring, so one set serves all the models that can
share a chain. It holds the tables' keys and TFHE's too. The batch model's rotations would add
2.6 MB, so it has a secret key alone. `copies` in answers.json lists where else the set belongs.
"""

import json
import os
import random
import shutil
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers
from fheformer.runtime.storage.messages import Turn
from serving import Served, until
from tiny_models import make_checkpoint, make_decoder

from fheformer import Client, EvaluationKeys, FHEModel, Server, commands, distill
from fheformer.convert import converter, schedule

TEXTS = ["bad story", "good film", "dull"]
PROMPT = "how do"
TOY = {"insecure_log_degree": 10}
SMALL = {"hidden_size": 4, "num_attention_heads": 1, "max_position_embeddings": 16}
CLASSIFIER = {"intermediate_size": 4, "id2label": {0: "negative", 1: "positive"}, **SMALL}
MODELS = {
    "bootstraps": ("two-layers", {}),
    "large-requests": ("one-layer", {"large_requests": True}),
    "batch": ("one-layer", {"batch_size": 2}),
    "lut": ("one-layer", {"activation": "lut"}),
    "label": ("one-layer", {"output_type": "label"}),
    "server-embeddings": ("one-layer", {"embeddings": "server"}),
}
KEYS, SECRET = Path("keys/evaluation.keys"), Path("keys/secret.key")
answers = {"texts": TEXTS, "prompt": PROMPT, "copies": []}


class Stop(Exception):
    pass


@torch.no_grad()
def plain_logits(checkpoint, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(checkpoint)
    return [model(**tokenizer(text, return_tensors="pt")).logits[0].tolist() for text in texts]


def client_of(name, key=SECRET):
    return Client.from_pretrained(name, key, allow_insecure=True)


def convert():
    """The release records a checkpoint's absolute path, so it gets one that is no machine's."""
    converter.os = mock.Mock(wraps=os, path=mock.Mock(wraps=os.path, abspath="/moved/{}".format))
    make_checkpoint("plain/two-layers", seed=8, **CLASSIFIER)
    make_checkpoint("plain/one-layer", seed=8, num_hidden_layers=1, **CLASSIFIER)
    make_decoder("plain/decoder", "gpt2", num_hidden_layers=1, n_inner=4, **SMALL)
    for name, (source, options) in MODELS.items():
        model = FHEModel.from_pretrained(f"plain/{source}", max_length=4, **options, **TOY)
        model.save_pretrained(name)
    with mock.patch.object(schedule, "_LEVELS", (14,)):  # the chain that the others chose
        FHEModel.from_pretrained("plain/decoder", max_length=4, **TOY).save_pretrained("decoder")


def make_keys():
    owner, needed = client_of("label", None), {}  # whose secret has a part for TFHE
    owner.save_secret_key(SECRET)
    for name in {*MODELS, "decoder"} - {"batch"}:
        for spec in client_of(name).info.forecast.key_specs:
            needed[spec[:3]] = tuple(map(max, needed.get(spec[:3], (0, 0)), spec[3:]))
    handle = owner._secret.make_keys([key + levels for key, levels in needed.items()], None)
    EvaluationKeys(handle, owner.info.parameters, owner.key_id).save(KEYS)
    client_of("batch", None).save_secret_key("batch/secret.key")


def exchange(name):
    client = client_of(name, "batch/secret.key" if name == "batch" else SECRET)
    server = Server.from_pretrained(name, client.generate_keys() if name == "batch" else KEYS)
    texts = TEXTS[: {"large-requests": 1, "server-embeddings": 1, "batch": 3}.get(name, 2)]
    (request := client.encrypt(texts)).save(f"{name}/request")
    (response := server.evaluate(request)).save(f"{name}/response")
    outputs = client.decrypt(response)
    answers[name] = {
        "plain": plain_logits(f"plain/{MODELS[name][0]}", TEXTS),
        "checkpoint": f"plain/{MODELS[name][0]}",
        "labels": outputs.labels,
        "logits": None if name == "label" else outputs.logits.tolist(),
    }
    return server, request


def stop_half_way(server, request):
    """Leaves the first input finished, and the second after its first layer."""

    def report(share):
        if share > 0.9:
            raise Stop

    with suppress(Stop):
        server.evaluate(request, progress=report, resume="bootstraps/resumed.progress")
    shutil.copytree("bootstraps/resumed.progress", "scratch/progress")
    server.evaluate(request, resume="scratch/progress")
    answers["resumed"] = server.last_resumed


def serving(name):
    shutil.rmtree("scratch/state", ignore_errors=True)
    return Served(name, Path("scratch"), tokens=False)


def keep_state(name):
    shutil.move("scratch/state", f"{name}-state")
    (uploaded,) = Path(f"{name}-state/keys").iterdir()
    answers["copies"].append(str(uploaded))
    uploaded.unlink()


def serve_jobs():
    """The server is killed with one job finished, one begun and one waiting."""
    with serving("lut") as served:
        before = KEYS.read_bytes()
        client = Client.from_url(served.url, "keys", allow_insecure=True)
        client.result(finished := client.submit(client.encrypt(TEXTS[0])))
        begun, queued = map(client.submit, [client.encrypt(TEXTS), client.encrypt(TEXTS[1])])
        until(lambda: list(served.state.glob(f"jobs/*{begun}.resume/finished-batch-0.fhe")))
    stages = sorted(path.suffix for path in served.state.glob("jobs/*"))
    assert stages == [".request", ".response", ".resume", ".started"]
    assert KEYS.read_bytes() == before
    keep_state("lut")
    answers["jobs"] = {finished: [0], begun: [0, 1, 2], queued: [1]}


@torch.no_grad()
def serve_conversation():
    """The server holds the cache of turn 0. Turn 1 is encrypted, and answered elsewhere."""
    plain = transformers.AutoModelForCausalLM.from_pretrained("plain/decoder")
    ids = transformers.AutoTokenizer.from_pretrained("plain/decoder")(PROMPT).input_ids
    client, server = client_of("decoder"), Server.from_pretrained("decoder", KEYS)
    requests, answers["decoder"] = [], {"plain": [], "logits": []}
    for number in range(2):
        requests.append(client.encrypt_turn(ids, Turn("c0ffee00" * 4, number, False)))
        requests[-1].save(f"decoder/request-{number}")
        (response := server.evaluate(requests[-1])).save(f"decoder/response-{number}")
        logits = plain(torch.tensor([ids])).logits[0, -1]
        answers["decoder"]["plain"].append(logits.tolist())
        answers["decoder"]["logits"].append(np.ravel(client.decrypt(response).results[0]).tolist())
        ids = [*ids, int(logits.argmax())]
    answers["decoder"]["token_ids"] = ids[-2:]
    Path("scratch/keys").mkdir()
    shutil.copy(SECRET, "scratch/keys")
    with serving("decoder") as served:
        Client.from_url(served.url, "scratch/keys", allow_insecure=True).evaluate(requests[0])
    keep_state("decoder")


def score():
    rows = "".join(f"{text}\t{label}\n" for text, label in zip(TEXTS, (1, 0, 0), strict=True))
    Path("sst2").mkdir()
    Path("sst2/validation.tsv").write_text("sentence\tlabel\n" + rows)
    options = {"data_dir": "sst2", "resume": "glue.progress", "backend": "native", "limit": 2}
    commands.glue("sst2", "bootstraps", reference="plain/two-layers", **options, **TOY)


def distil():
    draw, words = random.Random(0), ["a", "film", "story", "very", "good", "bad", "dull"]
    lines = (" ".join(draw.choices(words, k=draw.randint(1, 2))) + "\n" for _ in range(96))
    Path("scratch/texts.txt").write_text("".join(lines))
    options = {"train": "scratch/texts.txt", "max_length": 4, "batch_size": 16, "epochs": 20}
    commands.distill("plain/one-layer", "student", **options)
    tokens = transformers.AutoTokenizer.from_pretrained("plain/one-layer")(
        TEXTS, padding=True, return_tensors="pt"
    )
    answers["student"] = distill.load("student")(**tokens).tolist()


if __name__ == "__main__":
    convert()
    make_keys()
    exchanges = {name: exchange(name) for name in MODELS}
    stop_half_way(*exchanges["bootstraps"])
    serve_jobs()
    serve_conversation()
    score()
    distil()
    shutil.rmtree("scratch")
    Path("answers.json").write_text(json.dumps(answers) + "\n")
