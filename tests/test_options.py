"""The keywords of a conversion, wherever they are given."""

import inspect
import pydoc

import pytest
from support import TOY_LOG_DEGREE
from tiny_models import make_checkpoint

from fheformer import FHEModel, commands, pipeline
from fheformer.errors import InputError

TOY = {"insecure_log_degree": TOY_LOG_DEGREE}


def test_help_names_and_explains_every_keyword():
    _, *keywords = inspect.signature(FHEModel.from_pretrained).parameters
    shown = pydoc.render_doc(FHEModel.from_pretrained, renderer=pydoc.plaintext)
    assert {"tolerance", "batch_size", "cache_dir"} < set(keywords)
    assert [name for name in keywords if f" {name}: " not in shown] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_lenght": 8}, "unknown option 'max_lenght'.*max_length"),
        ({"tolerance": "0.1"}, "`tolerance` must be a positive number"),
        ({"expected_inputs": 1.5}, "`expected_inputs` must be from 1 up"),
        ({"batch_size": 0}, "`batch_size` must be auto or from 1 up"),
        ({"memory_limit": "much"}, "`memory_limit` must be a size"),
        ({"task": "text-generation", "batch_size": 2}, "does not combine"),
        ({"embeddings": "server", "large_requests": True}, "does not combine"),
    ],
)
def test_a_mistake_is_found_before_the_model_is_looked_for(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        FHEModel.from_pretrained(tmp_path, **options)


def test_a_converted_folder_takes_its_own_options_and_no_others(toy_folder):
    own = {"max_length": 12, "tolerance": 0.05, "activation": "poly", "batch_size": "auto"}
    FHEModel.from_pretrained(toy_folder, calibration=None, memory_limit="1GiB", **own, **TOY)
    others = {"tolerance": None, "calibration": ["a"], "large_requests": True, "labels": ["a", "b"]}
    for name, value in others.items():
        with pytest.raises(InputError, match=f"so `{name}(=True)?` cannot change"):
            FHEModel.from_pretrained(toy_folder, **{name: value}, **TOY)
    with pytest.raises(InputError, match="`task` cannot change"):
        pipeline("ner", FHEModel.from_pretrained(toy_folder, **TOY), max_length=12)
    assert commands.inspect(toy_folder, max_length=12)["max_length"] == 12
    with pytest.raises(InputError, match="`max_length` cannot change"):
        commands.inspect(toy_folder, max_length=8)


def test_auto_is_one_input_at_a_time_on_a_back_end_without_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("fheformer.runtime.backends.simulate.SimulateBackend.supports", frozenset())
    source = make_checkpoint(tmp_path, num_hidden_layers=1)
    options = {"batch_size": "auto", "backend": "simulate", "max_length": 4, "progress": False}
    assert pipeline(None, source, **options, **TOY).model.info.batch_size == 1
    assert commands.run(source, ["good"] * 8, **options, **TOY)["batch_size"] == 1
