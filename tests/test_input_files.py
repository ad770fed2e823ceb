import pyarrow
import pytest
from pyarrow import parquet

from fheformer import read_texts
from fheformer.errors import InputError
from fheformer.runtime.input_files import Examples, read_examples

PAIRS = [("Why, then?", 'He said "no".'), ("Où ça", "Ici; là")]
CSV = 'text,text_pair\n"Why, then?","He said ""no""."\nOù ça,Ici; là\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV.encode()),
        ("a.csv", CSV.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.csv", ("My queries\n\n" + CSV).encode("utf-16")),
        (
            "a.csv",
            'ID;Text Pair;TEXT\n1;"He said ""no"".";Why, then?\n;;\n2;"Ici; là";Où ça'.encode(),
        ),
        (
            "a.tsv",
            'question\tsentence\tlabel\nWhy, then?\tHe said "no".\t0\nOù ça\tIci; là\t1\n'.encode(),
        ),
        ("a.txt", 'sentence1\tsentence2\nWhy, then?\t"He said ""no""."\nOù ça\tIci; là\n'.encode()),
        (
            "a.jsonl",
            '{"text": "Why, then?", "text_pair": "He said \\"no\\"."}\n\n'
            '{"premise": "Où ça", "hypothesis": "Ici; là"}'.encode(),
        ),
    ],
)
def test_pairs_read_alike_however_they_were_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_texts(tmp_path / name) == PAIRS


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", 'one, two\n\n"three\u2028four\n', ["one, two", '"three\u2028four']),
        ("a.csv", 'text\none, two\n"three\nfour"\n', ["one, two", "three\nfour"]),
        ("a.csv", "text\none\nTotal\n", ["one", "Total"]),
        ("a.csv", "text,text_pair\none,\ntwo,\n", ["one", "two"]),
        ("a.txt", "Call, text, or write\nNo, never\n", ["Call, text, or write", "No, never"]),
        ("a.csv", '"label, gold",text,id\npos,a film,17\n', ["a film"]),
        ("a.json", '[{"text": "one"},\n{"text": "two"}]', ["one", "two"]),
        ("a.tsv", 'sentence\tlabel\n"Open\t0\n"Shut" it\t1\n', ['"Open', '"Shut" it']),
        ("a.tsv", 'sentence\tlabel\n"Open\t0\nshut"\t1\n', ['"Open', 'shut"']),
    ],
)
def test_single_texts_keep_their_punctuation(tmp_path, name, content, expected):
    (tmp_path / name).write_text(content, encoding="utf-8")
    assert read_texts(tmp_path / name) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"\n \n", "holds no text"),
        ("a.txt", "déjà\ncaf".encode() + b"\xe9\n", "line 2 .* not UTF-8"),
        ("a.txt", b"PK\0\0", "not a text file"),
        ("a.csv", b"review,stars\ngood,5\n", "add a column called text"),
        ("a.csv", b"text,label\ngood, very,1\n", "line 2 .* has 3 columns"),
        ("a.csv", b"text,text_pair\na,b\nTotal\n", "line 3 .* has 1 columns"),
        ("a.csv", b"text,label\na,1\nTotal\n", "line 3 .* has 1 columns"),
        ("a.csv", b"id,text\n1,a\nby Ann,\n", "line 3 .* a total or a note"),
        ("a.csv", b"text,label\na,1\nTotal,1\n", "line 3 .* a total or a note"),
        ("a.csv", b"text,label\na,1\ntext,label\nb,0\n", "line 3 .* repeats the header"),
        ("a.csv", b"text,Text\na,b\n", "two columns called text"),
        ("a.parquet", b"text\na\n", "not Parquet"),
        ("a.csv", b'text,label\n"good,1\n', "broken quotes"),
        ("a.jsonl", b'{"text": "a"}\n{"text": 5}\n', "line 2"),
        ("a.jsonl", b"[" * 100_000, "line 1"),
    ],
)
def test_an_unusable_file_is_refused_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_texts(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content", "labels"),
    [
        ("a.csv", 'Label, Text\nGood , "a, b"\n0, c\n', ["Good", "0"]),
        ("a.csv", "Scores\n\n\n\n\n\nsentence;score\na, b;3,5\nc;0\n", ["3,5", "0"]),
        ("a.tsv", "gj04\t1\t\ta, b\nc-05\t0\t*\tc\n", ["1", "0"]),
        ("a.jsonl", '{"text": "a, b", "label": true}\n{"label": 0, "text": "c"}', ["true", "0"]),
        ("a.csv", 'id,text\n1,"a, b"\n2,c\n', None),
        ("a.txt", "a, b\nc\n", None),
    ],
)
def test_labels_come_as_written(tmp_path, name, content, labels):
    (tmp_path / name).write_text(content)
    assert read_examples(tmp_path / name) == Examples(["a, b", "c"], labels)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\na,\nb,1\n", "line 2 .* no label"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b"}', "line 2 .* no label"),
        ("a.jsonl", '{"text": "a", "label": [1]}\n{"text": "b", "label": 1}', "line 1 .* no label"),
        ("a.csv", "text,label\n,0\nb,1\n", "line 2 .* no text"),
    ],
)
def test_half_an_example_is_refused_only_where_labels_matter(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    assert len(read_texts(tmp_path / name)) == 2
    with pytest.raises(InputError, match=message):
        read_examples(tmp_path / name)


def test_parquet_is_read_like_a_table(tmp_path):
    path, (first, second) = tmp_path / "a.parquet", zip(*PAIRS, strict=True)
    table = {"label": [0.5, 2.0], "Hypothesis": second, "Premise": first}
    parquet.write_table(pyarrow.table(table), path)
    assert read_examples(path) == Examples(PAIRS, ["0.5", "2.0"])
    for table, message in (
        ({"text": ["a", None]}, "row 2 .* no string"),
        ({"review": ["a"]}, "review.* called text"),
        ({"text": ["a" * 100] * 1000}, "unpacks to over"),
    ):
        parquet.write_table(pyarrow.table(table), path)
        with pytest.raises(InputError, match=message):
            read_examples(path, max_bytes=10_000)
