"""What is written once, over stages, holds for a decoder too."""

import json
import multiprocessing
import os
import signal

import numpy as np
import pytest
from support import TOY_LOG_DEGREE
from tiny_models import make_decoder

from fheformer import Client, FHEModel, Server, commands
from fheformer.cli.main import main
from fheformer.errors import MemoryLimitError
from fheformer.storage.messages import Turn

TOY = {"insecure_log_degree": TOY_LOG_DEGREE}
PROMPT, IDS = "how do vaccines", [7, 8, 9]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("decoder")
    source = make_decoder(root / "plain", "gpt2")
    FHEModel.from_pretrained(source, max_length=8, **TOY).save_pretrained(root / "model")
    return root / "model"


@pytest.fixture(scope="module")
def client(folder):
    return Client.from_pretrained(folder, allow_insecure=True)


@pytest.fixture(scope="module")
def keys(client):
    return client.generate_keys(progress=False)


@pytest.fixture(scope="module")
def rounds(folder, client, keys):
    """Two turns of one conversation, each with its response from an undisturbed server."""
    requests = [
        client.encrypt_turn(IDS, Turn("a" * 32, 0, True), 2),
        client.encrypt_turn([*IDS, 5, 6], Turn("a" * 32, 1, False)),
    ]
    server = Server.from_pretrained(folder, keys)
    return [(request, server.evaluate(request, progress=False)) for request in requests]


@pytest.mark.parametrize(("share", "damaged"), [(0.3, False), (0.85, False), (0.85, True)])
def test_a_killed_round_resumes(folder, keys, rounds, tmp_path, share, damaged):
    def die_part_way():
        def progress(done):
            if done > share:
                os.kill(os.getpid(), signal.SIGKILL)

        server.evaluate(rounds[0][0], progress=progress, resume=tmp_path)

    server = Server.from_pretrained(folder, keys)
    (child := multiprocessing.get_context("fork").Process(target=die_part_way)).start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    if damaged:
        state = tmp_path / "kept-state.fhe"
        state.write_bytes(state.read_bytes()[:-40] + bytes(40))
    assert server.evaluate(rounds[0][0], progress=False, resume=tmp_path) == rounds[0][1]
    assert server.last_resumed == 0 if damaged else share / 4 < server.last_resumed <= share
    assert server.evaluate(rounds[1][0], progress=False) == rounds[1][1]  # from a whole cache


def test_a_decoder_spills_under_a_memory_limit(folder, keys, rounds, monkeypatch):
    monkeypatch.setattr("fheformer.runtime.execution.memory_budget.resident_memory", lambda: 0)
    refused, accepted = 1 << 20, 1 << 28
    while accepted - refused > 1 << 12:
        try:
            Server.from_pretrained(folder, keys, memory_limit=(limit := (refused + accepted) // 2))
            accepted = limit
        except MemoryLimitError:
            refused = limit
    server = Server.from_pretrained(folder, keys, memory_limit=accepted)
    for request, response in rounds:
        assert server.evaluate(request, progress=False) == response
        assert server.last_spilled > 0


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_compare_and_profile_follow_a_prompt(folder, tmp_path, family):
    model = folder if family == "gpt2" else make_decoder(tmp_path, family, num_hidden_layers=1)
    options = {"compare": True, "profile": tmp_path / "trace.json", "max_length": 8, **TOY}
    report = commands.run(model, PROMPT, progress=False, **options)
    layers = report["comparison"]["layers"]
    assert {each["name"].split()[-1] for each in layers} == {"(norm)", "(attention)", "output"}
    assert report["comparison"]["first_wrong"] is None
    for layer in layers:
        assert 0 < layer["decrypted_error"] < 0.02
        np.testing.assert_allclose(layer["decrypted_error"], layer["simulated_error"], atol=1e-3)
    assert report["profile"]["by_layer"]["lm_head"] > 0
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def test_generate_compares_its_prompt_and_profiles_its_last_token(folder, tmp_path, capsys):
    arguments = ["--max-new-tokens=2", "--compare", "--profile", tmp_path / "trace.json"]
    toy = f"--insecure-log-degree={TOY_LOG_DEGREE}"
    assert main(list(map(str, ["generate", folder, "--prompt", PROMPT, *arguments, toy]))) == 0
    shown = capsys.readouterr().out
    assert all(part in shown for part in ("By layer", "transformer.h.1", "No layer goes wrong"))
