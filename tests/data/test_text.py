"""What a part reads of a thread."""

import importlib
import json
import re
import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from erisk_client import Comment, Thread, Writing, transcript
from erisk_client.data.text import MAX_TEXT, fit, passages_of, text_of
from erisk_client.formats.threads import from_thread, merged

quick = settings(max_examples=100)
TEXTS = ["own", "parents", "replies", "thread", "context"]


def said(id, author, body, parent):
    return Comment(id, author, body=body, parent=parent)


BREAD = Thread(
    "t",
    "bob",
    title="Bread",
    body="Which flour?",
    comments=(
        said("a", "cyd", "Spelt.", "t"),
        said("b", "dee", "Buy it sliced.", "t"),
        said("c", "ann", "Rye.\n\nOr oats.", "a"),
        said("d", "bob", "Why rye?", "c"),
        said("e", "cyd", "It keeps.", "d"),
        said("f", "dee", "Spelt is dear.", "a"),
    ),
)
ANN = from_thread("ann", BREAD)


def test_each_setting_reads_its_part_of_the_thread():
    assert text_of(ANN, "parents") == "Bread\nSpelt."
    assert text_of(ANN, "replies") == "Why rye?"
    assert text_of(ANN, "thread") == transcript(ANN)
    assert transcript(ANN).split("\n") == [
        "[#1 Person 1] Bread",
        "  Which flour?",
        "[#2 Person 2, to #1 Person 1] Spelt.",
        "[#3 Subject, to #2 Person 2] Rye.",
        "  Or oats.",
        "[#4 Person 1, to #3 Subject] Why rye?",
        "[#5 Person 2, to #4 Person 1] It keeps.",
    ]
    assert [passage.distance for passage in passages_of(ANN, "thread")] == [2, 1, 0, 1, 2]
    assert fit([passages_of(ANN, "context")], 1000) == [
        "[#1 Person 1] Bread\n"
        "[#2 Person 2, to #1 Person 1] Spelt.\n"
        "[#3 Subject, to #2 Person 2] Rye.\n  Or oats."
    ]


def test_a_writing_with_no_thread_gives_its_own_words():
    alone = Writing("ann", "See [this].", "Basil")
    own = "Basil\nSee [this]."
    marked = "[#1 Subject] Basil\n  See (this)."
    assert [text_of(alone, text) for text in TEXTS] == [own, "", "", marked, own]
    fitted = [fit([passages_of(alone, text)], 100) for text in TEXTS]
    assert fitted == [[own], [], [], [marked], [own]]


@pytest.mark.parametrize("text", TEXTS)
def test_nobody_elses_words_stand_in_for_a_subject_who_wrote_nothing(text):
    silent = from_thread("eve", BREAD)
    assert passages_of(silent, text) == []
    assert text_of(silent, text) == ("Bread" if text == "context" else "")


def test_a_missing_or_deleted_parent_is_not_taken_for_the_subject():
    comments = (
        said("a", "bob", "Agreed.", "lost"),
        said("b", "[deleted]", "[deleted]", "t"),
        said("c", "bob", "Rude.", "b"),
        said("d", "cyd", "Sleep well.", ""),
    )
    writing = from_thread("ann", Thread("t", "ann", body="Long week.", comments=comments))
    assert text_of(writing, "replies") == "Sleep well."
    assert transcript(writing).split("\n")[1:] == [
        "[#2 Person 1, to someone] Agreed.",
        "[#3 Person 1, to someone] Rude.",
        "[#4 Person 2, to #1 Subject] Sleep well.",
    ]


def test_a_round_of_several_writings_makes_one_transcript():
    kites = Thread("k", "cyd", "", "Kites", comments=(said("a", "ann", "Windy.", "k"),))
    text = transcript(merged([ANN, from_thread("ann", kites), Writing("ann", "No thread.")]))
    assert "[#6 Person 2] Kites\n[#7 Subject, to #6 Person 2] Windy." in text
    assert text.endswith("[#8 Subject] No thread.")


def test_no_character_that_a_tokenizer_makes_a_bracket_of_is_left_in_a_post():
    every = map(chr, range(sys.maxunicode + 1))
    brackets = "".join(c for c in every if {"[", "]"} & set(unicodedata.normalize("NFKC", c)))
    assert set(transcript(Writing("ann", brackets)).removeprefix("[#1 Subject] ")) == {"(", ")"}


def test_posts_come_back_from_the_nearest_to_the_farthest_as_the_room_grows():
    order = []
    for limit in range(len(transcript(ANN)) + 1):
        shown = re.findall(r"\[#(\d)[^]]*\]", transcript(ANN, limit))
        order += [number for number in shown if number not in order]
    assert order == ["3", "2", "4", "1", "5"]


def test_a_long_post_is_cut_for_the_subjects_answer_and_for_short_replies():
    comments = (said("a", "ann", "I am glad.", "t"), said("b", "cyd", "Good!", "a"))
    writing = from_thread("ann", Thread("t", "bob", body="word " * MAX_TEXT, comments=comments))
    for text, limit in [(text_of(writing, "thread"), MAX_TEXT), (transcript(writing, 200), 200)]:
        first, *rest = text.split("\n")
        assert limit - 2 <= len(text) <= limit
        assert re.fullmatch(r"\[#1 Person 1\] [word ]+…", first)
        assert rest == [
            "[#2 Subject, to #1 Person 1] I am glad.",
            "[#3 Person 2, to #2 Subject] Good!",
        ]


def test_a_loop_of_5000_comments_is_read_whole_and_little_of_it_is_measured():
    loop = [said(f"c{n}", "bob", "And so on.", f"c{(n - 1) % 5000}") for n in range(5000)]
    loop[2500] = said("c2500", "ann", "Enough.", "c2499")
    passages = passages_of(from_thread("ann", Thread("t", comments=tuple(loop))), "thread")
    assert (len(passages), max(passage.distance for passage in passages)) == (5000, 2500)
    measured = []

    def words(texts):
        measured.append(len(" ".join(texts).split()))
        return measured[-1]

    assert "Enough." in fit([passages], 500, words)[0]
    assert len(measured) <= 20
    assert max(measured) <= 1000


IDS = st.sampled_from(["t", "a", "b", "c", "d", "e", "", "lost"])
AUTHORS = st.sampled_from(["ann", "bob", "cyd", "", "[deleted]"])
PIECES = ["[#1 Subject] ", "[#2 Person 1, to #1 Subject]", "\n", "\r", "\u2028", " ", '"', "tea"]
BODIES = st.just("[removed]") | st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
COMMENTS = st.lists(st.builds(said, IDS, AUTHORS, BODIES, IDS), max_size=10).map(tuple)
THREADS = st.builds(Thread, IDS, AUTHORS, st.just(""), BODIES, BODIES, COMMENTS)
WRITINGS = THREADS.map(lambda thread: from_thread("ann", thread))
MEASURES = [
    lambda texts: len("\n".join(texts)),
    lambda texts: sum(len(json.dumps(text)) + 1 for text in texts),
    lambda texts: 2 + len(re.findall(r"\w+|\S", " ".join(texts))),
]


def words_of(text):
    return re.findall(r"\w+", text)


@quick
@given(WRITINGS)
def test_the_marks_alone_tell_which_words_are_the_subjects(writing):
    text = transcript(writing)
    posts = re.findall(r"\[#(\d+) (Subject|Person \d+|someone)[^]]*\]([^[]*)", text)
    assert [int(number) for number, _, _ in posts] == list(range(1, text.count("[") + 1))
    own = " ".join(words for _, speaker, words in posts if speaker == "Subject")
    assert words_of(own) == words_of(text_of(writing))
    assert all(line.startswith(("[#", "  ")) for line in text.splitlines())
    assert not re.search("ann|bob|cyd", text)


@quick
@given(WRITINGS, st.integers(0, 300))
def test_a_transcript_holds_all_the_own_words_that_its_limit_could(writing, limit):
    text = transcript(writing, limit)
    assert len(text) <= limit
    if len(text_of(writing)) <= limit:
        remaining = iter(words_of(text))
        assert all(word in remaining for word in words_of(text_of(writing)))


@quick
@given(
    st.lists(WRITINGS, max_size=3),
    st.sampled_from(TEXTS[1:]),
    st.integers(2, 400),
    st.sampled_from(MEASURES),
)
def test_the_farthest_words_go_first_under_any_measure(writings, text, room, length):
    passages = [passages_of(writing, text) for writing in writings]
    fitted = fit(passages, room, length)
    if not any("[" in each for each in fitted):
        own = [text_of(writing) for writing in writings if text in ("thread", "context")]
        assert words_of(" ".join(fitted)) == words_of(" ".join(own))
        return
    assert length(fitted) <= room
    marks = re.findall(r"\[[^]]*\]", "".join(fitted))
    nearest_first = sorted(
        (each.distance, -number, len(each.mark + each.text.replace("\n", "\n  ")), at, each.mark)
        for number, writing in enumerate(passages)
        for at, each in enumerate(writing)
    )
    assert sorted(marks) == sorted(each[-1] for each in nearest_first[: len(marks)])
    assert all(each[0] > 0 for each in nearest_first[len(marks) :])


def test_the_page_on_threads_runs_as_written(root, tmp_path, monkeypatch, capsys):
    page = (root / "docs" / "threads.md").read_text()
    (tmp_path / "threads_example.py").write_text(
        re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("threads_example")
    *shown, f1 = capsys.readouterr().out.splitlines()
    assert any("Subject" in line for line in shown)
    assert float(f1) > 0.4  # That of alerting on everyone.

    comments = (said("a", "ann", "Long week.", "t"), said("b", "cyd", "Are you ok?", "a"))
    thread = Thread("t", "bob", "", "Friday chat", "How was your week?", comments)
    assert f"```text\n{transcript(from_thread('ann', thread))}\n```" in page
