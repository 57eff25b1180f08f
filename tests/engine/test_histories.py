import gc
import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from erisk_client import Comment, Thread, Writing
from erisk_client.formats.threads import from_thread
from erisk_client.model.history import Histories

ASKED = st.tuples(st.sampled_from("abc"), st.integers(1, 12), st.booleans())


@given(st.lists(st.tuples(st.sets(st.sampled_from("abc")), st.lists(ASKED, max_size=3))))
def test_whatever_is_asked_for_is_what_was_written(turns):
    rounds, written = [], {name: [] for name in "abc"}
    histories = Histories(rounds.__getitem__)
    for number, (writers, questions) in enumerate(turns):
        writings = [Writing(name, f"{name} {number}") for name in sorted(writers)]
        histories.add(number, writings)
        for writing in writings:
            written[writing.subject].append(writing)
        for name, last, whole in questions:
            if name in writers:
                history, expected = histories.of(name, len(written[name]), "own"), written[name]
                if whole:
                    assert history[-last:] == expected[-last:]
                else:
                    assert history.texts[-last:] == [w.text for w in expected[-last:]]
        rounds.append(writings)


def test_reading_the_latest_text_keeps_nothing_that_grows():
    def round_of(number):
        comments = tuple(Comment(str(n), "other", "", f"Rye {number * n}.", "t") for n in range(20))
        names = map(str, range(10))
        return [from_thread(name, Thread("t", name, "", "", "Flour?", comments)) for name in names]

    histories, used = Histories(round_of), []
    tracemalloc.start()
    for number in range(200):
        histories.add(number, round_of(number))
        assert histories.of("3", number + 1, "own").texts[-1] == "Flour?"
        if number in (50, 199):
            gc.collect()
            used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[1] - used[0] < 10_000


def test_whole_histories_are_never_read_from_the_store():
    histories = Histories(lambda number: 1 / 0)
    for number in range(50):
        histories.add(number, [Writing("a", str(number))])
        assert len(set(histories.of("a", number + 1, "own").texts)) == number + 1
