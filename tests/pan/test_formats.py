"""PAN's XML and truth files, and the measures."""

import csv
import gzip
import os
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import fbeta_score

from erisk_client.corpus.read import read_corpus
from erisk_client.errors import InputError
from erisk_client.formats import xml
from erisk_client.formats.labels import read_ids
from erisk_client.formats.xml import (
    Conversation,
    Message,
    conversations_xml,
    read_conversations,
)
from erisk_client.pan.measures import BETAS, compare, measures, read_flagged_lines

SAMPLE = """<?xml version="1.0" encoding="UTF-8"?>
<conversations>
<conversation id=" c1 ">
<message line="1"><author> ann </author><time>23:59</time><text>at <email/> &amp; é</text></message>
<message line="2"><author>bob</author><time>23:58</time><text/></message>
</conversation>
<conversation id="c2">
<message line="1"><author>bob</author><time>00:01</time><text>hello</text></message>
</conversation>
</conversations>
"""
READ = [
    Conversation(
        "c1", (Message(1, "ann", "23:59", "at <email/> & é"), Message(2, "bob", "23:58", ""))
    ),
    Conversation("c2", (Message(1, "bob", "00:01", "hello"),)),
]


def saved(tmp_path, content, name="chats.xml"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE,
        "\ufeff\r\n" + SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
        SAMPLE.replace("UTF-8", "UTF-16").encode("utf-16"),
        re.sub(r"</?[a-z]+|\b(id|line)=", lambda match: match[0].upper(), SAMPLE),
        SAMPLE.replace("hello", "<![CDATA[hello]]><!-- aside -->"),
    ],
)
def test_ways_of_saving_read_alike(tmp_path, content):
    assert list(read_conversations(saved(tmp_path, content))) == READ


def test_a_gzipped_file_is_read_in_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(xml, "_BLOCK", 60)
    assert list(read_conversations(saved(tmp_path, gzip.compress(SAMPLE.encode()), "a.gz"))) == READ


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("hello", "a & b", 8, "bare &"),
        ("hello", "&nbsp;", 8, "not defined"),
        ("<text/>", "<text>", 5, "tag mismatch"),
        ("</conversations>\n", "", 10, "end of"),
        ('id="c2"', 'id="c1"', 7, "second conversation"),
        (' id="c2"', "", 7, "conversation's id"),
        ('line="2"', 'line="two"', 5, "needs its number"),
        ("<author> ann </author>", "", 4, "needs an <author>"),
        ("ann", "ann&#10;bob", 4, "one word"),
        ('<message line="2">', "<note/><message>", 5, "expected <message>"),
        ("hello", "<b>" * 500, 8, "depth"),
        ("?>", '?><!DOCTYPE a [<!ENTITY e "x">]>', 2, "never expanded"),
        ("?>", '?><!DOCTYPE a [<!ENTITY e SYSTEM "chats.xml">]>', 2, "never expanded"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(tmp_path, old, new, line, cause):
    for blank in (0, 2):
        path = saved(tmp_path, "\n" * blank + SAMPLE.replace(old, new))
        with pytest.raises(InputError, match=f"chats.xml, line {line + blank}: .*{cause}"):
            list(read_conversations(path))


@pytest.mark.parametrize(
    ("content", "cause"),
    [("<INDIVIDUAL/>", "expected <conversations>"), (SAMPLE.replace("UTF-8", "odd"), "encoding")],
)
def test_a_file_of_another_kind_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        list(read_conversations(saved(tmp_path, content)))


def test_an_endless_conversation_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(xml, "MAX_CHILD", 300_000)
    with pytest.raises(InputError, match="an element is over"):
        list(read_conversations(saved(tmp_path, SAMPLE.replace("hello", "x" * 900_000))))


@settings(max_examples=60)
@given(st.lists(st.text() | st.just("a <email/> ]]> &lt;email/&gt;"), min_size=1, max_size=4))
def test_any_text_is_written_as_xml_that_others_read(tmp_path_factory, texts):
    messages = tuple(Message(n, "a<&", "", text) for n, text in enumerate(texts))
    path = tmp_path_factory.getbasetemp() / "written.xml"
    path.write_bytes("".join(conversations_xml([Conversation('"c', messages)])).encode())
    assert [e.text for e in ElementTree.parse(path).iter("author")] == ["a<&"] * len(texts)
    (back,) = read_conversations(path)
    for text, message in zip(texts, back.messages, strict=True):
        assert not text.isprintable() or message.text == text.strip()


@pytest.mark.parametrize(
    "content",
    [
        "a1\nb2",
        "sep=;\nauthor\na1\nb2\n",
        ",author\n0,a1\n1,b2\n",
        "\ufeff a1 \r\n\r\nb2\t\r\na1\r\n",
        'Known sellers, 2012\n\n"Author ID";\n"a1";\n;\nb2;\n',
        "subject,label\na1,1\nc3,0\nb2,TRUE\n",
        "# sellers\na1 1\nb2 1\nc3 0\n",
    ],
)
def test_lists_of_authors_read_alike(tmp_path, content):
    assert read_ids(saved(tmp_path, content)) == {"a1", "b2"}


def test_only_a_first_row_can_be_a_header(erisk, tmp_path):
    listed = saved(tmp_path, "dora\nauthor\nuser\ntotal\n", "listed.txt")
    assert read_ids(listed) == {"dora", "author", "user", "total"}
    at_the_top = saved(tmp_path, "user\ndora\n", "top.txt")
    assert read_ids(at_the_top) == {"dora"}
    assert read_ids(at_the_top, known={"user"}) == {"user", "dora"}
    assert erisk("pan", "evaluate", at_the_top, listed, "--problem", 1, "--json")["recall"] == 0.5


@pytest.mark.parametrize("content", ["a1\nc1\t7\n", "a1\nb2 0\n", "a1 1\na1 0\n", "\n<a>\n"])
def test_other_lists_are_not_taken_for_authors(tmp_path, content):
    with pytest.raises(InputError, match="line 2"):
        read_ids(saved(tmp_path, content))


@pytest.mark.parametrize(
    "content",
    [
        "c1\t1\nc1\t2\nc2\t1\n",
        "c1\t1\nc1\t2.00E+00\nc2\t1\n",
        "\ufeffconversation_id,line\r\n c1 ,01\r\nc1,2.0\r\n\r\nc2,1\r\nc2,1\r\nTotal,5",
        SAMPLE,
        '<conversations><conversation id="c1"><message line="1"/></conversation><conversation '
        'id="c2"><message line="1"/></conversation><conversation id="c1"><message line="2"/>'
        "</conversation></conversations>",
    ],
)
def test_lists_of_lines_read_alike(tmp_path, content):
    assert read_flagged_lines(saved(tmp_path, content)) == {("c1", 1), ("c1", 2), ("c2", 1)}


def test_a_subject_is_an_author_or_a_conversation(tmp_path):
    paths, labels = [saved(tmp_path, SAMPLE)], [saved(tmp_path, "ann\n", "sellers.txt")]
    corpus = read_corpus(paths, labels)
    assert corpus.labels == {"ann": 1, "bob": 0}
    assert [writing.text for writing in corpus.histories["bob"]] == ["", "hello"]
    corpus = read_corpus(paths, labels, by="conversation")
    assert corpus.labels == {"c1": 1, "c2": 0}
    assert len(corpus.histories["c1"]) == 2
    with pytest.raises(InputError, match="none of its ids"):
        read_corpus(paths, [saved(tmp_path, "zed\n", "others.txt")])


def test_the_formulas_give_every_published_row(shared_data):
    with (shared_data / "published" / "pan-2012.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 52
    for row in rows:
        problem, counts = int(row["problem"]), (row["retrieved"], row["relevant_retrieved"])
        found = measures(*map(int, counts), {1: 254, 2: 6478}[problem], BETAS[problem])
        ours = [found[key] for key in ("precision", "recall", "f1", "f_beta")]
        published = [float(row[key]) for key in ("P", "R", "F1", "Fbeta")]
        assert ours == pytest.approx(published, abs=0.0000501), row["run"]


@settings(max_examples=40)
@given(st.sets(st.integers(0, 9)), st.sets(st.integers(0, 9), min_size=1), st.sampled_from([1, 2]))
def test_f_beta_is_scikit_learns(run, truth, problem):
    marks = [[n in chosen for n in range(10)] for chosen in (truth, run)]
    expected = fbeta_score(*marks, beta={1: 0.5, 2: 3}[problem], zero_division=0)
    assert compare(run, truth, problem)["f_beta"] == pytest.approx(expected)


def test_evaluate(erisk, tmp_path):
    run, truth = saved(tmp_path, SAMPLE), saved(tmp_path, "c1\t2\nc9\t1\n", "truth.txt")
    found = erisk("pan", "evaluate", run, truth, "--problem", 2, "--json")
    keys = ("precision", "recall", "f1", "f_beta")
    assert [found[key] for key in keys] == pytest.approx([1 / 3, 1 / 2, 0.4, 10 / 21])
    assert "line 1" in erisk("pan", "evaluate", run, truth, "--problem", 1, fails=True)
    empty, ids = saved(tmp_path, "", "empty.txt"), saved(tmp_path, "ann\n", "ids.txt")
    assert re.search(r"f_beta +0.0000", erisk("pan", "evaluate", empty, ids, "--problem", 1))
    assert "plain file" in erisk("pan", "evaluate", run, os.devnull, "--problem", 2, fails=True)
    assert "empty" in erisk("pan", "evaluate", ids, empty, "--problem", 1, fails=True)
    assert "line 1" in erisk("pan", "evaluate", run, ids, "--problem", 2, fails=True)
