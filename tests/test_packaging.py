"""The light distribution, what both declare, and the files for operators."""

import json
import re
import shutil
import subprocess
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pytest
from serving import Served
from support import TOY_LOG_DEGREE, python
from test_imports import imported_names
from test_proxies import NGINX, TOY, check, needs_openssl, nginx

from fheformer import Client
from fheformer.cli.arguments import make_parser

ROOT = Path(__file__).parents[1]
SERVER = ROOT / "packaging/server"
CONVERTER = {"datasets", "pandas", "peft", "pyarrow", "safetensors", "torch", "transformers"}
WITHOUT = f"""
import sys
sys.modules.update(dict.fromkeys({sorted(CONVERTER)}))
from fheformer.cli.main import main
sys.exit(main())
"""


def requirements(path):
    listed = re.search(r"^dependencies = \[(.*?)^\]", path.read_text(), re.DOTALL | re.MULTILINE)
    return dict(re.findall(r'"([\w-]+)>=([^"]+)"', listed[1]))


def test_whatever_is_imported_is_declared_and_the_runtime_has_the_same_versions():
    full = requirements(ROOT / "pyproject.toml")
    light = requirements(ROOT / "packaging/runtime/pyproject.toml")
    assert light == {name: floor for name, floor in full.items() if name not in CONVERTER}
    names = {
        x.partition(".")[0] for path in ROOT.glob("fheformer/**/*.py") for x in imported_names(path)
    }
    names -= {*sys.stdlib_module_names, "fheformer", "openfhe", "ray"}
    owners = packages_distributions()
    used = {owners.get(name, [name])[0].lower().replace("_", "-") for name in names}
    assert used == full.keys()


def test_the_runtime_answers_and_searches_without_the_converter(toy_folder, toy_model, tmp_path):
    def fheformer(*arguments):
        done = python("-c", WITHOUT, *arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    report = fheformer("run", toy_folder, "--text", "good", "--insecure-log-degree", TOY_LOG_DEGREE)
    assert report["results"][0]["logits"] == pytest.approx(toy_model.reference("good")[0], abs=0.05)
    assert any("`pip install fheformer`" in note for note in report["notes"])
    (tmp_path / "texts.txt").write_text("north\neast")
    np.save(tmp_path / "vectors", np.eye(2))
    np.save(tmp_path / "query", [0.1, 1])
    documents = "--documents", tmp_path / "texts.txt", "--vectors", tmp_path / "vectors.npy"
    fheformer("index", *documents, "-o", tmp_path / "folder")
    found = fheformer("search", tmp_path / "folder", "--vector", tmp_path / "query.npy")
    assert [each["text"] for each in found["results"]] == ["east", "north"]


@pytest.mark.parametrize(
    ("arguments", "package"),
    [
        ("convert PLAIN -o out", "fheformer"),
        ("run PLAIN --text a", "fheformer"),
        ("inspect PLAIN", "fheformer"),
        ("distill PLAIN --train texts.txt -o out", "fheformer"),
        ("index PLAIN --documents texts.txt -o out", "fheformer"),
        ("run CONVERTED --text a --compare --insecure-log-degree 10", "fheformer"),
        ("run CONVERTED --text a -o out.parquet", "pyarrow"),
        ("glue sst2 CONVERTED", "datasets"),
    ],
)
def test_what_needs_more_says_what_to_install(
    arguments, package, toy_checkpoint, toy_folder, tmp_path
):
    (tmp_path / "texts.txt").write_text("good")
    models = {"PLAIN": toy_checkpoint, "CONVERTED": toy_folder}
    done = python("-c", WITHOUT, *(models.get(x, x) for x in arguments.split()), cwd=tmp_path)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert f"`pip install {package}`" in done.stderr


def test_metrics_exist_before_their_first_event(toy_folder, tmp_path):
    with Served(toy_folder, tmp_path) as server:
        assert server.metric('fheformer_jobs_total{outcome="failed"}') == 0
        assert server.metric('fheformer_refusals_total{status="401"}') == 0


@needs_openssl
@pytest.mark.skipif(not NGINX, reason="needs nginx")
def test_the_nginx_site_passes_a_query(toy_folder, toy_model, tmp_path):
    with Served(toy_folder, tmp_path) as server:
        site = (SERVER / "nginx.conf").read_text().replace("http://127.0.0.1:8000", server.url)
        with nginx(tmp_path, site) as (url, cert):
            check(Client.from_url(url, tmp_path / "keys", ca_file=cert, **TOY), toy_model)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_the_unit_is_sound(tmp_path):
    unit = (SERVER / "fheformer.service").read_text()
    program, *arguments = re.search(r"^ExecStart=(.*)", unit, re.MULTILINE)[1].split()
    assert make_parser().parse_args(arguments).tokens.endswith("/tokens")
    (path := tmp_path / "fheformer.service").write_text(unit.replace(program, sys.executable))
    done = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert (done.returncode, str(path) in done.stderr) == (0, False), done.stderr


def test_the_dockerfile_copies_what_exists_and_starts_a_server():
    text = (SERVER / "Dockerfile").read_text()
    copied = [
        x for line in re.findall(r"^COPY (\w.*) \S+$", text, re.MULTILINE) for x in line.split()
    ]
    admitted = re.findall(r"^!(.*)", (SERVER / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert copied == admitted
    assert {Path(x).name for x in copied} == {x.name for x in ROOT.glob("packaging/runtime/[!.]*")}
    _, *arguments = json.loads(re.search(r"^ENTRYPOINT (.*)", text, re.MULTILINE)[1])
    assert make_parser().parse_args(arguments).host == "0.0.0.0"
