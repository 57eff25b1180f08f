"""From threads to writings."""

import pytest
from msgspec.structs import replace

from erisk_client.data.text import MAX_TEXT, text_of
from erisk_client.data.writing import Comment, Thread, Writing
from erisk_client.formats.threads import from_thread, merged

BREAD = Thread(
    "t",
    "bo",
    "2024-01-01 12:00",
    "Bread",
    "Which flour?",
    (
        Comment("c1", "cy", "2024-01-01 13:00", "Spelt.", "t"),
        Comment("c2", "al", "2024-01-02T04:00+00:00", "Rye.", "c1"),
        Comment("c3", "cy", "2024-01-02 05:00", "Unrelated.", "c2"),
        Comment("c4", "al", "2024-01-01 14:00", "[deleted]", "t"),
        Comment("c5", "al", "2024-01-02T05:00+02:00", "Or oats.", "c2"),
    ),
)
KITES = Thread("k", "cy", "", "Kites", "Windy?", (Comment("d", "al", "2024-01-03", "Very.", "k"),))


def test_a_thread_gives_the_subjects_own_text_and_context_on_request():
    assert text_of(from_thread("al", BREAD)) == "Rye.\nOr oats."
    assert (
        text_of(from_thread("al", BREAD), "context")
        == "Rye.\nOr oats.\nBread\nSpelt.\nWhich flour?"
    )
    assert text_of(from_thread("bo", BREAD), "context") == "Bread\nWhich flour?"
    assert text_of(from_thread("nobody", BREAD)) == ""


def test_the_date_is_that_of_the_subjects_first_text():
    dates = [from_thread(subject, BREAD).date for subject in ("al", "bo", "cy", "nobody")]
    assert dates == ["2024-01-02T05:00+02:00", BREAD.date, "2024-01-01 13:00", BREAD.date]


@pytest.mark.parametrize(
    "mark", ["[deleted by user]", "[ Removed by Reddit ]", "[removed]", " [Deleted] "]
)
def test_a_deletion_mark_is_nobodys_text(mark):
    writing = from_thread("bo", replace(BREAD, title=mark, body=mark))
    assert (writing.title, writing.text) == ("", "")
    assert merged([Writing("bo", mark, mark)]) == Writing("bo")
    assert text_of(Writing("bo", f"It said {mark}")).startswith("It said ")


def test_a_second_thread_keeps_its_structure_and_context():
    both = [from_thread("al", KITES), from_thread("al", BREAD)]
    writing = merged(both)
    assert writing == merged(both[::-1]) == merged([writing]) == merged(both * 2)
    assert (writing.text, writing.threads) == ("Rye.\nOr oats.\nVery.", (BREAD, KITES))
    assert text_of(writing, "context").endswith("Which flour?\nKites\nWindy?")


def test_a_text_is_cut_at_the_limit():
    assert text_of(Writing("al", "x" * (2 * MAX_TEXT))) == "x" * MAX_TEXT
