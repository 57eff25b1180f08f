import gzip
import json
import pickle

import pytest

from erisk_client.corpus.read import read_corpus
from erisk_client.data.text import text_of
from erisk_client.errors import InputError
from erisk_client.formats import json_values, opening
from tests.corpus.writers import (
    LABELS,
    TEXTS,
    WRITERS,
    dated,
    individual,
    put,
    released_thread,
    served_thread,
    texts_of,
)


def texts(path):
    return {s: [w.text for w in history] for s, history in read_corpus([path]).histories.items()}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_corpus(tmp_path, name):
    corpus = read_corpus([WRITERS[name](tmp_path, TEXTS, LABELS)], labelled=True)
    assert texts_of(corpus) == TEXTS
    assert corpus.labels == LABELS
    assert list(corpus.histories) == sorted(TEXTS)
    assert [(w.subject, w.text) for w in corpus.round(3)] == [("subject3", TEXTS["subject3"][3][1])]


@pytest.mark.parametrize("name", ["xml", "json-release", "jsonl", "csv", "tsv"])
def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path, name):
    one_line = {s: [(title, " ".join(t.split())) for title, t in h] for s, h in TEXTS.items()}
    path = WRITERS[name](tmp_path, one_line, LABELS)
    for file in filter(lambda file: file.is_file(), tmp_path.rglob("*")):
        saved = file.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        file.write_bytes(b"\xef\xbb\xbf" + saved + b"\r\n\r\n")
    corpus = read_corpus([path], labelled=True)
    assert (texts_of(corpus), corpus.labels) == (one_line, LABELS)


def test_a_history_behaves_as_a_list_and_survives_pickling(tmp_path):
    corpus = read_corpus([WRITERS["json-release"](tmp_path, TEXTS, LABELS)])
    history = corpus.histories["subject3"]
    plain = list(history)
    assert (history[-1], history[2:9:3], len(history)) == (plain[-1], plain[2:9:3], 23)
    with pytest.raises(IndexError):
        history[23]
    assert pickle.loads(pickle.dumps(corpus)) == corpus
    bare = corpus.without_threads()
    assert texts_of(bare) == TEXTS
    assert not bare.round(0)[0].thread
    assert corpus.round(0)[0].thread


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Export of May\n\nText;Subject ID\n;\none;s\n\ntwo;s ;\n"),
        ("a.csv", "sep=;\nsubject;text\ns;one\nsubject;text\ns;two"),
        ("a.csv", ',"subject", "text"\n0, s, "one"\n1, s, two\n'),
        ("a.txt", "nick\tcontent\rs\tone\rs\ttwo\r"),
        ("a.JSONL", '{"Subject":"s","Text":"one","title":NaN}\n\n{"subject":" s","text":"two"}'),
        ("a.json", '{"subject":"s","text":"one"}\n{"subject":"s","text":"two","date":null}\n'),
        ("a.json", '[{"subject":"s","text":"one"},\n{"subject":"s","text":"two","x":[1]}]'),
        (
            "s.xml",
            '\n<?xml version="1.0"?><individual xmlns="x"><!-- note --><writing><text>one</text>'
            "</writing><writing><text><![CDATA[two]]></text></writing></individual>",
        ),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    assert texts(put(tmp_path / name, content)) == {"s": ["one", "two"]}


def test_a_tsv_with_no_quoting_keeps_its_quotes(tmp_path):
    path = put(tmp_path / "a.tsv", 'subject\ttext\ns\t"Well," I said\ns\t"open\n')
    assert texts(path) == {"s": ['"Well," I said', '"open']}


def test_half_an_emoji_and_numeric_subjects_are_read(tmp_path):
    assert texts(put(tmp_path / "a.jsonl", r'{"subject": 7, "text": "a\ud83d"}')) == {
        "7": ["a\ufffd"]
    }


@pytest.mark.parametrize(
    "dates",
    [
        ["2020-01-09 10:00:00", "2020-01-10T00:30:00+02:00", "2020-01-09 23:00:00 UTC"],
        ["9 Jan 2020", "Jan 10, 2020 1:00 PM", "2020/02/01"],
        ["12/01/2020", "13/01/2020", "01/02/2020"],
        ["01/12/2020", "01/13/2020", "02/01/2020"],
        ["01/02/2020", "01/03/2020", "01/04/2020"],
        ["999999999", "1000000000", "1000000001000"],
        ["2020-01-01", "2020-01-01", "2020-01-02"],
        ["2020-01-01", "", "2020-01-02"],
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_xml_is_ordered_by_date(tmp_path, dates, step):
    rows = [(date, "", text) for date, text in zip(dates, "abc", strict=True)]
    assert texts(put(tmp_path / "s.xml", individual("s", rows[::step]))) == {"s": ["a", "b", "c"]}


def test_both_spellings_give_the_same_thread(tmp_path):
    row = dated([("", "Rye.")])[0]
    for spelling in (released_thread, served_thread):
        path = put(tmp_path / "s.json", json.dumps([spelling("s", 0, *row)]))
        (writing,) = read_corpus([path]).histories["s"]
        assert text_of(writing) == "Rye."
        assert text_of(writing, "context") == "Rye.\nTheir title\nNoise."


def test_the_marked_target_is_the_subject_that_the_file_is_named_for(tmp_path):
    rows = dated([("", "one"), ("", "two")])
    entries = [released_thread("inner", 0, *row) for row in reversed(rows)]
    assert texts(put(tmp_path / "s.json", json.dumps(entries))) == {"s": ["one", "two"]}


def test_saved_rounds_are_joined_by_their_numbers(tmp_path):
    for number, date in [(2, "2021-01-01"), (10, "2020-01-01")]:
        entries = [served_thread(s, number, date, "", f"{s}{number}") for s in "ab"]
        put(tmp_path / f"round{number}.json", json.dumps(entries))
    assert texts(tmp_path) == {"a": ["a2", "a10"], "b": ["b2", "b10"]}


@pytest.mark.parametrize("declaration", ['"hidden"', 'SYSTEM "{uri}"'])
def test_entities_are_never_expanded(tmp_path, declaration):
    uri = put(tmp_path / "other.txt", "hidden").as_uri()
    doctype = f"<!DOCTYPE INDIVIDUAL [<!ENTITY e {declaration.format(uri=uri)}>]>\n"
    body = "<INDIVIDUAL><WRITING><TEXT>&e;</TEXT></WRITING></INDIVIDUAL>"
    with pytest.raises(InputError, match=r"s\.xml, line 2: XML entities") as caught:
        texts(put(tmp_path / "s.xml", doctype + body))
    assert "hidden" not in str(caught.value)


GOOD = '{"subject": "s", "text": "one"}\n'
UNCLEAR = individual("s", [("01/02/2020", "", "a"), ("02/01/2020", "", "b")])
BROKEN = [
    ("a.jsonl", GOOD + '{"subject": "s", "text": "tw', r"line 2, column 26: not JSON"),
    ("a.jsonl", GOOD + '\n{"subject": "s", "txet": "two"}', "line 3: expected .*txet"),
    ("a.jsonl", GOOD + '{"subject": "", "text": "two"}', "line 2: there is no subject"),
    ("a.jsonl", GOOD + '{"subject": "a\\nb", "text": ""}', "line 2: a subject's name"),
    ("a.jsonl", GOOD + '{"subject": "s", "text": ["two"]}', "line 2: the text must be"),
    (
        "a.jsonl",
        GOOD + '{"subject": "s", "thread": {"comments": [1]}}',
        "line 2: a thread's comments",
    ),
    ("a.jsonl", GOOD + '{"subject": "s", "thread": "{}"}', "line 2: the thread must be an object"),
    ("a.jsonl", GOOD + "[" * 100_000, "line 2: nested too deeply"),
    ("a.jsonl", GOOD.encode() + '{"text": "é"}'.encode("cp1252"), "line 2: not UTF-8"),
    ("a.jsonl", "\n", "no writings"),
    ("a.jsonl.gz", gzip.compress(GOOD.encode() * 9)[:-9], "not a whole gzip"),
    ("a.csv", "subject,text\n".encode("utf-16"), "line 1: not UTF-8"),
    ("a.csv", 'subject,text\ns,"a\nb"\ns,c,d\n', "line 4: 3 cells"),
    ("a.csv", 'subject,text\ns,a\ns,"b\ns,c\n', "line 3: the quotes"),
    ("a.csv", "who,what\ns,a\n", "no header"),
    ("a.tsv", 'subject\ttext\n"s"\t"a"\n"s"\t"b', "line 3: the quotes do not"),
    ("a.json", '[\n{"submission": {},\n"comments": [}]', "line 3, column 14"),
    ("a.json", '[{"comments": []}, {"comments": [{"body": []}]}]', "thread 2: each field"),
    ("a.xml", "<INDIVIDUAL>\n<WRITING>\n<TEXT>a & b</TEXT>", "line 3: broken XML: .*a bare & or <"),
    ("a.xml", "<INDIVIDUAL>" + "<a>" * 5000, "broken XML"),
    ("a.xml", "<INDIVIDUAL><WRITING>\n<TEXT>I <3 it</TEXT>", "line 2: broken XML: .*a bare & or <"),
    ("a.xml", "<INDIVIDUAL><WRITING><TEXT>R&D is</TEXT>", "line 1: broken XML: .*a bare & or <"),
    ("a.xml", "<INDIVIDUAL><WRITING><TEXT>x <y z</TEXT>", "line 1: .*a bare & or <"),
    ("a.xml", '<!DOCTYPE a SYSTEM "a.dtd"><INDIVIDUAL><ID>&e;</ID></INDIVIDUAL>', "not defined"),
    ("a.xml", "", "broken XML"),
    ("a.xml", "<html/>", "root element"),
    ("a.xml", UNCLEAR, "day or the month"),
    ("a.xml", individual("s", [("soon", "", "a")]), "'soon' is not a date"),
    ("a.zip", "", "unpack"),
    ("a.xlsx", "", "ends in"),
]


@pytest.mark.parametrize(("name", "content", "message"), BROKEN, ids=[row[2] for row in BROKEN])
def test_a_broken_file_is_named_with_the_place(tmp_path, name, content, message):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=message) as caught:
        read_corpus([path])
    assert str(caught.value).startswith(str(path))


def test_sizes_past_the_limits_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "MAX_LINE", 20)
    monkeypatch.setattr(json_values, "MAX_DOCUMENT", 20)
    with pytest.raises(InputError, match="line 1: over 20 bytes"):
        texts(put(tmp_path / "a.jsonl.gz", GOOD))
    with pytest.raises(InputError, match="split it"):
        texts(put(tmp_path / "a.json", f"[{GOOD}]"))
