import datasets
import numpy as np
import pandas
import pyarrow
import pytest
from support import TOY_LOG_DEGREE
from transformers import AutoTokenizer

from fheformer import commands, read_texts
from fheformer.errors import InputError

COLUMNS = {"id": [7, 8, 9], "text": ["a film", "good", "dull"], "query": ["who", "why", "how"]}
PAIRS = [("who", "a film"), ("why", "good"), ("how", "dull")]
FRAME = pandas.DataFrame(COLUMNS, index=[5, 3, 1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: FRAME,
        lambda: FRAME.convert_dtypes(),
        lambda: FRAME.to_records(),
        lambda: FRAME.to_dict("records"),
        lambda: FRAME[["query", "text"]].to_numpy(),
        lambda: (row for _, row in FRAME.iterrows()),
        lambda: COLUMNS,
        lambda: dict(FRAME.items()),
        lambda: pyarrow.table(COLUMNS),
        lambda: datasets.Dataset.from_dict(COLUMNS),
        lambda: datasets.Dataset.from_dict(COLUMNS).with_format("numpy"),
        lambda: datasets.Dataset.from_dict(COLUMNS).to_iterable_dataset(),
    ],
)
def test_a_table_is_its_rows(toy_model, make):
    assert np.array_equal(toy_model.tokenize(make()).input_ids, toy_model.tokenize(PAIRS).input_ids)


def test_one_column_is_its_values():
    texts = ["good", "dull"]  # two, which must not become a pair
    for column in (
        pandas.Series(texts),
        pandas.DataFrame({"review": texts}),
        np.array(texts),
        np.array(texts)[:, None],
        pyarrow.chunked_array([texts]),
        {"text": tuple(texts)},
    ):
        assert read_texts(column) == texts
    assert read_texts(FRAME.iloc[0]) == PAIRS[:1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pandas.DataFrame({"id": [1], "review": ["a"]}), "'id', 'review'.*text_column"),
        (pandas.DataFrame({"text": ["a", None]}), "row 2 .* no string"),
        (pandas.DataFrame([["a", "b"]], columns=["text", "text"]), "two columns"),
        (pandas.DataFrame({"text": []}), "no inputs"),
        ({"text": ["a", "b"], "text_pair": ["c"]}, "differ in length"),
        ({"text": "a", "text_pair": ["b", "c"]}, "no string"),
    ],
)
def test_an_unusable_table_is_refused(toy_model, table, message):
    with pytest.raises(InputError, match=message):
        toy_model.tokenize(table)


def test_an_empty_second_text_is_none_as_in_transformers(toy_model, toy_checkpoint, tmp_path):
    expected = AutoTokenizer.from_pretrained(toy_checkpoint)("good", "")["input_ids"]
    (tmp_path / "a.csv").write_text("text,text_pair\ngood,\n")
    for inputs in (
        ["good", ""],
        [("good", "")],
        [[["good", ""]]],
        [{"text": "good", "text_pair": ""}],
        [pandas.read_csv(tmp_path / "a.csv")],
        [read_texts(tmp_path / "a.csv")],
    ):
        tokens = toy_model.tokenize(*inputs)
        assert tokens.input_ids[tokens.attention_mask == 1].tolist() == expected


def test_a_command_takes_the_names_of_a_tables_columns(toy_folder):
    options = {"backend": "simulate", "insecure_log_degree": TOY_LOG_DEGREE, "progress": False}
    named = commands.run(toy_folder, FRAME, text_column="query", **options)
    assert named["results"] == commands.run(toy_folder, COLUMNS["query"], **options)["results"]
