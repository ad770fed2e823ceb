"""All that a decoder's server sees of a continuation, whatever the client decrypts."""

import re
from contextlib import closing

import httpx2
import pytest
import torch
import transformers
from serving import TOKENS, Served, until
from support import TOY_LOG_DEGREE
from tiny_models import make_decoder

from fheformer import Client, FHEFormerError, FHEModel, OutOfRangeError, commands

LONG, SHORT, TIED = "how do vaccines work", "film", "the city"
TOY = {"allow_insecure": True, "progress": False}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its model ends the text right after SHORT, and has two best tokens after TIED."""
    root = tmp_path_factory.mktemp("rounds")
    source = make_decoder(root / "plain", "gpt2", num_hidden_layers=1, tie_word_embeddings=False)
    plain = transformers.AutoModelForCausalLM.from_pretrained(source)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    end, best = (
        int(plain(torch.tensor([tokenizer.encode(prompt)])).logits[0, -1].argmax())
        for prompt in (SHORT, TIED)
    )
    plain.generation_config.eos_token_id = end
    plain.lm_head.weight.data[4] = plain.lm_head.weight.data[best]
    options = {"tokenizer": source, "max_length": 8, "insecure_log_degree": TOY_LOG_DEGREE}
    FHEModel.from_pretrained(plain, **options).save_pretrained(root / "model")
    with Served(root / "model", root) as served:
        yield served


@pytest.fixture
def client(server):
    keys = server.state.with_name("keys")
    with closing(Client.from_url(server.url, keys, token=TOKENS["first"], **TOY)) as client:
        client.upload_keys()
        yield client


@pytest.fixture
def seen(client, monkeypatch):
    """Return a function that gives the calls since it last did, without their random ids."""
    calls, send = [], httpx2.Client.send

    def recorded(self, request, **options):
        path = re.sub("[0-9a-f]{32}", "ID", request.url.raw_path.decode())
        body = request.read()
        turn = re.findall(rb'"number": ?\d+|"picks": ?\w+', body)
        call = request.method, path, request.headers.raw, len(body), turn
        # How often a job is polled depends on the server's own speed.
        if not (call[:2] == ("GET", "/v1/jobs/ID") and calls[-1:] == [call]):
            calls.append(call)
        return send(self, request, **options)

    def take():
        taken = list(calls)
        del calls[: len(taken)]
        return taken

    monkeypatch.setattr(httpx2.Client, "send", recorded)
    return take


def rounds(record):
    return [call[-1] for call in record if call[0] == "PUT"]


def push_out_of_range(client):
    client.half.embedder._tables[0].arrays["words"] = 30 * client.half.embedder.words


def test_the_rounds_are_alike_for_every_prompt_and_answer(server, client, seen):
    assert len(list(client.generate(LONG, max_new_tokens=3))) == 3
    record = seen()
    assert len(rounds(record)) == 3
    assert all(rounds(record))

    assert len(list(client.generate(SHORT, max_new_tokens=3))) == 1
    assert seen() == record
    for _ in client.generate(LONG, max_new_tokens=3):
        break
    assert seen() == record

    assert len(list(client.generate(SHORT, max_new_tokens=3, stop_early=True))) == 1
    assert len(rounds(seen())) == 1

    push_out_of_range(client)
    with pytest.raises(OutOfRangeError, match="new token 1"):
        list(client.generate("a film is", max_new_tokens=3))
    assert seen() == record
    assert not list(server.state.glob("caches/*"))


def test_the_rounds_do_not_wait_for_the_caller(server, client, seen):
    texts, record = client.generate(LONG, max_new_tokens=3), []
    next(texts)
    until(lambda: record.extend(seen()) or any("conversations" in call[1] for call in record))
    assert len(rounds(record)) == 3
    assert len(list(texts)) == 2


def test_ctrl_c_stops_the_rounds_and_cancels_the_job(server, client, seen):
    next(texts := client.generate(LONG, max_new_tokens=4))
    with pytest.raises(KeyboardInterrupt):
        texts.throw(KeyboardInterrupt)
    record = seen()
    assert len(rounds(record)) < 4
    assert [call[0] for call in record[-2:]] == ["DELETE", "DELETE"]


def test_the_servers_picks_take_one_round_even_after_a_tie(server, client, seen):
    options = {"max_new_tokens": 1, "non_interactive": True}
    assert len(list(client.generate(LONG, **options))) == 1
    record = seen()
    assert len(rounds(record)) == 1
    with pytest.raises(FHEFormerError, match=r"new token 1 .* too close .* `stop_early=True"):
        list(client.generate(TIED, **options))
    assert seen() == record
    assert len(list(client.generate(TIED, stop_early=True, **options))) == 1
    assert len(rounds(seen())) == 2

    push_out_of_range(client)
    with pytest.raises(OutOfRangeError):
        list(client.generate("a film is", **options))
    assert seen() == record


def test_the_command_pads_for_a_server_alone(server, tmp_path):
    (token := tmp_path / "token").write_text(TOKENS["first"])
    remote = {"key_dir": server.state.with_name("keys"), "token_file": token, **TOY}
    local = {"insecure_log_degree": TOY_LOG_DEGREE, "progress": False}
    folder = server.state.with_name("model")
    for model, options, count in ((server.url, remote, 2), (folder, local, 1)):
        report = commands.generate(model, SHORT, max_new_tokens=2, **options)
        assert (len(report["token_ids"]), len(report["round_seconds"])) == (1, count)
    report = commands.generate(server.url, TIED, max_new_tokens=1, non_interactive=True, **remote)
    assert (report["status"], report["token_ids"]) == ("near_tie", [])
