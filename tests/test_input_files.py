import time
from contextlib import suppress

import openpyxl
import pandas
import pyarrow
import pytest
from pyarrow import parquet

from fheformer import read_texts
from fheformer.errors import InputError
from fheformer.inputs.columns import ColumnNames
from fheformer.inputs.files.reader import LabelledTexts, NamedSource, read_examples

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
        ("a.json", b'[\n"a",\n]', "line 3 .* not valid JSON"),
        ("a.json", b'[["a", "positive"]]', "item 1 .* no string"),
        ("a.csv", b"text,weight\n,kg\na,1\n", "line 2 .* a part of the header"),
        ("a.csv", b"id,text\n1,\n2,\n", "all empty"),
        ("a.csv", b"id,text\na1,\nb2,\n", "all empty"),
        ("a.xlsx", b"text\na\n", "not a workbook"),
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
    assert read_examples(tmp_path / name) == LabelledTexts(["a, b", "c"], labels)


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
    assert read_examples(path) == LabelledTexts(PAIRS, ["0.5", "2.0"])
    for table, message in (
        ({"text": ["a", None]}, "row 2 .* no string"),
        ({"review": ["a"]}, "review.* called text"),
        ({"text": ["a" * 100] * 1000}, "unpacks to over"),
    ):
        parquet.write_table(pyarrow.table(table), path)
        with pytest.raises(InputError, match=message):
            read_examples(path, max_bytes=10_000)


def write(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "A naïve café comedy – “it’s fun”…"),  # noqa: RUF001
        ("cp1252", "It costs £5 or €6"),
        ("cp1252", "¿Qué pasó? não é ótimo"),
        ("cp1250", "Příliš žluťoučký kůň úpěl ďábelské ódy"),
        ("cp1251", "Отличный фильм"),
        ("cp932", "とても面白い映画でした①"),
        ("gbk", "这部电影非常好看"),
        ("cp949", "정말 재미있는 영화였어요"),
        ("utf-16", "café 电影"),
        ("utf-16-le", "café 电影"),
    ],
)
def test_excels_encodings_are_read(tmp_path, encoding, text):
    content = "text,label\r\n" + "plain,0\r\n" * 500 + f"{text},1\r\n"
    assert read_texts(write(tmp_path, "a.csv", content.encode(encoding)))[-1] == text


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "id,Text,Query\n1,b,a\n", [("a", "b")]),
        ("a.csv", "context;question\nb;a\n", [("a", "b")]),
        ("a.csv", "text,label\na,1\nb,\n", ["a", "b"]),
        ("a.csv", "Reviews, March\ntext,label\na,1\n", ["a"]),
        ("a.csv", "sep=,\n# Exported today\ntext\na\n", ["a"]),
        ("a.csv", "Export,,\nBy,Ann,\n,,\nwho,text,stars\nme,a,5\n", ["a"]),
        ("a.csv", "```csv\ntext\na\n```\n", ["a"]),
        ("a.csv", f'text,label\n"{"a" * 200_000}",1\n', ["a" * 200_000]),
        ("a.tsv", 'text\tlabel\n"a, b"\t1\nc, d\t0\n"e\nf"\t1\n', ["a, b", "c, d", "e\nf"]),
        ("a.tsv", 'text\n"a\nb"\n', ["a\nb"]),
        ("a.tsv", 'text\tlabel\n"a, b"\t1\nsay "c"\t0\n', ['"a, b"', 'say "c"']),
        ("a.txt", "Survey\n\nRow ID,Text\n1,a\n2,b\n", ["a", "b"]),
        ("a.txt", '{"text": "a"}\n{"text": "b"}\n', ["a", "b"]),
        ("a.txt", "Yes, fine\nNo, bad\nWell, no\n", ["Yes, fine", "No, bad", "Well, no"]),
        ("a.txt", "paid 1,000 too\nsold 2,500 now\n", ["paid 1,000 too", "sold 2,500 now"]),
        ("a.txt", "text\na,b\nc,d\n", ["a,b", "c,d"]),
        ("a.txt", "[sic] a\n{b}\n", ["[sic] a", "{b}"]),
        ("a.json", '[\n "a",\n "b\\nc"\n]', ["a", "b\nc"]),
        ("a.jsonl", '"a"\n"b"\n', ["a", "b"]),
        ("a.json", '{"text": ["a", "b"], "text_pair": ["c", null]}', [("a", "c"), "b"]),
        ("a.json", '{"id": {"0": 5, "1": 6}, "text": {"0": "a", "1": "b"}}', ["a", "b"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_ordinary_file_is_read(tmp_path, name, content, expected):
    assert read_texts(write(tmp_path, name, content)) == expected


@pytest.mark.parametrize(
    ("name", "content", "listed"),
    [
        ("a.csv", "channel,message\nemail,hi\ntext,late\ntext,soon\n", "'channel', 'message'"),
        ("a.csv", ",channel,message\n0,text,late\n1,email,hi\n", "'channel', 'message'"),
        ("a.csv", "channel,message\n\ntext,late\n\nemail,hi\n", "'channel', 'message'"),
        ("a.csv", "review\ngood\ntext\nbad\n", "'review'"),
        ("a.csv", "7,text,late\n8,email,hi\n", "'7', 'text', 'late'"),
        ("a.csv", "Survey\n\nid,review,stars\n1,good,5\n", "'id', 'review', 'stars'"),
        ("a.csv", "text,context\na,b\n", "'text', 'context'"),
        ("a.csv", "text,sentence1,sentence2\na,b,c\n", "'text', 'sentence1', 'sentence2'"),
        ("a.txt", "id\treview\n1\tgood film\n", "'id', 'review'"),
        ("a.txt", "1\tgood film\n2\tbad film\n", "'1', 'good film'"),
        ("a.txt", 'Row ID,Review\n1,"good, very"\n2,bad\n', "'Row ID', 'Review'"),
        ("a.txt", "id; review\n1; good\n2; bad\n", "'id', 'review'"),
        ("a.txt", "Survey\nwho|review\nme|good\nyou|bad\n", "'who', 'review'"),
        ("a.jsonl", '{"id": 1, "review": "good"}\n', "'id', 'review'"),
    ],
)
def test_columns_in_doubt_are_listed(tmp_path, name, content, listed):
    with pytest.raises(InputError, match=f"{listed}.*`text_column"):
        read_texts(write(tmp_path, name, content))


@pytest.mark.parametrize("suffix", ["csv", "txt", "jsonl", "parquet", "xlsx"])
def test_named_columns_win_in_every_format(tmp_path, suffix):
    frame = pandas.DataFrame({"text": "x", "Re View": ["a", "b"], "title": "t", "stars": [5, 1]})
    path = tmp_path / f"a.{suffix}"
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        save = {"parquet": frame.to_parquet, "xlsx": frame.to_excel}.get(suffix, frame.to_csv)
        save(path)
    found = read_examples(NamedSource(path, ColumnNames("review", label_column="Stars")))
    assert found == LabelledTexts(["a", "b"], ["5", "1"])
    for source in (path, frame):
        assert read_texts(source, text_column="title", pair_column="Re View")[1] == ("t", "b")
        assert read_texts(source, pair_column="title")[0] == ("x", "t")
        with pytest.raises(InputError, match=r"no column called 'body'.*'Re View', 'title'"):
            read_texts(source, text_column="body")


def test_a_workbook_gives_its_one_table(tmp_path):
    path, notes = tmp_path / "a.xlsx", [["Made by Ann"], ["in May"]]
    table = [["Survey"], [], [None, "Text", "label"], [None, "a_x000D_\nb", True], [], [None, 7, 0]]
    workbook(path, notes=notes, data=table, hidden=table)
    assert read_examples(path) == LabelledTexts(["a\r\nb", "7"], ["true", "0"])
    for sheets, message in (
        ({"one": table, "two": table}, "'one', 'two'"),
        ({"notes": notes, "data": [["id", "review"], [1, "a"], [2, "b"]]}, "'id', 'review'"),
        ({"data": [["text"], ["a"], ["#REF!"]]}, "row 3 .* #REF!"),
        ({"data": [["id", "text"], [1, "=A2"]]}, "formulas"),
    ):
        with pytest.raises(InputError, match=message):
            read_texts(workbook(path, **sheets))


def test_a_small_workbook_cannot_fill_the_memory(tmp_path):
    for rows in (
        [["text", "a" * 30_000, "b" * 30_000, "c" * 30_000, "d" * 30_000]],
        [["text"], *[["a" * 5000]] * 50],
        [["text"], *[{"A": "a", "XFD": 1}] * 50],
    ):
        path = workbook(tmp_path / "a.xlsx", data=rows)
        assert path.stat().st_size < 10_000
        with pytest.raises(InputError, match="unpacks to over"):
            read_examples(path, max_bytes=100_000)


@pytest.mark.parametrize("piece", ['"', ',"', ', "a', "\t", "a,", "[", '{"a":', "1,", "\n", "é"])
@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_a_hostile_file_takes_little_time(tmp_path, name, piece):
    path, start = write(tmp_path, name, f"{piece * 100_000}\n" * 2), time.process_time()
    with suppress(InputError):
        read_texts(path)
    assert time.process_time() - start < 5
