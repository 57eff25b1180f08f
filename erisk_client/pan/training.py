"""From conversations and a list of offenders to a detector."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components
from threadpoolctl import threadpool_limits

from erisk_client.errors import InputError
from erisk_client.formats.labels import read_offenders
from erisk_client.formats.xml import Conversation, Message
from erisk_client.lineup.folder import check_target
from erisk_client.model.arrays import Bools, Floats, Ints
from erisk_client.pan.detector import (
    CONVERSATION,
    MIN_MESSAGES,
    ROLE,
    Calibration,
    Collection,
    Detector,
    DetectorSettings,
    Parties,
    reason_to_drop,
)
from erisk_client.pan.measures import BETAS, measures
from erisk_client.scorers.estimators import fit_estimator
from erisk_client.terminal import note, progress

_MORE_LIKELY_THAN_NOT = 0.5
_RARE = 0.1

FOLDS = 5


def train(
    corpus: Path, labels: Path, out: Path, min_messages: int, share: float | None, force: bool
) -> dict[str, Any]:
    """Train on PAN XML and a list of offenders, and write the model folder."""
    if share is not None and not 0 < share <= 1:
        raise InputError("--offender-share must be above 0 and at most 1, such as 0.04 for 4%")
    check_target(out, force)
    collection = Collection.read(corpus)
    offenders = read_offenders(labels, collection.authors)
    detector, summary = train_detector(collection, offenders, min_messages, share)
    detector.save(out, force)
    return summary


def train_detector(
    conversations: Iterable[Conversation],
    offenders: set[str],
    min_messages: int = MIN_MESSAGES,
    share: float | None = None,
) -> tuple[Detector, dict[str, Any]]:
    """`share` of the conversations to be searched have an offender; by default, as many as here."""
    kept, present, messages = [], set(), 0
    dropped: Counter[str] = Counter()
    for conversation in conversations:
        messages += len(conversation.messages)
        present |= offenders.intersection(conversation.authors)
        if reason := reason_to_drop(conversation, min_messages):
            dropped[reason] += 1
        else:
            kept.append(conversation)
    remaining = {author for conversation in kept for author in conversation.authors}
    if not present & remaining:
        raise InputError(
            f"the pre-filter loses all {len(present)} offenders: it keeps conversations of two or "
            f"more authors with {min_messages} messages each on average; lower --min-messages"
        )
    if remaining <= present:
        raise InputError("every author is listed as an offender; list the offenders only")
    offending = [each for each in kept if not present.isdisjoint(each.authors)]
    own_share = len(offending) / len(kept)
    if share is None:
        _check_own_share(own_share)
    made_up = without_offenders(offending, present) if own_share > 0.5 else []
    parties = Parties.of(kept + made_up)
    if not len(parties.words.ids):
        raise InputError("the conversations that pass the pre-filter have no text")
    harmless = len(kept) + len(made_up) - len(offending)
    weight = len(offending) * (1 - share) / share / max(harmless, 1) if share else 1
    detector = Detector(DetectorSettings(min_messages))
    # Sparse work gains nothing from BLAS's threads, whose number would change the last bits.
    with threadpool_limits(1):
        out_of_fold = _fit(detector, parties, present, len(kept), weight)
    return detector, {
        "conversations": len(kept) + dropped.total(),
        "messages": messages,
        "dropped": dict(sorted(dropped.items())),
        "offenders": len(present),
        "offenders_lost": len(present - remaining),
        "conversations_with_offender": len(offending),
        "offender_share": share or own_share,
        "threshold": detector.settings.threshold,
        "out_of_fold": out_of_fold,
    }


def best_threshold(scores: Floats, offends: Bools, offenders: int, weights: Floats) -> float:
    """Midway through the gap in descending scores at which F0.5 is highest.

    `weights` says how many authors each one stands for.
    """
    lower = np.append(scores[1:], 0)
    hits = np.cumsum(offends).tolist()
    flagged = np.cumsum(weights).tolist()
    best = max(
        np.flatnonzero(scores > lower).tolist(),
        key=lambda last: measures(flagged[last], hits[last], offenders, BETAS[1])["f_beta"],
        default=0,
    )
    return float(scores[best] + lower[best]) / 2


def _check_own_share(share: float) -> None:
    """With no share given, the threshold is tuned for that of the corpus."""
    if share > 0.5:
        raise InputError(
            f"{share:.0%} of the conversations have an offender, and models tuned for that "
            "flag mostly innocent people where offenders are rare. Add harmless conversations, "
            "or give the share of conversations that you expect to have one, as in "
            "--offender-share 0.04"
        )
    if share > _RARE:
        note(
            f"The threshold suits collections in which {share:.0%} of the conversations "
            "have an offender, as here; if fewer will, give --offender-share"
        )


def _fit(
    detector: Detector, parties: Parties, offenders: set[str], real: int, weight: float
) -> dict[str, float] | None:
    """Fit and tune it. Returns problem 1's out-of-fold measures, if there can be any.

    The first `real` conversations are not made up. A harmless one stands for `weight` of them.
    """
    rows = detector.fit_words(parties)
    offends = np.array([author in offenders for author in parties.authors])
    evidence = np.empty((len(offends), 2))
    folds = author_folds(parties, offends)
    for training, held in progress(folds, "folds"):
        detector.fit(rows, offends, training)
        held_parties = held[parties.conversation]
        evidence[held_parties] = detector.evidence(rows)[held_parties]
    detector.fit(rows, offends, np.ones(len(parties.sizes), bool))
    if not folds:
        note("The threshold is not tuned: that needs two offenders who share no partner")
        return None

    involved = parties.conversations_with(offends)[parties.conversation]
    suspicion = _calibration(evidence[:, CONVERSATION], involved)
    role = _calibration(evidence[involved, ROLE], offends[involved])
    calibrated = replace(detector.settings, suspicion=suspicion, role=role)
    # In a made-up conversation, each party counts as one more person.
    authors = [
        author if conversation < real else f"{author} in {conversation}"
        for author, conversation in zip(parties.authors, parties.conversation, strict=True)
    ]
    met_one = {author for author, has in zip(authors, involved, strict=True) if has}
    ranking = calibrated.rank(authors, evidence)
    weights = np.array([1 if author in met_one else weight for author in ranking.authors])
    is_offender = np.array([author in offenders for author in ranking.authors])
    best = best_threshold(ranking.scores, is_offender, len(offenders), weights)
    # With a handful of offenders the best cut can be luck, and flag hundreds for one more hit.
    detector.settings = replace(calibrated, threshold=max(best, _MORE_LIKELY_THAN_NOT))
    flagged = ranking.scores > detector.settings.threshold
    retrieved, hits = round(weights[flagged].sum()), int(is_offender[flagged].sum())
    return measures(retrieved, hits, len(offenders), BETAS[1])


def _calibration(evidence: Floats, labels: Bools) -> Calibration:
    """Platt's scaling, unless it would turn the evidence round, as a handful of offenders can."""
    if labels.all():
        return Calibration()
    each = np.arange(len(labels))
    fitted = fit_estimator("logistic", {"C": 10.0}, evidence[:, None], labels, each)
    slope, bias = float(fitted.coef_[0, 0]), float(fitted.intercept_[0])
    return Calibration(slope, bias) if slope > 0 else Calibration()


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
        fold = _folds_of(groups, suspicious)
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


def _folds_of(groups: Ints, suspicious: Bools) -> Ints:
    """Groups are dealt like cards, those with offenders first, so that each fold has some."""
    offending = np.bincount(groups, suspicious)
    order = np.lexsort((-np.bincount(groups), -offending))
    folds = min(FOLDS, int(np.count_nonzero(offending)))
    fold_of_group = np.empty(len(order), int)
    fold_of_group[order] = np.arange(len(order)) % folds
    return fold_of_group[groups]


def without_offenders(
    conversations: Sequence[Conversation], offenders: set[str]
) -> list[Conversation]:
    """Conversations are taken in pairs, and each one's offender gives way to the other's partner.

    Only pairs are linked, so that folds can still keep every author on one side.
    """
    usable = [each for each in conversations if not offenders.issuperset(each.authors)]
    # Neighbours in a file often have the same people, so the pairs come from its two halves.
    half = len(usable) // 2
    made = []
    for one, other in zip(usable[:half], usable[half:], strict=False):
        made.append(_with_stand_in(one, _partners_messages(other, offenders), offenders))
        made.append(_with_stand_in(other, _partners_messages(one, offenders), offenders))
    return [each for each in made if len(each.authors) > 1]


def _partners_messages(conversation: Conversation, offenders: set[str]) -> list[Message]:
    """Those of whoever wrote most, offenders aside."""
    counts = Counter(m.author for m in conversation.messages if m.author not in offenders)
    ((partner, _),) = counts.most_common(1)
    return [message for message in conversation.messages if message.author == partner]


def _with_stand_in(
    conversation: Conversation, stand_ins: list[Message], offenders: set[str]
) -> Conversation:
    """The turns and times stay, so that they do not give the conversation away as made up."""
    unused = iter(stand_ins)
    messages = []
    for message in conversation.messages:
        if message.author not in offenders:
            messages.append(message)
        elif stand_in := next(unused, None):
            messages.append(replace(message, author=stand_in.author, text=stand_in.text))
    return Conversation(conversation.id, tuple(messages))
