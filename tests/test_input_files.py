import pytest

from fheformer import read_texts
from fheformer.errors import InputError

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
        ("a.txt", b"fine\ncaf\xe9\n", "line 2 .* not UTF-8"),
        ("a.txt", b"PK\0\0", "not a text file"),
        ("a.csv", b"review,stars\ngood,5\n", "add a column called text"),
        ("a.csv", b"text,label\ngood, very,1\n", "line 2 .* has 3 columns"),
        ("a.csv", b"text,text_pair\na,b\nTotal\n", "line 3 .* has 1 columns"),
        ("a.csv", b'text,label\n"good,1\n', "broken quotes"),
        ("a.jsonl", b'{"text": "a"}\n{"text": 5}\n', "line 2"),
        ("a.jsonl", b"[" * 100_000, "line 1"),
    ],
)
def test_an_unusable_file_is_refused_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_texts(tmp_path / name)
