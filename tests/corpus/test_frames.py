"""DataFrames, dicts and Parquet give the corpus that the same rows give in a file."""

import json
import sys
from datetime import UTC, datetime

import numpy as np
import pytest

from erisk_client import Comment, EriskError, Thread, read_corpus, replay, time_of, train
from erisk_client.corpus.write import write_corpus
from tests.corpus.writers import LABELS, TEXTS, WRITERS, objects, put

pd = pytest.importorskip("pandas")

SHAPES = {
    "plain": lambda frame: frame,
    "nullable types": lambda frame: frame.convert_dtypes(),
    "arrow types": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda frame: frame.astype("category"),
    "objects": lambda frame: frame.astype(object),
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "indexed": lambda frame: frame.set_index(["subject", "date"]),
    "indexed and kept": lambda frame: frame.set_index("subject", drop=False),
    "other columns": lambda frame: frame.assign(vector=list(np.ones((len(frame), 3)))),
}


def frame_of(path):
    return pd.DataFrame(map(json.loads, path.read_bytes().splitlines()))


@pytest.fixture
def frame():
    """As `read_csv` would give it: NaN for an empty text, and labels as floats with gaps."""
    frame = pd.DataFrame(objects(TEXTS)).replace("", np.nan)
    frame["date"] = pd.to_datetime(frame["date"])
    frame["label"] = frame["subject"].map(LABELS).mask(frame["subject"].duplicated())
    return frame


@pytest.mark.parametrize("shape", SHAPES)
def test_a_frame_of_any_shape_is_the_same_corpus(frame, tmp_path, monkeypatch, shape):
    monkeypatch.setattr("erisk_client.corpus.rows._ROWS_AT_ONCE", 7)
    expected, shaped = read_corpus(WRITERS["jsonl"](tmp_path, TEXTS, LABELS)), SHAPES[shape](frame)
    shaped.to_parquet(tmp_path / "a.parquet")
    assert read_corpus(shaped, labelled=True) == expected
    assert read_corpus(tmp_path / "a.parquet", labelled=True) == expected


def test_dicts_of_pandas_and_numpy_values(frame):
    assert read_corpus(frame.to_dict("records")) == read_corpus(frame)
    date = np.datetime64("2024-01-02T03:04:05", "ns")
    rows = [
        {"user": np.int64(7), "text": np.str_("a"), "date": date, "label": np.True_, 5: "x"},
        {"user": 7.0, "text": b"b", "title": pd.NA, "date": pd.NaT, "label": np.float32("nan")},
        {"user": "7", "text": None, "title": np.nan, "date": np.datetime64("NaT")},
    ]
    corpus = read_corpus(iter(rows))
    assert corpus.labels == {"7": 1}
    assert [(w.text, w.title, w.date) for w in corpus.histories["7"]] == [
        ("a", "", "2024-01-02 03:04:05"),
        ("b", "", ""),
        ("", "", ""),
    ]


def test_a_time_keeps_its_zone_and_may_be_the_index(tmp_path):
    times = pd.to_datetime(["2024-07-01 10:00:00.000000001"]).tz_localize("Europe/Madrid")
    frame = pd.DataFrame({"subject": ["s"], "text": ["a"]}, index=times)
    frame.rename_axis("created_at").to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.parquet"):
        (writing,) = read_corpus(source).histories["s"]
        assert time_of(writing) == datetime(2024, 7, 1, 8, tzinfo=UTC)


def test_threads_in_rows(tmp_path):
    corpus = read_corpus(WRITERS["json-release"](tmp_path, TEXTS, LABELS))
    write_corpus(corpus, tmp_path / "a.jsonl")
    frame_of(tmp_path / "a.jsonl").to_parquet(tmp_path / "a.parquet")
    for source in (tmp_path / "a.parquet", pd.read_parquet(tmp_path / "a.parquet")):
        assert read_corpus(source).histories == corpus.histories
    thread = Thread("t", "other", body="Which flour?", comments=(Comment("c", "s", body="Rye."),))
    (writing,) = read_corpus([{"subject": "s", "thread": thread}]).histories["s"]
    assert (writing.text, writing.thread) == ("Rye.", thread)


def test_rows_are_trained_on_and_replayed(synthetic, tmp_path):
    path, labels = synthetic / "train.jsonl", synthetic / "train-labels.txt"
    frame = frame_of(path)
    models = train(frame, tmp_path / "a", labels=labels, lineup="quick")
    assert models.fingerprint == train(path, tmp_path / "b", lineup="quick").fingerprint
    replay(path, models, tmp_path / "a.db", max_rounds=1)
    assert replay(frame.to_dict("records"), models, tmp_path / "a.db").finished


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: f.rename(columns={"subject": "who"}), r"and text among \[who, date"),
        (lambda f: f.assign(subject=f["subject"].mask(f.index == 4)), "row 4: there is no subject"),
        (lambda f: f.assign(text=f["text"].str.split()), "row 0: the text must be text"),
        (lambda f: f.drop(columns="label"), "or a column 'label'"),
        (lambda f: f.assign(label=1), "the rows: every subject is labelled 1"),
        (lambda f: f[:0], "no writings"),
        (lambda f: [f, f], "not a DataFrame"),
        (lambda f: f.to_dict("list"), "not a dict"),
        (lambda f: [*f.to_dict("records"), None], "row 31: expected the columns"),
    ],
)
def test_bad_rows_are_named(frame, spoil, message):
    with pytest.raises(EriskError, match=message):
        read_corpus(spoil(frame), labelled=True)


def test_no_rows_with_a_labels_file_is_a_clear_error(frame, tmp_path):
    with pytest.raises(EriskError, match="the rows: there are no writings"):
        read_corpus(frame[:0], put(tmp_path / "labels.txt", "subject1 1"))


def test_parquet_that_cannot_be_read_says_why(frame, tmp_path, monkeypatch):
    with pytest.raises(EriskError, match="cannot be read as Parquet"):
        read_corpus(put(tmp_path / "a.parquet", "subject,text\n"))
    pd.DataFrame({"subject": "s", "text": ["x" * 10_000] * 3000}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(EriskError, match="times its size"):
        read_corpus(tmp_path / "a.parquet")
    with pytest.raises(EriskError, match="name the file itself"):
        read_corpus(tmp_path)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(EriskError, match=r"\.\[parquet\]"):
        read_corpus(tmp_path / "a.parquet")
