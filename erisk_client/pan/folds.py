"""Folds of conversations with no author on both sides."""

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components

from erisk_client.model.arrays import Bools, Ints
from erisk_client.pan.parties import Parties

FOLDS = 5


def author_folds(parties: Parties, offends: Bools) -> list[tuple[Bools, Bools]]:
    """(training, held out) conversations; none at all if the offenders cannot be parted.

    Conversations that are linked by any chain of authors stay together. Where one chain holds
    most of the offenders' conversations, only offenders link, and whatever else shares an author
    with the held-out side is left out of training.
    """
    numbers: dict[str, int] = {}
    author = np.array([numbers.setdefault(name, len(numbers)) for name in parties.authors])
    suspicious = parties.conversations_with(offends)
    chains = _groups(parties, author, np.ones(len(author), bool))
    by_offender = _groups(parties, author, offends)
    one_chain_holds_most = np.bincount(chains[suspicious]).max() > suspicious.sum() / 2
    for groups in (by_offender, chains) if one_chain_holds_most else (chains, by_offender):
        fold = _dealt(groups, suspicious)
        folds = []
        for number in np.unique(fold):
            held = fold == number
            shared = np.isin(author, author[held[parties.conversation]])
            training = ~parties.conversations_with(shared)
            folds.append((training, held))
        if all(suspicious[training].any() for training, _ in folds):
            return folds
    return []


def _groups(parties: Parties, author: Ints, links: Bools) -> Ints:
    """For each conversation, its component in the graph of conversations and authors."""
    count = len(parties.sizes)
    size = count + author.max() + 1
    edges = parties.conversation[links], count + author[links]
    graph = csr_matrix((np.ones(links.sum()), edges), (size, size))
    return np.asarray(connected_components(graph, directed=False)[1][:count])


def _dealt(groups: Ints, suspicious: Bools) -> Ints:
    """Groups are dealt like cards, those with offenders first, so that each fold has some."""
    offending = np.bincount(groups, suspicious)
    order = np.lexsort((-np.bincount(groups), -offending))
    folds = min(FOLDS, int(np.count_nonzero(offending)))
    fold_of_group = np.empty(len(order), int)
    fold_of_group[order] = np.arange(len(order)) % folds
    return fold_of_group[groups]
