"""The command line's grammar. An option that is left out is not passed on to its command."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from dataclasses import fields
from functools import cache

from fheformer import __version__
from fheformer.bench.suite import BENCHMARKS, PEERS
from fheformer.convert.options import CHOICES, ConversionOptions
from fheformer.ir.tasks import POOLINGS, TASKS
from fheformer.runtime.devices.choice import DEVICES
from fheformer.runtime.generation.sampling import DEFAULT_NEW_TOKENS
from fheformer.runtime.remote.protocol import DEFAULT_HOST, DEFAULT_PORT, DEFAULT_WAIT
from fheformer.scoring.tasks import GLUE_TASKS
from fheformer.serve.limits import Limits

_MODEL = "a checkpoint or a converted model, as a folder or a hub id"
_TOY = "a toy ring, for tests only"
_SPILLS = "such as 16GiB; what does not fit waits on disk (default: what is free)"
_Command = Callable[[str, str], argparse.ArgumentParser]  # from its name and summary
# The flags that are added in several places, each with its metavar, type and help.
_SHARED: dict[str, tuple[str | None, type, str]] = {
    "--data-dir": ("DIR", str, "a folder of GLUE's files (default: the hub's)"),
    "--device": (None, str, f"{', '.join(DEVICES)} (default: auto, a GPU if it is faster)"),
    "--max-length": ("N", int, "tokens; cost follows this (default: 128)"),
    "--memory-limit": ("SIZE", str, _SPILLS),
    "--ray": ("ADDRESS", str, "evaluate on this Ray cluster's workers"),
    "--task": (None, str, f"{', '.join(TASKS)} (default: the checkpoint's own)"),
    "--threads": ("N", int, "default: one for each core"),
}


def make_parser() -> argparse.ArgumentParser:
    """Each option's destination is a keyword of the function in `fheformer.commands`."""
    return _parsers()[0]


@cache
def flags_by_keyword() -> dict[str, str]:
    usage = " ".join(parser.format_help() for parser in _parsers())
    flags = {flag[2:].replace("-", "_"): flag for flag in re.findall(r"--[a-z][a-z-]*", usage)}
    return flags | {"images": "--image", "candidate_labels": "--candidate-label"}  # which repeat


def _parsers() -> list[argparse.ArgumentParser]:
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
    _add_texts(run)
    _add_insight(run)
    _add_comparison(run, backend="native")
    _add_conversion(run)

    convert = command("convert", "convert a checkpoint into a client and a server folder")
    convert.add_argument("model", metavar="MODEL", help=_MODEL)
    convert.add_argument("-o", "--output", metavar="DIR", required=True, help="where to write")
    _add_columns(convert)
    _add_conversion(convert)

    _add_inspect(command)
    _add_generate(command)
    _add_file_commands(command)
    _add_http_commands(command)

    glue = command("glue", "score the plain and the converted model on a GLUE task")
    add = glue.add_argument
    add("glue_task", metavar="TASK", help=", ".join(GLUE_TASKS))
    add("model", metavar="MODEL", help=_MODEL)
    _add_shared(glue, "--data-dir")
    add("--limit", type=int, metavar="N", help="score the first N examples of each set")
    add("--predictions", metavar="FILE", help="write each example: .csv, .tsv, .jsonl or .json")
    add("--resume", metavar="FILE", help="keep progress here, and continue from it")
    add("--truncate", action="store_true", help="always on: both models get the same cut text")
    _add_columns(glue)
    _add_comparison(glue, backend="simulate")
    _add_conversion(glue)

    distill = command("distill", "train a student that is cheaper to encrypt")
    add = distill.add_argument
    add("model", metavar="MODEL", help="a hub id or a local checkpoint")
    add("-o", "--output", metavar="DIR", required=True, help="where to write")
    source = distill.add_mutually_exclusive_group(required=True)
    source.add_argument("--glue", metavar="TASK", help=", ".join(GLUE_TASKS))
    source.add_argument("--train", metavar="FILE", help="your texts, with or without labels")
    _add_shared(distill, "--data-dir", "--task")
    add("--pooling", choices=POOLINGS, help="one embedding for each text, not features per token")
    add("--max-length", type=int, metavar="N", help="the most tokens it will take (default: 128)")
    add("--epochs", type=int, metavar="N", help="default: enough for 1,000 steps")
    add("--batch-size", type=int, metavar="N", default=32, help="default: %(default)s")
    add("--learning-rate", type=float, metavar="X", help="default: 1e-4 at BERT-base's width")
    add("--seed", type=int, metavar="N", default=0, help="default: %(default)s")
    add("--keep", type=float, metavar="X", default=1.0, help="the share of heads and FFN features")
    _add_columns(distill)
    _add_hub(distill)

    bench = command("bench", "time primitives or whole models, beside other libraries")
    bench.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    bench.add_argument("--threads", type=int, metavar="N", help="default: 1; for models, all")
    bench.add_argument("--device", help="for CKKS primitives and models (default: cpu)")
    bench.add_argument("--peers", nargs="*", choices=PEERS, help="default: all that can run")
    bench.add_argument("--models", metavar="DIR", help="keeps conversions for later runs")
    bench.add_argument("--peer-python", metavar="PATH", help="a Python 3.10 for OpenFHE")

    command("env", "print what a bug report needs")
    return [parser, *commands.choices.values()]


def _add_inspect(command: _Command) -> None:
    inspect = command("inspect", "show a model's security, sizes and predicted cost")
    known = "a converted folder or one half of it, or else a checkpoint or its config.json"
    inspect.add_argument("folder", metavar="DIR", help=known)
    inspect.add_argument("--html", metavar="FILE", help="write a page of pictures too")
    _add_shared(inspect, "--threads")
    inspect.add_argument("--device", help="cuda or opencl, to count a GPU's work and memory")
    _add_shared(inspect.add_argument_group("unconverted"), "--task", "--max-length")
    _add_hub(inspect)


def _add_insight(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    meaning = "show where the time goes, and write a trace for Perfetto (default: %(const)s)"
    add("--profile", nargs="?", const="trace.json", metavar="FILE", help=meaning)
    add("--compare", action="store_true", help="show each layer's error, for one input")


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
    _add_insight(generate)
    _add_comparison(generate, backend="native", ray=False)
    _add_columns(generate)
    _add_conversion(generate, decoder=True)
    _add_connection(generate.add_argument_group("with a URL"), required=False)


def _add_file_commands(command: _Command) -> None:
    keygen = command("keygen", "make a secret key, and the evaluation keys that a server needs")
    encrypt = command("encrypt", "turn texts into a request")
    evaluate = command("evaluate", "turn a request into a response, without the secret key")
    decrypt = command("decrypt", "read the answers in a response")
    for parser in (keygen, encrypt, evaluate, decrypt):
        half = "server" if parser is evaluate else "client"
        parser.add_argument("folder", metavar="DIR", help=f"a converted folder, or its {half} half")
        _add_shared(parser, "--threads")
    for parser in (keygen, encrypt, decrypt):
        parser.add_argument("--allow-insecure", action="store_true", help=_TOY)
    for parser, output in ((keygen, "KEYS"), (encrypt, "REQUEST"), (evaluate, "RESPONSE")):
        parser.add_argument("-o", "--output", metavar=output, required=True, help="where to write")
    for parser in (encrypt, decrypt):
        parser.add_argument("--key", metavar="FILE", required=True, help="KEYS/secret.key")
    keygen.add_argument("--force", action="store_true", help="replace an existing secret key")
    _add_texts(encrypt)
    evaluate.add_argument("request", metavar="REQUEST", help="what encrypt wrote")
    evaluate.add_argument("--keys", metavar="FILE", required=True, help="KEYS/evaluation.keys")
    _add_shared(evaluate, "--memory-limit", "--device")
    decrypt.add_argument("response", metavar="RESPONSE", help="what evaluate wrote")
    decrypt.add_argument("--request", metavar="FILE", help="refuse a response to any other request")
    _add_hypotheses(decrypt)


def _add_http_commands(command: _Command) -> None:
    serve = command("serve", "answer encrypted queries over HTTP")
    add = serve.add_argument
    add("folder", metavar="DIR", help="a converted folder, with both halves")
    add("--host", default=DEFAULT_HOST, help="default: %(default)s")
    add("--port", type=int, default=DEFAULT_PORT, help="0 picks a free one (default: %(default)s)")
    add("--state-dir", metavar="DIR", help="for keys and jobs (default: under ~/.local/state)")
    add("--tokens", metavar="FILE", help="a line `NAME TOKEN` for each client")
    add("--tls-cert", metavar="FILE", help="a certificate chain, in PEM")
    add("--tls-key", metavar="FILE", help="its private key")
    _add_shared(serve, "--threads", "--memory-limit", "--device", "--ray")
    add = serve.add_argument_group("limits").add_argument
    for limit in fields(Limits):
        meaning = f"{limit.metadata['help']} (default: {limit.default:g})"
        add(
            f"--{limit.name.replace('_', '-')}", type=type(limit.default), metavar="N", help=meaning
        )

    query = command("query", "have a server answer, with keys that are made on first use")
    query.add_argument("url", metavar="URL", help="where `fheformer serve` listens")
    _add_texts(query)
    _add_connection(query, required=True)
    _add_retry(query)
    _add_shared(query, "--threads")


def _add_connection(parser: argparse._ActionsContainer, required: bool) -> None:
    add = parser.add_argument
    add("--key-dir", metavar="KEYS", required=required, help="for your keys and half of the model")
    add("--model-id", metavar="ID", help="refuse a server that offers any other model")
    add("--token-file", metavar="FILE", help="your bearer token (default: $FHEFORMER_TOKEN)")
    add("--ca-file", metavar="FILE", help="a certificate to trust, for https")
    patience = f"for a server that restarts or is full (default: {DEFAULT_WAIT:g})"
    add("--wait", type=float, metavar="SECONDS", help=patience)
    add("--allow-insecure", action="store_true", help=_TOY)


def _add_texts(parser: argparse.ArgumentParser) -> None:
    source, add = parser.add_mutually_exclusive_group(required=True), parser.add_argument
    source.add_argument("--text", help="the input, or the question")
    source.add_argument("--input", metavar="FILE", help="a table, JSON, or one text a line")
    pictures = "an image or a folder of them; may be repeated"
    source.add_argument("--image", dest="images", action="append", metavar="FILE", help=pictures)
    add("--text-pair", metavar="TEXT", help="a pair's second text, or the context")
    add("--truncate", action="store_true", help="cut texts that are too long")
    _add_columns(parser)
    _add_hypotheses(parser)


def _add_hypotheses(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("zero-shot classification").add_argument
    add(
        "--candidate-label",
        dest="candidate_labels",
        action="append",
        metavar="TEXT",
        help="repeat for each",
    )
    add("--hypothesis-template", metavar="TEXT", help="default: 'This example is {}.'")
    add("--multi-label", action="store_true", help="score each label by itself")


def _add_columns(parser: argparse.ArgumentParser) -> None:
    title = "columns of your files (default: found by their names)"
    add = parser.add_argument_group(title).add_argument
    add("--text-column", metavar="NAME", help="the texts, or the first of each pair")
    add("--pair-column", metavar="NAME", help="the second of each pair, or the contexts")
    add("--label-column", metavar="NAME", help="the true labels")


def _add_comparison(parser: argparse.ArgumentParser, backend: str, ray: bool = True) -> None:
    known = "native, openfhe, or simulate, which encrypts nothing (default: %(default)s)"
    parser.add_argument("--backend", metavar="NAME", default=backend, help=known)
    parser.add_argument("--reference", metavar="MODEL", help="compare with this, not the source")
    _add_shared(parser, "--threads", "--device")
    if ray:
        _add_shared(parser, "--ray")
        _add_retry(parser)


def _add_retry(parser: argparse.ArgumentParser) -> None:
    meaning = "resend a spoiled batch, which shows a server or a cluster what was flagged"
    parser.add_argument("--retry-spoiled", action="store_true", default=False, help=meaning)


def _add_shared(parser: argparse._ActionsContainer, *flags: str) -> None:
    for flag in flags:
        metavar, kind, meaning = _SHARED[flag]
        parser.add_argument(flag, metavar=metavar, type=kind, help=meaning)


def _add_conversion(parser: argparse.ArgumentParser, decoder: bool = False) -> None:
    add = (group := parser.add_argument_group("conversion")).add_argument
    if not decoder:
        _add_shared(group, "--task")
        add("--pooling", choices=POOLINGS, help="one embedding for each text, not one per token")
        add("--normalize", action="store_true", help="scale features to length 1")
        add("--batch-size", metavar="N|auto", help="inputs that share one evaluation (default: 1)")
        scores = "label sends no scores (default: logits)"
        add("--output-type", choices=CHOICES["output_type"], help=scores)
        add("--threshold", type=float, metavar="X", help="label a lone output by being over X")
        table = "who holds the table (default: client)"
        add("--embeddings", choices=CHOICES["embeddings"], help=table)
    _add_shared(group, "--max-length")
    add(
        "--calibration",
        metavar="FILE",
        help="texts like your inputs, or a folder of images (default: built-in ones)",
    )
    allowed = f"the error allowed in each output (default: {ConversionOptions.tolerance})"
    add("--tolerance", type=float, help=allowed)
    methods = "lut is slower, and takes any element-wise function (default: poly)"
    add("--activation", choices=CHOICES["activation"], help=methods)
    _add_shared(parser, "--memory-limit")
    add("--large-requests", action="store_true", help="send more, to save a few bootstraps")
    add("--insecure-log-degree", type=int, metavar="N", help=_TOY)
    _add_hub(parser)


def _add_hub(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("hub").add_argument
    add("--revision", help="a branch, tag or commit")
    add("--subfolder", metavar="NAME", help="where the checkpoint lies in its repository")
    add("--cache-dir", metavar="DIR", help="where downloads are kept")
    add("--local-files-only", action="store_true", help="download nothing")
