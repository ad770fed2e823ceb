"""`inspect --html`, and a model's view in Jupyter."""

import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

from fheformer import FHEModel, commands
from fheformer.cli.main import main
from fheformer.errors import InputError
from fheformer.ir.stages import Stages
from fheformer.pictures import charts

HOSTILE = '</title><script>alert(1)</script><img src=x onerror="alert(2)">&amp;'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_marks_every_bootstrap(toy_model, toy_folder, tmp_path, capsys):
    assert main(["inspect", str(toy_folder / "server"), "--html", str(tmp_path / "a.html")]) == 0
    assert f"Wrote       {tmp_path / 'a.html'}" in capsys.readouterr().out
    page = Page((tmp_path / "a.html").read_text())
    assert not {"src", "href"} & page.attributes
    assert page.tags.count("circle") == toy_model.info.forecast.bootstraps
    assert page.tags.count("h2") == 4
    assert "bert.encoder.layer.1.intermediate" in page.text


@pytest.mark.parametrize("threads", ["1", "8"])
def test_the_text_and_the_page_predict_the_same_memory(threads, toy_folder, tmp_path, capsys):
    arguments = ["inspect", str(toy_folder), "--threads", threads, "--html", str(tmp_path / "a")]
    assert main(arguments) == 0
    (memory,) = re.findall(r"[\d.]+ \w+ of memory", capsys.readouterr().out)
    assert f" {memory}" in Page((tmp_path / "a").read_text()).text


def test_the_figures_agree_with_the_forecast(toy_model):
    model, forecast = toy_model.server_half, toy_model.info.forecast
    costs = charts.layer_costs(model, 2.0).values()
    assert sum(cost.seconds for cost in costs) == pytest.approx(2 * forecast.work, rel=1e-3)
    peak = max(cost.working_bytes for cost in costs)
    assert peak == pytest.approx(forecast.working_memory_bytes, rel=0.2)
    assert sum(length for _, length, *_ in charts.levels(model.stages.start).runs) == pytest.approx(
        100
    )
    functions = [*["softmax", "inverse_sqrt", "gelu", "inverse_sqrt"] * 2, "tanh"]
    assert [each.function for each in model.record.errors] == functions
    assert all(0 < each.error < 0.02 for each in model.record.errors)
    assert {each.function for each in model.record.domains} == set(functions)
    assert all(d.low < d.seen_low < d.seen_high < d.high for d in model.record.domains)


def test_names_stay_text(toy_model):
    server = toy_model.server_half
    steps = [replace(step, path=HOSTILE) for step in server.stages.start.instructions]
    parts = {
        name: [replace(each, path=HOSTILE, function=HOSTILE) for each in entries]
        for name, entries in vars(server.record).items()
    }
    server = replace(
        server,
        info=replace(server.info, source=HOSTILE, labels=[HOSTILE, "b"]),
        stages=Stages.in_a_row(layers=replace(server.stages.start, instructions=steps)),
        record=replace(server.record, **parts),
    )
    page = Page(FHEModel(toy_model.client_half, server)._repr_html_())
    assert not {"script", "img"} & set(page.tags)
    assert page.text.count(HOSTILE) > 20


def test_a_model_without_polynomials_still_has_a_page(tmp_path):
    commands.inspect(Path(__file__).with_name("stored") / "1-packets", html=tmp_path / "a.html")
    assert "has no polynomials" in (tmp_path / "a.html").read_text()


def test_refusals(toy_checkpoint, toy_folder, tmp_path):
    client = shutil.copytree(toy_folder / "client", tmp_path / "client")
    for folder, html, message in (
        (toy_checkpoint, tmp_path / "a", "convert it first"),
        (client, tmp_path / "a", "no server half"),
        (toy_folder, tmp_path, "cannot write a file"),
        (toy_folder, toy_folder / "server/server.fhe", "one of the inputs"),
    ):
        with pytest.raises(InputError, match=message):
            commands.inspect(folder, html=html)
    assert not (tmp_path / "a").exists()
