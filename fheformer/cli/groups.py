"""The groups of options that several commands take."""

from __future__ import annotations

import argparse

from fheformer.convert.options import CHOICES, ConversionOptions
from fheformer.inputs.windows import LONG_TEXTS
from fheformer.ir.tasks import POOLINGS, TASKS
from fheformer.pipelines.entities import STRATEGIES
from fheformer.runtime.devices.choice import DEVICES
from fheformer.runtime.remote.protocol import DEFAULT_WAIT

TOY = "a toy ring, for tests only"
_SPILLS = "such as 16GiB; what does not fit waits on disk (default: what is free)"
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


def add_insight(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    meaning = "show where the time goes, and write a trace for Perfetto (default: %(const)s)"
    add("--profile", nargs="?", const="trace.json", metavar="FILE", help=meaning)
    add("--compare", action="store_true", help="show each layer's error, for one input")


def add_connection(parser: argparse._ActionsContainer, required: bool) -> None:
    add = parser.add_argument
    add("--key-dir", metavar="KEYS", required=required, help="for your keys and half of the model")
    add("--model-id", metavar="ID", help="refuse a server that offers any other model")
    add("--allow-insecure", action="store_true", help=TOY)
    add_access(parser)


def add_access(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add("--token-file", metavar="FILE", help="your bearer token (default: $FHEFORMER_TOKEN)")
    add("--ca-file", metavar="FILE", help="a certificate to trust, for https")
    patience = f"for a server that restarts or is full (default: {DEFAULT_WAIT:g})"
    add("--wait", type=float, metavar="SECONDS", help=patience)


def add_texts(parser: argparse.ArgumentParser, required: bool = True) -> None:
    source, add = parser.add_mutually_exclusive_group(required=required), parser.add_argument
    source.add_argument("--text", help="the input, or the question")
    source.add_argument("--input", metavar="FILE", help="a table, JSON, or one text a line")
    pictures = "an image or a folder of them; may be repeated"
    source.add_argument("--image", dest="images", action="append", metavar="FILE", help=pictures)
    add("--text-pair", metavar="TEXT", help="a pair's second text, or the context")
    add_long_texts(parser, "refuse")
    add_columns(parser)
    add_hypotheses(parser)


def add_long_texts(parser: argparse.ArgumentParser, default: str) -> None:
    add = parser.add_argument_group("texts that are longer than --max-length").add_argument
    add("--long-texts", choices=LONG_TEXTS, help=f"window splits them (default: {default})")
    add("--truncate", action="store_true", help="the same as --long-texts truncate")
    add("--stride", type=int, metavar="N", help="tokens that windows share (default: a quarter)")


def add_answers(parser: argparse.ArgumentParser) -> None:
    formats = "write each answer beside its input's columns: .csv, .xlsx, .jsonl or .parquet"
    parser.add_argument("-o", "--output", metavar="FILE", help=formats)
    grouping = "how tags make entities, as in Transformers (default: simple)"
    parser.add_argument("--aggregation-strategy", choices=STRATEGIES, help=grouping)


def add_hypotheses(parser: argparse.ArgumentParser) -> None:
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


def add_columns(parser: argparse.ArgumentParser) -> None:
    title = "columns of your files (default: found by their names)"
    add = parser.add_argument_group(title).add_argument
    add("--text-column", metavar="NAME", help="the texts, or the first of each pair")
    add("--pair-column", metavar="NAME", help="the second of each pair, or the contexts")
    add("--label-column", metavar="NAME", help="the true labels")


def add_comparison(parser: argparse.ArgumentParser, backend: str, ray: bool = True) -> None:
    known = "native, openfhe, or simulate, which encrypts nothing (default: %(default)s)"
    parser.add_argument("--backend", metavar="NAME", default=backend, help=known)
    parser.add_argument("--reference", metavar="MODEL", help="compare with this, not the source")
    add_shared(parser, "--threads", "--device")
    if ray:
        add_shared(parser, "--ray")
        add_retry(parser)


def add_retry(parser: argparse.ArgumentParser) -> None:
    meaning = "resend a spoiled batch, which shows a server or a cluster what was flagged"
    parser.add_argument("--retry-spoiled", action="store_true", default=False, help=meaning)


def add_shared(parser: argparse._ActionsContainer, *flags: str) -> None:
    for flag in flags:
        metavar, kind, meaning = _SHARED[flag]
        parser.add_argument(flag, metavar=metavar, type=kind, help=meaning)


def add_conversion(
    parser: argparse.ArgumentParser, decoder: bool = False, cached: bool = True
) -> None:
    add = (group := parser.add_argument_group("conversion")).add_argument
    if not decoder:
        add_shared(group, "--task")
        add("--pooling", choices=POOLINGS, help="one embedding for each text, not one per token")
        add("--normalize", action="store_true", help="scale features to length 1")
        add("--batch-size", metavar="N|auto", help="inputs that share one evaluation")
        scores = "label sends no scores (default: logits)"
        add("--output-type", choices=CHOICES["output_type"], help=scores)
        add("--threshold", type=float, metavar="X", help="label a lone output by being over X")
        table = "who holds the table (default: client)"
        add("--embeddings", choices=CHOICES["embeddings"], help=table)
    add_shared(group, "--max-length")
    add(
        "--calibration",
        metavar="FILE",
        help="texts like your inputs, or a folder of images (default: built-in ones)",
    )
    allowed = f"the error allowed in each output (default: {ConversionOptions.tolerance})"
    add("--tolerance", type=float, help=allowed)
    methods = "lut is slower, and takes any element-wise function (default: poly)"
    add("--activation", choices=CHOICES["activation"], help=methods)
    add_shared(parser, "--memory-limit")
    add("--large-requests", action="store_true", help="send more, to save a few bootstraps")
    add("--like", metavar="DIR", help="keep this earlier conversion's options, recipe and keys")
    if cached:
        add("--no-cache", dest="cache", action="store_false", help="neither reuse nor keep one")
    add("--insecure-log-degree", type=int, metavar="N", help=TOY)
    add_hub(parser)


def add_hub(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("hub").add_argument
    add("--revision", help="a branch, tag or commit")
    add("--subfolder", metavar="NAME", help="where the checkpoint lies in its repository")
    add("--cache-dir", metavar="DIR", help="where downloads are kept")
    add("--local-files-only", action="store_true", help="download nothing")
