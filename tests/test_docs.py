"""The code in the docs runs, with toy models for the real ones, and their links hold."""

import re
import shlex
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import openpyxl
import pytest
import transformers
from PIL import Image
from serving import Served
from test_glue import SENTENCES, write_sst2
from tiny_models import WORDS, make_checkpoint, make_decoder, make_vision_model

import fheformer
from fheformer import FHEModel, commands, lut
from fheformer.cli.arguments import make_parser
from fheformer.cli.main import main
from fheformer.storage.model_folders import is_converted
from fheformer.storage.model_info import ModelInfo

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(
    r"^(<!-- not run: .*? -->\n)?```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE
)
DOCUMENTED_URL = "http://localhost:8000"
TOYS = {
    "cross-encoder/ms-marco-TinyBERT-L2-v2": "ranker",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "classifier",
    "google/bert_uncased_L-2_H-128_A-2": "classifier",
    "CHECKPOINT": "classifier",
    "MODEL": "classifier",
    "dslim/bert-base-NER": "token-classification",
    "distilbert/distilbert-base-cased-distilled-squad": "question-answering",
    "sentence-transformers/all-MiniLM-L6-v2": "feature-extraction",
    "distilbert/distilbert-base-uncased": "fill-mask",
    "facebook/bart-large-mnli": "classifier",
    "facebook/dinov2-small": "images",
    "google/flan-t5-small": "encoder-decoder",
    "distilbert/distilgpt2": "decoder",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "decoder",
}


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    @cache
    def make(kind):
        folder, options = tmp_path_factory.mktemp(kind), {"num_hidden_layers": 1}
        if kind == "images":
            return str(make_vision_model(folder, "dinov2", "AutoModel"))
        if kind == "encoder-decoder":
            make_checkpoint(
                folder, "t5", kind, d_kv=8, d_ff=32, num_layers=1, decoder_start_token_id=1
            )
        elif kind == "decoder":
            make_decoder(folder, "gpt2", **options)
        elif kind in ("ranker", "classifier"):
            make_checkpoint(folder, num_labels=1 + (kind == "classifier"), **options)
        else:
            make_checkpoint(folder, task=kind, **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        tokenizer.backend_tokenizer.model.continuing_subword_prefix = "@@"  # a token for each word
        tokenizer.save_pretrained(folder)
        return str(folder)

    return make


@pytest.fixture
def toy_world(monkeypatch, tmp_path):
    """An empty folder but for a toy SST-2, where every ring is a toy and every model short."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for split, texts in (("train", WORDS.split()), ("dev", SENTENCES)):
        write_sst2(tmp_path / f"SST-2/{split}.tsv", texts, [len(text) % 2 for text in texts])
    workbook = openpyxl.Workbook()
    for row in (("title", "review"), SENTENCES[:2]):
        workbook.active.append(row)
    workbook.save(tmp_path / "reviews.xlsx")
    reviews = "".join(f"{n},{text},{n % 2}\n" for n, text in enumerate(SENTENCES[:3]))
    files = dict.fromkeys(("train.csv", "test.csv"), f"id,review,verdict\n{reviews}")
    files["letters.txt"] = " ".join(WORDS.split()[:20] * 2)
    files["handbook.csv"] = "id,text\nnotice,good film\nleave,the water\npay,a dull story\n"
    files["new-pages.csv"] = "id,text\nremote,how do vaccines work\n"
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    Image.linear_gradient("L").save(tmp_path / "photo.jpg")
    convert = FHEModel.from_pretrained

    def on_a_toy_ring(model, **options):
        if not is_converted(model) and "images" not in str(model):
            options["max_length"] = 32 if "decoder" not in str(model) else 16
        return convert(model, **{**options, "insecure_log_degree": 10})

    def on_toy_data(command, **fixed):
        return lambda **options: command(**{**options, "data_dir": "SST-2", **fixed})

    monkeypatch.setattr(FHEModel, "from_pretrained", on_a_toy_ring)
    monkeypatch.setattr(ModelInfo, "require_secure", lambda *_: None)
    monkeypatch.setattr(lut, "SecretKey", partial(lut.SecretKey, insecure_log_degree=9))
    monkeypatch.setattr(commands, "glue", on_toy_data(commands.glue, limit=2))
    monkeypatch.setattr(commands, "distill", on_toy_data(commands.distill, epochs=1, max_length=32))


def command_lines(block):
    """Yield the arguments of each `fheformer` in a block for the shell."""
    for line in block.replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(line, comments=True) or [""]
        if program in ("fheformer", "scripts/fheformer"):
            yield arguments


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.stem
)
def test_the_code_runs(page, toy, toy_world, tmp_path):
    names, url = {"__name__": "docs"}, DOCUMENTED_URL
    with ExitStack() as servers:
        for skipped, language, block in BLOCK.findall(page.read_text()):
            if skipped:
                assert language == "sh"
                for arguments in command_lines(block):
                    make_parser().parse_args(arguments)
                continue
            for name in filter(block.__contains__, TOYS):
                block = block.replace(name, toy(TOYS[name]))
            if language == "python":
                exec(compile(block.replace(DOCUMENTED_URL, url), page.name, "exec"), names)
                continue
            for arguments in command_lines(block):
                if arguments[0] == "serve":
                    folder = make_parser().parse_args(arguments).folder
                    url = servers.enter_context(Served(folder, tmp_path, tokens=False)).url
                else:
                    assert main([a.replace(DOCUMENTED_URL, url) for a in arguments]) == 0, arguments


def anchors(page):
    titles = re.findall(r"^#+ (.+)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_the_links_lead_somewhere():
    broken, count = [], 0
    for page in [*PAGES, *ROOT.glob("notebooks/*.ipynb")]:
        for link in re.findall(r"[\w`]\]\((?!https?:)([\w./#-]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target, count = page.parent / path if path else page, count + 1
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert count > 100
    assert broken == []


def test_every_command_and_public_name_is_documented():
    assert [
        n for n in commands.__all__ if f"`{n}" not in (ROOT / "docs/commands.md").read_text()
    ] == []
    assert [
        n for n in fheformer.__all__ if f"`{n}`" not in (ROOT / "docs/api.md").read_text()
    ] == []
