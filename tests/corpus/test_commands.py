import csv
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from erisk_client.cli.corpus import app
from erisk_client.corpus.read import read_corpus, read_labels
from erisk_client.corpus.write import split_corpus, write_corpus, write_labels
from erisk_client.data.corpus import Corpus
from erisk_client.data.writing import Writing
from erisk_client.errors import InputError
from tests.corpus.writers import LABELS, TEXTS, WRITERS, put, texts_of


def erisk(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_stats_match_figures_worked_by_hand(tmp_path):
    rows = "subject,title,text,label\na,One two,three,1\na,,,\na,,four,\nb,,a b c d,0\nc,,x  y,\n"
    path = put(tmp_path / "a.csv", rows)
    assert json.loads(erisk("stats", path, "--json").stdout) == {
        "subjects": 3,
        "positives": 1,
        "negatives": 1,
        "unlabelled": 1,
        "writings": 5,
        "writings_per_subject": {"median": 1, "mean": 5 / 3, "min": 1, "max": 3},
        "words_per_writing": {"median": 2, "mean": 2, "min": 0, "max": 4},
    }
    assert "words a writing     median 2, mean 2.0, from 0 to 4" in erisk("stats", path).stdout


def test_converting_to_json_lines_loses_nothing(tmp_path):
    for year in ("2025", "2026"):
        WRITERS["json-release"](tmp_path / "in" / year, TEXTS, LABELS)
    erisk("convert", tmp_path / "in", "--out", tmp_path / "all.jsonl.gz")
    corpus = read_corpus([tmp_path / "in"])
    assert read_corpus([tmp_path / "all.jsonl.gz"], labelled=True) == corpus
    assert erisk("labels", tmp_path / "in").stdout == (tmp_path / "all-labels.txt").read_text()
    said = erisk("convert", tmp_path / "all.jsonl.gz", "--out", tmp_path / "all.csv").stderr
    assert "would keep the threads" in said
    assert read_corpus([tmp_path / "all.csv"]) == corpus.without_threads()


def test_nothing_is_overwritten_unasked(tmp_path):
    source = WRITERS["xml"](tmp_path / "in", TEXTS, LABELS)
    for name in ("out.csv", "out-labels.txt"):
        mine = put(tmp_path / name, "mine")
        with pytest.raises(InputError, match=f"{name} exists"):
            erisk("convert", source, "--out", tmp_path / "out.csv")
        assert mine.read_text() == "mine"
        assert {path.name for path in tmp_path.iterdir()} == {"in", name}
        mine.unlink()
    erisk("convert", source, "--out", put(tmp_path / "out.csv", "mine"), "--force")
    assert texts_of(read_corpus([tmp_path / "out.csv"])) == TEXTS


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = put(tmp_path / "a.jsonl", "old")
    with pytest.raises(TypeError):
        write_corpus(Corpus({"a": [Writing("a", "fine")], "b": [Writing("b", object())]}), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


TRICKY = st.text("'\"=+-@\t\r\n ,;|#a1é\x00\u2028", max_size=6)
NAMES = TRICKY.filter(lambda name: name and name == name.strip() and name.isprintable())


@settings(max_examples=40)
@given(
    st.dictionaries(NAMES, st.lists(st.tuples(TRICKY, TRICKY), min_size=1, max_size=3), min_size=1)
)
def test_what_is_written_reads_back_and_holds_no_formula(tmp_path_factory, texts):
    folder = tmp_path_factory.mktemp("written")
    corpus = Corpus({s: [Writing(s, *pair) for pair in pairs] for s, pairs in texts.items()})
    labels = {subject: len(subject) % 2 for subject in texts}
    for name in ("a.jsonl", "a.csv", "a.tsv.gz"):
        write_corpus(corpus, folder / name)
        assert read_corpus([folder / name]) == corpus
    write_labels(labels, folder / "b.txt")
    assert read_labels(folder / "b.txt") == labels
    with (folder / "a.csv").open(newline="", encoding="utf-8") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]


def test_a_split_is_stratified_seeded_and_by_subject():
    labels = {f"s{n}": int(n < 20) for n in range(100)}
    corpus = Corpus({subject: [Writing(subject)] for subject in labels}, labels)
    train, test = split_corpus(corpus, 0.25, seed=1)
    assert (len(test.subjects), sum(test.labels.values())) == (25, 5)
    assert sorted(train.subjects + test.subjects) == corpus.subjects
    assert split_corpus(corpus.subset(reversed(labels)), 0.25, seed=1)[1] == test
    assert split_corpus(corpus, 0.25, seed=2)[1] != test
    assert sorted(split_corpus(corpus, 0.001)[1].labels.values()) == [0, 1]
    with pytest.raises(InputError, match="at least 2 subjects labelled 1"):
        split_corpus(corpus.subset(["s0", "s50", "s51"]))


def test_split_gives_the_same_bytes_from_any_format(tmp_path):
    for name in ("xml-chunks", "csv"):
        erisk(
            "split", WRITERS[name](tmp_path / name, TEXTS, LABELS), "--out", tmp_path / f"{name}2"
        )
    files = sorted((tmp_path / "csv2").iterdir())
    assert len(files) == 4
    for file in files:
        assert file.read_bytes() == (tmp_path / "xml-chunks2" / file.name).read_bytes()
    both = read_corpus([tmp_path / "csv2"], labelled=True)
    assert (texts_of(both), both.labels) == (TEXTS, LABELS)


def test_bad_input_is_one_line_and_exit_code_2(tmp_path):
    command = [sys.executable, "-m", "erisk_client", "corpus", "stats", "absent.jsonl"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (2, "error: absent.jsonl: no such file or folder\n")
