"""The command line's grammar. An option that is left out is not passed on to its command."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from typing import Any

from fheformer import __version__
from fheformer.bench.suite import BENCHMARKS, PEERS
from fheformer.cli import groups
from fheformer.commands.indexing import ENCODERS
from fheformer.ir.tasks import POOLINGS
from fheformer.runtime.generation.sampling import DEFAULT_NEW_TOKENS
from fheformer.runtime.remote.protocol import DEFAULT_HOST, DEFAULT_PORT
from fheformer.scoring.tasks import GLUE_TASKS
from fheformer.serve.limits import Limits

_MODEL = "a checkpoint or a converted model, as a folder or a hub id"
_Command = Callable[[str, str], argparse.ArgumentParser]  # from its name and summary


def make_parser() -> argparse.ArgumentParser:
    """Each option's destination is a keyword of the function in `fheformer.commands`."""
    return all_parsers()[0]


@cache
def flags_by_keyword() -> dict[str, str]:
    usage = " ".join(parser.format_help() for parser in all_parsers())
    flags = {flag[2:].replace("-", "_"): flag for flag in re.findall(r"--[a-z][a-z-]*", usage)}
    return flags | {"images": "--image", "candidate_labels": "--candidate-label"}  # which repeat


def all_parsers() -> list[argparse.ArgumentParser]:
    """Return the whole grammar, and then each command's."""
    parser = argparse.ArgumentParser(
        prog="fheformer", description="Run a transformer on encrypted text."
    )
    parser.add_argument("--version", action="version", version=f"fheformer {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS
        )
        subparser.add_argument(
            "--json", action="store_true", default=False, help="print one JSON object"
        )
        return subparser

    run = command("run", "answer under encryption in one process, beside the plain model")
    run.add_argument("model", metavar="MODEL", help=_MODEL)
    groups.add_texts(run)
    groups.add_answers(run)
    groups.add_insight(run)
    groups.add_comparison(run, backend="native")
    groups.add_conversion(run)

    convert = command("convert", "convert a checkpoint into a client and a server folder")
    convert.add_argument("model", metavar="MODEL", help=_MODEL)
    convert.add_argument("-o", "--output", metavar="DIR", required=True, help="where to write")
    groups.add_columns(convert)
    groups.add_conversion(convert, cached=False)

    _add_inspect(command)
    _add_generate(command)
    _add_file_commands(command)
    _add_http_commands(command)

    _add_scores(command)
    _add_search(command)

    distill = command("distill", "train a student that is cheaper to encrypt")
    add = distill.add_argument
    add("model", metavar="MODEL", help="a hub id or a local checkpoint")
    add("-o", "--output", metavar="DIR", required=True, help="where to write")
    source = distill.add_mutually_exclusive_group(required=True)
    source.add_argument("--glue", metavar="TASK", help=", ".join(GLUE_TASKS))
    source.add_argument("--train", metavar="FILE", help="your texts, with or without labels")
    add("--validation", metavar="FILE", help="labelled texts to score both on, with --train")
    groups.add_shared(distill, "--data-dir", "--task")
    add("--pooling", choices=POOLINGS, help="one embedding for each text, not features per token")
    add("--max-length", type=int, metavar="N", help="the most tokens it will take (default: 128)")
    add("--epochs", type=int, metavar="N", help="default: enough for 1,000 steps")
    add("--batch-size", type=int, metavar="N", default=32, help="default: %(default)s")
    add("--learning-rate", type=float, metavar="X", help="default: 1e-4 at BERT-base's width")
    add("--seed", type=int, metavar="N", default=0, help="default: %(default)s")
    add("--keep", type=float, metavar="X", default=1.0, help="the share of heads and FFN features")
    groups.add_columns(distill)
    groups.add_hub(distill)

    bench = command("bench", "time primitives or whole models, beside other libraries")
    bench.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    bench.add_argument("--threads", type=int, metavar="N", help="default: 1; for models, all")
    bench.add_argument("--device", help="for CKKS primitives and models (default: cpu)")
    bench.add_argument(
        "--peers", nargs="*", choices=PEERS, help="download and build these to time them"
    )
    bench.add_argument("--models", metavar="DIR", help="keeps conversions for later runs")
    bench.add_argument("--peer-python", metavar="PATH", help="a Python 3.10 for OpenFHE")

    kept = command("cache", "list the conversions that are kept for the next run")
    kept.add_argument("--clear", action="store_true", help="delete them all")

    command("env", "print what a bug report needs")
    return [parser, *commands.choices.values()]


def _add_scores(command: _Command) -> None:
    score = command("score", "score the plain and the converted model on your labelled file")
    glue = command("glue", "score the plain and the converted model on a GLUE task")
    glue.add_argument("glue_task", metavar="TASK", help=", ".join(GLUE_TASKS))
    groups.add_shared(glue, "--data-dir")
    glue.add_argument("--submission", metavar="FILE", help="answer the test set too, as a .tsv")
    score.add_argument("--input", metavar="FILE", required=True, help="texts with their labels")
    for parser in (score, glue):
        add = parser.add_argument
        add("model", metavar="MODEL", help=_MODEL)
        add("--limit", type=int, metavar="N", help="score the first N examples of each set")
        add("--predictions", metavar="FILE", help="write each example: .csv, .xlsx, .jsonl, ...")
        add("--resume", metavar="FILE", help="keep progress here, and continue from it")
        groups.add_long_texts(parser, "truncate")
        groups.add_columns(parser)
        groups.add_comparison(parser, backend="simulate")
        groups.add_conversion(parser)


def _add_search(command: _Command) -> None:
    index = command("index", "make a collection of documents for a server, or change one")
    add = index.add_argument
    add("model", metavar="MODEL", nargs="?", help="an embedder: a hub id or a local checkpoint")
    add("--documents", metavar="FILE", help="a table with the columns id and text")
    add("-o", "--output", metavar="DIR", required=True, help="the collection's folder")
    add("--vectors", metavar="FILE.npy", help="a row for each document, in place of embedding it")
    add("--text-column", metavar="NAME", help="default: text")
    add("--id-column", metavar="NAME", help="default: id, or else the documents are numbered")
    add = index.add_argument_group("changing a collection").add_argument
    add("--add", action="store_true", help="add these documents")
    add("--replace", action="store_true", help="replace all of its documents with these")
    add("--remove", action="extend", nargs="+", metavar="ID", help="remove these documents")
    add = index.add_argument_group("a new collection's models").add_argument
    add("--encoder", choices=ENCODERS, help="who embeds a query (default: client)")
    add("--max-length", type=int, metavar="N", help="a query's tokens (default: 128)")
    add("--pooling", choices=POOLINGS, help="default: the checkpoint's own")
    add("--calibration", metavar="FILE", help="queries like your clients', for a server's encoder")
    add("--tolerance", type=float, help="as for convert, for a server's encoder")
    add("--rerank", metavar="MODEL", help="a cross-encoder that re-ranks, under encryption")
    add("--rerank-max-length", type=int, metavar="N", help="a pair's tokens (default: 128)")
    add("--insecure-log-degree", type=int, metavar="N", help=groups.TOY)
    groups.add_hub(index)

    search = command("search", "find and fetch a collection's best documents, in private")
    query, add = search.add_mutually_exclusive_group(required=True), search.add_argument
    add("collection", metavar="DIR|URL", help="what `index` wrote, or where `serve` has it")
    query.add_argument("--text", help="the query")
    query.add_argument("--vector", metavar="FILE.npy", help="its embedding, in place of the text")
    add("--top-k", type=int, metavar="K", help="how many to fetch (default: 10)")
    add("--truncate", action="store_true", help="cut a query that is too long")
    reranks = "default: if the collection has a re-ranker"
    add("--rerank", action=argparse.BooleanOptionalAction, help=reranks)
    groups.add_shared(search, "--threads", "--memory-limit", "--device")
    add("--allow-insecure", action="store_true", help=groups.TOY)
    remote = search.add_argument_group("with a URL")
    remote.add_argument("--key-dir", metavar="KEYS", help="for the keys of a server's models")
    again = "resend the re-ranker's batch if it is spoiled, which shows the server what was flagged"
    remote.add_argument("--retry-spoiled", action="store_true", help=again)
    groups.add_access(remote)


def _add_inspect(command: _Command) -> None:
    inspect = command("inspect", "show a model's security, sizes and predicted cost")
    known = "a converted folder or one half of it, or else a checkpoint or its config.json"
    inspect.add_argument("folder", metavar="DIR", help=known)
    inspect.add_argument("--html", metavar="FILE", help="write a page of pictures too")
    inspect.add_argument("--keys", metavar="KEYS", help="say whether these keys fit the model")
    groups.add_shared(inspect, "--threads")
    inspect.add_argument("--device", help="cuda or opencl, to count a GPU's work and memory")
    groups.add_shared(inspect.add_argument_group("unconverted"), "--task", "--max-length")
    groups.add_hub(inspect)


def _add_generate(command: _Command) -> None:
    generate = command("generate", "continue a prompt under encryption, or answer it")
    add = generate.add_argument
    add("model", metavar="MODEL", help=f"{_MODEL}, or the URL of `fheformer serve`")
    add("--prompt", metavar="TEXT", required=True, help="the text to continue")
    add("--chat", action="store_true", help="put it in the model's chat template, as the user's")
    add("--system", metavar="TEXT", help="a system message before it; implies --chat")
    add("--truncate", action="store_true", help="cut a prompt that is too long")
    most = "it stops sooner at the end of a text (default: %(default)s)"
    add("--max-new-tokens", type=int, metavar="N", default=DEFAULT_NEW_TOKENS, help=most)
    add("--num-beams", type=int, metavar="1", help="overrides a checkpoint that asks for more")
    add("--non-interactive", action="store_true", help="the server picks all tokens, in one round")
    sooner = "save rounds, and show a server the length"
    add("--stop-early", action="store_true", default=False, help=sooner)
    add = generate.add_argument_group("sampling (default: the likeliest token)").add_argument
    add("--temperature", type=float, metavar="X", help="divides the logits")
    add("--top-k", type=int, metavar="N", help="among the N likeliest tokens")
    add("--top-p", type=float, metavar="X", help="among the likeliest that add up to X")
    add("--seed", type=int, metavar="N", help="repeats a sample")
    groups.add_insight(generate)
    groups.add_comparison(generate, backend="native", ray=False)
    groups.add_columns(generate)
    groups.add_conversion(generate, decoder=True)
    groups.add_connection(generate.add_argument_group("with a URL"), required=False)


def _add_file_commands(command: _Command) -> None:
    keygen = command("keygen", "make a secret key, and the evaluation keys that a server needs")
    encrypt = command("encrypt", "turn texts into a request")
    evaluate = command("evaluate", "turn a request into a response, without the secret key")
    decrypt = command("decrypt", "read the answers in a response")
    for parser in (keygen, encrypt, evaluate, decrypt):
        half = "server" if parser is evaluate else "client"
        parser.add_argument("folder", metavar="DIR", help=f"a converted folder, or its {half} half")
        groups.add_shared(parser, "--threads")
    for parser in (keygen, encrypt, decrypt):
        parser.add_argument("--allow-insecure", action="store_true", help=groups.TOY)
    for parser, output in ((keygen, "KEYS"), (encrypt, "REQUEST"), (evaluate, "RESPONSE")):
        parser.add_argument("-o", "--output", metavar=output, required=True, help="where to write")
    for parser in (encrypt, decrypt):
        parser.add_argument("--key", metavar="FILE", required=True, help="KEYS/secret.key")
    keygen.add_argument("--force", action="store_true", help="replace an existing secret key")
    groups.add_texts(encrypt)
    evaluate.add_argument("request", metavar="REQUEST", help="what encrypt wrote")
    evaluate.add_argument("--keys", metavar="FILE", required=True, help="KEYS/evaluation.keys")
    groups.add_shared(evaluate, "--memory-limit", "--device")
    decrypt.add_argument("response", metavar="RESPONSE", help="what evaluate wrote")
    decrypt.add_argument("--request", metavar="FILE", help="refuse a response to any other request")
    groups.add_texts(decrypt, required=False)
    groups.add_answers(decrypt)


def _add_http_commands(command: _Command) -> None:
    serve = command("serve", "answer encrypted queries over HTTP")
    add = serve.add_argument
    add("folder", metavar="DIR", help="a converted folder with both halves, or a collection")
    add("--host", default=DEFAULT_HOST, help="default: %(default)s")
    add("--port", type=int, default=DEFAULT_PORT, help="0 picks a free one (default: %(default)s)")
    add("--state-dir", metavar="DIR", help="for keys and jobs (default: under ~/.local/state)")
    add("--tokens", metavar="FILE", help="a line `NAME TOKEN` for each client")
    add("--tls-cert", metavar="FILE", help="a certificate chain, in PEM")
    add("--tls-key", metavar="FILE", help="its private key")
    groups.add_shared(serve, "--threads", "--memory-limit", "--device", "--ray")
    add = serve.add_argument_group("limits").add_argument
    for limit in fields(Limits):
        meaning = f"{limit.metadata['help']} (default: {limit.default:g})"
        add(
            f"--{limit.name.replace('_', '-')}", type=type(limit.default), metavar="N", help=meaning
        )

    query = command("query", "have a server answer, with keys that are made on first use")
    query.add_argument("url", metavar="URL", help="where `fheformer serve` listens")
    groups.add_texts(query)
    groups.add_answers(query)
    groups.add_connection(query, required=True)
    groups.add_retry(query)
    groups.add_shared(query, "--threads")

    jobs = command("jobs", "list, cancel or delete your jobs on a server")
    keys = command("keys", "list or delete your sets of keys on a server")
    each: dict[str, Any] = {"action": "append", "metavar": "ID|all"}
    jobs.add_argument("--cancel", help="stop a job, or every unfinished one", **each)
    for parser in (jobs, keys):
        parser.add_argument("url", metavar="URL", help="where `fheformer serve` listens")
        parser.add_argument("--delete", help="remove it from the server; may be repeated", **each)
        parser.add_argument("--key-dir", metavar="KEYS", help="`keys` marks this folder's sets")
        groups.add_access(parser)
