import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_matrix

from erisk_client.model.tally import Tally


@given(st.integers(0, 1000), st.sampled_from([3, 300, 70_000]))
def test_a_tally_equals_a_dense_sum_and_so_does_one_restored_in_any_order(seed, width):
    random = np.random.default_rng(seed)
    tally, dense, stored = Tally(), np.zeros((6, width), int), []
    for _ in range(12):
        ids = np.sort(random.choice(6, random.integers(1, 7), replace=False))
        new = np.zeros((len(ids), width), np.int32)
        for row in new:
            row[random.integers(width, size=random.integers(60))] = random.choice(
                [1, 2, 300, 70_000]
            )
        counts = csr_matrix(new)
        assert tally.add(ids, counts).tolist() == dense[ids][new > 0].tolist()
        dense[ids] += new
        stored.append(tally.take_added())
    restored = Tally()
    for added in reversed(stored):
        restored.restore(added)
    seen = np.arange(ids.max() + 1)
    for each in (tally, restored):
        assert (each.rows(seen, width).toarray() == dense[seen]).all()


@given(st.lists(st.lists(st.integers(0, 40), max_size=30), min_size=2, max_size=4))
def test_a_roll_back_leaves_the_counts_as_they_were(rounds):
    tally, ids = Tally(), np.zeros(1, int)
    for number, terms in enumerate(rounds):
        counts = csr_matrix(np.bincount(np.array(terms, int), minlength=41)[None])
        tally.add(ids, counts * 3)
        tally.roll_back()
        tally.add(ids, counts)
        tally.take_added()
        tally.roll_back()
        so_far = np.array([term for own in rounds[: number + 1] for term in own], int)
        found = tally.rows(ids, 41)
        assert found.toarray()[0].tolist() == np.bincount(so_far, minlength=41).tolist()
        assert found.nnz == len(set(so_far))
