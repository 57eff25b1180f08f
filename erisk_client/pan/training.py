"""From conversations and a list of offenders to a detector."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from erisk_client.errors import InputError
from erisk_client.formats.pan_xml import Conversation
from erisk_client.model.arrays import Bools, Floats
from erisk_client.pan.detector import Calibration, Detector, DetectorSettings, Ranking
from erisk_client.pan.folds import author_folds
from erisk_client.pan.harmless import without_offenders
from erisk_client.pan.measures import BETAS, measures
from erisk_client.pan.parties import Parties
from erisk_client.pan.prefilter import MIN_MESSAGES, reason_to_drop
from erisk_client.pan.stages import CONVERSATION, ROLE, Stages
from erisk_client.scorers.estimators import fit_estimator
from erisk_client.terminal import note, progress

_MORE_LIKELY_THAN_NOT = 0.5
_RARE = 0.1


@dataclass(frozen=True)
class Summary:
    conversations: int
    messages: int
    dropped: dict[str, int]
    """By the pre-filter's reason."""
    offenders: int
    offenders_lost: int
    """Those with no conversation left after the pre-filter."""
    conversations_with_offender: int
    offender_share: float
    """The share of conversations with an offender that the threshold is tuned for."""
    threshold: float
    out_of_fold: dict[str, float] | None
    """Problem 1's measures at that share and threshold. A lost offender counts as missed."""


def train_detector(
    conversations: Iterable[Conversation],
    offenders: set[str],
    min_messages: int = MIN_MESSAGES,
    share: float | None = None,
) -> tuple[Detector, Summary]:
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
    made_up = _stand_ins(offending, present, own_share, share)
    parties = Parties.of(kept + made_up)
    if not len(parties.words.ids):
        raise InputError("the conversations that pass the pre-filter have no text")
    harmless = len(kept) + len(made_up) - len(offending)
    weight = len(offending) * (1 - share) / share / max(harmless, 1) if share else 1
    # Sparse work gains nothing from BLAS's threads, whose number would change the last bits.
    with threadpool_limits(1):
        detector, out_of_fold = _fit(parties, present, min_messages, len(kept), weight)
    return detector, Summary(
        conversations=len(kept) + dropped.total(),
        messages=messages,
        dropped=dict(sorted(dropped.items())),
        offenders=len(present),
        offenders_lost=len(present - remaining),
        conversations_with_offender=len(offending),
        offender_share=share or own_share,
        threshold=detector.settings.threshold,
        out_of_fold=out_of_fold,
    )


def best_threshold(
    scores: Floats, offends: Bools, offenders: int, weights: Floats | None = None
) -> float:
    """Midway through the gap in descending scores at which F0.5 is highest.

    `weights` says how many authors each one stands for.
    """
    lower = np.append(scores[1:], 0)
    hits = np.cumsum(offends).tolist()
    flagged = np.cumsum(np.ones(len(scores)) if weights is None else weights).tolist()
    best = max(
        np.flatnonzero(scores > lower).tolist(),
        key=lambda last: measures(flagged[last], hits[last], offenders, BETAS[1])["f_beta"],
        default=0,
    )
    return float(scores[best] + lower[best]) / 2


def _stand_ins(
    offending: list[Conversation], offenders: set[str], own_share: float, share: float | None
) -> list[Conversation]:
    """Made-up harmless conversations, if most of the corpus's have an offender."""
    if own_share <= 0.5:
        if share is None and own_share > _RARE:
            note(
                f"The threshold suits collections in which {own_share:.0%} of the conversations "
                "have an offender, as here; if fewer will, give --offender-share"
            )
        return []
    if share is None:
        raise InputError(
            f"{own_share:.0%} of the conversations have an offender, and models tuned for that "
            "flag mostly innocent people where offenders are rare. Add harmless conversations, "
            "or give the share of conversations that you expect to have one, as in "
            "--offender-share 0.04"
        )
    return without_offenders(offending, offenders)


def _fit(
    parties: Parties, offenders: set[str], min_messages: int, real: int, weight: float
) -> tuple[Detector, dict[str, float] | None]:
    """The detector, and its out-of-fold measures if there can be any.

    The first `real` conversations are not made up. A harmless one stands for `weight` of them.
    """
    stages, settings = Stages(), DetectorSettings(min_messages)
    rows = stages.fit_words(parties)
    offends = np.array([author in offenders for author in parties.authors])
    suspicious = parties.conversations_with(offends)
    out_of_fold = None
    if folds := author_folds(parties, offends):
        evidence = np.empty((len(offends), 2))
        for training, held in progress(folds, "folds"):
            stages.fit(rows, offends, training)
            held_parties = held[parties.conversation]
            evidence[held_parties] = stages.evidence(rows)[held_parties]
        involved = suspicious[parties.conversation]
        suspicion = _calibration(evidence[:, CONVERSATION], involved)
        role = _calibration(evidence[involved, ROLE], offends[involved])
        settings = replace(settings, suspicion=suspicion, role=role)
        # In a made-up conversation, each party counts as one more person.
        authors = [
            author if conversation < real else f"{author} in {conversation}"
            for author, conversation in zip(parties.authors, parties.conversation, strict=True)
        ]
        met_one = {author for author, has in zip(authors, involved, strict=True) if has}
        ranking = settings.rank(authors, evidence)
        weights = np.array([1 if author in met_one else weight for author in ranking.authors])
        threshold, out_of_fold = _tuned(ranking, offenders, weights)
        settings = replace(settings, threshold=threshold)
    else:
        note("The threshold is not tuned: that needs two offenders who share no partner")
    stages.fit(rows, offends, np.ones(len(suspicious), bool))
    return Detector(stages, settings), out_of_fold


def _tuned(
    ranking: Ranking, offenders: set[str], weights: Floats
) -> tuple[float, dict[str, float]]:
    """The threshold, and the measures at it."""
    offends = np.array([author in offenders for author in ranking.authors])
    best = best_threshold(ranking.scores, offends, len(offenders), weights)
    # With a handful of offenders the best cut can be luck, and flag hundreds for one more hit.
    threshold = max(best, _MORE_LIKELY_THAN_NOT)
    flagged = ranking.scores > threshold
    retrieved, hits = round(weights[flagged].sum()), int(offends[flagged].sum())
    return threshold, measures(retrieved, hits, len(offenders), BETAS[1])


def _calibration(evidence: Floats, labels: Bools) -> Calibration:
    """Platt's scaling, unless it would turn the evidence round, as a handful of offenders can."""
    if labels.all():
        return Calibration()
    each = np.arange(len(labels))
    fitted = fit_estimator("logistic", {"C": 10.0}, evidence[:, None], labels, each)
    slope, bias = float(fitted.coef_[0, 0]), float(fitted.intercept_[0])
    return Calibration(slope, bias) if slope > 0 else Calibration()
